import dataclasses
import functools
import json
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Literal

import pytest
import yaml
from pydantic import Field
from refund_shop import FIND_ORDER, agent, calls_to, clerk, in_steps, results_in, shop, shop_keys, transcript

import evalkit as ek

from helpers import command, kinds


def test_an_agent_runs_its_tools_and_goes_on_and_a_rerun_is_free(server):
    server.respond = clerk
    run = shop().run()
    messages = transcript(run)
    assert [message["role"] for message in messages] == ["system", "user", *["assistant", "tool"] * 2, "assistant"]
    assert results_in(messages) == ['{"status": "delivered"}', "Paid."]
    assert messages[3]["tool_call_id"] == messages[2]["tool_calls"][0]["id"]
    assert server.requests[-1].body["messages"] == messages[:-1]
    assert run.outputs["output"][0] == "Refunded."
    assert len(json.loads(run.outputs["tool_calls"][0])) == 2
    assert len(run.calls) == 3 and run.calls["billed_usd"].sum() == pytest.approx(server.billed)
    assert shop().estimate().calls == 0
    assert transcript(shop().run(budget_usd=0)) == messages and len(server.requests) == 3


def test_without_max_steps_no_tool_is_run(server, capsys):
    server.respond = clerk
    run = shop(variants={"v1": agent(max_steps=1)}).run()
    assert len(server.requests) == 1 and run.outputs[["transcript", "failure"]].isna().all(axis=None)
    assert "tool_results is not used" in capsys.readouterr().err


def test_results_are_matched_on_arguments_and_repeated_ones_come_in_turn(server):
    entries = [
        {"result": "unknown"},
        {"arguments": {"order": "7"}, "result": "paid"},
        {"arguments": {"order": 7}, "result": "refunded"},
    ]
    lookups = [("find_order", {"order": number}) for number in (7, 8, 7, 7)]
    server.respond = in_steps(calls_to(*lookups, ("refund", {"order": 7})), "Done.")
    run = shop(case={"tool_results": json.dumps({"find_order": entries, "refund": [{"id": 1}]})}).run()
    assert results_in(transcript(run)) == ["paid", "unknown", "refunded", "refunded", '[{"id": 1}]']


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("{find_order: 1", "must be a JSON object"),
        ({"find_order": [{"args": {"order": 7}, "result": 1}]}, "tool_results.find_order: item 1 must look like"),
    ],
)
def test_unreadable_tool_results_are_refused_before_any_call(server, cell, message):
    with pytest.raises(ek.EvalkitError, match=message):
        shop(case={"tool_results": cell}).run()
    assert not server.requests


def test_tools_on_a_model_in_this_process_get_a_warning(capsys):
    shop().estimate()
    assert "no tool call is seen" not in capsys.readouterr().err
    shop(variants={"v1": agent(model={"model": "small", "backend": "local"})}).estimate()
    assert "variants.v1: `backend: local` gives only text, so no tool call is seen" in capsys.readouterr().err


def test_a_misspelt_tool_is_pointed_out(capsys):
    shop(case={"tool_results": {"find_ordr": 1, "refund": 2}}).estimate()
    warnings = capsys.readouterr().err
    assert "Did you mean 'find_order'" in warnings and "every call to that tool gets an error" in warnings


def refund(order: int, reason: Literal["late", "broken"] = "late") -> dict:
    """Pays the money back."""
    if order == 13:
        raise ValueError("order 13 is locked")
    return {"refunded": order, "reason": reason}


def test_a_function_gives_its_schema_and_every_fault_goes_back_to_the_model(server):
    faults = [
        ("nothing", {}),
        ("refund", "{oops"),
        ("refund", {"order": "x"}),
        ("find_order", {}),
        ("refund", {"order": 13}),
    ]
    server.respond = in_steps(calls_to(*faults), calls_to(("refund", {"order": "7"})), "Refunded.")
    run = shop(variants={"v1": agent(tools=[FIND_ORDER, refund])}).run()
    sent = server.requests[0].body["tools"][1]["function"]
    assert (sent["name"], sent["description"], "run" in sent) == ("refund", "Pays the money back.", False)
    assert sent["parameters"]["required"] == ["order"]
    assert sent["parameters"]["properties"]["reason"]["enum"] == ["late", "broken"]
    *errors, result = results_in(transcript(run))
    causes = ["no tool named 'nothing'", "JSON object", "valid integer", "'order' is a required", "13 is locked"]
    assert all(error.startswith("Error: ") and cause in error for error, cause in zip(errors, causes, strict=True))
    assert json.loads(result) == {"refunded": 7, "reason": "late"} and run.scores["score"][0] == 1


def result_of(server, tool, *arguments, **keys):
    """The schema that the model is sent, and the results of its calls with these arguments."""
    server.respond = lambda call: (
        "Done."
        if results_in(call.body["messages"])
        else calls_to(*((call.body["tools"][0]["function"]["name"], each) for each in arguments))
    )
    run = shop(variants={"v1": agent(tools=[tool])}, **keys).run(cache=False)
    return server.requests[-1].body["tools"][0]["function"], results_in(transcript(run))


def test_what_a_partial_has_filled_in_is_neither_shown_to_the_model_nor_changed_by_it(server):
    def look_up(order: int, token: str, till: Till, **options):
        return token == "hidden-token" and till.total() == 0

    tool = functools.partial(look_up, token="hidden-token", till=Till())
    schema, results = result_of(server, tool, {"order": 7}, {"order": 7, "token": "mine"})
    assert list(schema["parameters"]["properties"]) == ["order"] and results == ["true", "true"]


@pytest.mark.parametrize("annotation", [Any, dict[str, str], Mapping[str, Any], dict | None])
def test_a_case_parameter_of_any_fitting_type_gets_the_case(server, annotation):
    def read(case: annotation):
        return case["input"]

    schema, results = result_of(server, read, {})
    assert schema["parameters"]["properties"] == {} and results == ["Refund order 0."]


def test_a_default_that_is_a_field_gives_its_value_and_description(server):
    def search(case: int, limit: int = Field(3, description="How many.")):
        return [case, limit]

    schema, results = result_of(server, search, {"case": 1}, {"case": 1, "limit": 5})
    assert schema["parameters"]["properties"]["limit"]["description"] == "How many."
    assert results == ["[1, 3]", "[1, 5]"]


def test_a_result_is_sent_as_data_and_never_as_an_address_in_memory(server):
    order = dataclasses.make_dataclass("Order", ["number"])(7)

    def get(kind: str):
        return {"record": order, "stream": (number for number in (1, 2)), "object": Till()}[kind]

    _, results = result_of(server, get, {"kind": "record"}, {"kind": "stream"}, {"kind": "object"})
    assert results[:2] == ['{"number": 7}', "[1, 2]"]
    assert results[2] == "Error: the result of get cannot be written as JSON: it holds an instance of Till"


def test_a_lambda_needs_a_name(server):
    with pytest.raises(ek.EvalkitError, match="a lambda has no name"):
        shop(variants={"v1": agent(tools=[lambda: 1])}).run()
    assert result_of(server, {"name": "one", "run": lambda: 1}, {})[1] == ["1"]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([{"result": "pending"}, {"result": "sent"}], ["pending", "sent"]),
        ({"arguments": {"order": 7}, "result": "sent"}, ["sent", "sent"]),
    ],
)
def test_an_entry_needs_neither_arguments_nor_a_list(server, entries, expected):
    case = {"tool_results": {"find_order": entries}}
    assert result_of(server, FIND_ORDER, {"order": 7}, {"order": 7}, case=case)[1] == expected


def test_calls_that_share_an_id_each_get_their_own(server):
    reply = calls_to(("find_order", {"order": 7}))
    reply["choices"][0]["message"]["tool_calls"] *= 2
    server.respond = in_steps(reply, "Done.")
    assert len({message["tool_call_id"] for message in transcript(shop().run())[3:5]}) == 2


def test_a_python_tool_runs_again_on_a_rerun_and_never_for_an_estimate(server):
    ran = []

    async def refund(order: int):
        ran.append(order)
        return "Paid."

    server.respond = clerk
    suite = shop(variants={"v1": agent(tools=[FIND_ORDER, refund])})
    suite.run()
    assert suite.estimate().calls == 0 and ran == [7]
    assert suite.run(budget_usd=0).status == "complete"
    assert ran == [7, 7] and len(server.requests) == 3


class Till:
    def __init__(self):
        self.paid = 0

    def pay(self, amount: int):
        self.paid += amount

    def total(self):
        return self.paid


def note(case):
    case["notes"] = case.get("notes", 0) + 1
    return case["notes"]


def test_tools_keep_state_within_a_conversation_and_not_between_them(server):
    till = Till()
    server.respond = in_steps(
        calls_to(("pay", {"amount": 5}), ("note", {})), calls_to(("total", {}), ("note", "")), "Ok"
    )
    variants = {name: agent(name, tools=[till.pay, till.total, note]) for name in ("v1", "v2")}
    with ProcessPoolExecutor(1) as executor:
        run = shop(2, variants=variants).run(repeats=2, executor=executor)
    assert [results_in(transcript(run, row)) for row in range(8)] == [["null", "1", "5", "2"]] * 8
    assert server.requests[0].body["tools"][2]["function"]["parameters"]["properties"] == {}
    till.lock = threading.Lock()
    with pytest.raises(ek.EvalkitError, match="cannot be copied"):
        shop(variants=variants).estimate()


def test_a_suite_file_names_a_function_and_may_give_it_another_description(server):
    Path("till_tools.py").write_text("def refund(order: int):\n    return f'Paid {order}.'\n")
    tools = [FIND_ORDER, {"run": "till_tools:refund", "description": "Money back."}]
    Path("suite.yaml").write_text(yaml.safe_dump(shop_keys(variants={"v1": agent(tools=tools)})))
    server.respond = clerk
    assert results_in(transcript(ek.Suite.from_yaml().run()))[-1] == "Paid 7."
    assert server.requests[0].body["tools"][1]["function"]["description"] == "Money back."


def test_an_endless_loop_is_a_failed_answer_at_max_steps(server):
    server.respond = lambda call: calls_to(("find_order", {"order": 7}))
    run = shop(2).run(budget_usd=1)
    assert len(server.requests) == 10 and list(run.outputs["failure"]) == ["max_steps"] * 2
    assert list(run.scores["score"]) == [0, 0] and "max_steps" in run.scores["reason"][0]


def test_an_endless_loop_stays_inside_the_budget(server):
    server.respond = lambda call: calls_to(("find_order", {"order": 7}))
    run = shop(4, variants={"v1": agent(max_steps=200)}).run(budget_usd=0.02)
    assert 0 < server.billed <= 0.02 and run.status == "partial"
    assert set(kinds(run.scores)) == {"budget_exhausted"} and run.scores["score"].isna().all()


def test_the_estimate_gives_a_range_and_learns_the_usual_length(server):
    server.respond = clerk
    estimate = shop(4).estimate()
    assert (estimate.range.fewest_calls, estimate.range.most_calls) == (4, 20) and "4 to 20 calls" in repr(estimate)
    assert estimate.range.least_cost_usd < estimate.cost_usd < estimate.range.most_cost_usd
    shop(4).run()
    again = shop(4).estimate(cache=False)
    assert again.calls == 12 and again.cost_usd == pytest.approx(server.billed, rel=0.25)


def test_a_kill_in_mid_conversation_repays_only_the_calls_in_flight(server):
    Path("suite.yaml").write_text(yaml.safe_dump(shop_keys(3)))
    in_flight, killed = threading.Semaphore(0), threading.Event()

    def stall_at_the_last_step(call):
        if len(results_in(call.body["messages"])) == 2 and not killed.is_set():
            in_flight.release()
            killed.wait(120)
        return clerk(call)

    server.respond = stall_at_the_last_step
    with subprocess.Popen(command("run"), stderr=subprocess.DEVNULL) as process:
        all_stalled = all(in_flight.acquire(timeout=120) for _ in range(3))
        process.kill()
    killed.set()
    assert all_stalled and len(server.requests) == 9
    assert list(ek.Suite.from_yaml().run().scores["score"]) == [1, 1, 1]
    assert len(server.requests) == 12
