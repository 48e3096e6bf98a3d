"""Variants against a baseline."""

import os
from pathlib import Path

import pandas as pd

from evalkit import store
from evalkit.analysis.compare import Paired, with_texts
from evalkit.analysis.score_table import read_scores
from evalkit.errors import EvalkitError
from evalkit.files import Source
from evalkit.report import render_text


class Comparison:
    """Made by `Run.compare` or `compare`."""

    def __init__(self, paired: Paired) -> None:
        if not paired.variants:
            raise EvalkitError(f"there is nothing to compare: '{paired.baseline}' is the only variant.")
        self._paired = paired

    @property
    def summary(self) -> pd.DataFrame:
        """One row for each variant and scorer."""
        return self._paired.summary.copy()

    @property
    def verdict(self) -> str:
        """`better`, `worse` or `inconclusive` on the headline scorer. Of several variants, any worse one decides."""
        return self._paired.verdict

    @property
    def regressions(self) -> pd.DataFrame:
        """The cases whose headline score fell, worst first."""
        return with_texts(self._paired.changed(-1), self._paired)

    @property
    def improvements(self) -> pd.DataFrame:
        """The cases whose headline score rose, best first."""
        return with_texts(self._paired.changed(1), self._paired)

    def __repr__(self) -> str:
        return render_text(self._paired)


def compare(source: Source, *, baseline: str | None = None, scale: tuple[float, float] | None = None) -> Comparison:
    """Compare the variants in a run folder, or in a table with case_id, variant and score."""
    is_run = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    return Comparison(Paired(store.read(Path(str(source))) if is_run else read_scores(source, scale), baseline))
