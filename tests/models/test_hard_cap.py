import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from limited import answers

import evalkit as ek

from batch_api import BatchApi
from billing import HeavyTail
from helpers import command, kinds, suite, write_suite
from protocols import PROVIDERS, Turn, speak
from server import PRICE, completion, default, error, tokens, verdict

UNLIMITED = {name: {"model": name, "price": PRICE} for name in ("bot", "grader")}
BOT = {"model": "unlimited", "price": PRICE}
LONG = "word " * 4000  # 5,000 tokens.


def test_without_max_tokens_the_cap_holds_and_no_cut_reply_is_scored(server, clock):
    server.respond = provider = HeavyTail(1, PRICE)
    run = suite(60, models=UNLIMITED).run(budget_usd=0.3, concurrency=32)
    assert 0.85 * 0.3 < provider.billed <= 0.3  # What is left over varies, up to the price of a case or two.
    assert set(kinds(run.scores)) == {None, "budget_exhausted"}
    assert "length" not in set(run.outputs["finish_reason"])


@pytest.mark.parametrize("backend", ["live", "batch"])
def test_a_cut_reply_is_asked_for_again_with_more_and_serves_a_run_with_no_budget(server, backend):
    BatchApi(server)
    server.respond = lambda call: LONG
    run = answers(options={"budget_usd": 1}, **BOT, backend=backend)
    assert (run.outputs["output"][0], kinds(run.calls)) == (LONG, ["budget_limit", None])
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)
    assert answers(**BOT).calls["from_cache"].all()


def test_a_reply_that_the_budget_cannot_pay_for_is_neither_scored_nor_cached(server):
    server.respond = lambda call: LONG
    assert kinds(answers(options={"budget_usd": 0.03}, **BOT).scores) == ["budget_exhausted"]
    assert server.billed <= 0.03
    assert answers(**BOT).outputs["output"][0] == LONG
    assert "max_tokens" not in server.requests[-1].body


@pytest.mark.parametrize(
    "cut",
    [
        completion("cut", "MAX_TOKENS", tokens(9, 4000)),
        completion("cut", "stop", tokens(9, 4096)),
        completion("cut", "length", usage=None, reasoning_content=LONG),
    ],
)
def test_a_cut_is_seen_however_the_server_reports_it(server, cut):
    replies = iter([cut, "whole"])
    server.respond = lambda call: next(replies)
    assert answers(options={"budget_usd": 1}, **BOT).outputs["output"][0] == "whole"


def test_a_gateways_timeout_counts_against_the_cap(server, clock):
    server.respond = lambda call: error(504)
    run = answers(options={"budget_usd": 0.01}, **BOT, max_tokens=1000)
    assert (run.status, len(server.requests)) == ("partial", 1)


def test_a_call_waits_for_the_money_that_another_unit_is_about_to_give_back(server, clock):
    def respond(call):
        """The first unit runs alone. Of the next two, one is cut, and needs what the other holds."""
        first, second = [*server.to("bot"), None][:2]
        if call is second:
            return completion("cut", "length", tokens(9, call.body["max_tokens"]))
        if call.model == "grader":
            return completion(verdict(9), usage=tokens(9, 1))
        clock.sleep(0.1)
        return completion("whole", usage=tokens(9, 400 if call is first else 1))

    server.respond = respond
    models = UNLIMITED | {"grader": {"model": "grader", "price": PRICE | {"output": 0.1}, "max_tokens": 10}}
    run = suite(3, models=models, variants={"v": {"model": "bot"}}).run(budget_usd=0.05)
    assert run.status == "complete"


@pytest.mark.parametrize(
    "words", ["is too large: 4096", "must be between 1 and 2048", "is at least 1 and at most 2048"]
)
def test_a_limit_above_the_models_own_is_left_out(server, words):
    refusal = error(400, f"max_tokens {words}")
    server.respond = lambda call: refusal if "max_tokens" in call.body else "fine"
    assert answers(options={"budget_usd": 1}, **BOT).status == "complete"


@pytest.mark.parametrize("provider", PROVIDERS[1:])
def test_every_protocol_is_sent_the_limit(server, provider):
    replies = iter([Turn("cut", ending="length", visible=4096), Turn("whole")])
    run = answers(options={"budget_usd": 1}, **speak(server, provider, lambda call: next(replies)))
    assert run.outputs["output"][0] == "whole"
    assert [limit in str(call.body) for limit, call in zip(["4096", "16384"], server.requests, strict=True)] == [
        True
    ] * 2


@pytest.mark.parametrize("backend", ["live", "batch"])
def test_two_runs_at_once_pay_for_each_reply_once(server, backend):
    api = BatchApi(server)
    server.delay, api.polls = 0.2, 2
    models = {name: keys | {"backend": backend} for name, keys in UNLIMITED.items()}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda name: suite(6, models=models, name=name).run(wait=True), "ab"))
    assert [run.status for run in runs] == ["complete"] * 2
    assert len(server.requests) + len(api.lines) == 24


def test_a_killed_run_holds_no_money_and_no_request(server, capsys):
    write_suite(2, models=UNLIMITED, run={"daily_budget_usd": 0.1})
    process = subprocess.Popen(command("run"), stderr=subprocess.DEVNULL)
    server.respond = lambda call: process.send_signal(signal.SIGKILL) or default(call)
    assert process.wait(120) == -signal.SIGKILL
    server.respond = default
    assert ek.Suite.from_yaml().run().status == "complete"
    assert "a run was killed during calls that may have cost $0.0" in capsys.readouterr().err


def test_a_roomy_max_tokens_is_reserved_call_by_call_and_not_for_a_whole_case(server):
    model = ek.Model("bot", max_tokens=8000, price={"input": 1, "output": 10})  # A call could cost $0.08.
    variants = {f"v{n}": {"model": model, "system": f"Prompt {n}."} for n in range(5)}
    scorers = {"short": lambda case, answer: len(answer.output) < 999}
    run = suite(4, variants=variants, scorers=scorers).run(budget_usd=0.25)
    assert run.status == "complete" and len(server.requests) == 20
