"""The classification scores of a run, found by name or as one table."""

import pandas as pd

from evalkit.analysis.class_scores import Classes
from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError, suggest

COLUMNS = ["scorer", "variant", "label", "precision", "recall", "f1", "support"]


def classes_of(paired: Paired) -> list[Classes]:
    return [metric for metric in paired.metrics.values() if isinstance(metric, Classes)]


def classes_named(paired: Paired, scorer: str | None) -> Classes:
    """By default, those of the first classification scorer."""
    by_score = {classes.score: classes for classes in classes_of(paired)}
    if not by_score:
        raise EvalkitError("this run has no classification scorer. Add one: {type: classification}.")
    if scorer is not None and scorer not in by_score:
        raise EvalkitError(f"there is no classification scorer '{scorer}'. {suggest(scorer, by_score)}")
    return by_score[scorer or next(iter(by_score))]


def class_table(paired: Paired) -> pd.DataFrame:
    tables = [
        classes.by_class(variant).reset_index().assign(scorer=classes.score, variant=variant)
        for classes in classes_of(paired)
        for variant in (paired.baseline, *paired.variants)
    ]
    return pd.concat(tables, ignore_index=True)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)
