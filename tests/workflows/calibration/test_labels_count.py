"""People's labels in the decision."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numbered_answers import COLUMNS, read_the_number, scored

import evalkit as ek

from helpers import cli, suite

LEVELS = np.array([4, 5, 6, 7, 8, 9] * 5)
HOLD = "Hold v2: people's labels show it to be worse than v1 on quality"


@pytest.fixture(autouse=True)
def judge_reads_the_number(server):
    server.respond = read_the_number


def labels(**by_variant):
    rows = [(f"c{n}", variant, score) for variant, scores in by_variant.items() for n, score in enumerate(scores)]
    return pd.DataFrame(rows, columns=["case_id", "variant", "score"])


@pytest.mark.page
def test_labels_that_prove_harm_hold_the_edit_on_every_screen():
    run = scored(LEVELS, LEVELS + 1, gate=True).run(out="run")
    assert run.decision.advice == "ship"
    run.calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    rescored = run.rescore({"quality": ek.Judge(model="grader")})
    for result in (run, ek.load("run"), run.compare(), ek.compare("run"), rescored):
        assert result.decision.sentence.startswith(HOLD)
    assert run.exit_code == 1
    assert HOLD in cli("gate", "run", exits=1).stdout
    stored = [Path("run/report.html"), Path("run/summary.md"), rescored.folder / "report.html"]
    for page in (*stored, run.report(brief=True), run.junit("junit.xml")):
        assert "labels, not on the judge" in page.read_text(), page
    assert "labels, not on the judge" in run.comment()
    assert re.search(r"quality, as labelled +4.50 +5 of 30 +6.50 +-2.00", repr(run))


def test_labels_go_with_their_run_into_a_comparison_of_runs():
    old = scored(LEVELS, LEVELS).run(out="old")
    new = scored(LEVELS, LEVELS + 1).run(out="new")
    new.calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    advice = ek.compare(old, new).decision.variants.set_index("variant").advice
    assert advice["v2@new"] == "hold"
    assert advice["v2@old"] != "hold"


def test_a_small_steady_loss_in_the_labels_is_harm():
    run = scored(LEVELS, LEVELS).run()
    run.calibrate(labels(v1=LEVELS, v2=LEVELS - np.tile([1, 0, 0], 10)))
    assert run.decision.advice == "hold"


@pytest.mark.parametrize("out", ["run", None])
def test_labels_outlast_a_second_run_and_never_count_against_new_answers(out):
    scored(LEVELS, LEVELS + 1).run(out=out).calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    again = scored(LEVELS, LEVELS + 1).run(out=out, overwrite=True)
    assert again.decision.advice == "hold"
    assert out or ek.history(again.folder.parent).runs.verdict.tolist().count("worse") == 2
    assert "Hold v2" in (again.folder / "summary.md").read_text()
    assert scored(LEVELS, LEVELS + 0.5).run(out=out, overwrite=True).decision.advice == "ship"


def test_labels_for_a_run_whose_folder_was_taken_leave_the_new_runs_pages_true():
    first = scored(LEVELS, LEVELS + 1).run(out="run")
    scored(LEVELS, LEVELS + 0.5).run(out="run", overwrite=True)
    first.calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    assert first.decision.advice == "hold"
    assert "Ship v2" in Path("run/summary.md").read_text()


@pytest.mark.parametrize(
    ("count", "gain", "gate", "advice"),
    [
        (4, 0, True, "hold"),
        (20, 0, True, "hold"),
        (20, 0, {"margin": 0.8}, "no_harm_found"),
        (20, 1, True, "ship"),
        (30, 0, True, "no_harm_found"),
    ],
)
def test_labels_lift_a_hold_only_by_proving_that_there_is_no_harm(count, gain, gate, advice):
    run = scored(LEVELS, LEVELS - 1, gate=gate).run()
    run.calibrate(labels(v1=LEVELS[:count], v2=LEVELS[:count] + gain), random=True)
    assert (run.decision.advice, run.exit_code) == (advice, int(advice == "hold"))
    rests_on = "the judge's scores" if advice == "hold" else "people's labels"
    assert f"The decision rests on {rests_on}" in run.comment().replace("\\", "")


def test_a_sample_whose_answers_have_partly_changed_lifts_nothing():
    scored(LEVELS, LEVELS - 1).run(out="run").calibrate(labels(v1=LEVELS, v2=LEVELS + 1))
    assert ek.load("run").decision.advice == "ship"
    newer = scored(LEVELS, LEVELS - 1 - np.tile([1, 0, 0], 10)).run(out="run", overwrite=True)
    assert newer.decision.advice == "hold"


def test_a_gain_on_the_whole_lifts_a_break_only_if_that_case_is_labelled():
    run = scored(LEVELS, [*LEVELS[:-1], 0], gate=True).run()
    run.calibrate(labels(v1=LEVELS[:20], v2=LEVELS[:20] + 1), random=True)
    assert "it broke 1 case" in run.decision.sentence
    run.calibrate(labels(v1=LEVELS, v2=LEVELS + 1))
    assert run.decision.advice == "ship"


def test_picked_labels_neither_hold_an_edit_nor_dilute_a_random_sample():
    run = scored(LEVELS, LEVELS + 1).run()
    run.calibrate(labels(v1=LEVELS[:12], v2=LEVELS[:12] - 2), random=False)
    assert run.decision.advice == "ship"
    run.calibrate(labels(v1=LEVELS[:12], v2=LEVELS[:12] - 2), random=True)
    run.calibrate(labels(v1=LEVELS, v2=LEVELS + 1).query("case_id > 'c11' and case_id < 'c25'"), random=False)
    assert run.decision.advice == "hold"


def test_a_judge_that_passes_every_failure_neither_agrees_well_nor_supports_a_ship():
    truth = np.tile([0, 2, 5, 8, 9], 8)
    run = scored(8 + truth / 10, 8.5 + truth / 10, gate=True).run()
    assert run.decision.advice == "ship"
    calibration = run.calibrate(labels(v1=truth[:20], v2=truth[:20]), random=True)
    assert calibration.summary.spearman_low.item() > 0.6
    assert repr(calibration).startswith("quality disagrees with the labels")
    assert run.decision.sentence == "Not sure about v2: the judge of quality disagrees with people's labels."
    assert run.exit_code == 2


def test_labels_lift_the_hold_of_their_own_judge_and_not_that_of_a_judge_of_something_else():
    judges = {"quality": ek.Judge(model="grader"), "twin": ek.Judge(model="other")}
    run = scored(LEVELS, LEVELS - 1, scorers=judges | {"safety": ek.Judge(model="grader", rubric="Is it safe?")}).run()
    run.calibrate(labels(v1=LEVELS, v2=LEVELS + 1))
    assert set(run.decision.checks.query("status == 'failed'").scorer) == {"safety"}


def test_labels_of_one_criterion_and_one_of_several_variants_hold_that_variant(server):
    def respond(call):
        score = {"score": float(call.block("answer").split()[0])}
        return json.dumps({"facts": score, "tone": score})

    server.respond = respond
    judge = {"type": "judge", "model": "grader", "criteria": {"facts": "True.", "tone": "Kind."}}
    run = scored(LEVELS, LEVELS + 1, scorers={"q": judge}, variants=COLUMNS | {"v3": {"column": "new"}}).run()
    run.calibrate(labels(v1=LEVELS, v2=LEVELS - 2).rename(columns={"score": "Tone"}))
    failed = run.decision.checks.query("status == 'failed'")
    assert (failed[["variant", "scorer"]].values.tolist(), run.decision.pick) == ([["v2", "q.tone"]], "v3")


def test_labels_of_pairs_hold_an_edit_that_a_pairwise_judge_calls_a_tie(server):
    server.respond = lambda call: json.dumps({"reason": "Alike.", "winner": "tie"})
    run = scored(LEVELS, LEVELS, scorers={"quality": {"type": "pairwise", "model": "grader"}}).run()
    run.calibrate(labels(v2=[0, 0, 0.5] * 10))
    assert run.decision.sentence.startswith(HOLD)


def test_labels_from_a_few_clusters_prove_no_harm():
    cases = [{"input": f"q{n}", "case_id": f"c{n}", "doc": n // 10, "old": "7 a", "new": "7 b"} for n in range(30)]
    advice = []
    for cluster in (None, "doc"):
        run = suite(cases=cases, variants=COLUMNS, cluster=cluster).run()
        run.calibrate(labels(v1=[7] * 30, v2=[5] * 10 + [7] * 20))
        advice.append(run.decision.advice == "hold")
    assert advice == [True, False]


def test_a_slice_that_the_labels_prove_worse_holds_an_edit_that_gains_on_the_whole():
    kinds = ["refund", "other", "other"] * 15
    cases = [
        {"case_id": f"c{n}", "input": f"q{n}", "kind": kind, "old": "6 a", "new": "7 b"} for n, kind in enumerate(kinds)
    ]
    run = suite(cases=cases, variants=COLUMNS).run()
    run.calibrate(labels(v1=[6] * 45, v2=[3, 9, 9] * 15))
    assert run.decision.sentence.startswith("Hold v2: people's labels show it to be worse on quality for kind=refund")


def test_damaged_labels_leave_the_gate_undecided_until_they_are_replaced():
    scored(LEVELS, LEVELS + 1, gate=True).run(out="run")
    Path("run/calibration.json").write_text("{")
    run = ek.load("run")
    assert (run.exit_code, run.decision.advice) == (2, "unsure")
    run.calibrate(labels(v1=LEVELS, v2=LEVELS + 1), replace=True)
    assert run.exit_code == 0


def test_several_files_and_a_second_calibration_add_to_the_labels():
    scored(LEVELS, LEVELS + 1, gate=True).run(out="run")
    labels(v1=LEVELS).to_csv("ana.csv", index=False)
    labels(v2=LEVELS - 2).to_csv("ben.csv", index=False)
    both = cli("calibrate", "run", "--labels", "ana.csv", "--labels", "ben.csv", "--json")
    assert json.loads(both.stdout)[0]["n"] == 60
    run = ek.load("run")
    assert run.calibrate(["ana.csv", "ben.csv"]).labels.rater.value_counts().to_dict() == {"ana": 30, "ben": 30}
    assert "also keeps 30 earlier labels" in run.calibrate("ana.csv").notes[-1]
    assert (ek.load("run").exit_code, ek.load("run").calibrate().summary.n.item()) == (1, 60)
    labels(v2=[0]).to_csv("ben.csv", index=False)
    assert "change 1 earlier label of the same rater (ben)" in run.calibrate("ben.csv").notes[-1]
    assert len(run.calibrate().labels) == 60
    run.calibrate("ana.csv", replace=True)
    assert ek.load("run").exit_code == 0


@pytest.mark.parametrize(("first", "second"), [("runs/tuesday", None), (None, "out"), ("../one", "two")])
def test_labels_follow_their_answers_wherever_the_runs_are_stored(first, second, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    scored(LEVELS, LEVELS + 1).run(out=first).calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    assert scored(LEVELS, LEVELS + 1).run(out=second).decision.sentence.startswith(HOLD)


def test_a_folder_that_is_used_again_gets_the_labels_that_were_given_since():
    shop = scored(LEVELS, LEVELS + 1)
    shop.run(out="out").calibrate(labels(v1=LEVELS))
    shop.run().calibrate(labels(v2=LEVELS - 2))
    assert shop.run(out="out", overwrite=True).decision.sentence.startswith(HOLD)


@pytest.mark.parametrize("out", ["out", None])
def test_labels_follow_their_answers_to_variants_of_other_names(out):
    scored(LEVELS, LEVELS + 1).run(out=out).calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    promoted = scored(LEVELS, LEVELS + 1, variants={"main": COLUMNS["v1"], "v1": COLUMNS["v2"]})
    for _ in range(2):
        run = promoted.run(out=out, overwrite=True)
        assert run.decision.sentence.startswith("Hold v1: people's labels show it to be worse than main")
        calibration = run.calibrate()
        assert len(calibration.labels) == 60
        assert "left out" not in str(calibration.notes)
    assert scored(LEVELS, LEVELS + 1).run(out=out, overwrite=True).decision.sentence.startswith(HOLD)


def test_an_edit_is_not_held_by_the_labels_of_the_answers_that_it_shares_with_another():
    scored(LEVELS, LEVELS + 0.5).run().calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    half_new = LEVELS + np.tile([0.5, 1], 15)
    run = scored(LEVELS, half_new, variants={"v1": COLUMNS["v1"], "v3": COLUMNS["v2"]}).run()
    assert run.decision.advice == "ship"
    assert "People labelled 15 answers of this run before" in run.comment()


@pytest.mark.parametrize(("keys", "advice"), [({}, "hold"), ({"rubric": "Is it safe?"}, "ship")])
def test_labels_follow_a_scorer_that_is_only_renamed_and_are_otherwise_missed_aloud(keys, advice):
    first = scored(LEVELS, LEVELS + 1, scorers={"quality": ek.Judge(model="grader")}).run()
    first.calibrate(labels(v1=LEVELS, v2=LEVELS - 2))
    run = scored(LEVELS, LEVELS + 1, scorers={"helpful": ek.Judge(model="grader", **keys)}).run()
    assert run.decision.advice == advice
    assert ("People labelled 60 answers of this run before" in repr(run)) == (advice == "ship")
