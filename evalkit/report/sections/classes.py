"""In the report: each class's figures, each variant's confusion matrix, and what changed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from evalkit.analysis.classes import NOT_A_LABEL, Classes
from evalkit.analysis.compare import Paired
from evalkit.core.text import plural, some
from evalkit.report.sections.parts import Section, cases_link, filled

_MOST_IN_MATRIX = 30  # Labels. With more, the matrix keeps those with the most mistakes.
_MOST_MISTAKES = 10
_FEWEST_FOR_LOST = 2  # Right answers of the baseline. One alone is often chance.
_SHARE_UNREAD = 0.2


class Cell(NamedTuple):
    cases: float
    change: float  # From the baseline.
    share: float  # Of the expected label's cases.
    link: str


def alerts(paired: Paired) -> list[str]:
    warnings: list[str] = []
    for classes in paired.metrics.values():
        for variant in paired.variants:
            warnings += _lost_classes(classes, paired.baseline, variant)
        for variant in paired.all_variants:
            answers = classes.answers(variant)
            unread = int((answers["predicted"] == NOT_A_LABEL).sum())
            if unread > _SHARE_UNREAD * len(answers):
                warnings.append(
                    f"{unread:,} of {plural(len(answers), 'answer')} of {variant} are no label of {classes.score}, and "
                    "count as wrong. Ask for the label alone, or set the scorer's `field` or `labels`."
                )
        if untested := classes.untested_labels:
            warnings.append(f"{classes.name} leaves out the labels that no scored case expects: {some(untested)}.")
        if paired.early_stop and paired.early_stop.stopped:
            warnings.append(f"The early stop did not watch {classes.name}, and may have left rare classes untested.")
    return warnings


def _lost_classes(classes: Classes, baseline: str, variant: str) -> Iterator[str]:
    """A few cases of a rare class may prove nothing about macro-F1, and still be worth a look."""
    before, after = classes.by_class(baseline, variant), classes.by_class(variant, baseline)
    was_found = before.index[(before["recall"] * before["support"]).round(6) >= _FEWEST_FOR_LOST]
    if lost := [label for label in was_found if after["recall"][label] == 0]:
        yield f"{variant} gets no case right of {plural(len(lost), 'label')} that {baseline} did: {some(lost)}."


def _cells(classes: Classes, baseline: str, variant: str) -> dict[Any, Cell]:
    """By expected and given label. A change is on the cases that both sides have."""

    def counts(answers: pd.DataFrame) -> "pd.Series[float]":
        return answers.groupby(["expected", "predicted"])["weight"].sum()

    answers, before = classes.answers(variant), classes.answers(baseline, variant)
    now = counts(answers).to_dict()
    changes = counts(classes.answers(variant, baseline)).sub(counts(before), fill_value=0).round(6).to_dict()
    support = answers.groupby("expected")["weight"].sum().to_dict()
    cells = {}
    # A cell that the edit emptied opens the cases that the baseline had there.
    for giver, rows in ((variant, answers), (baseline, before)):
        for (expected, given), case_ids in rows.groupby(["expected", "predicted"])["case_id"]:
            if (key := (expected, given)) not in cells:
                title = f"{expected} that {giver} gave {given}"
                link = cases_link(case_ids.unique(), title, variant=variant, scorer=classes.score)
                count = round(now.get(key, 0.0), 6)
                cells[key] = Cell(count, changes.get(key, 0.0), count / support[expected], link)
    return cells


def _matrix(classes: Classes, baseline: str, variant: str) -> dict[str, Any]:
    cells = _cells(classes, baseline, variant)
    mistakes = {key: cell for key, cell in cells.items() if key[0] != key[1]}
    ranked = sorted(mistakes, key=lambda key: (-abs(mistakes[key].change), -mistakes[key].cases))
    kept = list(dict.fromkeys([*(label for key in ranked for label in key), *classes.labels]))[:_MOST_IN_MATRIX]
    columns = [label for label in classes.labels if label in kept]
    expected = {label for label, _ in cells}
    changed = [key for key in ranked if mistakes[key].change or variant == baseline]
    return {
        "variant": variant,
        "cells": cells,
        "rows": [label for label in columns if label in expected],
        "columns": columns,
        "left_out": len(classes.labels) - len(columns),
        "mistakes": changed[:_MOST_MISTAKES],
    }


def _class_rows(classes: Classes, variants: list[str]) -> list[tuple[str, int, list[dict[Any, Any] | None]]]:
    """Each label with its cases and every variant's figures. The label whose F1 fell most comes first."""
    tables = [classes.by_class(variant).loc[lambda table: table["support"] > 0] for variant in variants]
    f1 = pd.concat([table["f1"] for table in tables], axis=1, keys=variants)
    order = f1.iloc[:, 1:].min(axis=1) - f1.iloc[:, 0] if len(variants) > 1 else f1.iloc[:, 0]
    figures = [table.to_dict("index") for table in tables]
    rows = []
    for label in order.sort_values(kind="stable").index:
        sides = [side.get(label) for side in figures]
        rows.append((label, max(side["support"] for side in sides if side), sides))
    return rows


def section(paired: Paired) -> Section | None:
    variants = paired.all_variants
    scorers = [
        {
            "name": classes.score,
            "classes": _class_rows(classes, variants),
            "matrices": [_matrix(classes, paired.baseline, variant) for variant in variants],
        }
        for classes in paired.metrics.values()
        if classes.labels
    ]
    if not scorers:
        return None
    return filled("classes", "Classes", scorers=scorers, variants=variants)
