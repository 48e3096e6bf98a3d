"""Tracers log every step that a request led to. Only the outermost step with an input is the request."""

import contextlib
import functools
import json
from collections import deque
from typing import Any, NamedTuple

from evalkit.core.text import to_text
from evalkit.data.nested import call_arguments, follow, structured
from evalkit.workflows.collect.conversation import first_of
from evalkit.workflows.collect.exchanges import request_in, request_keys
from evalkit.workflows.collect.records import NumberedRecords, Unusable

# What OpenTelemetry, OpenLLMetry, OpenInference, MLflow, LangSmith, Langfuse and Braintrust call each field.
_FIELDS = {
    "trace": "traceId trace_id context.trace_id root_span_id",
    "id": "spanId span_id context.span_id id run_id",
    "parent": "parentSpanId parent_span_id parent_run_id parentObservationId parent_observation_id "
    "parent_id span_parents",
    "kind": "gen_ai.operation.name openinference.span.kind span_kind traceloop.span.kind mlflow.spanType run_type "
    "span_attributes.type span_type type",
    "input": "gen_ai.input.messages gen_ai.prompt llm.input_messages input.value traceloop.entity.input "
    "mlflow.spanInputs input inputs",
    "output": "gen_ai.output.messages gen_ai.completion llm.output_messages output.value traceloop.entity.output "
    "mlflow.spanOutputs output outputs",
}
_MESSAGES = ("gen_ai.input.messages", "gen_ai.prompt.0.content", "llm.input_messages", "input.value")
_MARKS_A_TRACER = frozenset(
    [
        *_FIELDS["trace"].split(),
        *("attributes", "run_type", "parent_run_id", "projectId", "project_id", "bookmarked"),
        *(f"{prefix}{name}" for name in _MESSAGES for prefix in ("", "attributes.")),
    ]
)
_SIDE_STEPS = "tool execute_tool retriever retrieval reranker embedding embeddings parser prompt guardrail evaluator"
_KINDS = {
    **dict.fromkeys(["llm", "chat", "chat_model", "generation", "generate_content", "text_completion"], "model"),
    **dict.fromkeys(["chain", "agent", "invoke_agent", "workflow", "task"], "chain"),
    **dict.fromkeys(["span", "event"], "any"),
    **dict.fromkeys(_SIDE_STEPS.split(), "side"),
}
_RESULT_KEYS = ("answer", "output", "result", "response", "final_answer", "final_output", "generation", "reply")
_HELD = 20_000  # Steps. An export has a step's parent before it or soon after it.
_INNER = Unusable("is a step inside a trace, and not its request")


class _Step(NamedTuple):
    number: int
    record: dict[str, Any]
    kind: str  # One of the values of _KINDS, or empty.
    # Hashes stand for ids, as all are remembered to the end of the log.
    id: int
    parent: int | None
    root: int  # Some tracers give a trace the id of its root.
    has_input: bool


def outermost(records: NumberedRecords) -> NumberedRecords:
    """The records, with `input` and `output` in each request of a trace, and its other steps marked as unusable."""
    held: deque[_Step] = deque()
    parent_of: dict[int, int] = {}
    parents: set[int] = set()
    asked: set[int] = set()

    def released(step: _Step) -> tuple[int, Any]:
        above = [step.root, step.parent]
        while above[-1] in parent_of and parent_of[above[-1]] not in above[1:]:
            above.append(parent_of[above[-1]])
        is_inside = not asked.isdisjoint(set(above) - {step.id})
        is_request = step.kind in ("model", "") or step.id in parents or (step.kind == "chain" and not step.parent)
        return step.number, step.record if step.has_input and is_request and not is_inside else _INNER

    for number, record in records:
        if not isinstance(record, dict) or _MARKS_A_TRACER.isdisjoint(record):
            yield number, record
            continue
        step = _step(number, record)
        if step is None:
            yield number, record
            continue
        if step.parent is not None:
            parent_of[step.id] = step.parent
            parents.add(step.parent)
        if step.has_input:
            asked.add(step.id)
        held.append(step)
        if len(held) > _HELD:
            yield released(held.popleft())
    yield from map(released, held)


def _step(number: int, record: dict[str, Any]) -> _Step | None:
    """None for a plain record that only has an id of a trace or a project."""
    fields = _flat(record)
    found = {field: _value(fields, keys) for field, keys in _layout(tuple(fields)).items()}
    kind = _KINDS.get(str(found.get("kind")).lower(), "")
    if not kind and found.keys().isdisjoint(("parent", "input")) and "attributes" not in record:
        return None
    if found.get("input"):
        given = call_arguments(found["input"]) if "kwargs" in str(found["input"])[:2000] else found["input"]
        # An object with none of the usual names is the request as a whole.
        is_whole = isinstance(given, dict) and not request_in(given)
        reply = found.get("output") if kind == "model" else _result(found.get("output"), given, kind)
        record = record | {"input": to_text(given) if is_whole else given, "inputs": None, "output": reply}
    elif "input" in found:
        record = record | {"input": None}
    trace, parent = str(found.get("trace")), found.get("parent")
    parent = parent[0] if isinstance(parent, list) and parent else parent
    has_input = kind != "side" and any(record[key] for key in request_keys(tuple(record)))
    if not (has_input or kind or parent or "spanId" in record or "parent" in found or "input" in found):
        return None
    own_id = hash((trace, str(found.get("id") or f"line {number}")))
    return _Step(
        number, record, kind, own_id, hash((trace, str(parent))) if parent else None, hash((trace, trace)), has_input
    )


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """The record with a span's attributes and context among its own fields."""
    attributes = record.get("attributes")
    attributes = structured(attributes) if isinstance(attributes, str) else attributes
    if isinstance(attributes, list):
        attributes = _from_otlp({"kvlistValue": {"values": attributes}})
    inner = {
        "attributes": attributes,
        "context": record.get("context"),
        "span_attributes": record.get("span_attributes"),
    }
    return record | _dotted({key: value for key, value in inner.items() if isinstance(value, dict)})


def _dotted(members: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in members.items():
        flat[f"{prefix}{key}"] = value
        if isinstance(value, dict):
            flat |= _dotted(value, f"{prefix}{key}.")
    return flat


def _from_otlp(typed: Any) -> Any:
    """OpenTelemetry's own files wrap each value in its type, as {"stringValue": "chat"}."""
    if not isinstance(typed, dict):
        return typed
    if "kvlistValue" in typed:
        pairs = follow(typed, ["kvlistValue", "values"]) or []
        return {str(pair.get("key")): _from_otlp(pair.get("value")) for pair in pairs if isinstance(pair, dict)}
    if "arrayValue" in typed:
        return list(map(_from_otlp, follow(typed, ["arrayValue", "values"]) or []))
    return next(iter(typed.values()), None)


@functools.lru_cache(maxsize=1024)
def _layout(keys: tuple[Any, ...]) -> dict[str, list[str]]:
    """The keys that may hold each field, the likeliest first. A list of messages may have a key for each member."""
    by_name = {str(key).removeprefix("attributes."): key for key in keys}
    layout = {}
    for field, names in _FIELDS.items():
        found = []
        for name in names.split():
            if name in by_name:
                found.append(by_name[name])
            found += [key for other, key in by_name.items() if other in (f"{name}.0.role", f"{name}.0.message.role")]
        if found:
            layout[field] = found
    return layout


def _value(fields: dict[str, Any], keys: list[str]) -> Any:
    for key in keys:
        value = fields[key]
        if ".0." in key and value:
            return _numbered(fields, key.partition(".0.")[0])
        if isinstance(value, str) and (value.startswith('"') or value in ("null", "[]", "{}")):
            with contextlib.suppress(ValueError):  # Some exports write each value as JSON, so a text is in quotes.
                value = json.loads(value)
        if value or value == 0:
            return value
    return None


def _numbered(fields: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The list that keys such as `PREFIX.0.role` and `PREFIX.1.tool_calls.0.name` spell."""
    items: dict[str, dict[str, Any]] = {}
    for key, value in fields.items():
        if key.startswith(f"{prefix}.") and value:
            position, _, name = key.removeprefix(f"{prefix}.").partition(".")
            name = name.removeprefix("message.").removeprefix("tool_call.").removeprefix("function.")
            items.setdefault(position.zfill(9), {})[name] = value
    return [
        item | {"tool_calls": _numbered(item, "tool_calls")} if any("." in name for name in item) else item
        for _, item in sorted(items.items())
    ]


def _result(output: Any, given: Any, kind: str) -> Any:
    """A chain gives its whole state, with the reply under a usual name, or as all that is new in it."""
    state = structured(output) if kind else None
    if not isinstance(state, dict):
        return output
    new = [value for key, value in state.items() if follow(given, [key]) is None]
    return first_of(state, *_RESULT_KEYS) or (new[0] if len(new) == 1 and isinstance(new[0], str) else output)
