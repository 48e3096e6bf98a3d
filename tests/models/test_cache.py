import itertools
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import evalkit as ek

from helpers import command, kinds, suite, write_suite
from server import PRICE, Raw, Server, default, error


def test_a_rerun_is_free_and_an_edit_pays_for_its_variant_alone(server):
    first = suite().run()
    assert len(server.requests) == 16
    again = suite().run()
    assert len(server.requests) == 16
    assert again.scores.equals(first.scores)
    suite(variants={"v1": {"model": "bot", "system": "one"}, "v2": {"model": "bot", "system": "2"}}).run()
    assert len(server.requests) == 24


def test_repeats_are_separate_samples(server):
    letters = itertools.cycle("ABCDE")
    server.respond = lambda call: next(letters)
    tried = suite(1, variants={"v": {"model": "bot"}}, scorers={"short": ek.Length(max=1)})
    outputs = tried.run(repeats=3).outputs["output"].tolist()
    assert sorted(outputs) == ["A", "B", "C"]
    assert tried.run(repeats=3).outputs["output"].tolist() == outputs
    assert tried.run(repeats=5).outputs["output"].tolist()[:3] == outputs
    assert len(server.requests) == 5


def test_the_key_holds_all_that_shapes_a_reply(server, monkeypatch):
    other = Server()

    def new_calls(model=None, rubric=None, **prompt):
        before = len(server.requests) + len(other.requests)
        variant = ek.Prompt(model=ek.Model(**{"model": "m"} | (model or {})), **prompt)
        suite(1, variants={"v": variant}, scorers={"q": ek.Judge(model="grader", rubric=rubric)}).run()
        return len(server.requests) + len(other.requests) - before

    server.respond = other.respond = lambda call: default(call) if call.model == "grader" else "same"
    assert new_calls() == 2
    for model in ({"model": "n"}, {"base_url": other.url}, {"temperature": 0}, {"max_tokens": 9}, {"seed": 1}):
        assert new_calls(model) == 1, model
    assert new_calls(system="s") == 2  # The judge is shown the prompt.
    for prompt in ({"tools": [{"name": "t"}]}, {"response_schema": {"type": "object"}}):
        assert new_calls(**prompt) == 1, prompt
    assert new_calls(rubric="Be harsh") == 1
    assert server.requests[-1].model == "grader"
    monkeypatch.setenv("OPENAI_API_KEY", "another-fake-key")
    assert new_calls({"timeout": 5, "price": PRICE}) == 0
    other.close()


@pytest.mark.parametrize(
    "failure", [error(500), Raw(200, {"error": {"message": "no"}}), Raw(200, "<html>"), Raw(200, '{"cho')]
)
def test_errors_are_not_cached(server, failure):
    tried = suite(1, variants={"v": {"column": "input"}}, models={"grader": {"model": "grader", "retries": 0}})
    server.respond = lambda call: failure
    assert kinds(tried.run().scores) == ["api_error"]
    server.respond = default
    assert tried.run().scores["score"].tolist() == [9]
    assert len(server.requests) == 2


def test_a_damaged_cache_gets_one_warning(server, capsys):
    first = suite(30).run()
    cache = Path(".evalkit/cache.db")
    cache.write_bytes(cache.read_bytes()[: cache.stat().st_size // 2])
    assert suite(30).run().scores.equals(first.scores)
    assert capsys.readouterr().err.count("cache.db") == 1


@pytest.mark.parametrize("damage", [b"{x", b'"\xff"'])
def test_a_damaged_note_gets_one_warning_and_costs_no_reply(server, capsys, damage):
    suite().run()
    with closing(sqlite3.connect(".evalkit/cache.db")) as db, db:
        db.execute("UPDATE notes SET value = CAST(? AS TEXT)", (damage,))
    assert [suite().run().status for _ in range(2)] == ["complete"] * 2
    assert (len(server.requests), capsys.readouterr().err.count("damaged note")) == (16, 1)


def test_two_runs_share_a_cache(server):
    server.delay = 0.01
    write_suite(16)
    runs = [subprocess.Popen(command("run", "--out", name), stderr=subprocess.DEVNULL) for name in "ab"]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert ek.load("a").scores.equals(ek.load("b").scores)


def test_a_hit_keeps_its_latency_and_price_and_is_not_billed(server):
    server.delay = 0.05
    first, again = suite(1).run(), suite(1).run()
    assert again.calls["from_cache"].all()
    assert again.outputs["latency_s"].tolist() == first.outputs["latency_s"].tolist()
    assert again.calls["latency_s"].min() >= 0.05
    assert again.calls["billed_usd"].sum() == 0
    assert again.spend["saved_usd"].sum() == pytest.approx(server.billed)


def test_identical_requests_in_flight_share_one_call(server):
    same = {"model": "bot", "system": "same"}
    run = suite(3, variants={"a": same, "b": same}).run(cache=False)
    assert (len(server.requests), len(run.calls)) == (6, 12)
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)


def test_without_the_cache_nothing_is_read_and_what_comes_is_kept(server):
    suite(1).run()
    server.respond = lambda call: default(call) if call.model == "grader" else f"New from {call.system}."
    suite(1).run(cache=False)
    assert suite(1).run().outputs["output"].tolist() == ["New from one.", "New from two."]
    assert len(server.requests) == 8
