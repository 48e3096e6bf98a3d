"""The scorecard of a prompt: how often each instruction applied and was followed, before and after the edit."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired, once
from evalkit.analysis.judges import kind
from evalkit.core.instructions import Edit, Instruction, instructions_of
from evalkit.core.prompt_text import PromptText, prompt_in
from evalkit.data.storage import RunData

COLUMNS = ["instruction", "status", "variant", "applies", "followed", "scorer"]
_STOPPED = 0.25  # Answers stopped following a removed instruction if it fell in this share of its cases.


class Verdict(NamedTuple):
    case_id: str
    followed: bool
    reason: str


@dataclass(frozen=True)
class Tally:
    """One instruction, with a verdict for each answer that it applied to: the baseline's, and one variant's."""

    instruction: Instruction
    before: list[Verdict]
    after: list[Verdict]
    judged: frozenset[str]  # The cases that were judged on both sides.
    by_old_wording: list[Verdict] = field(default_factory=list)  # The variant's answers, if it reworded this one.

    @property
    def is_gated(self) -> bool:
        return self.instruction.status in ("kept", "changed")

    @property
    def is_reached(self) -> bool:
        return bool(self.before or self.after)

    @cached_property
    def pairs(self) -> dict[str, tuple[float, float]]:
        """By case, the share of each side's answers that follow it. Where it does not apply, it is not broken."""
        before, after = _by_case(self.before), _by_case(self.after)
        case_ids = sorted((before.keys() | after.keys()) & self.judged)
        return {case_id: (before.get(case_id, 1.0), after.get(case_id, 1.0)) for case_id in case_ids}

    @property
    def fell(self) -> list[str]:
        return [case_id for case_id, (before, after) in self.pairs.items() if after < before]

    @property
    def rose(self) -> list[str]:
        return [case_id for case_id, (before, after) in self.pairs.items() if after > before]

    @property
    def has_stopped(self) -> bool:
        return len(self.fell) - len(self.rose) >= max(_STOPPED * len(self.pairs), 1)

    @property
    def from_to(self) -> str:
        """Such as "12 of 12 cases, now 7". With repeats, a case counts if all its answers follow the instruction."""
        before, after = (sum(pair[side] == 1 for pair in self.pairs.values()) for side in (0, 1))
        return f"{before:,} of {len(self.pairs):,} case{'' if len(self.pairs) == 1 else 's'}, now {after:,}"


def _by_case(verdicts: list[Verdict]) -> dict[str, float]:
    followed = defaultdict(list)
    for verdict in verdicts:
        followed[verdict.case_id].append(verdict.followed)
    return {case_id: fmean(repeats) for case_id, repeats in followed.items()}


def count_followed(verdicts: list[Verdict]) -> int:
    return sum(verdict.followed for verdict in verdicts)


def instruction_scorers(data: RunData) -> list[str]:
    return [name for name in data.scales if kind(data, name) == "instructions"]


@once
def scorecard(paired: Paired, scorer: str, variant: str) -> list[Tally]:
    """Every instruction of the two prompts. In a run of one variant, that one is on both sides."""
    data, baseline, suite = paired.data, paired.baseline, paired.data.info.suite
    old_prompt = prompt_in(suite.variants[baseline]) or prompt_in(suite.variants[data.variants[0]]) or PromptText()
    edit = Edit(old_prompt, prompt_in(suite.variants[variant]) or old_prompt)
    given = tuple(suite.scorers[data.scales[scorer].scorer].get("instructions", ()))
    old_rows, new_rows = (_with_verdicts(paired.score_rows(scorer, name)) for name in (baseline, variant))
    # The baseline's answers are judged on an added instruction for the sake of the variant, whose row holds that.
    before = _verdicts_in(new_rows, "baseline") | _verdicts_in(old_rows)
    after, old = _verdicts_in(new_rows), _verdicts_in(new_rows, "old_wording")
    judged = frozenset(old_rows["case_id"]) & frozenset(new_rows["case_id"])
    return [
        Tally(each, before.get(each.old_text, []), after.get(each.text, []), judged, old.get(each.old_text, []))
        for each in instructions_of(edit, given)
    ]


def as_reported(tallies: list[Tally]) -> list[Tally]:
    """A new wording may mean something else. If answers follow it alone, it is added and the old one removed."""
    reported, removed = [], []
    for tally in tallies:
        old = Tally(Instruction(tally.instruction.before, None), tally.before, tally.by_old_wording, tally.judged)
        if old.has_stopped and not tally.has_stopped:
            reported.append(Tally(Instruction(None, tally.instruction.after), [], tally.after, tally.judged))
            removed.append(old)
        else:
            reported.append(tally)
    return reported + removed


def _with_verdicts(rows: pd.DataFrame) -> pd.DataFrame:
    """A failed answer has a score and no verdicts. The gate's rule about breaks sees to it."""
    return rows[rows["error"].isna() & (rows["detail"].notna() | (rows["status"] == "not_applicable"))]


def stored_verdicts(detail: str | None, key: str = "instructions") -> list[dict[str, Any]]:
    """A score's `detail` has an `instruction`, `followed` and `reason` for each instruction that applies."""
    return list(json.loads(detail or "{}").get(key, []))


def _verdicts_in(rows: pd.DataFrame, key: str = "instructions") -> dict[str, list[Verdict]]:
    """By the instruction's text."""
    verdicts = defaultdict(list)
    for case_id, detail in rows[["case_id", "detail"]].dropna().values:
        for each in stored_verdicts(detail, key):
            verdicts[each["instruction"]].append(Verdict(case_id, each["followed"], each["reason"]))
    return verdicts


def instruction_table(paired: Paired) -> pd.DataFrame:
    """A row for each instruction and variant. The baseline has each once, with the status that an edit gave it."""
    rows: dict[tuple[str, str, str], tuple[str | int, ...]] = {}
    for scorer in instruction_scorers(paired.data):
        for variant in paired.variants or [paired.baseline]:
            for tally in as_reported(scorecard(paired, scorer, variant)):
                each = tally.instruction
                sides = ((paired.baseline, each.old_text, tally.before), (variant, each.text, tally.after))
                for name, text, verdicts in sides:
                    if (scorer, name, text) not in rows or each.status != "kept":
                        counts = len(verdicts), count_followed(verdicts)
                        rows[scorer, name, text] = (text, each.status, name, *counts, scorer)
    return pd.DataFrame(list(rows.values()), columns=COLUMNS)
