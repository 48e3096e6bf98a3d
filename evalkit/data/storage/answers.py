"""Reads answers and their passages back from the stored tables."""

import json
from collections.abc import Mapping
from typing import Any

from evalkit.core.answer import Answer, failed_answer
from evalkit.core.errors import Failure
from evalkit.core.transcript import as_transcript
from evalkit.data.cases import from_record


def passages(cell: Any) -> list[str]:
    """A stored context: one passage, or a JSON list of them."""
    context = from_record(cell)
    return [context] if isinstance(context, str) else context or []


def stored_answer(row: Mapping[Any, Any], error: Failure | None = None) -> Answer:
    """A row of the outputs table as the Answer that it was made from."""
    return Answer(
        output=row["output"] or "",
        messages=row["messages"] and json.loads(row["messages"]),
        tool_calls=row["tool_calls"] and json.loads(row["tool_calls"]),
        transcript=as_transcript(row["transcript"] or row["output"]) or [],
        context=from_record(row["context"]),
        context_by_turn=row["context_by_turn"] and json.loads(row["context_by_turn"]),
        finish_reason=row["finish_reason"],
        latency_s=row["latency_s"],
        error=error,
        failure=row["failure"] and failed_answer(row["failure"]),
    )
