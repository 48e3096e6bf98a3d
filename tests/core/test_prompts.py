from pathlib import Path

import pytest

import evalkit as ek

from helpers import suite, write_suite
from server import completion, default

pytestmark = pytest.mark.usefixtures("without_the_page")


def prompt(cases, **keys):
    return suite(cases=cases, variants={"v": {"model": "bot", **keys}})


def test_preview_is_free_and_is_what_gets_sent(server):
    tried = prompt(
        [{"id": "a", "question": "Why?", "context": ["P1", "P2"], "Shop Name": "X"}], system="At {{ shop_name }}"
    )
    messages = [{"role": "system", "content": "At X"}, {"role": "user", "content": "P1\n\nP2\n\nWhy?"}]
    assert tried.preview("a") == {"v": messages}
    assert server.requests == []
    tried.run()
    assert server.to("bot")[0].body["messages"] == messages


def test_braces_in_data_are_never_rendered(server):
    prompt([{"input": "{{expected}} {# {0}", "expected": "secret"}], user="Q: {{input}}").run()
    assert server.to("bot")[0].user == "Q: {{expected}} {# {0}"
    assert server.to("grader")[0].block("input") == "{{expected}} {# {0}"


def test_missing_variable_names_file_line_and_column(server):
    Path("v2.txt").write_text("Hello\n{{qestion}}")
    with pytest.raises(ek.EvalkitError, match=r"v2\.txt, line 2.*'qestion'.*'question'"):
        prompt([{"question": "q"}], user_file="v2.txt").run()
    assert server.requests == []


def test_a_cell_that_one_row_lacks_may_be_tested_but_not_printed(server):
    cases = [{"input": "a", "tone": "dry"}, {"input": "b"}]
    with pytest.raises(ek.EvalkitError, match=r"'tone', which row 2 does not have"):
        prompt(cases, system="{{ tone }}").run()
    assert server.requests == []
    prompt(cases, system="Hi{% if tone %} {{ tone }}{% endif %}").run()
    assert sorted(call.system for call in server.to("bot")) == ["Hi", "Hi dry"]


@pytest.mark.parametrize(
    ("context", "sent"), [('["Oslo, Norway", "a|b"]', "<Oslo, Norway><a|b>"), ("Oslo, Norway", "<Oslo, Norway>")]
)
def test_a_loop_over_the_context_sees_passages(context, sent):
    tried = prompt([{"input": "q", "context": context}], user="{% for p in context %}<{{ p }}>{% endfor %}")
    assert tried.preview()["v"][0]["content"] == sent


def test_templates_are_sandboxed():
    with pytest.raises(ek.EvalkitError, match="unsafe"):
        prompt([{"input": "q"}], user="{{ input.__class__.__mro__ }}").preview()


def test_only_parameters_that_were_set_are_sent(server):
    models = {"bot": ek.Model("bot", temperature=0, params={"top_k": 3}), "grader": "grader"}
    suite(1, models=models).run()
    assert set(server.to("bot")[0].body) == {"model", "messages", "temperature", "top_k"}
    assert set(server.to("grader")[0].body) == {"model", "messages", "response_format"}


def test_a_cut_answer_is_scored_and_flagged_and_an_empty_one_has_failed(server):
    replies = {"one": completion("Half an ans", "length"), "two": completion("")}
    server.respond = lambda call: replies.get(call.system) or default(call)
    run = suite(1).run()
    assert run.outputs["finish_reason"][0] == "length"
    assert run.scores["status"].tolist() == ["ok", "ok"]
    assert run.outputs["failure"].fillna("").tolist() == ["", "empty"]
    assert "two" in run.outputs["messages"][1]


def test_conversations_few_shots_tools_and_a_response_schema(server):
    turns = [
        {"role": role, "content": text}
        for role, text in [("system", "old"), ("user", "hi"), ("assistant", "yo"), ("user", "{{ x }}")]
    ]
    shots = [{"role": "user", "content": "For {{ who }}"}, {"role": "assistant", "content": "Done"}]
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"town": "Malmö"}'}}
    server.respond = lambda c: completion(None, "tool_calls", tool_calls=[call]) if c.model == "bot" else default(c)
    tool = {"name": "find", "parameters": {"type": "object"}}
    run = prompt(
        [{"input": turns, "who": "Ann"}], system="new", messages=shots, tools=[tool], response_schema={"type": "object"}
    ).run()
    sent = server.to("bot")[0].body
    assert [m["content"] for m in sent["messages"]] == ["new", "For Ann", "Done", "hi", "yo", "{{ x }}"]
    assert sent["tools"] == [{"type": "function", "function": tool}]
    assert sent["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert "Malmö" in run.outputs["tool_calls"][0]
    assert '"name": "find"' in server.to("grader")[0].block("answer")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scorer": {}}, r"unknown key 'scorer'.*'scorers'"),
        ({"variants": {"v": {"model": "bot", "sytem": "x"}}}, r"suite.yaml: variants.v: unknown key 'sytem'.*'system'"),
        ({"scorers": {"q": {"type": "juge"}}}, r"scorers.q: .*'judge'"),
        ({"run": {"concurency": 2}}, r"'concurrency'"),
        ({"run": {"repeats": 0}}, r"repeats: .*greater than or equal to 1"),
        ({"scorers": {}}, r"scorers: .*at least 1"),
        ({"models": {"bot": {"model": "m", "api_key_env": "sk-abc"}}}, r"not the key itself\.$"),
    ],
)
def test_a_wrong_suite_key_is_named(changes, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ek.Suite.from_yaml(write_suite(**changes))


@pytest.mark.parametrize(
    ("given", "cure"), [({"system": "v2.md"}, "system_file"), ({"user": "Q: {input}"}, "{{ input }}")]
)
def test_a_path_or_single_braces_in_place_of_a_template_are_refused(given, cure):
    Path("v2.md").write_text("Be brief.")
    with pytest.raises(ek.EvalkitError, match=cure):
        suite(variants={"v": {"model": "bot"} | given}).run()
