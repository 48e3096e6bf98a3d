"""The gate's rules about what an answer costs and how long it takes.

A missing answer could be as cheap or as dear, as quick or as slow, as any that the run saw.
"""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.compare import Paired, missing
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
        if limits := [getattr(each, rule) for each in gated.rules if getattr(each, rule) is not None]:
            status, message = _apply(rule, min(limits), gated.paired, variant)
            clauses = {"failed": _TOO_MUCH[measure], "undecided": f"its {measure} could not be checked"}
            yield Check(rule, variant, "", status, message, clause=clauses.get(status, ""))


def _apply(rule: Rule, limit: float, paired: Paired, variant: str) -> tuple[Status, str]:
    measure = _MEASURES[rule]
    new = _side(paired.data, variant, measure)
    if rule == "max_p95_latency_s":
        return _unknown(new, measure) or _p95(new, limit)
    old = _side(paired.data, paired.baseline, measure)
    return _unknown(old, measure) or _unknown(new, measure) or _rise(old, new, limit, measure)


def _unknown(side: _Side, measure: str) -> tuple[Status, str] | None:
    if len(side.values) and side.values.notna().all():
        return None
    cure = "give its model a price" if measure == "cost" and len(side.values) else "no call of it was measured"
    return "undecided", f"The {measure} of an answer from {side.variant} is unknown: {cure}."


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
