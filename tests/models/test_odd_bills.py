import re
import signal
import subprocess

import pytest
from limited import answers

import evalkit as ek

from helpers import command, kinds, write_suite
from server import PRICE, Raw, completion, tokens

USUAL = tokens(10, 100)
USUAL_USD = 0.00082


def cost(server, usage=USUAL, headers=None, fields=None, **model):
    server.respond = lambda call: Raw(200, completion("fine", usage=usage) | (fields or {}), headers or {})
    return answers(options={"cache": False}, **model).calls["cost_usd"].iloc[-1]


@pytest.mark.parametrize(
    ("usage", "headers", "expected"),
    [
        (USUAL | {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, {}, 0.5),
        (USUAL | {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, {}, 0.6),
        (USUAL | {"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, {}, 0.5),
        (USUAL | {"cost": 0.00001, "is_byok": True}, {}, USUAL_USD),
        (USUAL | {"cost": 0}, {}, USUAL_USD),
        (USUAL | {"cost": -1}, {}, USUAL_USD),
        (USUAL | {"cost": float("nan")}, {}, USUAL_USD),
        (USUAL, {"x-litellm-response-cost": "0.25"}, 0.25),
        (USUAL, {"x-litellm-response-cost": "0.0"}, USUAL_USD),
        (USUAL, {"x-litellm-response-cost": "None"}, USUAL_USD),
    ],
)
def test_a_gateways_cost_counts_where_it_can_be_true(server, usage, headers, expected):
    assert cost(server, usage, headers) == pytest.approx(expected)


@pytest.mark.parametrize(
    "usage",
    [
        None,
        "none",
        tokens(0, 0),
        tokens(10, 0),
        tokens(-10, -100),
        tokens(0, 0) | {"cost": 0},
        {"prompt_tokens": "few"},
    ],
)
def test_a_bill_that_cannot_be_believed_counts_as_the_amount_reserved(server, usage):
    server.respond = lambda call: Raw(200, completion("fine", usage=usage))
    run = answers(50, concurrency=8, options={"budget_usd": 0.005})
    assert run.status == "partial"
    assert 0 < run.scores["score"].count() == len(server.requests) <= 0.005 / USUAL_USD
    assert run.calls["billed_usd"].isna().all()


@pytest.mark.parametrize(("tier", "factor"), [("priority", 2), ("flex", 0.5), ("default", 1), ("unheard_of", 1)])
def test_the_service_tier_of_the_reply_is_priced(server, tier, factor):
    standard = cost(server, model="gpt-6-luna")
    served = cost(server, fields={"service_tier": tier}, model="gpt-6-luna", params={"service_tier": "priority"})
    assert served == pytest.approx(standard * factor)


def test_the_cap_holds_on_a_dearer_tier_than_was_asked_for(server):
    server.respond = lambda call: Raw(200, completion("fine", usage=USUAL) | {"service_tier": "priority"})
    run = answers(40, concurrency=32, options={"budget_usd": 0.02}, model="gpt-6.2-sol", max_tokens=100)
    assert 0.01 < run.calls["billed_usd"].sum() <= 0.02


def test_a_reply_from_a_gateways_cache_is_free_and_keeps_its_price(server):
    headers = {"x-litellm-response-cost": "0.0", "x-litellm-cache-key": "abc"}
    server.respond = lambda call: Raw(200, completion("fine", usage=USUAL), headers)
    run = answers(10, options={"budget_usd": 3 * USUAL_USD}, max_tokens=100)
    assert (run.status, run.calls["billed_usd"].sum()) == ("complete", 0)
    assert run.calls["cost_usd"].tolist() == pytest.approx([USUAL_USD] * 10)


def test_a_gateways_cache_cannot_stand_in_for_a_fresh_sample(server):
    seen = set()

    def respond(call):
        is_hit = call.user in seen and "cache" not in call.body
        seen.add(call.user)
        text = "as before" if is_hit else f"reply {len(server.requests)}"
        return Raw(200, completion(text, usage=USUAL), {"x-litellm-cache-key": "abc"} if is_hit else {})

    server.respond = respond
    run = answers(2, run={"repeats": 3})
    assert run.outputs["output"].nunique() == 6
    assert run.calls["billed_usd"].sum() == pytest.approx(6 * USUAL_USD)


def test_calls_cancelled_in_flight_count_as_the_amount_reserved(server, capsys):
    write_suite(1, run={"budget_usd": 1})
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job would pass on "ignore".
    process = subprocess.Popen(command("run", "--out", "out"), stderr=subprocess.DEVNULL)

    def respond(call):
        if call is server.requests[-1] and len(server.requests) == 2:
            process.send_signal(signal.SIGINT)
        process.wait(120)
        return "late"

    server.respond = respond
    process.wait(120)
    calls = ek.load("out").calls
    assert (kinds(calls), calls["billed_usd"].isna().all()) == (["cancelled"] * 2, True)
    answers(options={"budget_usd": 0})
    assert float(re.search(r"; \$(\S+) today", capsys.readouterr().err)[1]) > 2 * 100 * PRICE["output"] / 1e6
