"""Adds up the ledger of calls. A sum that includes an unpriced call is unknown."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.core.frames import group_totals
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
    calls = data["calls"]
    return calls[calls["scorer"].isna() & (calls["purpose"] == "run") & (calls["stage"] != "simulate")]


def judging_calls(data: RunData, scorer: str | None = None) -> pd.DataFrame:
    """The calls that this scorer made for the run's scores, or that any scorer made. Rechecks are left out."""
    calls = data["calls"]
    by_scorer = calls["scorer"].notna() if scorer is None else calls["scorer"] == scorer
    return calls[by_scorer & (calls["purpose"] == "run")]


def breakdown(data: RunData) -> pd.DataFrame:
    """By variant, purpose, stage and model. `cost_usd` is the price, `billed_usd` what this run paid."""
    calls = data["calls"]
    calls = calls.assign(saved_usd=calls["cost_usd"].where(calls["from_cache"], 0.0), unpriced=calls["cost_usd"].isna())
    groups = calls.groupby(["variant", "purpose", "stage", "model"], sort=False, dropna=False)
    table = groups[["from_cache", "unpriced", "input_tokens", "cached_tokens", "output_tokens"]].sum()
    table.insert(0, "calls", groups.size())
    money = group_totals(groups[["cost_usd", "billed_usd", "saved_usd"]])
    latency = {f"latency_p{percentile}_s": groups["latency_s"].quantile(percentile / 100) for percentile in (50, 95)}
    order = {name: index for index, name in enumerate(data.variants)}
    table = table.join(money).assign(**latency).reset_index()
    return table.sort_values("variant", key=lambda names: names.map(order), kind="stable", ignore_index=True)


def per_answer(data: RunData) -> pd.DataFrame:
    """By variant: what one answer costs to serve and to judge, cached or not, and how long it takes.

    Only calls that gave a usable reply count, so that a provider's bad day does not make a prompt look
    costly. A variant that makes no call, such as logged outputs, has an unknown serving cost.
    """
    latencies = _by_variant(data["outputs"], "latency_s")
    serving, judging = _by_variant(serving_calls(data), "cost_usd"), _by_variant(judging_calls(data), "cost_usd")
    rows = []
    for variant in data.variants:
        answers = len(latencies[variant])
        seconds = [latency for latency in latencies[variant] if not math.isnan(latency)] or [math.nan]
        rows.append(
            {
                "answers": answers,
                "serving_usd": sum(serving[variant] or [math.nan]) / (answers or math.nan),
                "judging_usd": sum(judging[variant]) / (answers or math.nan),
                "latency_s": np.mean(seconds),
                "latency_p50_s": np.quantile(seconds, 0.5),
                "latency_p95_s": np.quantile(seconds, 0.95),
            }
        )
    return pd.DataFrame(rows, pd.Index(data.variants, name="variant"))


def _by_variant(table: pd.DataFrame, column: str) -> defaultdict[str, list[float]]:
    """A column's values in the rows that have no error. An unknown value is NaN."""
    values = defaultdict(list)
    rows = zip(table["variant"].tolist(), table[column].astype(float).tolist(), table["error"].isna(), strict=True)
    for variant, value, has_no_error in rows:
        if has_no_error:
            values[variant].append(value)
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
