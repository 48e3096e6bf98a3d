import json

import numpy as np
import pytest

import evalkit as ek

from helpers import kinds, logged, suite, told
from server import completion, error, verdict


@pytest.mark.parametrize(
    ("scorer", "passes", "fails"),
    [
        (ek.Equals(), " 0042\n", "42"),
        (ek.Equals(value="th\u00e9"), "the\u0301", "the"),
        (ek.Equals(value=["a", "B"], ignore_case=True), "b", "ab"),
        (ek.Contains(), "it is 0042.", "it is 42"),
        (ek.Contains(value=["x", "{{ expected }}"], match="all"), "x 0042", "x"),
        (ek.Contains(at_start=True), " 0042 it is", "it is 0042"),
        (ek.Equals(value='{"a": 1, "b": true}'), '{"b":true,"a":1.0}', '{"a": 1, "b": 1}'),
        (ek.Json(anywhere=True), 'So:\n```json\n{"a": [1]}\n```', "So: {a}"),
        (ek.Regex(pattern="(?i)tablespoon", negate=True), "No.", "One Tablespoon"),
        (ek.Json(), '{"a": 1}', '{"a": NaN}'),
        (ek.Json(json_schema={"type": "object", "required": ["a"]}), '{"a": 1}', '{"b": 1}'),
        (ek.Length(max=2, unit="words"), "two words", "now three words"),
        (ek.Length(min=3), "abc", "ab"),
    ],
    ids=repr,
)
def test_rules_compare_text(scorer, passes, fails):
    run = logged([passes, fails], {"rule": scorer}, expected=["0042", "0042"])
    assert run.scores["score"].tolist() == [1, 0]
    assert run.outputs["output"].tolist() == [passes, fails]


def test_a_missing_expected_answer_is_refused():
    with pytest.raises(ek.EvalkitError, match=r"row 1: 'expected' is missing.*expcted"):
        logged(["7"], {"same": ek.Equals()}, expcted=["7"])


def test_what_a_function_may_return():
    results = {"a": 3, "b": np.True_, "c": (0.5, "why"), "d": None, "e": "7", "f": float("nan")}
    scores = logged([*results, "g"], {"mine": lambda case, output: results[output]}).scores
    assert scores["score"].tolist()[:3] == [3, 1, 0.5]
    assert scores["score"][3:].isna().all()
    assert scores["reason"][2] == "why"
    assert scores["status"].tolist() == ["ok"] * 3 + ["not_applicable"] + ["error"] * 3
    assert kinds(scores)[3:] == [None, "scorer_invalid", "scorer_invalid", "function_error"]


def test_a_function_may_be_async_and_is_held_to_its_scale():
    async def count(case, output):
        return len(case.input) + len(output)

    scores = logged(["a", "abc"], {"n": ek.FunctionScorer(function=count, scale=(0, 12))}).scores
    assert (scores["score"][0], kinds(scores)[1]) == (11, "scorer_invalid")


def test_when_limits_a_scorer_to_some_cases():
    rule = ek.Contains(value="no", when={"category": "Off_Topic"})
    scores = logged(["no", "yes"], {"declines": rule}, category=["off_topic", "refund"]).scores
    assert scores["status"].tolist() == ["ok", "not_applicable"]
    with pytest.raises(ek.EvalkitError, match=r"no column 'category'.*'categry'"):
        logged(["no"], {"declines": rule}, categry=["x"])


def call(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": text}}


def test_tool_calls_are_stored_shown_to_the_judge_and_checked(server):
    replies = {
        "right": [call("search", {}), call("refund", {"order": 42, "why": "late"})],
        "wrong value": [call("refund", {"order": 43})],
        "wrong tool": [call("search", {"order": 42})],
        "broken": [call("refund", '{"order": ')],
        "words": None,
    }

    def respond(request):
        if request.model == "grader":
            return verdict(9)
        calls = replies[request.user]
        return completion(None, "tool_calls", tool_calls=calls) if calls else "I would rather talk."

    server.respond = respond
    run = suite(
        cases=[{"input": name, "tool": "refund", "order": "42", "all": '{"order": 42}'} for name in replies],
        variants={"v": {"model": "bot", "tools": [{"name": "refund", "parameters": {"type": "object"}}]}},
        scorers={
            "named": ek.ToolCall(name="{{ tool }}", arguments={"order": "{{ order }}"}),
            "whole": ek.ToolCall(arguments="{{ all }}", exact=True),
            "schema": ek.ToolCall(name="refund", json_schema={"required": ["order"]}),
            "never": ek.ToolCall(name="refund", negate=True),
            "quality": {"type": "judge", "model": "grader"},
        },
    ).run()
    scores = run.scores.groupby("scorer").agg(list)
    assert scores["score"].drop("quality").to_dict() == {
        "named": [1, 0, 0, 0, 0],
        "whole": [0, 0, 1, 0, 0],
        "schema": [1, 1, 0, 0, 0],
        "never": [0, 0, 1, 0, 1],
    }
    assert scores["reason"]["named"][1:] == [
        """Called refund. 'order' is 43, not "42".""",
        "Called search, not refund.",
        "Called refund. Its arguments are not a JSON object.",
        "No tool was called.",
    ]
    assert json.loads(run.outputs["tool_calls"][0]) == replies["right"]
    [shown] = [sent.block("answer") for sent in server.to("grader") if sent.block("input") == "right"]
    assert [one["name"] for one in json.loads(shown.removeprefix("Tool calls: "))] == ["search", "refund"]


def test_each_case_brings_its_own_checks(server):
    checks = [
        [{"type": "contains", "value": "Paris"}, {"type": "judge", "rubric": "Names a city."}],
        '[{"type": "contains", "value": "Paris"}, {"type": "length", "max": 3}]',
        "type: regex\npattern: ^Par",
        {"type": "judge", "rubric": "Names a river.", "pass_at": 10},
        "",
    ]
    scores = logged(["Paris"] * 5, {"own": ek.Checks(model="grader")}, checks=checks).scores
    assert scores["score"].tolist()[:4] == [1, 0, 1, 0]
    assert scores["status"][4] == "not_applicable"
    assert scores["reason"][1] == "Passed 1 of 2. length: 5 characters."
    assert sorted("Names a city." in told(sent) for sent in server.requests) == [False, True]


def test_a_check_whose_judge_fails_is_null(server):
    server.respond = lambda request: error(400, code="context_length_exceeded")
    checks = [[{"type": "contains", "value": "a"}, {"type": "judge"}]]
    scores = logged(["a"], {"own": ek.Checks(model="grader")}, checks=checks).scores
    assert (scores["status"][0], scores["score"].isna().all()) == ("error", True)


def test_zero_checks_never_pass():
    assert logged(["a"], {"own": ek.Checks()}, checks=["[]"]).exit_code == 2


def test_a_stray_space_in_the_expected_cell_does_not_fail_an_answer():
    assert logged(["It is Paris."], {"has": ek.Contains()}, expected=["Paris "]).scores["score"][0] == 1


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"type": "function", "function": "mine:check"}, "a case cannot use the type 'function'"),
        ({"type": "judge", "rubric_file": "rubric.md"}, "a case cannot set 'rubric_file'"),
        ({"type": "judge", "model": "other"}, "a case cannot set 'model'"),
        ({"type": "judge"}, "a judge check needs a model"),
        ({"type": "contains", "valeu": "a"}, "unknown key 'valeu'"),
        ("says hello", "write a check as"),
    ],
)
def test_a_bad_check_is_refused_with_its_row(check, message, server):
    with pytest.raises(ek.EvalkitError, match=f"row 1: check 1: {message}"):
        logged(["a"], {"own": ek.Checks()}, checks=[check])
    assert not server.requests


def test_a_rubric_cell_reaches_the_judge_of_that_case_alone(server):
    logged(["a", "b"], {"quality": ek.Judge(model="grader")}, rubric=["Must say {{ sorry }}.", ""])
    was_told = {sent.block("answer"): "Must say {{ sorry }}." in told(sent) for sent in server.requests}
    assert was_told == {"a": True, "b": False}
