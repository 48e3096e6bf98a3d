"""One run as points of a history: each variant's scores, cost, and the comparison that the run's card gave.

A history may hold hundreds of runs, so this reads few columns and works on arrays.
"""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.rechecks import RecheckSamples, Suspect, fell_far
from evalkit.analysis.decision.rules import build_rules
from evalkit.analysis.independence import Independence
from evalkit.analysis.merge import settings
from evalkit.analysis.stats import Interval
from evalkit.core.text import digest
from evalkit.data.storage import RunData, read
from evalkit.data.storage.label_file import LABELS_FILE
from evalkit.workflows.editing.past import PastRun, Result

Floats = NDArray[np.float64]
_CALL_COLUMNS = ["variant", "stage", "scorer", "purpose", "error", "from_cache", "cost_usd", "billed_usd"]


class Break(NamedTuple):
    case_id: str
    score: float
    previous: str  # The version that it is compared with.
    previous_score: float


@dataclass(eq=False)
class Point(Result):
    """One variant in one run, with its scores."""

    identity: str  # The same for variants that have the same prompt, model and parameters.
    scores: Floats  # For each case of the run, with repeats averaged. NaN is a case with no score.
    serving_usd: float
    billed_usd: float
    from_cache: bool  # Whether all its answers are an earlier run's.
    version: str = ""  # Its name in the history.
    judge: int = 0
    compared_with: str | None = None  # The version that `change` is measured from.
    change: Interval | None = None
    breaks: list[Break] = field(default_factory=list)

    @property
    def has_scores(self) -> bool:
        return not np.isnan(self.scores).all()

    @property
    def is_baseline(self) -> bool:
        return self.variant == next(iter(self.run.info.suite.variants))

    @property
    def kind(self) -> Literal["run", "try", "confirmation", "rescoring"]:
        record = self.run.record
        if record is None:
            return "rescoring" if self.run.info.rescored_from else "run"
        return "confirmation" if record.confirmation else "try"


def read_points(run: PastRun, scorer: str) -> list[Point]:
    """The baseline first."""
    variants = list(run.info.suite.variants)
    calls = run.table("calls", _CALL_COLUMNS).to_pandas()
    serving = spend.serving_calls(RunData(run.info, {"calls": calls}))
    serving = serving[serving["error"].isna()]
    outputs = run.table("outputs", ["variant", "error"])
    answered = outputs["variant"].filter(outputs["error"].is_null()).to_pylist()
    # What a search paid for its candidates is booked to the edit that it worked on.
    searched = run.info.proposal or run.info.blame
    calls.loc[~calls["variant"].isin(variants), "variant"] = searched.variant if searched else variants[-1]
    # A call that was cut off has no known cost, which must not hide what the others cost.
    billed = calls[calls["billed_usd"].notna() | calls["error"].isna()]
    points = []
    for variant, scores in zip(variants, _means(run, scorer, variants), strict=True):
        costs, answers = _amounts(serving, variant, "cost_usd"), answered.count(variant)
        serving_usd = float(costs.sum()) / answers if answers and len(costs) else math.nan
        billed_usd = float(_amounts(billed, variant, "billed_usd").sum())
        from_cache = bool(len(costs) and _amounts(serving, variant, "from_cache").all())
        points.append(Point(run, variant, _identity(run, variant), scores, serving_usd, billed_usd, from_cache))
    return points


def _amounts(calls: pd.DataFrame, variant: str, column: str) -> Floats:
    """An unpriced call is NaN, and so is any sum that holds one."""
    amounts: Floats = calls[column].to_numpy()[(calls["variant"] == variant).to_numpy()]
    return amounts


def _means(run: PastRun, scorer: str, variants: list[str]) -> Floats:
    """The mean scores, with a row for each variant and a column for each case."""
    rows = run.scores.filter(pc.and_(pc.equal(run.scores["scorer"], scorer), run.scores["score"].is_valid()))
    ids = run.dataset.ids
    case = pc.index_in(rows["case_id"], pa.array(ids, pa.string())).to_numpy()
    variant = pc.index_in(rows["variant"], pa.array(variants)).to_numpy()
    cell, cells = variant.astype(np.int64) * len(ids) + case, len(variants) * len(ids)
    totals, counts = np.bincount(cell, rows["score"].to_numpy(), cells), np.bincount(cell, minlength=cells)
    means: Floats = totals / np.where(counts, counts, np.nan)
    return means.reshape(len(variants), len(ids))


def _identity(run: PastRun, variant: str) -> str:
    """What identifies a version: its settings, and also its answers where the settings do not decide them."""
    keys = settings(run.info.suite.variants[variant])
    if "version" in keys or not any(key.rpartition(".")[2] in ("function", "column") for key in keys):
        return digest(keys)
    outputs = run.table("outputs", ["variant", "output"])
    answers = outputs["output"].filter(pc.equal(outputs["variant"], variant)).drop_null()
    return digest([keys, sorted(answers.to_pylist())])


def _cleared(run: PastRun, scorer: str, suspects: list[Suspect]) -> set[Suspect]:
    """The falls that rechecks showed to be chance. The gate rechecks its own scorers only, and no accepted case."""
    if not suspects or not (run.folder / "rechecks.parquet").exists():
        return set()
    scale = run.info.scales[scorer]
    rules = [rule for rule in build_rules(run.info.suite.gate) if rule.scorer in (None, scorer, scale.scorer)]
    accepted = {case_id for rule in rules for case_id in rule.accept}
    fresh = RecheckSamples(run.table("rechecks").to_pandas(), next(iter(run.info.suite.variants)))
    rechecked = [suspect for suspect in suspects if rules and suspect.case_id not in accepted]
    return {suspect for suspect in rechecked if fresh.state(suspect, scale) == "cleared"}


def _with_labels(run: PastRun, scorer: str) -> dict[str, Interval]:
    """By variant, the change that a labelled run was decided on. People's labels may have overruled the judge."""
    if not (run.folder / LABELS_FILE).exists():
        return {}
    standings = decision_of(Paired(read(run.folder))).candidates
    return {each.variant: change.test for each in standings for change in each.changes if change.scorer == scorer}


def compare_within_run(points: list[Point], scorer: str, independence: Independence) -> None:
    """Give each variant the verdict and the breaks that the run's Decision gave it."""
    baseline, *others = points
    if not others:
        return
    run = baseline.run
    scale, ids = run.info.scales[scorer], run.dataset.ids
    paired = Paired(RunData(run.info))
    paired.means = {scorer: pd.DataFrame({point.variant: point.scores for point in points}, index=ids)}
    paired.independence, paired.metrics = independence, {}
    decided = _with_labels(run, scorer)
    for point in others:
        if (change := decided.get(point.variant) or paired.test(scorer, point.variant)).n:
            point.compared_with, point.change = baseline.version, change
        if scale.unit != "answer":
            continue
        fell = fell_far(point.scores - baseline.scores, scale)
        falls = zip(ids[fell].tolist(), baseline.scores[fell].tolist(), point.scores[fell].tolist(), strict=True)
        suspects = [Suspect("break", point.variant, scorer, *fall) for fall in falls]
        cleared = _cleared(run, scorer, suspects)
        point.breaks = [
            Break(suspect.case_id, suspect.after, baseline.version, suspect.before)
            for suspect in suspects
            if suspect not in cleared
        ]
