"""Scoring stored outputs again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import kinds, suite, write_suite
from server import PRICE, default, error, verdict


def judge(**keys):
    return ek.Judge(model=ek.Model("grader", price=PRICE, max_tokens=100), **keys)


@pytest.mark.page
def test_nothing_is_generated_or_billed_twice_and_the_old_run_stays(server):
    old = suite(run={"repeats": 2}).run()
    files = {path.name: path.read_bytes() for path in old.folder.iterdir()}
    shutil.rmtree(".evalkit")
    server.requests.clear()
    server.billed = 0
    server.respond = lambda call: verdict(4)

    new = ek.load(ek.load(old.folder).rescore({"mended": judge(rubric="Be strict.")}).folder)
    assert (len(server.to("bot")), len(server.to("grader"))) == (0, 16)
    assert set(zip(new.scores.scorer, new.scores.score, strict=True)) == {("mended", 4)}
    pd.testing.assert_frame_equal(new.outputs, old.outputs)
    pd.testing.assert_frame_equal(new.cases, old.cases)
    pd.testing.assert_frame_equal(new.projection(100), old.projection(100))
    assert new.calls.billed_usd.sum() == pytest.approx(server.billed)
    assert new._data.info.suite.variants == old._data.info.suite.variants
    assert {path.name: path.read_bytes() for path in old.folder.iterdir()} == files
    assert sorted(old.folder.parent.iterdir()) == [old.folder, new.folder]
    with pytest.raises(ek.EvalkitError, match="being rescored"):
        old.rescore({"mended": judge()}, out=old.folder)


def test_the_judge_is_sent_what_it_was_sent_in_the_run(server):
    Path("project").mkdir()
    cases = [{"topic": "tea", "context": ["a, b", "c"], "expected": ["x", "y"]}]
    variants = {"v": {"model": "bot", "user": "About {{ topic }}"}}
    old = ek.Suite.from_yaml(write_suite(path="project/suite.yaml", cases=cases, variants=variants, task="Chat.")).run()
    server.requests.clear()
    again = old.rescore({"quality": judge()})
    assert not server.requests  # The very same request, found in the suite's own cache.
    pd.testing.assert_frame_equal(again.scores, old.scores)
    assert again.folder != old.rescore({"quality": judge()}).folder


def test_a_failed_answer_stays_failed(server):
    server.respond = lambda call: error(400) if call.system == "two" else default(call)
    old = suite(1).run()
    server.requests.clear()
    new = old.rescore({"short": lambda case, output: len(output) < 100})
    assert kinds(new.scores) == [None, "bad_request"]
    assert not server.requests


def test_a_rescoring_stopped_by_its_budget_is_resumed(server):
    old = suite(6).run()
    server.requests.clear()
    stopped = old.rescore({"mended": judge(rubric="Be strict.")}, budget_usd=0.003)
    assert stopped.status == "partial"
    assert stopped.calls.billed_usd.sum() <= 0.003
    finished = old.rescore({"mended": judge(rubric="Be strict.")})
    assert (finished.status, finished.folder, len(server.requests)) == ("complete", stopped.folder, 12)


def test_the_old_gate_makes_no_fresh_answers(server):
    old = suite(gate={"scorer": "quality"}).run()
    server.requests.clear()
    new = old.rescore({"quality": lambda case, output: 9 if "one" in output else 0})
    assert not server.requests
    assert not new.gated


@pytest.mark.parametrize(
    ("scorers", "message"), [({}, "by name"), ([len], "by name"), ({"q": {"type": "jduge"}}, "judge")]
)
def test_bad_scorers_are_refused(scorers, message):
    with pytest.raises(ek.EvalkitError, match=message):
        suite(1).run().rescore(scorers)
