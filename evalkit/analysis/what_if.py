"""A run's calls, priced as if another model had made them. No stored cost, budget or gate is touched."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from evalkit.analysis import spend
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.list_prices import listed_rates
from evalkit.data.storage import RunData

WhatIf = str | Mapping[str, str]


def _models(description: Any) -> Iterator[dict[str, Any]]:
    """Every model's settings in the stored description of a suite's parts."""
    if isinstance(description, Mapping):
        if isinstance(description.get("model"), str):
            yield dict(description)
        for part in description.values():
            yield from _models(part)


def _what_ifs(description: Any) -> dict[str, str]:
    return {model["model"]: model["what_if"] for model in _models(description) if "what_if" in model}


def listed_names(data: RunData) -> "pd.Series[str]":
    """For each call that has a what-if price, the model whose list price it takes.

    One model may both answer and judge, with another `what_if` for each job.
    """
    suite, calls = data.info.suite, data["calls"]
    of_any_part = _what_ifs(suite.scorers) | _what_ifs(suite.variants)
    names = pd.Series(None, calls.index, object)
    if not (of_any_part or data.info.what_if):
        return names.iloc[:0]
    for (variant, scorer, model), group in calls.groupby(["variant", "scorer", "model"], dropna=False):
        caller = suite.scorers.get(scorer) if isinstance(scorer, str) else suite.variants.get(str(variant))
        names[group.index] = (of_any_part | _what_ifs(caller) | data.info.what_if).get(str(model))
    return names.dropna()


def _price(listed: str, input_tokens: float, output_tokens: float) -> float:
    rates = None if math.isnan(input_tokens) else listed_rates(listed, int(input_tokens))
    return math.nan if rates is None else rates[0] * input_tokens + rates[1] * output_tokens


def with_what_if(data: RunData, what_if: WhatIf) -> RunData:
    """The run, with further what-if prices. A plain name, or one under "", is for every model that answers."""
    what_if = {"": what_if} if isinstance(what_if, str) else dict(what_if)
    if "" in what_if:
        serving = spend.serving_calls(data)
        what_if = dict.fromkeys(serving["model"][serving["stage"] == "generate"], what_if.pop("")) | what_if
    if not what_if:
        raise EvalkitError("what_if: this run called no model, so it has no tokens to price.")
    used = list(data["calls"]["model"].unique())
    for model, listed in what_if.items():
        if model not in used:
            raise EvalkitError(f"what_if: this run did not call '{model}'. {suggest(model, used)}")
        if math.isnan(_price(listed, 1, 1)):
            raise EvalkitError(f"what_if: no list price is known for '{listed}'. Check its name.")
    return replace(data, info=data.info.model_copy(update={"what_if": dict(what_if)}))


def repriced(data: RunData) -> RunData:
    """Calls of a model with no what-if price keep their real one. No token counts as read from a provider's cache."""
    calls, names = data["calls"], listed_names(data)
    tokens = calls.loc[names.index, ["input_tokens", "output_tokens"]].astype(float).itertuples(index=False)
    costs = calls["cost_usd"].astype(float).copy()
    prices = [_price(name, *counts) for name, counts in zip(names, tokens, strict=True)]
    costs.loc[names.index] = pd.Series(prices, names.index, float)
    return replace(data, tables=data.tables | {"calls": calls.assign(cost_usd=costs)})


def costs(data: RunData, answers_per_day: float) -> pd.DataFrame:
    """By variant: what serving and judging would cost."""
    if listed_names(data).empty:
        raise EvalkitError("no model of this run has a what_if. Name the model whose list price you want.")
    each = spend.per_answer(repriced(data))
    return pd.DataFrame(
        {
            "what_if_serving_per_1000_usd": 1000 * each["serving_usd"],
            "what_if_monthly_usd": each["serving_usd"] * answers_per_day * spend.DAYS_IN_MONTH,
            "what_if_judging_per_1000_usd": 1000 * each["judging_usd"],
        }
    ).reset_index()
