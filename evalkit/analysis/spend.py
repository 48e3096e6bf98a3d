"""Adds up the ledger of calls. A sum that includes an unpriced call is unknown."""

import math
from collections import defaultdict
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.stats.intervals import Floats
from evalkit.core.frames import group_totals, tuples
from evalkit.core.text import dollars, plural
from evalkit.data.storage import RunData

DAYS_IN_MONTH = 30
_LINE_KEYS = ("variant", "purpose", "stage", "model")


class Money(NamedTuple):
    known: float
    unpriced: int

    @classmethod
    def of(cls, amounts: "pd.Series[float]") -> "Money":
        return cls(float(amounts.sum()), int(amounts.isna().sum()))

    @property
    def total(self) -> float:
        return math.nan if self.unpriced else self.known

    def __str__(self) -> str:
        if not self.unpriced:
            return dollars(self.known)
        calls = plural(self.unpriced, "unpriced call")
        return f"{dollars(self.known)} + {calls}" if self.known else f"unknown ({calls})"


def serving_calls(data: RunData) -> pd.DataFrame:
    """The calls that production would also make: those of variants, not of scorers or a simulated user."""
    return data["calls"][_is_serving(data["calls"])]


def _is_serving(calls: pd.DataFrame) -> "pd.Series[bool]":
    return calls["scorer"].isna() & (calls["purpose"] == "run") & (calls["stage"] != "simulate")


def judging_calls(data: RunData, scorer: str | None = None) -> pd.DataFrame:
    """The calls that this scorer made for the run's scores, or that any scorer made. Rechecks are left out."""
    calls = data["calls"]
    by_scorer = calls["scorer"].notna() if scorer is None else calls["scorer"] == scorer
    return calls[by_scorer & (calls["purpose"] == "run")]


def breakdown(data: RunData) -> pd.DataFrame:
    """By variant, purpose, stage and model. `cost_usd` is the price, `billed_usd` what this run paid."""
    calls = data["calls"]
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, key in enumerate(tuples(calls, *_LINE_KEYS)):
        groups[key].append(place)
    price, from_cache = calls["cost_usd"].to_numpy(float), calls["from_cache"].to_numpy(bool)
    amounts = {
        "calls": np.ones(len(calls), int),
        "from_cache": from_cache,
        "unpriced": np.isnan(price),
        **{name: calls[name].fillna(0).to_numpy(int) for name in ("input_tokens", "cached_tokens", "output_tokens")},
        "cost_usd": price,
        "billed_usd": calls["billed_usd"].to_numpy(float),
        "saved_usd": np.where(from_cache, price, 0.0),
    }
    seconds = calls["latency_s"].to_numpy(float)
    rows: list[tuple[Any, ...]] = [
        (*key, *(values[places].sum() for values in amounts.values()), *_percentiles(seconds[places]))
        for key, places in groups.items()
    ]
    order = {name: index for index, name in enumerate(data.variants)}
    rows.sort(key=lambda row: order.get(row[0], len(order)))
    return pd.DataFrame(rows, columns=[*_LINE_KEYS, *amounts, "latency_p50_s", "latency_p95_s"])


def _percentiles(seconds: Floats) -> list[float]:
    """The p50 and p95 of the times that are known."""
    known = seconds[~np.isnan(seconds)]
    return list(np.quantile(known, [0.5, 0.95])) if len(known) else [math.nan, math.nan]


def per_answer(data: RunData) -> pd.DataFrame:
    """By variant: what one answer costs to serve and to judge, cached or not, and how long it takes.

    Only calls that gave a usable reply count, so that a provider's bad day does not make a prompt look
    costly. A variant that makes no call, such as logged outputs, has an unknown serving cost.
    """
    outputs, calls = data["outputs"], data["calls"]
    latencies = _by_variant(outputs, "latency_s", outputs["error"].isna())
    usable = calls["error"].isna() & (calls["purpose"] == "run")
    serving = _by_variant(calls, "cost_usd", usable & _is_serving(calls))
    judging = _by_variant(calls, "cost_usd", usable & calls["scorer"].notna())
    rows = []
    for variant in data.variants:
        answers = len(latencies[variant])
        seconds = [latency for latency in latencies[variant] if not math.isnan(latency)] or [math.nan]
        costs = (sum(serving[variant] or [math.nan]), sum(judging[variant]))
        each = (cost / (answers or math.nan) for cost in costs)
        rows.append((answers, *each, np.mean(seconds), *_percentiles(np.array(seconds))))
    columns = ["answers", "serving_usd", "judging_usd", "latency_s", "latency_p50_s", "latency_p95_s"]
    return pd.DataFrame(rows, pd.Index(data.variants, name="variant"), columns)


def _by_variant(table: pd.DataFrame, column: str, chosen: "pd.Series[bool]") -> defaultdict[str, list[float]]:
    """A column's values in the chosen rows. An unknown value is NaN."""
    values = defaultdict(list)
    for variant, value in compress(tuples(table, "variant", column), chosen.tolist()):
        values[variant].append(math.nan if value is None else value)
    return values


def projection(data: RunData, answers_per_day: float) -> pd.DataFrame:
    """By variant and model: the cost of serving that traffic for 30 days."""
    serving = serving_calls(data).loc[lambda rows: rows["error"].isna()]
    table = group_totals(serving.groupby(["variant", "model"])["cost_usd"]).reset_index()
    # Calls are stored in the order in which they ended, so the suite's order is restored here.
    order = {name: index for index, name in enumerate(data.variants)}
    table = table.sort_values("variant", key=lambda names: names.map(order), kind="stable", ignore_index=True)
    answers = per_answer(data)["answers"].replace(0, math.nan).reindex(table["variant"])
    answer_cost = table.pop("cost_usd") / answers.to_numpy(float)
    return table.assign(per_answer_usd=answer_cost, monthly_usd=answer_cost * answers_per_day * DAYS_IN_MONTH)
