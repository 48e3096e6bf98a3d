"""The gate's rules about what an answer costs and how long it takes.

A missing answer could be as cheap or as dear, as quick or as slow, as any that the run saw.
"""

import math
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.decision.check import Check, Rule, Status, agreed_status, count_errors
from evalkit.analysis.decision.rechecks import RETIRED, ROUNDING, GatedRun, missing
from evalkit.analysis.spend import serving_calls
from evalkit.core.errors import Failure
from evalkit.core.text import dollars
from evalkit.data.storage import RunData


class _Measure(NamedTuple):
    name: str
    values: Callable[[RunData, str], "pd.Series[float]"]  # One for each answer of a variant.
    format: Callable[[float], str]


def _answers(data: RunData, variant: str) -> pd.DataFrame:
    return data["outputs"][data["outputs"]["variant"] == variant]


def _latencies(data: RunData, variant: str) -> "pd.Series[float]":
    answers = _answers(data, variant)
    return answers["latency_s"][answers["error"].isna()]


def _costs(data: RunData, variant: str) -> "pd.Series[float]":
    calls = serving_calls(data)
    calls = calls[calls["error"].isna() & (calls["variant"] == variant)]
    return calls.groupby(["case_id", "repeat"])["cost_usd"].agg(lambda costs: costs.sum(skipna=False))


def _missing_errors(data: RunData, variant: str) -> list[str]:
    answers = _answers(data, variant)
    return list(answers["error"][missing(answers)])


_COST = _Measure("cost", _costs, dollars)
_LATENCY = _Measure("latency", _latencies, "{:.3g} s".format)
_RISES: dict[Rule, _Measure] = {"max_cost_rise": _COST, "max_latency_rise": _LATENCY}


def serving_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    def strictest(key: str) -> float | None:
        limits = [getattr(rule, key) for rule in gated.rules]
        return min((limit for limit in limits if limit is not None), default=None)

    data, baseline = gated.paired.data, gated.paired.baseline
    for key, measure in _RISES.items():
        if (limit := strictest(key)) is not None:
            status, message = _rise(data, baseline, variant, limit, measure)
            yield Check(key, variant, "", status, message, clause=_clause(measure, status))
    if (limit := strictest("max_p95_latency_s")) is not None:
        status, message = _p95_latency(data, variant, limit)
        yield Check("max_p95_latency_s", variant, "", status, message, clause=_clause(_LATENCY, status))


def _clause(measure: _Measure, status: Status) -> str:
    too_much = "it costs more than the gate allows" if measure is _COST else "it is slower than the gate allows"
    return {"failed": too_much, "undecided": f"its {measure.name} could not be checked"}.get(status, "")


def _why_unknown(measure: _Measure, variant: str, values: "pd.Series[float]") -> str | None:
    if len(values) and values.notna().all():
        return None
    cure = "give its model a price" if measure is _COST and len(values) else "no call of it was measured"
    return f"The {measure.name} of an answer from {variant} is unknown: {cure}."


def _could_change(errors: list[str]) -> str:
    return f" Missing answers ({count_errors(errors)}) could change the decision; run again."


def _rise(data: RunData, baseline: str, variant: str, limit: float, measure: _Measure) -> tuple[Status, str]:
    values = {name: measure.values(data, name) for name in (baseline, variant)}
    for name in values:
        if problem := _why_unknown(measure, name, values[name]):
            return "undecided", problem
    errors = {name: _missing_errors(data, name) for name in values}
    errors[baseline] = [error for error in errors[baseline] if Failure.from_stored(error).kind != RETIRED]

    def status_with(variant_fill: float, baseline_fill: float) -> Status:
        variant_mean = fmean([*values[variant], *[variant_fill] * len(errors[variant])])
        baseline_mean = fmean([*values[baseline], *[baseline_fill] * len(errors[baseline])])
        return "passed" if variant_mean <= baseline_mean * (1 + limit) * (1 + ROUNDING) else "failed"

    seen = np.concatenate(list(values.values()))
    status = agreed_status([status_with(seen.max(), seen.min()), status_with(seen.min(), seen.max())])
    before, after = float(values[baseline].mean()), float(values[variant].mean())
    change_from_nothing = math.inf if after else 0.0
    change = after / before - 1 if before else change_from_nothing
    message = (
        f"The {measure.name} of an answer is {measure.format(after)} from {variant} and {measure.format(before)} from "
        f"{baseline}: {change:+.1%}, against a limit of {limit * 100:+g}%."
    )
    if status == "undecided":
        message += _could_change(errors[baseline] + errors[variant])
    return status, message


def _p95_latency(data: RunData, variant: str, limit: float) -> tuple[Status, str]:
    latencies = _latencies(data, variant)
    if problem := _why_unknown(_LATENCY, variant, latencies):
        return "undecided", problem
    errors = _missing_errors(data, variant)

    def status_with(fill: float) -> Status:
        return "passed" if np.quantile([*latencies, *[fill] * len(errors)], 0.95) <= limit else "failed"

    # An answer that never came, as after a timeout, may have been slower than any that did.
    slowest = max(float(latencies.max()), limit) * 100
    status = agreed_status([status_with(float(latencies.min())), status_with(slowest)])
    message = (
        f"95% of the answers from {variant} take {latencies.quantile(0.95):.3g} s or less; the limit is {limit:g} s."
    )
    return status, message + (_could_change(errors) if status == "undecided" else "")
