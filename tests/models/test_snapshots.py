"""A model is known by the snapshot that answered, and not by its name."""

import itertools
import random

import pytest

import evalkit as ek

from helpers import cli, keys, kinds, suite, write_suite
from server import PRICE, completion, default, error, verdict

V1, V2, V3 = ({"model": "bot", "system": system} for system in ("one", "two", "three"))


def old_snapshot(call):
    """Its answers are poor, whatever the prompt."""
    text = default(call)
    return completion(text if call.model == "grader" else f"BAD {text}") | {"model": f"{call.model}-01"}


def new_bot(call):
    return completion(default(call)) | {"model": "bot-06" if call.model == "bot" else "grader-01"}


def new_judge(call):
    return completion(verdict(9)) | {"model": "grader-06"} if call.model == "grader" else old_snapshot(call)


def cache_the_baseline(server, count=20):
    server.respond = old_snapshot
    suite(count, variants={"v1": V1}).run()
    server.requests.clear()
    server.billed = 0.0


def means(run):
    return run.scores.groupby("variant")["score"].mean().to_dict()


@pytest.mark.parametrize("options", [{}, {"concurrency": 1}, {"stop_early": True}, {"budget_usd": 1}])
@pytest.mark.parametrize(("moved", "calls"), [(new_bot, 80), (new_judge, 60)])
def test_the_stale_side_is_asked_again_and_stored(server, clock, moved, calls, options):
    cache_the_baseline(server)
    server.respond = moved
    run = suite(20, run=options).run()
    assert (run.status, means(run)) == ("complete", {"v1": 9, "v2": 9})
    assert run.decision.advice != "ship"
    assert len(server.requests) == calls
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)
    assert (run.calls["purpose"] == "run").sum() == 80  # No answer's cost is counted twice.
    assert (len(run.calls), run.calls["from_cache"].sum()) == (80, 80 - calls)
    assert means(suite(20, run=options).run()) == means(run)
    assert len(server.requests) == calls


def test_cases_that_were_done_before_the_change_showed_are_done_again(server):
    server.respond = old_snapshot
    suite(19).run()
    server.respond = new_bot
    run = suite(20).run(concurrency=1)
    assert means(run) == {"v1": 9, "v2": 9}
    assert set(run.calls["reply_model"]) == {"bot-06", "grader-01"}
    assert "'bot' is now answered by bot-06, and in earlier runs by bot-01" in repr(run)


def test_an_alias_that_moves_in_the_middle_of_a_run(server):
    cache_the_baseline(server)
    server.respond = lambda call: (old_snapshot if len(server.to("bot")) <= 8 else new_bot)(call)
    assert means(suite(20).run(concurrency=1)) == {"v1": 9, "v2": 9}


def test_two_snapshots_that_are_both_in_the_cache(server):
    cache_the_baseline(server)
    server.respond = new_bot
    suite(20, variants={"v2": V2}).run()
    assert means(suite(20).run()) == {"v1": 9, "v2": 9}
    assert len(server.to("bot")) == 40


def test_a_budget_that_cannot_pay_for_the_stale_side_is_not_green(server):
    cache_the_baseline(server)
    server.respond = new_bot
    suite(20, variants={"v2": V2}).run()
    write_suite(20, gate=True)
    cli("run", "--out", "out", "--budget", "0.0001", exits=2)
    run = ek.load("out")
    baseline = run.scores[run.scores["variant"] == "v1"]
    assert (run.status, baseline["score"].count(), set(kinds(baseline))) == ("partial", 0, {"budget_exhausted"})


def test_a_dated_model_is_not_stale_when_its_alias_moves(server):
    models = keys()["models"] | {"dated": {"model": "bot-01", "price": PRICE}}
    dated = V1 | {"model": "dated"}
    server.respond = lambda call: new_bot(call) | ({"model": "bot-01"} if call.model == "bot-01" else {})
    suite(8, models=models, variants={"v1": dated}).run()
    suite(8, models=models, variants={"v1": dated, "v2": V2}).run()
    assert len(server.to("bot-01")) == 8


@pytest.mark.parametrize(("names", "most_for_an_edit"), [(3, 30), (10**9, 60)])
def test_a_router_is_not_paid_without_bound(server, names, most_for_an_edit):
    dice = random.Random(0)
    server.respond = lambda call: completion(default(call)) | {"model": f"m{dice.randrange(names)}"}
    for _ in range(2):
        assert suite(30).run(concurrency=1).status == "complete"
        assert len(server.requests) == 120
    assert suite(30, variants={"v1": V1, "v3": V3}).run(concurrency=1).status == "complete"
    assert len(server.to("bot")) <= 60 + most_for_an_edit


@pytest.mark.page
def test_variants_that_a_router_sends_to_different_models_are_not_shipped_on(server):
    server.respond = lambda call: (old_snapshot if call.system == "one" else new_bot)(call)
    suite(20, variants={"v1": V1}).run()
    run = suite(20).run(concurrency=1)
    assert "bot-01 for v1, bot-06 for v2" in " ".join(run.decision.warnings)
    assert len(server.to("bot")) == 41


def test_a_snapshot_that_keeps_changing_is_not_chased_for_ever(server):
    served = itertools.count()
    server.respond = lambda call: completion(default(call)) | {"model": f"m{next(served) // 15}"}
    run = suite(30, scorers={"any": ek.Length(min=1)}).run(concurrency=1)
    assert len(server.requests) <= 120
    assert run.decision.advice != "ship"


def retire_the_baseline(server, cached):
    models = keys()["models"] | {"old": {"model": "old", "price": PRICE}}
    variants = {"v1": V1 | {"model": "old"}, "v2": V2}
    suite(cached, models=models, variants={"v1": variants["v1"]}).run()
    gone = error(404, "The model does not exist", code="model_not_found")
    server.respond = lambda call: gone if call.model == "old" else default(call)
    return {"models": models, "variants": variants, "gate": True}


@pytest.mark.page
def test_a_retired_baseline_leaves_only_its_uncached_cases_unscored(server):
    run = suite(22, **retire_the_baseline(server, cached=20)).run()
    assert run.status == "incomplete"
    assert run.scores.groupby("variant")["score"].count().to_dict() == {"v1": 20, "v2": 22}
    assert set(kinds(run.scores)) == {None, "model_not_found"}
    assert "run again" not in repr(run.decision).lower()


def test_a_baseline_that_never_answered_is_a_wrong_name(server):
    changes = retire_the_baseline(server, cached=1)
    assert suite(8, **changes).run(cache=False).status == "failed"
