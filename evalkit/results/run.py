"""A stored run."""

import os
from pathlib import Path

import pandas as pd

from evalkit import store
from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.report import render_html, render_text
from evalkit.results.comparison import Comparison
from evalkit.store import RunData


class Run:
    """Made by `Suite.run` or `load`. Its tables are DataFrames."""

    def __init__(self, data: RunData) -> None:
        self._data = data

    @property
    def folder(self) -> Path:
        assert self._data.folder is not None
        return self._data.folder

    @property
    def status(self) -> str:
        """`complete`, or why not: `partial` (the budget), `waiting` (a batch), `interrupted` or `failed`."""
        return str(self._data.meta["status"])

    @property
    def cases(self) -> pd.DataFrame:
        return self._data["cases"].copy()

    @property
    def outputs(self) -> pd.DataFrame:
        return self._data["outputs"].copy()

    @property
    def scores(self) -> pd.DataFrame:
        return self._data["scores"].copy()

    @property
    def calls(self) -> pd.DataFrame:
        return self._data["calls"].copy()

    @property
    def claims(self) -> pd.DataFrame:
        return self._data["claims"].copy()

    @property
    def summary(self) -> pd.DataFrame:
        """Each variant by itself, on each scorer: mean, interval, acceptable cases and missing scores."""
        return Paired(self._data).levels

    @property
    def spend(self) -> pd.DataFrame:
        """Calls, tokens, dollars and latency by variant, stage and model."""
        return spend.breakdown(self._data)

    def compare(self, baseline: str | None = None, *variants: str) -> Comparison:
        """`variants` against `baseline`; by default all the others against the first."""
        return Comparison(Paired(self._data, baseline, variants))

    def report(
        self, path: str | os.PathLike[str] | None = None, *, title: str | None = None, note: str | None = None
    ) -> Path:
        """Write one self-contained HTML file, by default report.html in the run's folder."""
        target = self.folder / "report.html" if path is None else Path(path)
        return store.write_file(target, render_html(self._data, title=title, note=note))

    def __repr__(self) -> str:
        return render_text(Paired(self._data))


def load(folder: str | os.PathLike[str]) -> Run:
    """Open a run folder."""
    return Run(store.read(Path(folder)))
