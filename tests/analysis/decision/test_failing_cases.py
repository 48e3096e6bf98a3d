"""A case that the baseline already fails on `checks` can still get worse."""

import random

import pandas as pd
import pytest

import evalkit as ek

from helpers import suite

CHECKS = [{"type": "contains", "value": value} for value in ("30 days", "Thank you", "receipt")]
RIGHT, RUDE = "Thank you. Bring the receipt within 30 days.", "Bring the receipt within 30 days."


def run_with(old, new, **changes):
    """Each of `old` and `new` gives the answer to a case's number."""
    cases = [{"case_id": f"c{n}", "input": str(n), "checks": CHECKS} for n in range(30)]
    variants = {
        "v1": ek.Function(function=lambda case: old(int(case["input"]))),
        "v2": ek.Function(function=lambda case: new(int(case["input"]))),
    }
    return ek.Suite(cases=cases, variants=variants, scorers={"rules": ek.Checks()}, **{"gate": True} | changes).run()


def rechecks(run):
    return pd.read_parquet(run.folder / "rechecks.parquet")


def one_case(answer):
    return lambda n: RIGHT if n else answer


@pytest.mark.parametrize("worse", ["Bring the receipt.", "Thank you. Bring the receipt.", ""])
def test_a_lost_check_is_not_green_even_if_another_is_gained(worse):
    run = run_with(one_case(RUDE), one_case(worse))
    assert run.exit_code == 2
    assert run.decision.sentence == "Not sure about v2: it loses further checks in 1 case that v1 fails too."
    assert ek.load(run.folder).exit_code == 2
    assert run.gate(ek.Gate(accept={"c0": "The policy has changed."})).exit_code == 0
    assert run.gate(ek.Gate(max_breaks=1)).exit_code == 0


@pytest.mark.parametrize("answer", [RUDE, RIGHT])
def test_the_same_failure_or_a_fix_passes_with_no_recheck(answer):
    run = run_with(one_case(RUDE), one_case(answer))
    assert (run.exit_code, len(rechecks(run))) == (0, 0)


def test_a_loss_that_does_not_hold_on_fresh_samples_passes():
    answers = iter(["Whenever."])
    run = run_with(one_case(RUDE), lambda n: RIGHT if n else next(answers, RUDE))
    assert (run.exit_code, set(rechecks(run)["case_id"])) == (0, {"c0"})


@pytest.mark.parametrize("gate", [False, {"max_breaks": "any"}])
def test_a_loss_in_every_case_is_found_without_rechecks(gate):
    decision = run_with(lambda n: RUDE, lambda n: "Whenever.", gate=gate).decision
    assert decision.sentence == "Not sure about v2: it loses further checks in 30 cases that v1 fails too."


def test_a_check_that_is_as_flaky_on_both_sides_passes():
    def flaky(seed):
        chances = [random.Random(seed + n) for n in range(30)]
        return lambda n: chances[n].choice([RUDE, "Within 30 days."])

    assert run_with(flaky(0), flaky(100)).exit_code == 0


def test_a_prompt_that_loses_a_check_is_rechecked_and_named_in_the_comment(server):
    server.respond = lambda call: "Whenever." if "Be vague" in call.system and "seven" in str(call.body) else RUDE
    cases = [{"case_id": f"c{n}", "input": "seven" if n == 7 else f"q{n}", "checks": CHECKS} for n in range(30)]
    variants = {"v1": ek.Prompt(model="bot", system="Be exact."), "v2": ek.Prompt(model="bot", system="Be vague.")}
    run = suite(cases=cases, variants=variants, scorers={"rules": ek.Checks()}, gate=True).run()
    assert (run.exit_code, set(rechecks(run)["case_id"])) == (2, {"c7"})
    assert "that v1 fails too: c7." in run.comment()
    page = run.report(redact=True).read_text("utf-8")
    assert ("it loses further checks in 1 case" in page, "receipt within" in page) == (True, False)


def test_a_crash_in_a_failing_case_is_no_pass():
    run = run_with(one_case(RUDE), lambda n: RIGHT if n else 1 / n)
    assert run.exit_code == 2
    assert run.decision.sentence == "Not sure about v2: it may lose further checks in 1 case that v1 fails too."


@pytest.mark.parametrize(("allowed", "exit_code"), [(1, 2), (2, 0)])
def test_breaks_and_lost_checks_share_max_breaks(allowed, exit_code):
    run = run_with(one_case(RUDE), lambda n: RIGHT if n > 1 else "Whenever.", gate={"max_breaks": allowed})
    assert run.exit_code == exit_code


@pytest.mark.parametrize(("swapped", "advice"), [(2, "ship"), (15, "unsure")])
def test_with_no_gate_a_gain_must_fix_more_cases_than_lose_a_check(swapped, advice):
    def new(n):
        return RIGHT if n < 10 else "Thank you. Bring the receipt." if n < 10 + swapped else RUDE

    assert run_with(lambda n: RUDE, new, gate=False).decision.advice == advice
