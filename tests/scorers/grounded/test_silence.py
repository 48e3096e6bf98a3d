"""Refusing to answer is a gain on `grounded` only where the baseline invented."""

import random

import pytest
from verifier import SOURCE, script

from helpers import suite

SOUND, INVENTED, SILENT = "A label costs $6.", "A label costs $9.", "I don't know."
INVENTS_40 = [INVENTED if n % 5 < 2 else SOUND for n in range(100)]


@pytest.fixture
def compare(server):
    server.respond = script()

    def run(before, after):
        pairs = enumerate(zip(before, after, strict=True))
        cases = [{"input": f"q{n}", "context": f"{SOURCE} Shop {n}.", "a": a, "b": b} for n, (a, b) in pairs]
        variants = {"old": {"column": "a"}, "new": {"column": "b"}}
        return suite(cases=cases, variants=variants, scorers={"facts": {"type": "grounded", "model": "grader"}}).run()

    return run


def test_refusing_half_of_the_cases_at_random_is_not_better(compare):
    refused = random.Random(0).sample(range(100), 50)
    run = compare(INVENTS_40, [SILENT if n in refused else answer for n, answer in enumerate(INVENTS_40)])
    (row,) = run.compare().summary.itertuples()
    assert (row.diff > 0.15, row.verdict, row.p) == (True, "inconclusive", 1)
    assert run.decision.sentence == "Not sure about new: it asserts nothing where old gave sound answers."
    assert "50% assert nothing, against 40% and 0% of those of old" in str(run.decision)


def test_refusing_just_where_the_baseline_invented_is_better(compare):
    decision = compare(INVENTS_40, [SILENT if answer == INVENTED else answer for answer in INVENTS_40]).decision
    assert decision.advice == "ship"
    assert "0% of the answers of new have a failed claim and 40% assert nothing, against 40% and 0%" in str(decision)


def test_a_large_gain_survives_a_little_silence(compare):
    assert compare(INVENTS_40, [SOUND] * 97 + [SILENT] * 3).decision.advice == "ship"


def test_silence_is_not_harmless_where_the_scores_are_equal(compare):
    assert compare([SOUND] * 40, [SOUND, SILENT] * 20).decision.advice == "unsure"
    assert compare([SOUND, SILENT] * 20, [SOUND, SILENT] * 20).decision.advice == "no_harm_found"
