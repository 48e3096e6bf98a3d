"""The gate's rules about what an answer costs and how long it takes.

A missing answer could be as cheap or as dear, as quick or as slow, as any that the run saw.
"""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.compare import missing
from evalkit.analysis.decision.check import Check, Rule, Status, agreed_status, count_errors
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.rechecks import RETIRED, ROUNDING
from evalkit.analysis.spend import serving_calls
from evalkit.core.frames import group_totals
from evalkit.core.text import dollars
from evalkit.data.storage import RunData

_MEASURES: dict[Rule, str] = {"max_cost_rise": "cost", "max_latency_rise": "latency", "max_p95_latency_s": "latency"}
_TOO_MUCH = {"cost": "it costs more than the gate allows", "latency": "it is slower than the gate allows"}


class _Side(NamedTuple):
    variant: str
    values: "pd.Series[float]"  # One for each answer.
    errors: list[str]  # The kind of error of each missing answer.


def _side(data: RunData, variant: str, measure: str) -> _Side:
    answers = data["outputs"][data["outputs"]["variant"] == variant]
    values = answers["latency_s"][answers["error"].isna()]
    if measure == "cost":
        calls = serving_calls(data).loc[lambda calls: calls["error"].isna() & (calls["variant"] == variant)]
        values = group_totals(calls.groupby(["case_id", "repeat"])["cost_usd"])
    return _Side(variant, values, list(missing(answers)["kind"]))


def serving_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    for rule, measure in _MEASURES.items():
        if not (limits := [getattr(each, rule) for each in gated.rules if getattr(each, rule) is not None]):
            continue
        is_rise = rule != "max_p95_latency_s"
        compared = (gated.paired.baseline, variant) if is_rise else (variant,)
        sides = [_side(gated.paired.data, name, measure) for name in compared]
        status: Status = "undecided"
        if unknown := [side for side in sides if side.values.empty or side.values.isna().any()]:
            cure = (
                "give its model a price"
                if measure == "cost" and len(unknown[0].values)
                else "no call of it was measured"
            )
            message = f"The {measure} of an answer from {unknown[0].variant} is unknown: {cure}."
        else:
            status, message = (
                _rise(sides[0], sides[1], min(limits), measure) if is_rise else _p95(sides[0], min(limits))
            )
        clause = {"failed": _TOO_MUCH[measure], "undecided": f"its {measure} could not be checked", "passed": ""}[
            status
        ]
        yield Check(rule, variant, "", status, message, clause=clause)


def _could_change(status: Status, errors: list[str]) -> str:
    cause = f" Missing answers ({count_errors(errors)}) could change the decision; run again."
    return cause if status == "undecided" else ""


def _rise(old: _Side, new: _Side, limit: float, measure: str) -> tuple[Status, str]:
    old_errors = [error for error in old.errors if error != RETIRED]

    def status_with(variant_fill: float, baseline_fill: float) -> Status:
        variant_mean = fmean([*new.values, *[variant_fill] * len(new.errors)])
        baseline_mean = fmean([*old.values, *[baseline_fill] * len(old_errors)])
        return "passed" if variant_mean <= baseline_mean * (1 + limit) * (1 + ROUNDING) else "failed"

    seen = np.concatenate([old.values, new.values])
    status = agreed_status([status_with(seen.max(), seen.min()), status_with(seen.min(), seen.max())])
    before, after = float(old.values.mean()), float(new.values.mean())
    change_from_nothing = math.inf if after else 0.0
    change = after / before - 1 if before else change_from_nothing
    was, now = (dollars(mean) if measure == "cost" else f"{mean:.3g} s" for mean in (before, after))
    message = (
        f"The {measure} of an answer is {now} from {new.variant} and {was} from {old.variant}: "
        f"{change:+.1%}, against a limit of {limit * 100:+g}%."
    )
    return status, message + _could_change(status, old_errors + new.errors)


def _p95(side: _Side, limit: float) -> tuple[Status, str]:
    def status_with(fill: float) -> Status:
        return "passed" if np.quantile([*side.values, *[fill] * len(side.errors)], 0.95) <= limit else "failed"

    # An answer that never came, as after a timeout, may have been slower than any that did.
    slowest = max(float(side.values.max()), limit) * 100
    status = agreed_status([status_with(float(side.values.min())), status_with(slowest)])
    p95 = side.values.quantile(0.95)
    message = f"95% of the answers from {side.variant} take {p95:.3g} s or less; the limit is {limit:g} s."
    return status, message + _could_change(status, side.errors)
