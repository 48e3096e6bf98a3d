"""One interface: users call the built-ins' `score` and `generate`, and their own code calls models with `ask`."""

import json

import pytest

import evalkit as ek

from helpers import kinds, logged, suite
from server import PRICE, completion, error, verdict

SCHEMA = {"type": "object", "properties": {"isKind": {"type": "boolean"}}, "required": ["isKind"]}


@pytest.mark.parametrize(
    ("scorer", "case", "good", "bad"),
    [
        (ek.Equals(), {"expected": "Paris"}, "Paris", "Rome"),
        (ek.Equals(value="{{ city }}"), {"city": "Paris"}, ek.Answer("Paris"), ek.Answer("Rome")),
        (ek.Contains(), {"Expected": "30 days"}, "Within 30 days.", "Never."),
        (ek.Regex(pattern=r"\d"), {}, "4", "four"),
        (ek.Json(), {}, "{}", "{"),
        (ek.Length(max=3), {}, "abc", "abcd"),
        (ek.Number(), {"expected": 12}, "It is 12.", "It is 120."),
        (ek.Classification(), {"expected": "spam"}, "Spam.", "ham"),
        (ek.ToolCall(name="refund"), {}, ek.Answer(tool_calls=[{"name": "refund", "arguments": {}}]), "No."),
        (ek.Checks(), {"checks": [{"type": "contains", "value": "a"}]}, "a", "b"),
        (ek.FunctionScorer(function=lambda case, output: output == "a"), {}, "a", "b"),
    ],
)
def test_a_built_in_scores_a_dict_and_a_text(scorer, case, good, bad):
    assert [scorer.score(case, answer).value for answer in (good, bad)] == [1, 0]


def test_a_wrong_argument_is_explained():
    with pytest.raises(ek.EvalkitError, match="'expected' is missing"):
        ek.Equals().score({}, "a")
    with pytest.raises(ek.EvalkitError, match="a case is a dict"):
        ek.Equals().score("a", "a")
    with pytest.raises(ek.EvalkitError, match="baseline="):
        ek.Pairwise(model="grader").score({}, "a")


def test_judges_and_prompts_work_outside_a_suite_and_use_the_cache(server):
    case = {"input": "Hi"}
    for _ in range(2):
        answer = ek.Prompt(model="bot", system="BAD").generate(case)
        assert (answer.output, ek.Judge(model="grader").score(case, answer).value) == ("BAD | Hi", 2)
    assert len(server.requests) == 2
    assert ek.Cascade(cheap="small", strong="large", audit=0).score(case, "Hello").value == 9
    server.respond = lambda call: json.dumps({"winner": "A" if call.block("answer-a") == "good" else "B"})
    assert ek.Pairwise(model="grader").score(case, "good", baseline="bad").value == 1


class Kind(ek.Scorer):
    async def score(self, case, answer, ask):
        return (await ask("grader", f"Is this kind? {answer.output}", schema=SCHEMA))["isKind"]


def test_a_users_judge_is_cached_and_booked(server):
    server.respond = lambda call: json.dumps({"isKind": "please" in call.user})
    run = logged(["please", "now"], {"kind": Kind})
    assert run.scores["score"].tolist() == [1, 0]
    assert run.calls[["stage", "scorer", "variant"]].drop_duplicates().values.tolist() == [["judge", "kind", "v"]]
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed) and server.billed > 0
    assert logged(["please", "now"], {"kind": Kind}).calls["from_cache"].all() and len(server.requests) == 2


def test_a_reply_that_misfits_or_a_failed_call_is_a_named_null(server):
    server.respond = lambda call: error(400) if "down" in call.user else '{"isKind": "very"}'
    run = logged(["odd", "down"], {"kind": Kind})
    assert run.scores["score"].isna().all()
    assert kinds(run.scores)[0] == "judge_invalid" and kinds(run.scores)[1] != "function_error"


def test_the_budget_caps_a_users_judge_even_if_it_hides_errors(server):
    async def careless(case, output, ask):
        try:
            return bool(await ask("grader", output))
        except Exception:
            return 0

    run = suite(20, variants={"v": {"column": "input"}}, scorers={"s": careless}).run(budget_usd=0.001)
    assert 0 < server.billed <= 0.001
    assert set(run.scores["score"].dropna()) == {1} and "not_run" in set(run.scores["status"])


def test_an_estimate_runs_no_users_code_and_says_what_it_leaves_out(server):
    ran = []

    async def mine(case, output, ask):
        ran.append(output)

    estimate = suite(scorers={"mine": mine}).estimate()
    assert not ran and not server.requests
    assert estimate.calls == 8 and estimate.cost_usd is None and "mine" in repr(estimate)


def test_the_timeout_leaves_out_the_wait_for_a_model(server, clock):
    async def mine(case, output, ask):
        return bool(await ask("grader", output))

    server.respond = lambda call: clock.sleep(1) or "Yes."
    assert logged(["a"], {"s": ek.FunctionScorer(function=mine, timeout=0.5)}).scores["score"].tolist() == [1]


def test_a_users_scorer_builds_on_built_ins(server):
    class Lenient(ek.Equals):
        def score(self, case, answer):
            return super().score(case, answer.output.rstrip("!"))

    async def halved(case, answer, ask):
        return (await ek.Judge(model="grader").score(case, answer, ask)).value / 2

    run = logged(["a!"], {"lenient": Lenient(), "halved": halved}, expected=["a"])
    assert run.scores["score"].tolist() == [1, 4.5]
    assert run.calls["scorer"].dropna().tolist() == ["halved"]


def test_ask_needs_an_async_function(server):
    with pytest.raises(ek.EvalkitError, match="async def"):
        suite(scorers={"s": lambda case, output, ask: 1}).run()
    assert not server.requests


def test_a_variant_chains_calls_and_passes_on_a_cut(server):
    async def chain(case, ask):
        plan = await ask("bot", case["input"])
        return await ask(ek.Model("writer", price=PRICE), [{"role": "user", "content": plan}])

    replies = {"bot": "A plan.", "writer": completion("It is", "length"), "grader": verdict(3)}
    server.respond = lambda call: replies[call.model]
    run = suite(1, variants={"v": chain}).run()
    assert run.outputs[["output", "finish_reason"]].values.tolist() == [["It is", "length"]]
    assert run.calls["model"].tolist() == ["bot", "writer", "grader"]
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)
