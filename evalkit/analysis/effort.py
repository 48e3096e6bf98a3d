"""What a variant's conversations took: turns, steps, tool calls, errors and money."""

import json
import math
from collections import Counter
from typing import Any

import pandas as pd

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired, once
from evalkit.core.frames import records
from evalkit.core.transcript import as_messages, as_transcript, steps_of

_MEANS = ["turns", "steps", "tool_calls", "tool_errors"]
COLUMNS = ["variant", "conversations", *_MEANS, "out_of_steps", "cost_usd", "simulated_user_usd"]


@once
def effort(paired: Paired) -> pd.DataFrame:
    """A row for each variant that held conversations. All but `conversations` and `out_of_steps` are means."""
    data = paired.data
    if "effort" in data.tables:  # A redacted copy has no transcripts, and brings their counts.
        return data["effort"]
    outputs = data["outputs"][data["outputs"]["error"].isna()]
    conversing = set(outputs["variant"][outputs["transcript"].notna()])
    if not conversing:
        return pd.DataFrame(columns=COLUMNS)
    serving_usd = spend.per_answer(data)["serving_usd"]
    calls = data["calls"]
    simulated = calls[(calls["stage"] == "simulate") & (calls["purpose"] == "run") & calls["error"].isna()]
    rows = []
    for variant in (name for name in paired.all_variants if name in conversing):
        answers = outputs[outputs["variant"] == variant]
        totals = sum(map(_count, records(answers)), Counter[str]())
        user_costs = simulated["cost_usd"][simulated["variant"] == variant]
        user_usd = spend.Money.of(user_costs).total / len(answers) if len(user_costs) else math.nan
        means = [totals[name] / len(answers) for name in _MEANS]
        out_of_steps = int((answers["failure"] == "max_steps").sum())
        rows.append((variant, len(answers), *means, out_of_steps, serving_usd[variant], user_usd))
    return pd.DataFrame(rows, columns=COLUMNS)


def _count(answer: dict[str, Any]) -> Counter[str]:
    """Few-shot examples, and the history that a case brings, are none of the variant's doing."""
    messages = as_messages(answer["transcript"]) or as_transcript(answer["output"])
    if messages is None:
        return Counter(turns=1, steps=1, tool_calls=len(json.loads(answer["tool_calls"] or "[]")))
    given = as_messages(answer["messages"]) or []
    messages = messages[len(given) :]
    kinds = Counter(step.kind for step in steps_of(messages))
    return Counter(
        turns=kinds["user"] + bool(given and given[-1]["role"] == "user"),
        steps=sum(message["role"] == "assistant" for message in messages),
        tool_calls=kinds["call"],
        tool_errors=kinds["error"],
    )
