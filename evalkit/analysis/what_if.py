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


def listed_names(data: RunData) -> dict[str, str]:
    """For each model that has a `what_if`, the model whose list price it takes."""
    models = [*_models(data.info.suite.variants), *_models(data.info.suite.scorers)]
    stored = {model["model"]: model["what_if"] for model in models if "what_if" in model}
    chosen = data.info.what_if
    return stored | chosen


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
    tokens = calls[["input_tokens", "output_tokens"]].astype(float).itertuples(index=False)
    costs = [
        _price(names[model], *counts) if model in names else cost
        for model, counts, cost in zip(calls["model"], tokens, calls["cost_usd"], strict=True)
    ]
    return replace(data, tables=data.tables | {"calls": calls.assign(cost_usd=pd.Series(costs, calls.index, float))})


def costs(data: RunData, answers_per_day: float) -> pd.DataFrame:
    """By variant: what serving and judging would cost."""
    if not listed_names(data):
        raise EvalkitError("no model of this run has a what_if. Name the model whose list price you want.")
    each = spend.per_answer(repriced(data))
    return pd.DataFrame(
        {
            "what_if_serving_per_1000_usd": 1000 * each["serving_usd"],
            "what_if_monthly_usd": each["serving_usd"] * answers_per_day * spend.DAYS_IN_MONTH,
            "what_if_judging_per_1000_usd": 1000 * each["judging_usd"],
        }
    ).reset_index()
