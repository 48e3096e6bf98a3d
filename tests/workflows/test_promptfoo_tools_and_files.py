"""promptfoo's tools, `similar` and variable files carry over, and whatever is imported loads."""

import json
from pathlib import Path

import pytest
import yaml

import evalkit as ek
from evalkit.workflows.promptfoo.importer import import_promptfoo

from helpers import told
from server import Raw, completion

WEATHER = {"name": "weather", "parameters": {"type": "object", "required": ["city"]}}


def imported(files=None, **config):
    config = {"prompts": ["{{ say }}"], "providers": ["openai:bot"]} | config
    for name, content in ((files or {}) | {"promptfooconfig.yaml": config}).items():
        Path("pf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("pf", name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    result = import_promptfoo("pf", "out")
    return result, ek.Suite.from_yaml(result.suite)


def call_tools(call):
    """Makes the calls that the prompt lists."""
    functions = [{"name": name, "arguments": json.dumps(given)} for name, given in json.loads(call.user).items()]
    calls = [{"id": str(n), "type": "function", "function": function} for n, function in enumerate(functions)]
    return completion(None if calls else "No.", tool_calls=calls)


OSLO = {"weather": {"city": "Oslo"}}
CITY = "JSON.parse(output[0].function.arguments).city"


@pytest.mark.parametrize("key", ["tools", "functions"])
def test_assertions_on_tool_calls(key, server):
    server.respond = call_tools
    trials = [
        ({"assert": [{"type": "is-json"}, {"type": "is-valid-openai-tools-call"}]}, OSLO, {"weather": {}}),
        ({"assert": [{"type": "is-valid-function-call"}]}, {"clock": {}}, OSLO | {"other": {}}),
        ({"assert": [{"type": "tool-call-f1", "value": "weather, clock"}]}, OSLO | {"clock": {}}, OSLO),
        ({"assert": [{"type": "tool-call-f1", "value": ["weather"]}]}, OSLO, OSLO | {"clock": {}}),
        ({"assert": [{"type": "not-finish-reason", "value": "tool_calls"}]}, {}, OSLO),
        ({"assert": [{"type": "equals", "value": "Oslo", "transform": CITY}]}, OSLO, {"weather": {"city": "Rome"}}),
        (
            {"options": {"transform": "output[0].function.name"}, "assert": [{"type": "equals", "value": "weather"}]},
            OSLO,
            {"clock": {}},
        ),
    ]
    result, suite = imported(
        {"weather.yaml": WEATHER},
        providers=[{"id": "openai:bot", "config": {key: ["file://weather.yaml", {"name": "clock"}]}}],
        tests=[test | {"vars": {"say": list(map(json.dumps, calls))}} for test, *calls in trials],
    )
    assert not result.lost
    assert suite.run().scores["score"].tolist() == [1, 0] * len(trials)
    assert server.requests[0].body["tools"][0] == {"type": "function", "function": WEATHER}


@pytest.mark.parametrize("model", ["text-embedding-3-large", "mine"])
def test_similar(model, server):
    vectors = {"yes": [1, 0], "sure": [4, 3], "maybe": [3, 4]}
    asked = set()

    def embeddings(method, path, headers, data):
        body = json.loads(data)
        asked.add(body["model"])
        return Raw(200, {"data": [{"embedding": vectors[body["input"][0]]}], "usage": {"prompt_tokens": 1}})

    server.routes, server.respond = embeddings, lambda call: call.user
    options = {"provider": {"embedding": "openai:embedding:mine"}} if model == "mine" else {}
    result, suite = imported(
        {"more.csv": "say,__expected\nsure,similar(0.9):yes\n"},
        defaultTest={"options": options, "vars": {"word": "yes"}},
        tests=[{"vars": {"say": ["sure", "maybe"]}, "assert": [{"type": "similar", "value": "{{word}}"}]}, "more.csv"],
    )
    assert not result.lost
    assert suite.run().scores["score"].tolist() == [1, 0, 0]
    assert asked == {model}


def test_variable_files_beside_a_test_file_and_inside_an_object():
    files = {
        "tests/all.yaml": [{"vars": "../vars/part_*.yaml"}],
        "vars/part_1.yaml": {"count": 2},
        "vars/part_2.yaml": {"shop": {"policy": "file://policy.md"}},
        "policy.md": "45 days",
    }
    result, suite = imported(files, prompts=["{{ count + 1 }} {{ shop.policy }}"], tests="file://tests/all.yaml")
    assert not result.lost
    assert suite.preview()["prompt-1"][0]["content"] == "3 45 days"


def test_what_nunjucks_takes_from_javascript():
    prompt = (
        "{% for k, v in input %}{{ k }}={{ v }} {% endfor %}{% if no %}{% elseif pans.length === 1 %}one{% endif %}"
    )
    _, suite = imported(prompts=[prompt], tests=[{"vars": {"input": {"question": "q"}, "pans": [{}]}}])
    assert suite.preview()["prompt-1"][0]["content"] == "question=q one"


def test_a_variable_for_an_assertion_is_not_also_the_judges_reference(server):
    rubric = {"type": "llm-rubric", "value": "Says {{ expectedOutput }}"}
    _, suite = imported(tests=[{"vars": {"say": "q", "expectedOutput": "a"}, "assert": [rubric]}])
    suite.run()
    assert server.requests[-1].block("expected") is None
    assert "Says a" in told(server.requests[-1])


SAY = {"vars": {"say": "hi"}}


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ({"tests": "file://make.py"}, "No test was carried over"),
        ({"tests": "https://example.com/sheet", "prompts": ["{{ order.id }}"]}, "No prompt was carried over"),
        ({"prompts": ["file://make.js"], "tests": [SAY, {"vars": {"two words": "x"}}]}, "No prompt was carried over"),
        ({"prompts": ["{{ say | myFilter }}"], "tests": [SAY]}, "myFilter"),
        ({"prompts": ["file://make.js"], "redteam": {"plugins": ["pii"]}}, "redteam"),
        ({"prompts": ["Say {say}"], "tests": [SAY]}, "{say}"),
        ({"tests": [SAY, {"vars": {"say": "x", "files": "nowhere.png"}}]}, "a variable named 'files'"),
        ({"tests": [SAY, {"vars": {"say": "x"}, "assert": [{"type": "is-json"}] * 101}]}, "the limit is 100"),
        ({"tests": [{"vars": {"say": "x", "turns": 3, "goal": "g", "critical": "very"}}]}, "1 case"),
        ({"tests": [{"vars": {"say": "x", "answer": "a", "reference": "b", "query": "c", "prompt": "d"}}]}, "1 case"),
        ({"tests": [{"vars": {"say": "x", "input": "", "expected": "", "ideal": "a", "reference": "b"}}]}, "1 case"),
    ],
)
def test_an_import_always_loads(config, told):
    result, suite = imported(**config)
    assert told in repr(result)
    assert suite.estimate().calls > 0


@pytest.mark.parametrize("tools", [[], [WEATHER]])
def test_checks_that_would_miss_a_tool_call_are_named(tools):
    test = SAY | {"assert": [{"type": "not-contains", "value": "refund"}]}
    result, _ = imported(providers=[{"id": "openai:bot", "config": {"tools": tools}}], tests=[test])
    assert ("The checks contains see only" in repr(result)) == bool(tools)
