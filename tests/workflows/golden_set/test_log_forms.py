"""Traces and other protocols' messages become cases that a strict API accepts."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalkit as ek

from helpers import suite
from server import error

Q, A = "Where is my parcel?", "On its way."
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = f"data:image/png;base64,{PNG}"


def refusal(messages):
    """Why OpenAI would refuse the history, or None."""
    waiting = []
    for message in messages:
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        if role not in ("system", "user", "assistant", "tool") or not re.fullmatch(r"[\w-]+", message.get("name", "x")):
            return "role or name"
        if message.keys() - {"role", "content", "name", "tool_calls", "tool_call_id"} or calls == []:
            return "unknown or empty field"
        if not isinstance(content, str | list) and not calls:
            return "no content"
        for part in content if isinstance(content, list) else ():
            if part.keys() != {"type", part["type"]} or (role != "user" and part["type"] != "text"):
                return "part"
        if role == "tool":
            if message["tool_call_id"] not in waiting:
                return "a result with no call"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            return "a call with no result"
        waiting = [call["id"] for call in calls or ()]
        if len(set(waiting)) < len(waiting) or not all(0 < len(id) <= 40 for id in waiting):
            return "id"
        for function in (call["function"] for call in calls or ()):
            if not re.fullmatch(r"[\w-]+", function["name"]) or not isinstance(function["arguments"], str):
                return "function"
    return "nothing to answer" if waiting or messages[-1]["role"] == "assistant" else None


def otel(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def otlp(id, parent, attributes):
    typed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {"traceId": "t", "spanId": id, "attributes": typed} | ({"parentSpanId": parent} if parent else {})


def run(id, parent, kind, inputs, outputs):
    return {"id": id, "trace_id": "1", "parent_run_id": parent, "run_type": kind, "inputs": inputs, "outputs": outputs}


def langchain(kind, text):
    return {"lc": 1, "id": ["langchain", "schema", "messages", f"{kind}Message"], "kwargs": {"content": text}}


def phoenix(id, parent, kind, given, got):
    fields = {"attributes.input.value": given, "attributes.output.value": got}
    return {"context.trace_id": "t", "context.span_id": id, "parent_id": parent, "span_kind": kind} | fields


GEN_AI = {"gen_ai.input.messages": otel("user", Q), "gen_ai.output.messages": otel("assistant", A)}
INNER = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": otel("user", "Rewrite this query.")}
GENERATIONS = {"generations": [[{"text": A, "message": langchain("AI", A)}]], "llm_output": None}
TRACES = {
    "langsmith": [
        run("2", "1", "retriever", {"query": "parcel tracking"}, {"documents": [{"page_content": "Policy"}]}),
        run("3", "1", "tool", {"input": "order 7"}, {"output": "lost"}),
        run("4", "1", "llm", {"messages": [[langchain("Human", "Use this policy.")]]}, GENERATIONS),
        run("1", None, "chain", {"question": Q}, {"question": Q, "documents": [], "generation": A}),
    ],
    "langsmith, a message as the output": [run("1", None, "chain", {"input": Q}, {"output": langchain("AI", A)})],
    "langsmith, a model alone": [run("1", None, "llm", {"messages": [[langchain("Human", Q)]]}, GENERATIONS)],
    "opentelemetry": [{"name": "GET /", "attributes": {}, "parent_id": None}, {"name": "chat", "attributes": GEN_AI}],
    "opentelemetry, flat": [GEN_AI],
    "opentelemetry, a table": [{f"attributes.{name}": value for name, value in GEN_AI.items()}],
    "opentelemetry, an agent under a web request": [
        otlp("3", "2", INNER),
        otlp("2", "1", GEN_AI | {"gen_ai.operation.name": "invoke_agent"}),
        otlp("1", None, {"http.route": "/chat"}),
    ],
    "otlp": [{"resourceSpans": [{"scopeSpans": [{"spans": [otlp("1", None, {}), otlp("2", "1", GEN_AI)]}]}]}],
    "openllmetry": [
        otlp(
            "1",
            None,
            {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": Q}
            | {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": A},
        )
    ],
    "phoenix": [phoenix("1", None, "CHAIN", Q, A), phoenix("2", "1", "LLM", "Use this policy.", "Yes")],
    "openinference": [
        otlp(
            "1",
            None,
            {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": Q}
            | {"llm.output_messages.0.message.role": "assistant", "llm.output_messages.0.message.content": A},
        )
    ],
    "langfuse": [
        {"traceId": "t", "id": "1", "parentObservationId": None, "type": "SPAN", "input": Q, "output": A},
        {"traceId": "t", "id": "2", "parentObservationId": "1", "type": "GENERATION", "input": "Rewrite this."},
    ],
    "braintrust": [
        {"root_span_id": "1", "span_id": "2", "span_parents": ["1"], "input": "Rewrite this.", "output": "Yes"},
        {"root_span_id": "1", "span_id": "1", "span_parents": None, "input": Q, "output": A},
    ],
}


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
@pytest.mark.parametrize("tracer", TRACES)
def test_a_trace_gives_one_case_with_its_reply(tracer, ending):
    table = pd.DataFrame(TRACES[tracer], dtype=object)
    Path("log.jsonl").write_text("\n".join(map(json.dumps, TRACES[tracer])))
    table.to_csv("log.csv", index=False)
    log = "log.jsonl" if tracer == "otlp" else f"log.{ending}"
    assert ek.collect(log)[["input", "logged_output", "count"]].values.tolist() == [[Q, A, 1]]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [said("user", Q), said("agent", A)]},
        {"messages": [said("Customer\xa0", Q), said("BOT", A)]},
        {"conversations": [{"from": "human", "value": Q}, {"from": "gpt", "value": A}]},
        {"conversation": [{"speaker": "user", "text": Q}, {"speaker": "agent", "text": A}]},
        {
            "request": {"contents": [{"role": "user", "parts": [{"text": Q}]}]},
            "response": {
                "candidates": [{"content": {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": A}]}}]
            },
        },
    ],
)
def test_other_names_for_roles(record):
    assert ek.collect([record])[["input", "logged_output"]].values.tolist() == [[Q, A]]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": IMAGE}},
        {"type": "input_image", "image_url": IMAGE},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"inlineData": {"mimeType": "image/png", "data": PNG}},
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PNG},
    ],
)
def test_an_image_becomes_a_chat_completions_part(part):
    ((message,),) = ek.collect([{"messages": [said("user", [{"type": "input_text", "text": Q}, part])]}])["input"]
    assert message["content"] == [{"type": "text", "text": Q}, {"type": "image_url", "image_url": {"url": IMAGE}}]


def calling(*ids, name="find"):
    return said("assistant", None, tool_calls=[{"id": id, "function": {"name": name, "arguments": {}}} for id in ids])


EXCHANGES = {
    "no ids": [calling(None, None, name="shop.find"), said("tool", "lost"), said("tool", "lost")],
    "long ids": [calling("c" * 60), said("tool", {"status": "lost"}, tool_call_id="c" * 60)],
    "functions": [said("assistant", None, function_call={"name": "find"}), said("function", "lost", name="find")],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {"order": 7}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": {"status": "lost"}}}]},
    ],
    "bedrock": [
        said("assistant", [{"toolUse": {"toolUseId": "c", "name": "find", "input": {}}}]),
        said("user", [{"toolResult": {"toolUseId": "c", "content": [{"text": "lost"}]}}]),
    ],
    "opentelemetry": [
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "find", "arguments": {}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "lost"}]},
    ],
}


@pytest.mark.parametrize("form", EXCHANGES)
def test_a_call_and_its_result_reach_a_strict_server(server, form, capsys):
    server.respond = lambda call: error(400, why) if (why := refusal(call.body["messages"])) else call.user
    ek.collect([{"messages": [said("user", Q), *EXCHANGES[form], said("assistant", A)]}], out="cases.csv")
    assert "left out" not in capsys.readouterr().err
    variants = {"v1": {"model": "bot", "system": "Help."}}
    assert "lost" in suite(cases="cases.csv", variants=variants).run().outputs["output"][0]


def test_what_no_api_takes_is_left_out_and_counted(capsys):
    messages = [
        said("user", Q),
        said("tool", "lost", tool_call_id="c"),
        calling("d"),
        said("usr", "?"),
        said("user", "So?"),
    ]
    assert ek.collect([{"messages": messages}])["input"][0] == [said("user", Q), said("user", "So?")]
    told = capsys.readouterr().err
    assert all(words in told for words in ("no call before it (1)", "no result after it (1)", "unknown role: 'usr'"))


PIECES = [
    *(message for exchange in EXCHANGES.values() for message in exchange),
    *(said(role, "Hello", name="Ann Lee") for role in ("user", "agent", "narrator", "system")),
    said("user", None),
    said("user", [{"type": "video", "id": "v"}]),
    said("assistant", [{"type": "input_image", "image_url": IMAGE}], tool_calls=[]),
    calling("c", "c"),
    said("tool", None, tool_call_id="c"),
]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=9), st.booleans())
def test_any_order_of_messages_gives_histories_that_are_accepted(messages, each_turn):
    log = [{"messages": [said("user", Q), *messages]}, {"text": "Hello"}]
    for sent in ek.collect(log, each_turn=each_turn)["input"]:
        assert isinstance(sent, str) or refusal(sent) is None


def test_a_row_of_units_and_a_garbled_conversation_are_not_taken_for_requests(capsys):
    cut = json.dumps([said("user", "Hello")])[:-5]
    rows = [("text", "ms"), (Q, "12"), (cut, "9"), (f"[{json.dumps(said('user', Q))},\xa0]", "7")]
    pd.DataFrame(rows, columns=["input", "latency"]).to_csv("log.csv", index=False)
    assert ek.collect("log.csv")[["input", "count"]].values.tolist() == [[Q, 2]]
    assert "line 2, which looks like a row of units" in capsys.readouterr().err


def test_a_typed_line_is_read_and_one_without_a_user_is_counted(capsys):
    talk = [said("user", Q), said("assistant", A)]
    lines = [
        json.dumps({"messages": messages})
        for messages in (f" {json.dumps(talk)}", [{"role": "user"}], [said("usr", Q)])
    ]
    Path("log.jsonl").write_text("\n".join([*lines, f'{{"text":\xa0"{Q}",}}']), "utf-8")
    assert ek.collect("log.jsonl")[["input", "logged_output", "count"]].values.tolist() == [[Q, A, 2]]
    assert "2 like log.jsonl, line 2, which has no whole message with the role user" in capsys.readouterr().err


def test_calls_that_a_server_would_refuse_are_mended(capsys):
    def step(role, arguments):
        call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": arguments}}
        return [{"role": role, "content": "So.", "tool_calls": json.dumps([call])}, {"role": "tool", "content": "x"}]

    messages = [*step("user", "{}"), *step("assistant", '{"order": '), *step("assistant", '{"order": 1}')]
    sent = ek.collect([{"messages": messages}, {"spanId": "1", "attributes": [{"value": {"kvlistValue": None}}]}])
    asked, first, _, second, _ = sent["input"][0]
    calls = first["tool_calls"] + second["tool_calls"]
    assert asked == {"role": "user", "content": "So."}
    assert [call["function"]["arguments"] for call in calls] == ["{}", '{"order": 1}']
    assert calls[0]["id"] != calls[1]["id"]
    assert "arguments that are no JSON object (1)" in capsys.readouterr().err
