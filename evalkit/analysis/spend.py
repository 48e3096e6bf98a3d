"""Adds up the ledger of calls. A sum that includes an unpriced call is unknown."""

import math
from collections import defaultdict
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.core.frames import group_totals, tuples
from evalkit.core.text import dollars, plural
from evalkit.data.storage import RunData

DAYS_IN_MONTH = 30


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
    calls = data["calls"].assign(calls=1, unpriced=data["calls"]["cost_usd"].isna())
    calls["saved_usd"] = calls["cost_usd"].where(calls["from_cache"].astype(bool), 0.0)
    groups = calls.groupby(["variant", "purpose", "stage", "model"], sort=False, dropna=False)
    counts = groups[["calls", "from_cache", "unpriced", "input_tokens", "cached_tokens", "output_tokens"]].sum()
    table = pd.concat([counts.astype(int), group_totals(groups[["cost_usd", "billed_usd", "saved_usd"]])], axis=1)
    times = {f"latency_p{percent}_s": groups["latency_s"].quantile(percent / 100) for percent in (50, 95)}
    return _in_order(table.assign(**times).reset_index(), data)


def _in_order(table: pd.DataFrame, data: RunData) -> pd.DataFrame:
    """Calls are stored in the order in which they ended, so the suite's order of variants is restored here."""
    order = {name: index for index, name in enumerate(data.variants)}
    return table.sort_values("variant", key=lambda names: names.map(order), kind="stable", ignore_index=True)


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
        rows.append((answers, *each, np.mean(seconds), *np.quantile(seconds, [0.5, 0.95])))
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
    table = _in_order(group_totals(serving.groupby(["variant", "model"])["cost_usd"]).reset_index(), data)
    answers = per_answer(data)["answers"].replace(0, math.nan).reindex(table["variant"])
    answer_cost = table.pop("cost_usd") / answers.to_numpy(float)
    return table.assign(per_answer_usd=answer_cost, monthly_usd=answer_cost * answers_per_day * DAYS_IN_MONTH)
