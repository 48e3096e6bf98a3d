"""The patterns in the report, the comment and the terminal."""

from markupsafe import Markup

from evalkit.analysis.compare import Paired, missing
from evalkit.analysis.patterns.grouping import Grouping, Pattern, find_patterns
from evalkit.analysis.patterns.problems import OTHER
from evalkit.core.text import plural, shorten
from evalkit.report.markdown_blocks import inline
from evalkit.report.sections.parts import Section, cases_link, fill

_MOST_SHOWN = 12
_IN_COMMENT = 3
_LONGEST_EXAMPLE = 200


def _named(patterns: list[Pattern]) -> list[Pattern]:
    return [pattern for pattern in patterns if pattern.name != OTHER]


def _example(pattern: Pattern) -> str | None:
    """The typical reason, unless the name already says it."""
    example = " ".join((pattern.example or "").split())
    if not example or pattern.name.endswith(example.removesuffix(".")):
        return None
    return shorten(example, _LONGEST_EXAMPLE)


def _counts(pattern: Pattern) -> str:
    parts = []
    for variant, case_ids in pattern.cases.items():
        moves = {"new": pattern.brought.get(variant), "cured": pattern.cured.get(variant)}
        moved = ", ".join(f"{len(ids):,} {word}" for word, ids in moves.items() if ids)
        parts.append(f"{len(case_ids):,} in {variant}" + (f" ({moved})" if moved else ""))
    return ", ".join(parts)


def _method(patterns: list[Pattern], grouping: Grouping) -> str:
    if not patterns:
        return "No case fails, so there are no patterns."
    how = f"as {grouping.model} reads the scorers' reasons" if grouping.model else "by the scorers' reasons"
    return f"The cases that fail, grouped {how}. This is a reading aid, and no verdict rests on it."


def notes_on(paired: Paired, patterns: list[Pattern], grouping: Grouping) -> list[str]:
    data, notes = paired.data, list(grouping.notes)
    scored = data["scores"].dropna(subset="score")["case_id"]
    if held_out := scored[scored.isin(data.info.held_out)].nunique():
        notes.append(f"Left out for being held out: {plural(held_out, 'case')}.")
    if unscored := len(missing(data.visible()["scores"])):
        notes.append(f"Left out, as they say nothing of the answers: {plural(unscored, 'missing score')}.")
    if patterns and data["scores"]["reason"].isna().all():
        notes.append("The scorers gave no reasons to group by. A function can return ek.Score(value, reason).")
    return notes


def render_text(paired: Paired, patterns: list[Pattern], grouping: Grouping) -> str:
    lines = [_method(patterns, grouping)]
    for pattern in patterns:
        lines += ["", pattern.name, f"  {_counts(pattern)}"]
        if example := _example(pattern):
            lines.append(f"  For example: {example}")
    notes = [f"Note: {note}" for note in notes_on(paired, patterns, grouping)]
    return "\n".join([*lines, *[""] * bool(notes), *notes])


def render_html(paired: Paired, patterns: list[Pattern], grouping: Grouping, links: bool = True) -> Markup:
    named = _named(patterns)
    listed = [*named[:_MOST_SHOWN], *patterns[len(named) :]]

    def link(pattern: Pattern, case_ids: list[str], title: str, variant: str | None = None) -> str | None:
        """By default it leads to the variant that has the pattern most often."""
        variant = variant or max(paired.variants, key=lambda name: len(pattern.cases[name]), default=paired.baseline)
        view = {"scorer": pattern.scorer} if pattern.scorer else {}
        view |= {"variant": variant} if variant in paired.variants else {}
        return cases_link(case_ids, title, **view) if links and case_ids else None

    notes = notes_on(paired, patterns, grouping)
    if len(named) > _MOST_SHOWN:
        notes.append(f"`evalkit patterns` lists {plural(len(named) - _MOST_SHOWN, 'smaller pattern')} too.")
    method, variants = _method(patterns, grouping), paired.all_variants
    return fill(
        "sections/patterns", method=method, variants=variants, rows=listed, link=link, example=_example, notes=notes
    )


def section(paired: Paired) -> Section | None:
    patterns, grouping = find_patterns(paired)
    if not _named(patterns):
        return None
    return Section("patterns", "Why cases fail", render_html(paired, patterns, grouping))


def main_patterns(paired: Paired) -> list[Pattern]:
    return _named(find_patterns(paired)[0])


def comment(paired: Paired) -> list[str]:
    top = main_patterns(paired)[:_IN_COMMENT]
    lines = [f"- {inline(pattern.name, 200)}: {inline(_counts(pattern), 500)}" for pattern in top]
    return ["**Why cases fail**\n\n" + "\n".join(lines)] if top else []
