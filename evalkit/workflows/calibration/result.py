"""Judges against people's labels."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import pandas as pd

from evalkit.analysis.calibration.agreement import Estimate
from evalkit.analysis.calibration.analysis import Calibrated
from evalkit.analysis.calibration.corrected import Corrected
from evalkit.analysis.calibration.labels import with_newer
from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError
from evalkit.core.text import plural, some
from evalkit.data import storage
from evalkit.data.files import Source
from evalkit.data.storage.label_file import LABELS_FILE, Label, labels_text, read_labels
from evalkit.report import markdown, page
from evalkit.report.portable import portable
from evalkit.report.sections.calibration import render_html, render_text
from evalkit.workflows.calibration.raters import read_tables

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
        rows = []
        for judge in self._calibrated.agreements:
            row: dict[str, object] = {}
            for name, value in judge._asdict().items():
                is_estimate = isinstance(value, Estimate)
                row |= zip((name, f"{name}_low", f"{name}_high"), value, strict=True) if is_estimate else {name: value}
            rows.append(row | {"best_value": judge is self._calibrated.best_value})
        return pd.DataFrame(rows)

    @property
    def labels(self) -> pd.DataFrame:
        """The labels that were used, each with its `rater`."""
        columns = ["case_id", "variant", "repeat", "scorer", "rater", "score", "comment", "random"]
        return pd.DataFrame(self._calibrated.labels)[columns]

    @property
    def rater_disagreements(self) -> pd.DataFrame:
        """The answers on which raters differ from each other, the widest `spread` first."""
        return self._calibrated.rater_disagreements()

    @property
    def disagreements(self) -> pd.DataFrame:
        """The answers whose label and score differ, the largest gap first, with the judge's reason and the comment."""
        return self._calibrated.disagreements()

    @property
    def means(self) -> pd.DataFrame:
        """Each variant's mean as people would have scored it. Empty unless the labels are a random sample."""
        rows = [(*mean[:-1], *mean.estimate) for mean in Corrected(self._calibrated).means()]
        return pd.DataFrame(rows, columns=["scorer", "variant", "n", "judge_mean", "estimate", "ci_low", "ci_high"])

    @property
    def differences(self) -> pd.DataFrame:
        """Each variant against the baseline as people would have scored it. Empty unless the labels are random."""
        baseline = self._calibrated.paired.baseline
        rows = [
            (scorer, baseline, variant, n, judge_diff, *estimate, estimate.verdict)
            for scorer, variant, n, judge_diff, estimate in Corrected(self._calibrated).differences()
        ]
        columns = ["scorer", "baseline", "variant", "n", "judge_diff", "estimate", "ci_low", "ci_high", "verdict"]
        return pd.DataFrame(rows, columns=columns)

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
        return portable(render_html(self._calibrated))


def calibrate(
    paired: Paired, labels: "Source | Sequence[Source] | None", scorer: str | None, random: bool | None, replace: bool
) -> Calibration:
    """Compare the judges with these labels, and add them to the run's. With none, compare with the run's own.

    `paired` must not have made its decision yet, as that will rest on the labels.
    """
    data = paired.data
    if labels is None:
        if not data.labels:
            raise EvalkitError(data.labels_fault or "this run has no labels yet. Give some with --labels.")
        return Calibration(Calibrated(Paired(data), data.labels, scorer))
    earlier = [] if replace else data.labels
    if data.folder is not None and not replace:  # Someone may have added labels since this run was opened.
        earlier = read_labels(data.folder)
    is_several = isinstance(labels, list | tuple) and labels and not isinstance(labels[0], Mapping)
    sources = cast("list[Source]", labels if is_several else [labels])
    given, notes = read_tables(sources, data, earlier, scorer and paired.scorer_named(scorer), random)
    calibrated = Calibrated(Paired(data), given, scorer)
    calibrated.notes += [*notes, *_keep(paired, calibrated.labels, earlier)]
    return Calibration(calibrated)


def _keep(paired: Paired, labels: list[Label], earlier: list[Label]) -> list[str]:
    """Add the labels to the earlier ones, and write the run's pages again. Gives notes on what became of those."""
    data, folder = paired.data, paired.data.folder
    data.labels, changed = with_newer(
        data, earlier, [label._replace(drawn_from=len(data["cases"])) for label in labels]
    )
    data.labels_fault = None
    notes = []
    if others := data.labels[: -len(labels)]:
        notes.append(
            f"The run also keeps {plural(len(others), 'earlier label')}, which its report and decision use too. "
            "To see them all, calibrate without labels; to drop them, pass --replace."
        )
    if changed:
        raters = some(sorted({label.rater or "unnamed" for label in changed}))
        notes.append(
            f"These labels change {plural(len(changed), 'earlier label')} of the same rater ({raters}). "
            "If another person gave those, calibrate with both files, under different names."
        )
    if folder is not None:
        try:
            storage.write_file(folder / LABELS_FILE, labels_text(data.labels))
            is_taken = storage.read_info(folder).created != data.info.created  # By a later run.
            stored = Paired(storage.read(folder)) if is_taken else paired
            storage.write_file(folder / "report.html", page.render_page(stored))
            storage.write_file(folder / "summary.md", markdown.render_summary(stored))
        except EvalkitError as error:
            notes.append(f"The run's folder does not show these labels: {error}")
    return notes
