"""Cases from logs."""

import gzip
import json
import random
import re
import string
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek
from evalkit.data.cases import read_cases

from helpers import cli, reference, suite
from server import completion

PAIRS = [("Where is my parcel?", "On its way."), ("Tôi muốn hủy đơn, được không?", '{"done": true}')]
SYSTEM = {"role": "system", "content": "Be kind."}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def choices(text):
    return {"choices": [{"index": 0, "message": assistant(text, refusal=None)}]}


def write(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return name


FORMS = {
    "pairs": lambda q, a: {"request": {"messages": [SYSTEM, user(q)]}, "response": choices(a)},
    "batch": lambda q, a: {
        "body": {"messages": [user([{"type": "text", "text": q}])]},
        "response": {"body": choices(a)},
    },
    "messages": lambda q, a: {"messages": [SYSTEM, user(q), assistant(a)]},
    "bare messages": lambda q, a: [user(q), assistant(a)],
    "litellm": lambda q, a: {"call_type": "acompletion", "messages": [user(q)], "response": choices(a)},
    "litellm spend": lambda q, a: {
        "messages": "{}",
        "proxy_server_request": json.dumps({"messages": [user(q)]}),
        "response": json.dumps(choices(a)),
    },
    "langfuse": lambda q, a: {"traceId": "t", "type": "GENERATION", "input": [user(q)], "output": assistant(a)},
    "langfuse as text": lambda q, a: {"projectId": "p", "input": json.dumps(q), "output": json.dumps(a)},
    "langfuse trace": lambda q, a: {"id": "t", "input": json.dumps({"question": q}), "output": a},
    "litellm responses": lambda q, a: {
        "proxy_server_request": {"input": [user([{"type": "input_text", "text": q}])]},
        "response": {
            "object": "response",
            "text": {"format": {"type": "text"}},
            "output": [{"type": "web_search_call"}, assistant([{"type": "output_text", "text": a}])],
        },
    },
    "litellm anthropic": lambda q, a: {
        "messages": [user(q)],
        "response": assistant([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": a}]),
    },
    "langfuse function": lambda q, a: {"projectId": "p", "input": {"args": [q], "kwargs": {}}, "output": a},
    "langfuse langgraph": lambda q, a: {
        "projectId": "p",
        "input": json.dumps({"messages": [["user", q]]}),
        "output": {"messages": [{"type": "human", "content": q}, {"type": "ai", "content": a}]},
    },
    "langfuse with tools among its messages": lambda q, a: {
        "traceId": "t",
        "input": [user(q), {"role": "tool", "content": {"type": "function", "function": {"name": "find"}}}],
        "output": assistant(a),
    },
    "langfuse opentelemetry": lambda q, a: {
        "traceId": "t",
        "input": [{"role": "user", "parts": [{"type": "text", "content": q}]}],
        "output": [{"role": "assistant", "parts": [{"type": "text", "content": a}]}],
    },
    "camel case": lambda q, a: {"requestBody": {"messages": [user(q)]}, "responseBody": choices(a)},
    "table": lambda q, a: {"Text": q, "Answer": a},
    "table with its own names": lambda q, a: {"at": "2026-01-02 10:00", "customer wrote": q, "reply": a},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_log_gives_the_same_cases(form):
    cases = ek.collect(write("log.jsonl", [FORMS[form](*pair) for pair in [*PAIRS, PAIRS[0]]]))
    assert cases[["input", "logged_output", "count"]].values.tolist() == [[*PAIRS[0], 2], [*PAIRS[1], 1]]
    assert "expected" not in cases


@pytest.mark.parametrize("name", ["log.json", "page.json", "log.csv", "log.jsonl.gz", "log.parquet", "excel.csv"])
def test_each_kind_of_file_gives_the_same_cases(name):
    records = [{"input": json.dumps([user(q)]), "output": json.dumps(assistant(a))} for q, a in PAIRS]
    table = pd.DataFrame(records)
    Path("log.json").write_text(json.dumps(records, indent=2))
    Path("page.json").write_text(json.dumps({"data": records, "meta": {"page": 1}}))
    Path("log.jsonl.gz").write_bytes(gzip.compress(Path(write("plain", records)).read_bytes()))
    Path("excel.csv").write_text("Export of May\n\n" + table.to_csv(sep=";", index=False), "utf-16")
    table.to_csv("log.csv", index=False)
    table.to_parquet("log.parquet")
    assert [*map(tuple, ek.collect(name)[["input", "logged_output"]].values)] == PAIRS


def test_lines_that_cannot_be_used_are_counted_by_cause():
    good = json.dumps(FORMS["pairs"](*PAIRS[0])).encode()
    span = json.dumps({"traceId": "t", "type": "TOOL", "input": "select 1"}).encode()
    Path("log.jsonl").write_bytes(b"\n".join([good[9:], good, b"", b'{"text": "\xff"}', b"{}", b"7", span, good[:30]]))
    told = cli("collect", "log.jsonl", "-o", "cases.csv").stderr
    assert "6 lines could not be used: 2 like log.jsonl, line 1, which is not valid JSON" in told
    assert "Names and postal addresses are not masked" in told
    assert [case["input"] for case in read_cases("cases.csv")] == [PAIRS[0][0]]


@pytest.mark.parametrize(
    "record",
    [
        {"call_type": "aembedding", "messages": [user("A passage of the policy.")]},
        {"proxy_server_request": json.dumps({"messages": [user("redacted-by-litellm")]})},
        {"traceId": "t", "input": "null"},
        {"traceId": "t", "input": json.dumps([SYSTEM])},
        assistant("A log may have a row for each message."),
    ],
)
def test_what_no_user_asked_makes_no_case(record, capsys):
    assert list(ek.collect([record, {"messages": [user("Hello")]}])["input"]) == ["Hello"]
    assert "1 line could not be used" in capsys.readouterr().err


@pytest.mark.parametrize("reply", ['{"answer": "Yes", "intent": "refund"}', '[{"text": "Oslo", "type": "city"}]', 0])
def test_a_models_own_json_is_logged_whole(reply):
    assert ek.collect([{"input": "Hello", "output": reply}])["logged_output"][0] == str(reply)


def test_text_that_litellm_cut_out_is_pointed_out(capsys):
    ek.collect([{"messages": [user("Sum this up: ... (litellm_truncated skipped 900 chars) ... the end.")]}])
    assert "LiteLLM cut text out" in capsys.readouterr().err


def test_a_langfuse_table_whose_cells_are_all_json_gives_only_its_generations(capsys):
    steps = [("GENERATION", json.dumps([user("Where is my parcel?")]), "On its way."), ("SPAN", "select 1", "1")]
    table = pd.DataFrame(steps, columns=["type", "input", "output"]).assign(traceId="t").map(json.dumps)
    Path("log.csv").write_text(table.to_csv(index=False) + "   \n")
    assert [*map(tuple, ek.collect("log.csv")[["input", "logged_output"]].values)] == PAIRS[:1]
    assert "1 line could not be used" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"), [("", "They are empty"), ("a,b\n1,2\n", "--column"), ('text\n"never closed\n', "quote")]
)
def test_a_log_without_requests_is_refused(text, message):
    Path("log.csv").write_text(text)
    with pytest.raises(ek.EvalkitError, match=message):
        ek.collect("log.csv")


def test_near_duplicates_merge_and_other_requests_do_not():
    same = ["Where is my order 1041?", "where is my order 77", "Hi, where is my order #5 please", "Where is my ordr 9?"]
    others = ["Where is my refund?", "I can log in", "I can not log in"]
    cases = ek.collect([{"text": text} for text in same + others])
    assert dict(zip(cases["input"], cases["count"], strict=True)) == {same[0]: 4} | dict.fromkeys(others, 1)


def test_a_shared_template_does_not_make_requests_alike():
    policy = "Answer from this policy, and from nothing else: " + " ".join(string.ascii_lowercase)
    assert len(ek.collect([{"text": f"{policy}\n{word}?"} for word in ("Refunds", "Shipping", "Gifts")])) == 3


def test_rare_intents_are_covered():
    intents = pd.read_csv(reference("traffic/intents.csv"))
    weights = (pd.Series(pd.factorize(intents["intent"])[0]) + 1.0) ** -1.1
    log = intents.sample(3000, replace=True, weights=weights, random_state=0)
    cases = ek.collect(log[["text"]], size=50)
    assert len(cases) == 50 and cases["count"].sum() == 3000
    assert intents["intent"][intents["text"].isin(cases["input"])].nunique() >= 36


def test_a_long_log_is_sampled_and_its_counts_still_add_up(monkeypatch):
    monkeypatch.setattr("evalkit.workflows.collect.collect._POOL", 200)
    dice = random.Random(0)
    rare = ["".join(dice.choices(string.ascii_lowercase, k=12)) for _ in range(3000)]
    cases = ek.collect(({"text": text} for word in rare for text in (word, "Where is my parcel?")), size=100)
    assert cases["count"].sum() == 6000
    assert cases["input"][0] == "Where is my parcel?" and cases["count"][0] == pytest.approx(3000, rel=0.2)


@pytest.mark.parametrize(
    "secret",
    [
        "ann.lee+shop@mail.example.org",
        "josé.müller@münchen.example",
        "ann [at] example [dot] org",
        "(+44) 20 7946 0958",
        "+49 (0) 171 / 123 45 67",
        "079 123 45 67",
        "(11) 91234-5678",
        "138 0013 8000",
        "415\N{NON-BREAKING HYPHEN}555\N{NON-BREAKING HYPHEN}0132",
        "4111 - 1111 - 1111 - 1111",
        "3782 8224 6310 005",
        "+44 20 7946 0958",
        "(415) 555-0132",
        "415.555.0132",
        "020 7946 0958",
        "4111 1111 1111 1111",
        "4111111111111111",
        "3782 822463 10005",
        "sk-proj-" + "a1B2" * 8,
        "AKIA" + "ABCD2345" * 2,
    ],
)
def test_a_value_is_masked_in_the_same_way_wherever_it_stands(secret):
    log = [{"text": f"Use {secret}, then tell me.", "reply": f"I used {secret}."}]
    ((request, reply),) = ek.collect(log)[["input", "logged_output"]].values
    placeholder = request.removeprefix("Use ").removesuffix(", then tell me.")
    assert placeholder[0] + placeholder[-1] == "[]" and reply == f"I used {placeholder}."
    assert secret in ek.collect(log, mask=False)["input"][0]


def test_a_value_is_masked_whatever_stands_beside_it():
    phones = "415-555-0132,415-555-0133/415-555-0134x12 phoneNumber: 4155550135 tel 612 555 013"
    keys = "**API key:** `abc555def0` my key is 555abcdef0123456789 postgres://bob:pw555@localhost/shop"
    assert "555" not in re.sub(r"\[.*?\]", "", ek.collect([{"text": f"{phones} {keys}"}])["input"][0])
    assert "4111" not in ek.collect([{"text": "card no.4111111111111111"}])["input"][0]


def test_what_only_looks_private_stays_and_different_values_differ():
    harmless = "Order 1234567890 of 2024-05-15 at 15:00:00, flight HAT069, $1,250.00, v1.2.3, parcel 4111111111111112."
    harmless += " Add 5 + 12345678 for 2021 2022 2023 2024, and call on 2024-03-04 10 am."
    assert ek.collect([{"text": harmless}])["input"][0] == harmless
    masked = ek.collect([{"text": "a@example.org b@example.org A@Example.org call 4155550132 (415) 555-0132"}])
    first, second, again, _, plain_phone, spaced_phone = masked["input"][0].split()
    assert first == again != second and plain_phone == spaced_phone


def call(order):
    arguments = json.dumps({"order": order})
    return {"id": f"c{order}", "type": "function", "function": {"name": "find", "arguments": arguments}}


def result(order, content):
    return {"role": "tool", "tool_call_id": f"c{order}", "content": json.dumps(content)}


@pytest.mark.parametrize(
    "exchange",
    [
        [
            assistant([{"type": "tool_use", "id": "c7", "name": "find", "input": {"order": 7}}]),
            user([{"type": "tool_result", "tool_use_id": "c7", "content": '"lost"'}]),
        ],
        [
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc1", "call_id": "c7", "name": "find", "arguments": '{"order": 7}'},
            {"type": "function_call_output", "call_id": "c7", "output": '"lost"'},
        ],
    ],
)
def test_tool_calls_in_another_protocol_are_put_in_chat_completions_form(exchange):
    (conversation,) = ek.collect([{"messages": [user("Where is it?"), *exchange]}])["input"]
    assert conversation == [user("Where is it?"), assistant(None, tool_calls=[call(7)]), result(7, "lost")]


def test_each_turn_gives_cases_that_run_with_the_logged_tool_results(server):
    messages = [
        user("Where are orders 7 and 8?"),
        assistant(None, tool_calls=[call(7)]),
        result(7, {"phone": 4155550132}),
        assistant(None, tool_calls=[call(8)]),
        result(8, {"status": "lost"}),
        assistant("One is lost."),
        user("Refund it."),
        assistant("Done."),
        user("Bye"),
    ]
    cli("collect", write("log.jsonl", [{"messages": [SYSTEM, *messages]}]), "--each-turn", "-o", "cases.csv")
    cases = read_cases("cases.csv")
    assert [len(case["input"]) for case in cases[1:]] == [3, 5, 7] and cases[0]["input"] == messages[0]["content"]
    assert [case["logged_output"] for case in cases] == ["", "", "One is lost.", "Done."]
    assert json.loads(cases[1]["input"][2]["content"])["phone"].startswith("[phone-")
    assert [entry["arguments"] for entry in json.loads(cases[0]["tool_results"])["find"]] == [
        {"order": 7},
        {"order": 8},
    ]

    server.respond = lambda sent: sent.user if "lost" in str(sent.user) else completion(None, tool_calls=[call(8)])
    agent = {"model": "bot", "system": "Help.", "tools": [{"name": "find", "parameters": {}}], "max_steps": 2}
    outputs = suite(cases="cases.csv", variants={"v1": agent}, scorers={"any": ek.Regex(pattern=".")}).run().outputs
    assert outputs["error"].isna().all() and outputs["output"][0] == '{"status": "lost"}'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cases.csv", "ID;Question;Note\nmine;Where is my parcel?;keep me\n"),
        ("cases.csv", "input\r\nWhere is my parcel?"),
        ("cases.jsonl", '{"id": "mine", "question": "Where is my parcel?", "note": 1.50}'),
        ("cases.csv", "example_id,input_question,output_answer\nmine,Where is my parcel?,Soon.\n"),
        ("cases.jsonl", '{"request_id": "mine", "request": "Where is my parcel?"}'),
        ("cases.jsonl", '{"name": "mine", "inputs": {"query": "Where is my parcel?"}, "outputs": {"answer": "Soon."}}'),
        ("cases.jsonl", '{"item": {"question": "Where is my parcel?", "correct_answer": "Soon."}}'),
        ("cases.json", '[\n  {"input": "Where is my parcel?"}\n]\n'),
    ],
)
def test_adding_to_a_set_keeps_its_rows_and_makes_one_case_of_an_incident(name, text):
    Path(name).write_text(text, newline="")
    (before,) = read_cases(name)
    incident = [{"text": f"I was charged twice for order {n}, write to u{n}@example.org"} for n in range(200)]
    for added in (1, 0):
        assert len(ek.collect([{"text": "where is my parcel"}, *incident], out=name)) == added
    old, new = read_cases(name)
    assert before.items() <= old.items()
    assert new["input"].startswith("I was charged twice") and new["count"] == "200"


@pytest.mark.parametrize(
    "text", ["```csv\ninput\nWhere is my parcel?\n```\n", "text,intent\nHello,greet\n", "input_to,input_body\nAnn,Hi\n"]
)
def test_a_set_that_adding_would_spoil_is_refused(text):
    Path("cases.csv").write_text(text)
    with pytest.raises(ek.EvalkitError, match="rite to a new file"):
        ek.collect([{"text": "I was charged twice"}], out="cases.csv")
    assert Path("cases.csv").read_text() == text


@pytest.mark.parametrize("text", ['=HYPERLINK("x","y")', "- where is my parcel"])
def test_a_request_is_not_written_as_a_spreadsheet_formula(text):
    ek.collect([{"text": text}], out="cases.csv")
    assert pd.read_csv("cases.csv")["input"][0] == f" {text}"
