"""The prompt as a scorecard: how often each sentence applied and was followed, before and after the edit."""

from typing import NamedTuple

from markupsafe import Markup

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.instructions import Tally, Verdict, as_reported, count_followed, instruction_scorers, scorecard
from evalkit.report.markdown_blocks import fold_out, table
from evalkit.report.sections.parts import Section, cases_link, fill

_MOST_REASONS = 5  # For one instruction. The link leads to the rest.
_MOST_LINKED = 200
_MOST_CARDS = 2  # In a comment, whose size is limited.


class _Count(NamedTuple):
    text: str  # Such as "7 of 12".
    link: str  # To the cases that broke the instruction or, if none did, to those that it applied to.


class _Row(NamedTuple):
    tally: Tally
    heading: str
    finding: str  # "lost", "fell", "rose", "untested", or nothing.
    counts: list[_Count]  # The baseline's, then the variant's.
    broken: list[Verdict]


class _Card(NamedTuple):
    scorer: str
    sides: list[str]
    rows: list[_Row]


def _cards(paired: Paired) -> list[_Card]:
    return [
        _card(paired, scorer, standing.variant, {text for check in standing.failed for text in check.instructions})
        for scorer in instruction_scorers(paired.data)
        for standing in decision_of(paired).candidates
    ]


def _card(paired: Paired, scorer: str, variant: str, lost: set[str]) -> _Card:
    rows = []
    for tally in as_reported(scorecard(paired, scorer, variant)):
        sides = {paired.baseline: tally.before, variant: tally.after}
        counts = [_count(tally, verdicts, variant=variant, scorer=scorer) for verdicts in sides.values()]
        fell = set(tally.fell)
        broken = sorted((each for each in tally.after if not each.followed), key=lambda each: each.case_id not in fell)
        heading = tally.instruction.after.heading if tally.instruction.after else "Removed"
        finding = "lost" if tally.instruction.text in lost else _finding(tally)
        rows.append(_Row(tally, heading, finding, counts, broken[:_MOST_REASONS]))
    return _Card(scorer, list(dict.fromkeys([paired.baseline, variant])), rows)


def _finding(tally: Tally) -> str:
    if not tally.is_reached:
        return "untested"
    gain = len(tally.rose) - len(tally.fell)
    return "" if not gain else "rose" if gain > 0 else "fell"


def _count(tally: Tally, verdicts: list[Verdict], **view: str) -> _Count:
    if not verdicts:
        return _Count("–", "")
    broken = [verdict for verdict in verdicts if not verdict.followed]
    case_ids = list(dict.fromkeys(verdict.case_id for verdict in broken or verdicts))[:_MOST_LINKED]
    title = f"{'not following' if broken else 'following'} “{tally.instruction.text[:100]}”"
    return _Count(f"{count_followed(verdicts):,} of {len(verdicts):,}", cases_link(case_ids, title, **view))


def as_html(paired: Paired, linked: bool = False) -> Markup:
    """Empty if the run has no such scorer. With `linked`, each count leads to the report's case list."""
    cards = _cards(paired)
    return fill("sections/instructions", cards=cards, linked=linked) if cards else Markup()


def section(paired: Paired) -> Section | None:
    html = as_html(paired, linked=True)
    return Section("instructions", "The prompt, sentence by sentence", html) if html else None


def comment(paired: Paired) -> list[str]:
    """What moved comes first, as a long table is cut."""
    blocks = []
    for card in _cards(paired):
        rows = [["instruction", "edit", *card.sides, "", "why not followed"]]
        for row in sorted(card.rows, key=lambda row: ("lost", "fell", "rose", "", "untested").index(row.finding)):
            instruction = row.tally.instruction
            why = "; ".join(f"{each.case_id}: {each.reason}" for each in row.broken[:2])
            rows.append([instruction.text, instruction.status, *(each.text for each in row.counts), row.finding, why])
        blocks.append(fold_out(f"The prompt of {card.sides[-1]}, sentence by sentence", table(rows, 200)))
    return blocks[:_MOST_CARDS]
