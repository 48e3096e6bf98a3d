"""Labels, agreement, and the result as people would have scored it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numbered_answers import read_the_number, scored
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import evalkit as ek
from evalkit.analysis.calibration.agreement import corrected_mean, kappa, spearman
from evalkit.analysis.stats.intervals import padded_t

from helpers import cli, reference
from server import PRICE, verdict


@pytest.fixture(autouse=True)
def judge_reads_the_number(server):
    server.respond = read_the_number


def labels(scores, variant="v1", **columns):
    return pd.DataFrame(
        {"case_id": [f"c{n}" for n in range(len(scores))], "variant": variant, "score": scores} | columns
    )


@pytest.fixture(scope="module")
def hanna():
    ratings = pd.read_csv(reference("likert_hanna.csv"))
    return ratings.assign(people=ratings[["human_1", "human_2", "human_3"]].mean(axis=1))


def test_agreement_on_hanna_equals_scipy_and_scikit_learn(hanna):
    stories = hanna[hanna.criterion == "coherence"].assign(case_id=lambda s: s.prompt_id, variant=lambda s: s.system)
    judges = ["chatgpt", "beluga_13b", "mistral_7b", "llama_13b"]
    stories.melt(["case_id", "variant"], judges, "scorer", "score").to_csv("judged.csv", index=False)
    raters = stories.melt(["case_id", "variant"], ["human_1", "human_2", "human_3"], "rater", "score")
    raters.to_csv("labels.csv", index=False)
    found = json.loads(cli("calibrate", "judged.csv", "--labels", "labels.csv", "--json").stdout)
    assert [row["scorer"] for row in found] == judges
    for row in found:
        judge, people = stories[row["scorer"]], stories.people
        expected = cohen_kappa_score(judge.round(), people.round(), weights="quadratic", labels=range(-1, 6))
        assert row["n"] == 528
        assert row["spearman"] == pytest.approx(stats.spearmanr(judge, people).statistic)
        assert row["kappa"] == pytest.approx(expected)
        assert row["bias"] == pytest.approx((judge - people).mean())
        assert all(row[f"{name}_low"] < row[name] < row[f"{name}_high"] for name in ("spearman", "kappa", "bias"))


@pytest.mark.parametrize("count", [30, 50])
def test_the_corrected_interval_on_hanna_holds_the_human_mean_and_is_narrower(hanna, count):
    rng, found = np.random.default_rng(0), []
    for _, stories in hanna.groupby("criterion"):
        people, judge = stories.people.to_numpy(), stories.chatgpt.to_numpy()
        for _ in range(150):
            drawn = rng.choice(len(people), count, replace=False)
            ours, own = corrected_mean(people[drawn], judge[drawn], judge, 1, 5), padded_t(people[drawn], 1, 5)
            found.append((ours.low <= people.mean() <= ours.high, (ours.high - ours.low) / (own.high - own.low)))
    held, width = np.array(found).T
    assert held.mean() >= 0.93
    assert width.mean() < 0.95
    assert width.max() <= 1 + 1e-9


def test_perfect_agreement_on_a_few_labels_keeps_its_doubt_and_constant_labels_say_nothing():
    same = np.array([0.0, 1] * 5)
    for figure in (kappa, spearman):
        assert figure(same, same).value == pytest.approx(1)
        assert figure(same, same).low < 0.8
        assert np.isnan(figure(same * 0, same * 0).value)


@pytest.mark.parametrize("paired", [True, False])
def test_labels_overturn_a_judge_that_flatters_one_variant(paired):
    truth = np.random.default_rng(0).integers(3, 9, 60)
    table = pd.concat([labels(truth), labels(truth + 1, "v2")])  # People give v2 two points less than v1.
    run = ek.Run(ek.compare(table, scale=(0, 10))._paired.data)
    people = pd.concat([labels(truth)[:25], labels(truth - 2, "v2")[:25] if paired else labels(truth - 2, "v2")[30:55]])
    assert run.calibrate(people).differences.empty
    assert "--random" in repr(run.calibrate(people))
    row = run.calibrate(people, random=True).differences.iloc[0]
    assert (row.judge_diff, row.verdict) == (1, "worse")
    assert row.ci_low < -2 < row.ci_high
    assert row.estimate == pytest.approx(-2, abs=0.3)


def test_with_every_answer_labelled_the_result_is_the_labels_own():
    run = scored([5, 6, 7, 8] * 3, [6, 6, 9, 8] * 3).run()
    people = pd.concat([labels([5, 4, 7, 9] * 3), labels([3, 5, 4, 6] * 3, "v2")])
    ours, own = run.calibrate(people).differences.iloc[0], ek.compare(people, scale=(0, 10)).summary.iloc[0]
    assert [ours.estimate, ours.ci_low, ours.ci_high] == pytest.approx([own["diff"], own.ci_low, own.ci_high])


def test_the_cheapest_judge_that_agrees_is_the_best_value(server):
    def respond(call):
        score = int(call.block("answer").split()[0])
        return verdict(score * 7 % 11 if call.model == "poor" else score)

    server.respond = respond
    prices = {"dear": PRICE, "cheap": {"input": 0.2, "output": 0.8}, "poor": {"input": 0.01, "output": 0.01}}
    scorers = {"tidy": ek.Regex(pattern="first")}
    scorers |= {name: ek.Judge(model=ek.Model(name, price=price)) for name, price in prices.items()}
    scorers |= {"unpriced": ek.Judge(model="house-9b"), "wide": ek.Judge(model="house-9b", scale=(0, 100))}
    truth = list(range(11)) * 2
    run = scored(truth, truth, scorers=scorers).run()
    found = run.calibrate(labels(truth))
    summary = found.summary.set_index("scorer")
    assert summary.best_value.to_dict() == {"dear": False, "cheap": True, "poor": False, "unpriced": False}
    assert summary.cost_per_answer_usd["dear"] == pytest.approx(run.calls.query("scorer == 'dear'").cost_usd.mean())
    assert np.isnan(summary.cost_per_answer_usd["unpriced"])
    assert "'wide' is left out" in " ".join(found.notes)
    assert found.disagreements.gap.abs().is_monotonic_decreasing
    assert set(found.disagreements.scorer) == {"poor"}
    assert list(run.calibrate(labels(truth), scorer="poor").summary.scorer) == ["poor"]


def test_each_criterion_gets_its_own_labels(server):
    server.respond = lambda call: json.dumps({"facts": {"score": 9}, "tone": {"score": 4}})
    judge = {"type": "judge", "model": "grader", "criteria": {"facts": "True.", "tone": "Kind."}}
    run = scored([1, 2], [1, 2], scorers={"q": judge}).run()
    facts, tone = labels([8, 8], scorer="q.facts"), labels([6, 6], scorer="q.tone")
    assert run.calibrate(pd.concat([facts, tone])).summary.bias.tolist() == [1, -2]
    assert run.calibrate(tone).summary.scorer.tolist() == ["q.tone"]


def test_labels_are_never_rescaled_and_strays_are_named():
    run = scored([8, 9] * 6, [8, 9] * 6).run()
    found = run.calibrate(labels([4, 5] * 6 + [3]))
    assert (found.summary.bias.item(), found.summary.n.item()) == (4, 12)
    assert "case 'c12'): the run has no such case" in found.notes[0]
    assert "No label is above 5" in found.notes[1]
    labels([8, 85]).to_csv("labels.csv", index=False)
    for table, message in [
        ("labels.csv", r"labels.csv, line 3: the label 85 is off the scale"),
        (labels([4], scale="1 to 5"), "never rescaled"),
        (labels([4], "v3"), "there is no variant 'v3'"),
        (labels([None]), "hold no score"),
        (labels([4], repeat="x"), "not a whole number"),
        (labels([4], repeat=3), "no such answer"),
        (labels([4], output="another answer"), "not this run's answer"),
    ]:
        with pytest.raises(ek.EvalkitError, match=message):
            run.calibrate(table)


@pytest.mark.page
def test_stored_labels_follow_a_rescoring_and_never_a_newer_answer():
    run = scored([1, 5, 9, 7], [1, 5, 9, 7]).run(out="run")
    run.calibrate(labels([2, 5, 8, 7]))
    assert "(4 answers)" in run.report().read_text()
    mended = run.rescore({"mended": ek.FunctionScorer(function=lambda case, out: int(out[0]), scale=(0, 10))})
    assert "<strong>mended</strong>" in (mended.folder / "report.html").read_text()

    newer = scored([1, 5, 9, 3], [1, 5, 9, 7]).run(out="run", overwrite=True)
    page = newer.report().read_text()
    assert "(3 answers)" in page
    assert "Label the new one" in page
    Path("run/calibration.json").write_text("{")
    assert "calibration.json is damaged" in ek.load("run").report().read_text()


def test_labels_that_copy_the_judge_or_rate_another_response_are_pointed_out():
    run = scored(range(6), range(1, 7)).run()
    sheet = run.scores[["case_id", "variant", "score"]]
    assert "Every label equals" in run.calibrate(sheet).notes[0]
    with pytest.raises(ek.EvalkitError, match="not this run's answer"):
        run.calibrate(sheet.assign(response="an older answer"))
