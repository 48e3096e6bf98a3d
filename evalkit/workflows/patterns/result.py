"""What `Run.patterns` returns."""

import os
from collections.abc import Iterator

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.judges import is_rule
from evalkit.analysis.patterns.grouping import (
    Grouping,
    Pattern,
    by_score,
    find_patterns,
    group_without_model,
    store,
    tally,
    without_holdout,
)
from evalkit.analysis.patterns.problems import problems
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import dollars, notify
from evalkit.models.model import ModelLike
from evalkit.report.portable import portable
from evalkit.report.sections.patterns import notes_on, render_html, render_text

_COLUMNS = ["pattern", "variant", "count", "case_ids", "brought", "cured", "scorer", "example"]


class Patterns:
    """Made by `Run.patterns`. `patterns[0]` is the largest pattern, and `patterns["name"]` the one of that name."""

    def __init__(self, paired: Paired, patterns: list[Pattern], grouping: Grouping) -> None:
        self._paired, self._patterns, self._grouping = paired, patterns, grouping

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each pattern and variant: `count`, `case_ids`, and how many cases it `brought` and `cured`."""
        rows = [
            (
                *(pattern.name, variant, len(case_ids), list(case_ids)),
                *(len(pattern.brought.get(variant, ())), len(pattern.cured.get(variant, ()))),
                *(pattern.scorer, pattern.example),
            )
            for pattern in self._patterns
            for variant, case_ids in pattern.cases.items()
        ]
        return pd.DataFrame(rows, columns=_COLUMNS)

    @property
    def notes(self) -> list[str]:
        """Which cases are left out, and what went wrong in asking a model."""
        return notes_on(self._paired, self._patterns, self._grouping)

    def __iter__(self) -> Iterator[Pattern]:
        return iter(self._patterns)

    def __len__(self) -> int:
        return len(self._patterns)

    def __getitem__(self, key: int | str) -> Pattern:
        if not isinstance(key, str):
            return self._patterns[key]
        named = {pattern.name: pattern for pattern in self._patterns}
        if key not in named:
            raise EvalkitError(f"there is no pattern '{key}'. {suggest(key, named)}")
        return named[key]

    def __repr__(self) -> str:
        return render_text(self._paired, self._patterns, self._grouping)

    def _repr_html_(self) -> str:
        return portable(render_html(self._paired, self._patterns, self._grouping, links=False))


def patterns(
    paired: Paired, model: ModelLike | None, budget_usd: float | None, cache: bool | str | os.PathLike[str]
) -> Patterns:
    if model is None:
        return Patterns(paired, *find_patterns(paired))
    from evalkit.runner.stored import find_model, session_for
    from evalkit.workflows.patterns.by_model import group_by_model

    visible = without_holdout(paired)
    rows = problems(visible)
    groups, notes, is_models_work = {}, [], False
    with session_for(visible.data, budget_usd, cache) as session:
        model = find_model(visible.data, model)
        for scorer, part in by_score(rows):
            groups[scorer] = group_without_model(part)
            if is_rule(visible.data, scorer):  # A rule's reasons are stock phrases, which need no model.
                continue
            by_model, note = group_by_model(part, groups[scorer], model, session)
            if by_model is not None:
                groups[scorer], is_models_work = by_model, True
            if note:
                notes.append(f"{scorer}: {note}")
        notify(f"Spent {dollars(session.client.spend.total)} on patterns.")
    grouping = Grouping(groups, model.model if is_models_work else None, tuple(notes))
    if is_models_work and visible.data.folder is not None:
        try:
            store(visible.data.folder, grouping)
        except EvalkitError as error:
            grouping = grouping._replace(notes=(*notes, f"The report will not show these patterns: {error}"))
    return Patterns(paired, tally(visible, rows, grouping), grouping)
