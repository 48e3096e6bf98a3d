import json
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit as ek
from evalkit.core.text import dollars

from helpers import cli, command, kinds, suite, write_suite
from server import PRICE, Raw, completion, default, tokens, verdict


def one_call(server, usage, **model):
    server.respond = lambda call: Raw(200, completion("fine", usage=usage))
    variants = {"v": {"model": {"model": "house-9b", **model}}}
    return suite(1, variants=variants, scorers={"any": ek.Length(min=1)}).run(cache=False).calls.iloc[0]


@pytest.mark.parametrize(
    "usage",
    [
        tokens(10_000, 300, cached=6000) | {"completion_tokens_details": {"reasoning_tokens": 100}},
        {"input_tokens": 4000, "cache_read_input_tokens": 6000, "output_tokens": 300},
        {"prompt_tokens": 10_000, "completion_tokens": 300, "prompt_cache_hit_tokens": 6000},
        tokens(10_000, 200, cached=6000) | {"total_tokens": 10_300},
    ],
)
def test_cached_and_reasoning_tokens_count_once(server, usage):
    call = one_call(server, usage, price=PRICE)
    assert call[["input_tokens", "cached_tokens", "output_tokens"]].tolist() == [10_000, 6000, 300]
    assert call["cost_usd"] == pytest.approx(0.0134)


@pytest.mark.parametrize("sent", [1, 12_345, 272_000, 272_001])
@pytest.mark.parametrize("name", ["gpt-6-luna", "claude-sonnet-4.5"])
def test_listed_prices_equal_the_tables_own_sum(server, name, sent):
    from genai_prices import Usage, calc_price

    usage = tokens(sent, 777)
    usage["prompt_tokens_details"] = {"cached_tokens": sent // 3, "cache_write_tokens": sent // 5}
    listed = Usage(input_tokens=sent, output_tokens=777, cache_read_tokens=sent // 3, cache_write_tokens=sent // 5)
    assert one_call(server, usage, model=name)["cost_usd"] == pytest.approx(float(calc_price(listed, name).total_price))


def test_an_unknown_price_is_null_and_a_reported_one_wins(server):
    assert one_call(server, tokens(10, 10) | {"cost": 0.25}, price=PRICE)["cost_usd"] == 0.25
    assert one_call(server, None, price={"input": 0, "output": 0})["cost_usd"] == 0
    for usage, model in [(tokens(10, 10), {}), (None, {"price": PRICE}), (tokens(10, 10), {"model": "deepseek-r1:8b"})]:
        assert one_call(server, usage, **model)[["cost_usd", "billed_usd"]].isna().all()


@pytest.mark.page
def test_a_total_names_its_unpriced_calls(server, capsys):
    server.respond = lambda call: completion(default(call), usage=tokens(10_000, 300, cached=6000))
    suite(1, variants={"v": {"model": "house-9b"}}).run()
    assert "$0.013 + 1 unpriced call" in capsys.readouterr().err


def test_the_monthly_projection_leaves_judging_out(server):
    server.respond = lambda call: completion(verdict(9), usage=tokens(1000, 100))
    found = suite().run().projection(answers_per_day=1000)
    assert found[["variant", "model"]].to_numpy().tolist() == [["v1", "bot"], ["v2", "bot"]]
    assert found["monthly_usd"].tolist() == pytest.approx([0.0028 * 30_000] * 2)


def wordy(call):
    if call.model == "grader":
        return verdict(9, "A reason. " * 12)
    return f"{call.system} {call.user} " + "word " * random.Random(call.user + call.system).randint(5, 65)


def test_the_estimate_is_free_skips_the_cache_and_learns_lengths(server):
    server.respond = wordy
    write_suite(60)
    first = json.loads(cli("estimate", "--json").stdout)
    assert [(stage["stage"], stage["calls"]) for stage in first["stages"]] == [("generate", 120), ("judge", 120)]
    assert (first["calls"], server.requests) == (240, [])
    tried = ek.Suite.from_yaml()
    tried.run(limit=20)
    assert tried.estimate(cache="another.db").observed  # From the run folder.
    expected, before = tried.estimate(), server.billed
    tried.run()
    assert (expected.calls, expected.cached_calls) == (160, 80)
    assert expected.cost_usd == pytest.approx(server.billed - before, rel=0.15)
    assert (tried.estimate().calls, tried.estimate().cost_usd) == (0, 0)


@pytest.mark.parametrize("written", [40, 900])
def test_a_first_estimate_gives_a_range_that_holds_the_bill(server, written):
    server.respond = lambda call: verdict(9) if call.model == "grader" else call.system + call.user + "abc " * written
    tried = suite(2, models={name: {"model": name, "price": PRICE} for name in ("bot", "grader")})
    first = tried.estimate()
    tried.run()
    assert first.cost_range_usd[0] < server.billed < first.cost_range_usd[1]
    assert dollars(first.cost_range_usd[1]) in repr(first)
    assert tried.estimate(cache=False).cost_range_usd is None


def test_a_first_estimate_goes_by_the_length_of_the_expected_answers():
    cases = [{"input": "One?", "expected": "Oslo"}, {"input": "Two?", "expected": "word " * 800}]
    variants = {"v": {"model": {"model": "unlimited", "price": PRICE}}}
    stages = suite(cases=cases, variants=variants).estimate().stages
    assert 1000 < stages["output_tokens"][0] < 1200


def test_an_unpriced_model_has_no_estimate_and_no_budget(server):
    tried = suite(models={"bot": "house-9b", "grader": {"model": "grader", "price": PRICE}})
    assert tried.estimate().cost_usd is None
    with pytest.raises(ek.EvalkitError, match="price of 'house-9b' is unknown"):
        tried.run(budget_usd=1)
    assert server.requests == []


@given(
    rates=st.tuples(st.floats(0.1, 20), st.floats(0.1, 80)),
    cap=st.floats(0, 0.05),
    concurrency=st.integers(1, 32),
    limit=st.integers(20, 400),
    seed=st.integers(0, 99),
)
def test_no_price_cap_or_concurrency_overspends(server, rates, cap, concurrency, limit, seed):
    dice = random.Random(seed)

    def dearest(call):
        """As many tokens as a server could count, and now and then a verdict that must be asked for again."""
        text = "雪" * (limit * 2) + call.system if call.model == "bot" else dice.choice([verdict(5), verdict(9), "Hm."])
        sent = sum(len(message["content"].encode()) for message in call.body["messages"])
        return completion(text, usage=tokens(sent, dice.choice([limit, limit // 2])))

    server.respond, server.billed = dearest, 0
    server.price = {"input": rates[0], "cached_input": 0, "output": rates[1]}
    models = {name: {"model": name, "price": server.price, "max_tokens": limit} for name in ("bot", "grader")}
    run = suite(12, models=models).run(budget_usd=cap, concurrency=concurrency, cache=False)
    assert server.billed <= cap
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)


@pytest.mark.page
def test_a_budget_buys_whole_pairs_with_nearly_all_of_it_and_can_be_resumed(server, clock):
    server.respond = wordy
    write_suite(100)
    assert "budget of $0.1" in cli("run", "--budget", 0.1, "--out", "out", exits=2).stderr
    run = ek.load("out")
    assert run.status == "partial"
    assert 0.085 < server.billed <= 0.1
    assert set(run.scores.groupby("case_id")["score"].count()) == {0, 2}
    assert set(kinds(run.scores)) == {None, "budget_exhausted"}
    assert run.scores["score"].count() == len(server.requests) / 2
    assert run.scores["score"][-100:].count() > 20  # A shuffled sample, not the top of the file.
    assert ek.Suite.from_yaml().run(out="out").status == "complete"
    assert len(server.requests) == 400


def test_long_replies_without_max_tokens_stay_within_the_cap(server, clock):
    server.respond = lambda call: completion(verdict(9, call.system), usage=tokens(50, 5000))
    models = {name: {"model": name, "price": PRICE} for name in ("bot", "grader")}
    assert suite(50, models=models).run(budget_usd=1, concurrency=32).status == "partial"
    assert 0.5 < server.billed <= 1


def test_the_daily_budget_caps_all_runs_that_share_a_cache(server, capsys):
    server.respond, server.delay = wordy, 0.01
    runs = [suite(40, run={"daily_budget_usd": 0.1}, task=f"Task {n}", name=f"s{n}") for n in range(3)]
    threads = [threading.Thread(target=tried.run, kwargs={"cache": False}) for tried in runs[:2]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert runs[2].run().status == "partial"
    assert 0.085 < server.billed <= 0.1
    assert f"{dollars(server.billed)} of $0.10 today" in capsys.readouterr().err


@pytest.mark.parametrize("moment", [7, 80])
def test_after_a_kill_only_calls_in_flight_are_paid_again(server, moment):
    write_suite(20, run={"concurrency": 4})
    process = subprocess.Popen(command("run", "--out", "out"), stderr=subprocess.DEVNULL)

    def respond(call):
        if len(server.requests) >= moment:
            process.send_signal(signal.SIGKILL)
        return default(call)

    server.respond = respond
    assert process.wait(120) == -signal.SIGKILL
    assert not Path("out").exists()
    assert ek.Suite.from_yaml().run(out="out").scores["score"].count() == 40
    assert len(server.requests) <= 80 + 4


@pytest.mark.parametrize(("room", "message"), [(40_000, "cannot use the cache"), (1_500_000, "cannot write the run")])
def test_a_full_disk_gets_one_message_and_no_half_folder(room, message):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    write_suite(10)
    done = subprocess.run(command("run", "--out", "out"), preexec_fn=limit, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not Path("out").exists() or ek.load("out").status == "failed"
    assert ek.Suite.from_yaml().run(out="out").status == "complete"


def test_a_gateway_that_charges_more_is_seen_before_the_rest_start(server, clock):
    server.respond = lambda call: completion(default(call), usage=tokens(50, 100) | {"cost": 0.01})
    suite(40, run={"concurrency": 64}).run(budget_usd=0.2)
    assert 4 <= len(server.requests) <= 20


def test_two_runs_wait_for_each_others_reserves(server):
    server.delay = 0.2
    models = {name: {"model": name, "price": PRICE, "max_tokens": 2000} for name in ("bot", "grader")}
    settings = {"daily_budget_usd": 0.3, "concurrency": 40}
    suites = [suite(12, models=models, run=settings, name=f"s{n}") for n in range(2)]
    with ThreadPoolExecutor() as pool:
        assert [run.status for run in pool.map(lambda s: s.run(cache=False), suites)] == ["complete"] * 2


def test_the_estimate_counts_second_asks(server):
    server.respond = lambda call: "Hm." if call.block("answer") and "earlier reply" not in call.user else default(call)
    suite(10).run(cache=False)
    assert suite(10).estimate(cache=False).calls == len(server.requests) == 60


def test_the_history_shows_what_a_run_spent_beside_calls_of_unknown_cost(server):
    server.respond = lambda call: Raw(0) if call is server.requests[0] else default(call)
    suite(2).run()
    past = ek.history()
    assert past.runs["billed_usd"].sum(skipna=False) == pytest.approx(server.billed)
    assert f"Paid in all: at least {dollars(server.billed)}" in repr(past)
