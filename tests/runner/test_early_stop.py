"""Stopping a run once its verdict is settled."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import evalkit as ek
from evalkit.analysis.stats.sequential import BettingTest

from helpers import kinds, reference, suite
from server import PRICE, default


def test_a_clear_difference_stops_early_with_its_own_interval(server):
    variants = {"v1": {"model": "bot", "system": "good"}, "v2": {"model": "bot", "system": "BAD"}}
    tried = suite(300, variants=variants, run={"stop_early": True, "concurrency": 4})
    run = tried.run()
    paid = len(server.requests)
    found = run.compare().summary.iloc[0]
    assert (run.status, run.exit_code, found["verdict"]) == ("complete", 0, "worse")
    assert paid == 4 * found["n"] < 4 * 20
    assert found["ci_low"] <= -7 <= found["ci_high"] < 0
    assert found["ci_high"] == json.loads((run.folder / "run.json").read_text())["early_stop"]["variants"]["v2"]["high"]
    assert set(kinds(run.scores)) == {None, "stopped_early"}
    assert "these intervals are exploratory" in repr(run.rescore({"short": ek.Length(max=20)}))
    assert tried.run().scores.equals(run.scores)
    assert len(server.requests) == paid


def test_no_difference_runs_to_the_end(server):
    server.respond = default
    run = suite(20, run={"stop_early": True, "repeats": 2}).run()
    assert (run.scores["score"].count(), run.compare().verdict) == (80, "inconclusive")


def test_a_small_steady_difference_is_still_found_at_the_end():
    cases = [{"case_id": n, "a": 5, "b": 5 + (n % 2) / 2} for n in range(100)]
    score = ek.FunctionScorer(function=lambda case, output: float(output), scale=(0, 10))
    keys = {"cases": cases, "variants": {v: {"column": v} for v in "ab"}, "scorers": {"q": score}}
    plain, watched = (suite(**keys, run={"stop_early": stop}).run().compare().summary.iloc[0] for stop in (False, True))
    assert (watched["n"], watched["verdict"]) == (100, "better")
    assert watched["p"] == pytest.approx(2 * plain["p"])


@pytest.mark.parametrize(
    "changes",
    [
        {"models": {"bot": {"model": "bot", "backend": "batch", "price": PRICE}}},
        {"scorers": {"q": {"type": "cascade", "cheap": "a", "strong": "b"}}},
        {"scorers": {"q": lambda case, output: 1}},
        {"variants": {"v": {"model": "bot"}}},
    ],
)
def test_what_cannot_stop_early_is_refused(changes):
    with pytest.raises(ek.EvalkitError, match="stop_early"):
        suite(run={"stop_early": True}, **changes).run()


def played(differences):
    test = BettingTest(span=1)
    for count, difference in enumerate(differences, 1):
        test.add(difference)
        if test.settled:
            return test, count
    return test, len(differences)


def test_real_pairs_settle_soon_and_noise_seldom_does():
    matrix = pd.read_csv(reference("scores_model_matrix.csv"), index_col="case_id")
    dice = np.random.default_rng(0)
    pairs = [dice.permutation((matrix[a] - matrix[b]).dropna()) for a, b in itertools.combinations(matrix, 2)]
    stops = [(*played(pair), pair) for pair in pairs if abs(pair.mean()) >= 0.1]
    assert np.median([count / len(pair) for _, count, pair in stops]) <= 0.15
    intervals = [(*test.interval(), pair.mean()) for test, _, pair in stops]
    assert all(low * high > 0 for low, high, _ in intervals)
    assert np.mean([low <= mean <= high for low, high, mean in intervals]) >= 0.95
    assert np.mean([played(pair * dice.choice([-1, 1], len(pair)))[0].settled for pair in pairs]) <= 0.05
