"""Each pattern's cases in every variant, and the grouping that a model made, kept with the run."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.patterns.by_words import LONGEST_NAME, MOST_PATTERNS, Group, group_by_words
from evalkit.analysis.patterns.problems import OTHER, problems
from evalkit.core.frames import tuples
from evalkit.core.text import shorten, to_json
from evalkit.data import storage

STORED = "patterns.json"


@dataclass(frozen=True)
class Pattern:
    """Cases that went wrong in the same way. It iterates over their ids, so `only=` takes it.

    Attributes:
        scorer: The score whose reasons these are. None for "other".
        example: A typical reason.
        cases: By variant, the ids of the cases that have this problem.
        brought: By variant, those of them that were scored in the baseline, and did not have it there.
        cured: By variant, the cases that have it in the baseline, and here do not fail on that score.
    """

    holds_failed_cases: ClassVar[bool] = True  # So a try on them warns that such cases rebound by chance.
    name: str
    scorer: str | None
    example: str | None
    cases: dict[str, list[str]] = field(repr=False)
    brought: dict[str, list[str]] = field(repr=False)
    cured: dict[str, list[str]] = field(repr=False)

    @property
    def case_ids(self) -> list[str]:
        """The cases that have it in any variant."""
        return list(dict.fromkeys(case_id for ids in self.cases.values() for case_id in ids))

    def __iter__(self) -> Iterator[str]:
        return iter(self.case_ids)


class Grouping(NamedTuple):
    groups: dict[str, list[Group]]  # By score.
    model: str | None = None  # The model that made them.
    notes: tuple[str, ...] = ()


def without_holdout(paired: Paired) -> Paired:
    """Patterns tell the user what to edit, so they must not draw on held-out cases."""
    return Paired(paired.data.visible(), paired.baseline, paired.variants) if paired.data.info.held_out else paired


def by_score(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return ((str(scorer), part) for scorer, part in rows.groupby("scorer", sort=False))


def group_without_model(rows: pd.DataFrame) -> list[Group]:
    """The groups among one score's `problems`: by the kind of mistake where that is known, and else by words."""
    known = rows[rows["mistake"] != ""]
    alike = [part for _, part in known.groupby(known["mistake"].str.casefold()) if part["case_id"].nunique() > 1]
    groups = [
        Group(shorten(part["mistake"].iloc[0], LONGEST_NAME), list(part["reason"].value_counts().index))
        for part in sorted(alike, key=len, reverse=True)
    ]
    return [*groups, *group_by_words(rows[rows["mistake"] == ""])][:MOST_PATTERNS]


def store(folder: Path, grouping: Grouping) -> None:
    storage.write_file(folder / STORED, to_json(grouping._asdict(), 1) + "\n")


def _stored_or_new(paired: Paired, rows: pd.DataFrame) -> Grouping:
    """The model's grouping, if one was made of this run's reasons."""
    notes: tuple[str, ...] = ()
    path = paired.data.folder and paired.data.folder / STORED
    if path and path.exists():
        try:
            stored = json.loads(path.read_bytes())
            groups = {scorer: [Group(*group) for group in listed] for scorer, listed in stored["groups"].items()}
            reasons = {reason for listed in groups.values() for group in listed for reason in group.reasons}
            if reasons <= set(paired.data["scores"]["reason"]):
                return Grouping(groups, stored["model"], tuple(stored["notes"]))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            notes = (f"{STORED} is damaged, and is not used. `evalkit patterns RUN --model MODEL` writes it again.",)
    return Grouping({scorer: group_without_model(part) for scorer, part in by_score(rows)}, notes=notes)


def tally(paired: Paired, rows: pd.DataFrame, grouping: Grouping) -> list[Pattern]:
    """The patterns, those with the most cases in a variant other than the baseline first, and "other" last."""
    patterns, names, leftovers = [], {OTHER}, []
    for scorer, part in by_score(rows):
        groups = grouping.groups.get(scorer, [])
        for group in groups:
            name = base = f"{scorer}: {group.name}" if len(paired.scales) > 1 else group.name
            copy = 1
            while name.casefold() in names:
                copy += 1
                name = f"{base} ({copy})"
            names.add(name.casefold())
            if len(members := part[part["reason"].isin(group.reasons)]):
                patterns.append(Pattern(name, scorer, group.reasons[0], *_cases(paired, members, part)))
        leftovers.append(part[~part["reason"].isin([reason for group in groups for reason in group.reasons])])
    variants = paired.variants or [paired.baseline]
    patterns.sort(key=lambda each: (-max(len(each.cases[variant]) for variant in variants), -len(each.case_ids)))
    if any(map(len, leftovers)):
        patterns.append(Pattern(OTHER, None, None, *_cases(paired, pd.concat(leftovers), rows)))
    return patterns


def _cases(paired: Paired, members: pd.DataFrame, all_problems: pd.DataFrame) -> list[dict[str, list[str]]]:
    """`cases`, `brought` and `cured` of the pattern that these rows make up."""

    def keys(rows: pd.DataFrame, variant: str) -> list[tuple[str, str]]:
        return tuples(rows[rows["variant"] == variant], "scorer", "case_id")

    def ids(chosen: list[tuple[str, str]]) -> list[str]:
        return list(dict.fromkeys(case_id for _, case_id in chosen))

    before = keys(members, paired.baseline)
    cases, brought, cured = {paired.baseline: ids(before)}, {}, {}
    for variant in paired.variants:
        after, troubled, had_it = keys(members, variant), set(keys(all_problems, variant)), set(before)
        scored = {scorer: paired.differences(scorer, variant).index for scorer, _ in (*before, *after)}
        cases[variant] = ids(after)
        brought[variant] = ids([key for key in after if key not in had_it and key[1] in scored[key[0]]])
        cured[variant] = ids([key for key in before if key not in troubled and key[1] in scored[key[0]]])
    return [cases, brought, cured]


def find_patterns(paired: Paired) -> tuple[list[Pattern], Grouping]:
    """Without calling a model."""
    paired = without_holdout(paired)
    rows = problems(paired)
    grouping = _stored_or_new(paired, rows)
    return tally(paired, rows, grouping), grouping
