import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalkit as ek
from evalkit.analysis.stats.intervals import padded_t

from helpers import cli, logged, reference


def table(**variants):
    rows = [(f"c{n}", name, score) for name, scores in variants.items() for n, score in enumerate(scores)]
    return pd.DataFrame(rows, columns=["case_id", "variant", "score"])


def row(**variants):
    return ek.compare(table(**variants)).summary.iloc[0]


def test_alpacaeval_figures():
    found = json.loads(
        cli("compare", reference("scores_prompt_variants.csv"), "--baseline", "default", "--json").stdout
    )
    assert {r["variant"]: (r["n"], round(r["diff"], 6), round(r["se"], 6), r["verdict"]) for r in found} == {
        "concise": (805, -0.017621, 0.006642, "worse"),
        "verbose": (805, 0.035852, 0.008315, "better"),
    }
    assert (
        " ".join(found[0]) == "baseline variant scorer n baseline_mean mean diff se ci_low ci_high p detectable verdict"
    )


@pytest.mark.parametrize("variant", ["concise", "verbose"])
@pytest.mark.parametrize("size", [30, 50])
def test_small_samples_keep_their_promise(variant, size):
    wide = pd.read_csv(reference("scores_prompt_variants.csv")).pivot(
        index="case_id", columns="variant", values="score"
    )
    differences = (wide[variant] - wide["default"]).to_numpy()
    dice = np.random.default_rng(size)
    draws = np.array([dice.choice(differences, size, replace=False) for _ in range(2000)])
    tests = [padded_t(draw, -1, 1) for draw in draws]
    assert np.mean([test.low <= differences.mean() <= test.high for test in tests]) >= 0.94
    plain_width = 2 * stats.t.ppf(0.975, size - 1) * stats.sem(draws, axis=1).mean()
    assert np.mean([test.high - test.low for test in tests]) <= 1.3 * plain_width
    flipped = draws * dice.choice([-1, 1], draws.shape)
    assert np.mean([padded_t(draw, -1, 1).verdict != "inconclusive" for draw in flipped]) <= 0.05


def test_a_large_sample_agrees_with_scipy():
    dice = np.random.default_rng(0)
    a, b = dice.uniform(0, 9.9, 4000), dice.uniform(0.15, 10, 4000)
    found, expected = row(a=a, b=b), stats.ttest_rel(b, a)
    assert found["se"] == pytest.approx(stats.sem(b - a))
    assert (found["ci_low"], found["ci_high"]) == pytest.approx(expected.confidence_interval(), abs=1e-3)
    assert found["p"] == pytest.approx(expected.pvalue, rel=0.02)
    assert found["detectable"] == pytest.approx(2.8 * found["se"], rel=0.01)


def test_interval_p_and_verdict_agree_and_are_corrected_together():
    dice = np.random.default_rng(1)
    verdicts = set()
    for shift in np.linspace(-1.5, 1.5, 25):
        a, b, c = dice.normal(5, 1, (3, 30)) + np.array([[0], [shift], [0]])
        alone, among = row(a=a, b=b), row(a=a, b=b, c=c)
        assert among["p"] == pytest.approx(min(1, 2 * alone["p"]))
        assert among["ci_low"] <= alone["ci_low"] and among["ci_high"] >= alone["ci_high"]
        assert among["ci_high"] - among["ci_low"] > alone["ci_high"] - alone["ci_low"]
        for found in (alone, among):
            assert (
                (found["p"] < 0.05) == (found["ci_low"] * found["ci_high"] > 0) == (found["verdict"] != "inconclusive")
            )
        verdicts.add(among["verdict"])
    assert verdicts == {"better", "worse", "inconclusive"}


def test_identical_scores_one_case_and_pass_fail():
    same = row(a=[7] * 30, b=[7] * 30)
    assert (same["verdict"], same["p"]) == ("inconclusive", 1)
    assert same["ci_low"] < 0 < same["ci_high"]
    single = row(a=[0], b=[10])
    assert (single["verdict"], single["ci_low"], single["ci_high"]) == ("inconclusive", -10, 10)
    assert row(a=[1] * 40, b=[0] * 10 + [1] * 30)["verdict"] == "worse"
    assert row(a=[1] * 40, b=[0] * 2 + [1] * 38)["verdict"] == "inconclusive"


def test_repeats_are_averaged_first_and_a_missing_score_is_not_zero():
    scores = pd.concat([table(a=[8, 8, 8], b=[2, 9, None]), table(b=[4])])
    change = ek.compare(scores)
    assert change.summary.loc[0, ["n", "diff"]].tolist() == [2, -2]
    assert change.regressions[["case_id", "diff"]].to_numpy().tolist() == [["c0", -5]]
    assert change.improvements["case_id"].tolist() == ["c1"]


def test_a_wider_scale_widens_the_interval():
    scores = table(a=[3] * 20, b=[4] * 20)
    assert ek.compare(scores).verdict == "better"
    narrow, wide = (ek.compare(scores, scale=(0, top)).summary["ci_high"][0] for top in (10, 100))
    assert wide > 2 * narrow
    with pytest.raises(ek.EvalkitError, match="from 3 to 4"):
        ek.compare(scores, scale=(0, 1))


def test_a_perfect_rate_has_a_wilson_interval():
    summary = logged(["a"] * 20, {"yes": ek.Length(min=1), "no": ek.Length(min=2)}).summary
    for passed, found in zip((20, 0), summary.itertuples(), strict=True):
        assert (found.ci_low, found.ci_high) == pytest.approx(
            stats.binomtest(passed, 20).proportion_ci(method="wilson")
        )
