"""Labels as people give them: pass or fail, with comments, in whatever table is at hand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numbered_answers import read_the_number

import evalkit as ek

from helpers import suite
from server import verdict

IDS = [f"c{n}" for n in range(12)]
SCORES = [9, 2] * 6
WORDS = ["pass", "fail"] * 6


@pytest.fixture(autouse=True)
def judge_reads_the_number(server):
    server.respond = read_the_number


def scored(*variants, **changes):
    cases = [
        {
            "case_id": name,
            "input": f"question {name}",
            "notes": "from the dataset",
            "old": f"{score} a",
            "new": f"{score} b",
        }
        for name, score in zip(IDS, SCORES, strict=True)
    ]
    columns = {name: {"column": column} for name, column in zip(variants, ("old", "new"), strict=False)}
    return suite(cases=cases, variants=columns, **changes).run()


def agreement(calibration):
    return calibration.summary[["n", "kappa", "false_passes", "false_fails"]].values.tolist()


def test_pass_and_fail_are_read_against_the_pass_mark_and_one_variant_needs_no_column():
    run = scored("v1")
    for column in (
        {"score": WORDS},
        {"Label": ["Yes", "👎"] * 6},
        {"verdict": [True, False] * 6},
        {"Passed?": [1, 0] * 6},
        {"Verdict": [1, 0] * 6},
        {"Pass / Fail": WORDS},
        {"Pass (Y/N)": ["Y", "N"] * 6},
        {"score": None, "verdict": WORDS},
        {"score": ["pass", "3"] * 6},
        {"Pass/Fail": WORDS, "prompt": "What is asked"},
        {"score": WORDS, "variant": "V1"},
    ):
        assert agreement(run.calibrate(pd.DataFrame({"case_id": IDS} | column))) == [[12, 1, 0, 0]], column
    calibration = run.calibrate(pd.DataFrame({"case_id": IDS, "score": WORDS}))
    assert (calibration.disagreements.empty, calibration.notes) == (True, [])
    assert calibration.means[["judge_mean", "estimate"]].values.tolist() == [[0.5, 0.5]]
    assert "12 answers, as pass or fail at 7" in run.report().read_text()
    lenient = run.rescore({"q": ek.Judge(model="grader", pass_at=2)})
    assert agreement(lenient.calibrate(pd.DataFrame({"case_id": IDS, "score": WORDS}))) == [[12, 0, 6, 0]]


def test_a_comment_is_kept_and_shown_beside_the_disagreement_but_not_in_a_redacted_report():
    run = scored("v1")
    for header in ("comment", "Note", "Reviewer comment", "My notes (optional)", "why"):
        labels = pd.DataFrame({"case_id": IDS[:3], "score": ["fail", "fail", None], header: ["<b>Too curt", None, "?"]})
        calibration = run.calibrate(labels)
        assert calibration.disagreements[["case_id", "comment"]].values.tolist() == [["c0", "<b>Too curt"]]
    assert "labelled fail, quality 9: 9 a\n    Comment: <b>Too curt" in repr(calibration)
    assert "1 comment" in calibration.notes[0]
    assert "&lt;b&gt;Too curt" in run.report().read_text()
    assert "Too curt" not in run.report(redact=True).read_text()


def test_the_exported_spreadsheet_comes_back_with_labels_typed_into_it():
    run = scored("v1", "v2")
    sheet = pd.read_excel(run.export(), engine="calamine")

    def typed(**columns):
        sheet.assign(**columns).to_excel("typed.xlsx", index=False)
        return run.calibrate("typed.xlsx", replace=True)

    added = typed(**{"v1 label": WORDS, "Human score (v2)": ["fail"] * 12, "v2 comment": "Rude"})
    assert added.summary[["n", "false_passes"]].values.tolist() == [[24, 6]]
    assert set(zip(added.disagreements.variant, added.disagreements.comment, strict=True)) == {("v2", "Rude")}
    typed_over = typed(**{"v2 quality": [1, *SCORES[1:]]})
    assert typed_over.disagreements[["case_id", "variant", "label"]].values.tolist() == [["c0", "v2", 1]]
    assert typed_over.disagreements.comment.isna().all()
    assert typed_over.summary.n.item() == 1
    assert "11 of the 12 cells in 'v2 quality' equal the judge's" in typed_over.notes[0]
    assert typed(**{"v2 quality": ["fail", "fail", *SCORES[2:]]}).summary.n.item() == 2
    for columns, message in [
        ({}, "no label has been typed in"),
        ({"score": WORDS}, "rename 'score' to 'v2 label'"),
        ({"v1 label": WORDS, "v1 output": "an older answer"}, "not this run's answer"),
    ]:
        with pytest.raises(ek.EvalkitError, match=message):
            typed(**columns)


def test_the_export_of_one_variant_takes_a_plain_column_of_labels():
    run = scored("v1")
    pd.read_csv(run.export("sheet.csv")).assign(score=SCORES).to_csv("sheet.csv", index=False, sep=";")
    assert agreement(run.calibrate(Path("sheet.csv"))) == [[12, 1, 0, 0]]


def test_intervals_widen_where_labelled_cases_share_a_cluster():
    draw = np.random.default_rng(0)
    judge, people = (np.repeat(scores, 8) for scores in draw.integers(0, 6, (2, 10)) + draw.integers(0, 6, 10))
    cases = [
        {"case_id": f"c{n}", "input": f"q{n}", "doc": n // 8, "old": f"{score} a"} for n, score in enumerate(judge)
    ]
    labels = pd.DataFrame({"case_id": [case["case_id"] for case in cases], "score": people})
    widths = []
    for cluster in (None, "doc"):
        calibration = suite(cases=cases, variants={"v": {"column": "old"}}, cluster=cluster).run().calibrate(labels)
        row, mean = calibration.summary.iloc[0], calibration.means.iloc[0]
        figures = [row[f"{name}_high"] - row[f"{name}_low"] for name in ("spearman", "kappa", "bias")]
        widths.append(np.array([*figures, mean.ci_high - mean.ci_low]))
    assert (widths[1] > 2 * widths[0]).all()


def test_labels_added_beside_a_copy_of_the_judges_scores_are_the_ones_read():
    run = scored("v1", "v2")
    run.scores.assign(label="fail").to_csv("labels.csv")
    calibration = run.calibrate("labels.csv")
    assert (agreement(calibration), calibration.notes) == ([[24, 0, 12, 0]], [])


def test_a_column_that_is_not_read_is_named():
    run = scored("v1")
    labels = pd.DataFrame({"case_id": IDS, "score": 5, "label": WORDS, "Thoughts": "Too curt", "spare": None})
    assert "These columns are not used: label, Thoughts." in run.calibrate(labels).notes[-1]
    sheet = pd.read_csv(run.export("sheet.csv")).assign(**{"v1 label": WORDS})
    assert run.calibrate(sheet, replace=True).notes == []
    assert "not used: v1 second opinion." in run.calibrate(sheet.assign(**{"v1 second opinion": WORDS})).notes[0]


def test_an_id_is_found_after_a_spreadsheet_has_changed_it():
    cases = [{"case_id": name, "input": name, "old": "9 a"} for name in ("007", "true", "01", "001")]
    run = suite(cases=cases, variants={"v1": {"column": "old"}}).run()
    calibration = run.calibrate(pd.DataFrame({"case_id": ["7", "TRUE", "1"], "score": "fail"}))
    assert calibration.disagreements["case_id"].tolist() == ["007", "true"]
    assert "case '1'): the run has no such case" in calibration.notes[0]


def test_a_label_stays_with_a_whole_conversation_and_is_found_by_its_last_reply(server):
    def conversation(first_reply):
        def application(case):
            if len(case["input"]) > 1:
                return "Goodbye."
            return {"output": first_reply, "tool_calls": [{"name": "find_order", "arguments": {}}]}

        cases = [{"case_id": "c0", "input": "Refund me.", "turns": ["Thanks."]}]
        return suite(cases=cases, variants={"app": application}).run(out="run", overwrite=True)

    server.respond = lambda call: verdict(9)
    run = conversation("No.")
    calibration = run.calibrate(run.outputs[["case_id", "variant", "repeat", "output"]].assign(score="fail"))
    assert calibration.disagreements["output"][0].startswith("[assistant] No.\n[calls find_order]")
    assert run.calibrate(pd.read_csv(run.export("sheet.csv")).assign(label="fail")).summary["n"][0] == 1
    assert "Label the new one" not in conversation("No.").report().read_text()
    assert "Label the new one" in conversation("Refunded.").report().read_text()


def test_a_sheet_has_a_column_for_each_criterion(server):
    server.respond = lambda call: json.dumps({"accuracy": {"score": 9}, "tone": {"score": 4}})
    judge = {"type": "judge", "model": "grader", "criteria": {"accuracy": "True.", "tone": "Kind."}}
    run = scored("v1", "v2", scorers={"q": judge})
    for columns in (
        {"variant": "v2", "Accuracy": 9, "Tone": 6},
        {"variant": "v2", "human_accuracy": 9, "accuracy": 1, "Tone score": 6},
        {"v2 accuracy": 9, "Tone (v2)": 6},
    ):
        summary = run.calibrate(pd.DataFrame({"case_id": IDS} | columns)).summary
        assert summary[["scorer", "bias"]].values.tolist() == [["q.accuracy", 0], ["q.tone", -2]], columns


def test_a_persons_verdict_is_read_before_the_judges_score():
    run = scored("v1")
    for beside in ({}, {"score": SCORES}, {"quality": SCORES}, {"judge_score": SCORES}):
        sheet = pd.DataFrame({"case_id": IDS, "human_verdict": 0} | beside)
        assert agreement(run.calibrate(sheet)) == [[12, 0, 6, 0]], beside


def test_a_table_of_the_runs_scores_counts_only_where_it_was_typed_over():
    run = scored("v1")
    assert run.calibrate(run.scores.assign(score=[1, *SCORES[1:]])).summary.n.item() == 1


def test_a_raters_name_may_be_typed_in_several_ways():
    sheet = pd.DataFrame({"case_id": IDS[:3], "Rater": ["Ana", "ANA", "Ana."], "score": 5})
    assert set(scored("v1").calibrate(sheet).labels.rater) == {"Ana"}


# Krippendorff (2011), "Computing Krippendorff's Alpha-Reliability": four observers of twelve units.
OBSERVERS = [
    [1, 2, 3, 3, 2, 1, 4, 1, 2, None, None, None],
    [1, 2, 3, 3, 2, 2, 4, 1, 2, 5, None, 3],
    [None, 3, 3, 3, 2, 3, 4, 2, 2, 5, 1, None],
    [1, 2, 3, 3, 2, 4, 4, 1, 2, 5, 1, None],
]


@pytest.mark.parametrize(
    "raters", [["ana", "ben", "chen", "dev"], ["rater_1", "rater_2", "rater_3", "rater_4"]], ids=["names", "numbers"]
)
def test_alpha_equals_the_published_example_and_the_raters_differences_are_listed(raters):
    run = scored("v1")
    wide = pd.DataFrame({"case_id": IDS} | dict(zip(raters, OBSERVERS, strict=True)))
    for sheet in (wide, wide.melt("case_id", var_name="Annotator", value_name="score")):
        calibration = run.calibrate(sheet)
        assert calibration.summary[["raters", "alpha"]].round(3).values.tolist() == [[4, 0.849]]
    differing = calibration.rater_disagreements
    assert differing.case_id.tolist() == ["c5", "c1", "c7"]
    assert differing.labels[0] == dict(zip(raters, [1, 2, 3, 4], strict=True))
    for page in (repr(calibration), run.report().read_text()):
        assert "alpha of 0.85" in page
        assert f"c5, v1, quality: {raters[0]} 1, {raters[1]} 2" in page
    assert raters[2] not in run.report(redact=True).read_text()
