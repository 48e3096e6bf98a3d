import numpy as np
import pytest

import evalkit as ek

from helpers import kinds, logged


@pytest.mark.parametrize(
    ("scorer", "passes", "fails"),
    [
        (ek.Equals(), " 0042\n", "42"),
        (ek.Equals(value="th\u00e9"), "the\u0301", "the"),
        (ek.Equals(value=["a", "B"], ignore_case=True), "b", "ab"),
        (ek.Contains(), "it is 0042.", "it is 42"),
        (ek.Contains(value=["x", "{{ expected }}"], match="all"), "x 0042", "x"),
        (ek.Regex(pattern="(?i)tablespoon", negate=True), "No.", "One Tablespoon"),
        (ek.Json(), '{"a": 1}', '{"a": NaN}'),
        (ek.Json(json_schema={"type": "object", "required": ["a"]}), '{"a": 1}', '{"b": 1}'),
        (ek.Length(max=2, unit="words"), "two words", "now three words"),
        (ek.Length(min=3), "abc", "ab"),
    ],
    ids=repr,
)
def test_rules_and_faults_03_17(scorer, passes, fails):
    run = logged([passes, fails], {"rule": scorer}, expected=["0042", "0042"])
    assert run.scores["score"].tolist() == [1, 0]
    assert run.outputs["output"].tolist() == [passes, fails]


def test_fault_06_a_missing_expected_answer_is_refused():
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
