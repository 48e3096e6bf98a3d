"""What is known of a judge without labels."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalkit as ek

from helpers import reference, suite
from server import verdict

WARNING = "Length may explain"


def test_the_length_warning_fires_for_alpacaeval_s_verbose_prompt_only():
    path = reference("scores_prompt_variants.csv")
    (warning,) = " ".join(repr(ek.compare(path)).split()).split(WARNING)[1:]
    table = pd.read_csv(path).pivot(index="case_id", columns="variant")
    sizes = np.log1p(table.output_chars)
    fit = stats.linregress(sizes.verbose - sizes.default, table.score.verbose - table.score.default)
    assert warning.startswith(" the win of verbose")
    assert "raw difference is +0.0359" in warning
    assert f"adjusted for length it is {fit.intercept:+.3g}" in warning


@pytest.mark.parametrize(("merit", "liking", "warns"), [(0, 2, True), (1, 0, False), (2, 0.5, False), (0, 0, False)])
def test_only_a_win_that_length_explains_is_warned_of(merit, liking, warns):
    rng = np.random.default_rng(0)
    stretch = rng.normal(0.5, 0.5, 200)
    old = pd.DataFrame({"case_id": range(200), "variant": "old", "score": rng.normal(4, 0.5, 200), "output_chars": 300})
    score = rng.normal(4, 0.5, 200) + merit + liking * stretch
    new = old.assign(variant="new", score=score, output_chars=(300 * np.exp(stretch)).astype(int))
    assert (WARNING in repr(ek.compare(pd.concat([old, new])))) == warns


def test_a_run_s_own_outputs_give_the_warning_for_a_judge_but_not_for_a_rule(server):
    server.respond = lambda call: verdict(np.log(len(call.block("answer"))))
    cases = [{"input": f"q{n}", "old": "x" * 20, "new": "x" * (15 + 9 * n)} for n in range(20)]
    scorers = {"quality": {"type": "judge", "model": "grader"}, "long": {"type": "regex", "pattern": "x{30}"}}
    run = suite(cases=cases, variants={name: {"column": name} for name in ("old", "new")}, scorers=scorers).run()
    assert run.judge_health[["scorer", "length_explains"]].values.tolist() == [["quality", False], ["quality", True]]
    assert repr(run.compare()).count(WARNING) == 1
    assert "length may explain the win" in run.report().read_text()


def test_self_consistency_counts_only_repeats_with_the_same_answer(server):
    wobble, fresh = itertools.cycle([6, 8]), itertools.count()

    def respond(call):
        if (answer := call.block("answer")) is None:
            return call.user if call.system == "one" else f"new {next(fresh)}"
        return verdict(next(wobble) if answer == "question 0" else 9)

    server.respond = respond
    steady, varied = suite(4, run={"repeats": 2}).run().judge_health.itertuples()
    assert (steady.rejudged, steady.consistency) == (4, 0.75)
    assert steady.judge_sd == pytest.approx(np.sqrt(2 / 4))
    assert (varied.rejudged, varied.repeat_sd) == (0, 0)
    assert np.isnan(varied.consistency)


def test_a_length_adjusted_difference_stays_on_the_scale():
    """Every answer grew about tenfold, so the fitted line is read far from the data, at a score below 0."""
    rows = [(n, "old", 2, 100) for n in range(30)] + [(n, "new", 4 + n / 5, 1000 + n) for n in range(30)]
    table = pd.DataFrame(rows, columns=["case_id", "variant", "score", "output_chars"])
    assert "adjusted for length it is -2 " in " ".join(repr(ek.compare(table, scale=(0, 10))).split())


def test_different_conversations_that_end_alike_do_not_count_against_the_judge(server):
    first_replies = iter(["Refunded.", "No."])

    def application(case):
        return next(first_replies) if len(case["input"]) == 1 else "Goodbye."

    server.respond = lambda call: verdict(9 if "Refunded." in call.block("answer") else 2)
    run = suite(cases=[{"input": "Refund me.", "turns": ["Thanks."]}], variants={"app": application}).run(repeats=2)
    assert sorted(run.scores["score"]) == [2, 9]
    assert run.judge_health["rejudged"].tolist() == [0]
