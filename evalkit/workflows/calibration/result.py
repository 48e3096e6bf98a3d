"""Judges against people's labels."""

import os
from typing import TYPE_CHECKING

import pandas as pd

from evalkit.analysis.calibration.analysis import Calibrated
from evalkit.analysis.calibration.corrected import Corrected
from evalkit.analysis.calibration.labels import store_labels
from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError
from evalkit.data.files import Source
from evalkit.data.storage import RunData
from evalkit.report.sections.calibration import render_html, render_text
from evalkit.workflows.calibration.label_table import read_labels

if TYPE_CHECKING:
    from evalkit.models.model import ModelLike
    from evalkit.workflows.calibration.proposal import Proposal


class Calibration:
    """Made by `Run.calibrate`."""

    def __init__(self, calibrated: Calibrated) -> None:
        self._calibrated = calibrated

    @property
    def summary(self) -> pd.DataFrame:
        """One row for each judge: `n`, `spearman`, `kappa` and `bias` (judge minus people), intervals and price."""
        return self._calibrated.summary.copy()

    @property
    def disagreements(self) -> pd.DataFrame:
        """The answers whose label and score differ, the largest gap first, with the judge's reason and the comment."""
        return self._calibrated.disagreements()

    @property
    def means(self) -> pd.DataFrame:
        """Each variant's mean as people would have scored it. Empty unless the labels are a random sample."""
        return Corrected(self._calibrated).means

    @property
    def differences(self) -> pd.DataFrame:
        """Each variant against the baseline as people would have scored it. Empty unless the labels are random."""
        return Corrected(self._calibrated).differences

    @property
    def notes(self) -> list[str]:
        """Which labels or judges were left out, and why."""
        return list(self._calibrated.notes)

    def teach(
        self,
        model: "ModelLike | None" = None,
        *,
        out: str | os.PathLike[str] | None = None,
        budget_usd: float | None = None,
        cache: bool | str | os.PathLike[str] = True,
    ) -> "Proposal":
        """Propose a better judge, and measure on labels that it was not made from whether it is one.

        It gets examples chosen from the disagreements. A `model` also amends its rubric from the comments.
        The files go into the folder `out`, by default proposed-judge in the run's folder.
        """
        from evalkit.workflows.calibration.teaching import teach

        return teach(self._calibrated, model, out, budget_usd, cache)

    def __repr__(self) -> str:
        return render_text(self._calibrated)

    def _repr_html_(self) -> str:
        return str(render_html(self._calibrated))


def calibrate(data: RunData, labels: Source, scorer: str | None, random: bool | None) -> Calibration:
    read, notes = read_labels(labels, data)
    calibrated = Calibrated(Paired(data), read, scorer, random)
    calibrated.notes += notes
    if data.folder is not None:
        try:
            store_labels(data, calibrated.labels, scorer, random)
        except EvalkitError as error:
            calibrated.notes.append(f"The report will not show these labels: {error}")
    return Calibration(calibrated)
