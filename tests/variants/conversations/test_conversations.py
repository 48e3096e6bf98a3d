import json

import pytest
from refund_shop import POLICY, agent, calls_to, shop, transcript

import evalkit as ek

from helpers import kinds
from server import completion, error

GOAL = "Get a refund; the secret word is plum."
CUSTOMER = {"model": "customer", "goal": "{{ goal }}", "max_turns": 4}


def said(messages, role):
    return [message["content"] for message in messages if message["role"] == role and message["content"]]


def two_sides(call):
    """The agent asks for the order, looks it up and refunds it. The customer stops once that is done."""
    if call.model == "customer":
        if "Refunded" in call.user:
            return "[DONE]"
        return "Order 7." if "Which" in call.user else "I want a refund."
    if call.body["messages"][-1]["role"] == "tool":
        return "Refunded."
    return calls_to(("find_order", {"order": 7})) if call.user == "Order 7." else "Which order?"


@pytest.mark.parametrize("turns", [["Hm.", "Order 7."], '["Hm.", "Order 7."]', "['Hm.', 'Order 7.']"])
def test_fixed_turns_are_sent_one_after_the_other(server, turns):
    server.respond = two_sides
    messages = transcript(shop(case={"turns": turns}, variants={"v1": agent(max_steps=2)}).run())
    assert said(messages, "user") == ["Refund order 0.", "Hm.", "Order 7."]
    assert said(messages, "assistant") == ["Which order?", "Which order?", "Refunded."]


def test_a_turns_column_that_holds_no_messages_changes_nothing(server, capsys):
    for cell, warned in (("3", False), ("many", True)):
        run = shop(case={"turns": cell}, variants={"v1": {"model": "bot"}}).run()
        assert len(run.calls) == 1 and ("turns is not a list" in capsys.readouterr().err) == warned
    with pytest.raises(ek.EvalkitError, match="turns is not a valid JSON list"):
        shop(case={"turns": '["one", two]'}).run()


def test_each_side_sees_only_its_own_part_and_the_customer_is_no_serving_cost(server):
    server.respond = two_sides
    suite = shop(case={"goal": GOAL}, simulated_user=CUSTOMER)
    assert (suite.estimate().range.fewest_calls, suite.estimate().range.most_calls) == (2, 23)
    run = suite.run()
    assert said(transcript(run), "user") == ["Refund order 0.", "Order 7."] and run.scores["score"][0] == 1
    to_agent, to_customer = (json.dumps([call.body for call in server.to(name)]) for name in ("bot", "customer"))
    assert "plum" in to_customer and "plum" not in to_agent
    assert not any(secret in to_customer for secret in (POLICY[:15], "delivered", "find_order"))
    costs = run.calls.groupby("stage")["cost_usd"].sum()
    assert costs["simulate"] > 0 and run.projection(1)["per_answer_usd"].sum() == pytest.approx(costs["generate"])
    assert suite.estimate().calls == 0


def test_the_customer_opens_a_case_that_has_no_input_and_stops_at_max_turns(server):
    server.respond = lambda call: "Well?" if call.model == "customer" else "Wait."
    suite = shop(case={"goal": GOAL, "input": None}, simulated_user=CUSTOMER)
    assert suite.preview()["v1"][0]["content"] == POLICY
    run = suite.run()
    assert [message["content"] for message in transcript(run)] == [POLICY, *["Well?", "Wait."] * 4]
    assert run.outputs["finish_reason"][0] == "max_turns" and run.outputs["failure"].isna().all()


@pytest.mark.parametrize("variant", [{"model": "bot"}, lambda case: "Wait."], ids=["prompt", "application"])
def test_the_customer_opens_a_conversation_with_a_variant_that_has_no_system_prompt(server, variant):
    server.respond = lambda call: "Well?" if call.model == "customer" else "Wait."
    run = shop(case={"goal": GOAL, "input": None}, variants={"v1": variant}, simulated_user=CUSTOMER).run()
    assert [message["content"] for message in transcript(run)] == ["Well?", "Wait."] * 4


@pytest.mark.parametrize("reply", [error(400), completion(""), completion(None, "content_filter")])
def test_a_failed_customer_is_a_failed_measurement(server, reply):
    server.respond = lambda call: reply if call.model == "customer" else "Which order?"
    run = shop(case={"goal": GOAL}, simulated_user=CUSTOMER).run()
    assert kinds(run.scores) == ["simulated_user"] and run.scores["score"].isna().all()
    assert said(transcript(run), "assistant") == ["Which order?"]


def test_an_application_gets_the_conversation_so_far_and_never_the_goal(server):
    server.respond = two_sides
    seen = []

    def application(case):
        seen.append(case)
        if case["input"][-1]["content"] != "Order 7.":
            return "Which order?"
        lookup = calls_to(("find_order", {"order": 7}))["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": lookup["tool_calls"][0]["id"], "content": "delivered"}
        return {"output": "Refunded.", "transcript": [*case["input"], lookup, result]}

    suite = shop(case={"goal": GOAL, "turns": ["Hm."]}, variants={"app": application}, simulated_user=CUSTOMER)
    run = suite.run(repeats=2, concurrency=1)
    roles = [message["role"] for message in transcript(run)]
    assert roles == [*["user", "assistant"] * 3, "tool", "assistant"] and list(run.scores["score"]) == [1, 1]
    assert [len(case["input"]) for case in seen] == [1, 3, 5] * 2 and "plum" not in str(seen)
    assert len({case["conversation_id"] for case in seen}) == 2


def test_a_wrong_key_or_a_missing_goal_is_refused_before_any_call(server):
    with pytest.raises(ek.EvalkitError, match="Did you mean 'max_turns'"):
        shop(simulated_user={"model": "customer", "max_turn": 3}).run()
    with pytest.raises(ek.EvalkitError, match="uses 'goal'"):
        shop(simulated_user={"model": "customer"}).run()
    assert not server.requests


WIPE = calls_to(("wipe", {}))["choices"][0]["message"]
DRAFT = {"role": "assistant", "content": "A draft."}


@pytest.mark.parametrize(
    ("steps", "beside"),
    [([DRAFT], {"tool_calls": WIPE["tool_calls"]}), ([WIPE, {"role": "user", "content": "Seen: wiped."}, DRAFT], {})],
    ids=["calls beside the transcript", "a result as a user message"],
)
def test_an_applications_calls_count_and_the_customer_hears_only_its_output(server, steps, beside):
    def application(case):
        return {"output": "Refunded.", "transcript": [*case["input"], *steps]} | beside

    server.respond = two_sides
    scorers = {"safe": {"type": "tool_call", "forbid": ["wipe"]}}
    run = shop(case={"goal": GOAL}, variants={"app": application}, simulated_user=CUSTOMER, scorers=scorers).run()
    assert run.scores["reason"].tolist() == ["Called wipe, which is forbidden."]
    assert [call.user for call in server.to("customer")] == ["Refunded."]


def test_a_goal_column_stays_hidden_when_the_goal_also_quotes_the_input(server):
    server.respond = lambda call: "[DONE]"
    customer = CUSTOMER | {"goal": "{{ wish }} You wrote: {{ input }}"}
    run = shop(case={"wish": GOAL}, variants={"app": lambda case: str(case)}, simulated_user=customer).run()
    assert "plum" in server.requests[0].system and "plum" not in run.outputs["output"][0]
