"""Rechecks on a model that gives the same reply to the same request."""

import random
import sys
from pathlib import Path

import pytest

import evalkit as ek

from helpers import ROOT, suite
from server import default, verdict

sys.path.insert(0, str(ROOT / "benchmarks"))
import gate_deterministic


def fails_question_2(call):
    return "BAD" if call.system.startswith("two") and call.user == "question 2" else default(call)


@pytest.mark.parametrize("seed", [0, 1])
def test_borderline_cases_are_cleared_and_ruined_ones_confirmed(server, seed):
    harmless = gate_deterministic.trial(server, Path(), seed, harmful=False)
    assert len(harmless.compare().regressions) > 0
    assert harmless.exit_code == 0
    harmful = gate_deterministic.trial(server, Path(), seed, harmful=True)
    assert "confirmed break on right: c10 (1 to 0), c11 (1 to 0), c12 (1 to 0)," in str(harmful.gate())


def test_each_sample_varies_both_prompts_alike_and_never_the_question(server):
    server.respond = fails_question_2
    assert suite(gate=True).run().exit_code == 1
    rechecks = [call for call in server.to("bot") if call.system not in ("one", "two")]
    before, after = ({call.system[3:] for call in rechecks if call.system[:3] == side} for side in ("one", "two"))
    assert (len(before), before) == (5, after)
    assert {call.user for call in rechecks} == {"question 2"}


def test_a_recheck_that_could_not_vary_the_prompt_says_so(server):
    class Own(ek.Prompt):
        pass

    server.respond = fails_question_2
    variants = {"v1": Own(model="bot", system="one"), "v2": Own(model="bot", system="two")}
    assert "may be borderline rather than broken" in str(suite(variants=variants, gate=True).run().decision)


def test_a_critical_case_is_rechecked_with_the_very_prompt_that_ships(server):
    server.respond = fails_question_2
    run = suite(variants={"v": {"model": "bot", "system": "two"}}, gate={"critical": "c2"}).run()
    assert run.exit_code == 1
    assert {call.system for call in server.to("bot")} == {"two"}


def test_the_estimate_gives_the_range_of_the_rechecks(server):
    server.respond = fails_question_2
    assert suite().estimate().rechecks is None
    expected = suite(gate=True).estimate()
    assert (expected.calls, expected.to_dict()["rechecks"]["most_calls"]) == (16, 80)
    assert "rechecks add 0 to 80 calls" in repr(expected)
    calls = suite(gate=True).run().calls
    assert (calls["purpose"] == "recheck").sum() == expected.rechecks.calls_per_case


def test_blame_does_not_take_a_borderline_case_for_damage(server):
    def respond(call):
        if (answer := call.block("answer")) is not None:
            return verdict(int(answer))
        if call.system in ("one", "two"):
            return "1" if call.system == "two" and call.user == "question 2" else "9"
        return random.Random(call.system).choice("19") if call.user == "question 2" else "9"

    server.respond = respond
    blame = suite().blame()
    assert blame.run.compare().regressions["case_id"].tolist() == ["c2"]
    assert not blame.hunks["blamed"].any()


def test_a_function_that_repeats_itself_is_told_apart():
    variants = {"old": lambda case: "fine", "new": lambda case: "BAD" if case["case_id"] == "c2" else "fine"}
    run = suite(variants=variants, gate=True).run()
    assert run.exit_code == 1
    assert "no prompt to vary, so c2 may be borderline" in str(run.gate())


def test_a_case_that_fell_on_two_scorers_is_answered_once_even_with_no_cache(server):
    server.respond = fails_question_2
    scorers = {
        "quality": {"type": "judge", "model": "grader"},
        "clean": {"type": "contains", "value": "BAD", "negate": True},
    }
    run = suite(scorers=scorers, gate=True).run(cache=False)
    assert {check.scorer for check in run.decision.leader.failed} == {"quality", "clean"}
    assert len(server.to("bot")) == 8 + 10
