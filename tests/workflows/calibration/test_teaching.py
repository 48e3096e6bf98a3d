"""A judge's examples, and a better judge proposed from labels."""

import functools
import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import cli, suite, told
from server import PRICE, error, verdict

COMMENT = "Promising a date is a fail"
KINDS = ["good", "bad", "promise"]
COLUMNS = {"v1": {"column": "old"}, "v2": {"column": "new"}}
CASES = [
    {
        "case_id": f"c{n}",
        "input": f"question {n}.",
        "doc": f"d{n // 3}",
        "old": f"{KINDS[n % 3]} old-{n}.",
        "new": f"{KINDS[n % 3]} new-{n}.",
    }
    for n in range(18)
]
LABELS = [
    {
        "case_id": f"c{n}",
        "variant": variant,
        "score": "fail" if n % 3 else "pass",
        "comment": f"{COMMENT} ({n})" if n % 3 == 2 else None,
    }
    for n in range(18)
    for variant in COLUMNS
]


def biased(call):
    """It passes a promise, until an example tells it not to."""
    kind = call.block("answer").split()[0]
    return verdict(9 if kind == "good" or (kind == "promise" and COMMENT not in told(call)) else 2)


@pytest.fixture(autouse=True)
def biased_judge(server):
    server.respond = biased


def judged(cluster=None, **keys):
    scorers = {"quality": {"type": "judge", "model": "grader"} | keys}
    return suite(cases=CASES, variants=COLUMNS, scorers=scorers, cluster=cluster).run()


def case_number(call):
    return int(re.search(r"\d+", call.block("input"))[0])


def test_a_judge_sees_every_example_but_those_of_the_case_that_it_judges(server):
    Path("examples.csv").write_text(
        "ID;Question;Answer;Label;Why\nc0;;first;FAIL;by its id\nold-7;Question  1.;second;8;by its input\n"
        "c99;elsewhere;{{ third }};pass;always\nc98;unlabelled;fourth;;\n"
    )
    judged(examples="examples.csv")
    assert len(server.to("grader")) == 36
    for call in server.to("grader"):
        assert ("by its id" in told(call)) == (case_number(call) != 0)
        assert ("by its input" in told(call)) == (case_number(call) != 1)
        assert "{{ third }}" in told(call)
        assert "pass, so a score of 7 or more" in told(call)
        assert "fourth" not in told(call)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({"input": "q", "score": 3}, "row 1: an example needs the answer"),
        ({"output": "a", "score": 3}, "'input' or 'case_id'"),
        ({"input": "q", "output": "a", "score": 30}, "off the judge's scale"),
        ({"input": "q", "output": "a", "score": "meh"}, "not a number"),
        ({"input": "q", "output": "a"}, "no example has a 'score'"),
    ],
)
def test_a_faulty_example_is_refused_before_any_call(server, example, message):
    with pytest.raises(ek.EvalkitError, match=message):
        judged(examples=[example])
    assert not server.to("grader")


def test_a_bias_that_examples_cure_is_proven_on_unseen_cases_and_the_files_can_be_adopted(server):
    run = judged(cluster="doc")
    pd.DataFrame(LABELS).to_csv("labels.csv", index=False)
    [row] = json.loads(cli("calibrate", run.folder, "--labels", "labels.csv", "--out", "better", "--json").stdout)
    assert (row["verdict"], row["n"], row["before"], row["after"]) == ("improved", 36, pytest.approx(2 / 3), 1)
    assert 0 < row["ci_low"] < row["diff"] < row["ci_high"]
    tests = server.to("grader")[36:]
    assert len(tests) == 36
    for call in tests:  # No example comes from the cluster of the case.
        shown = {int(number) // 3 for number in re.findall(r"question (\d+)\.", told(call))}
        assert shown
        assert case_number(call) // 3 not in shown

    adopted = judged(examples="better/examples.jsonl").calibrate(LABELS)
    assert adopted.summary[["kappa", "held_as_examples"]].values.tolist() == [[1, 16]]
    assert "16 of them from the cases of its own examples" in repr(adopted)
    with pytest.raises(ek.EvalkitError, match="nothing to teach"):
        adopted.teach()
    with pytest.raises(ek.EvalkitError, match="Choose another folder"):
        run.calibrate(LABELS).teach(out="better")


def test_a_model_amends_the_rubric_from_the_comments_of_other_cases(server):
    def respond(call):
        if call.model == "writer":
            return json.dumps({"rules": ["No {{ dates }}: " + " ".join(re.findall(r"\(\d+\)", call.user))]})
        return biased(call)

    server.respond = respond
    proposal = judged(rubric="Answer {{ input }}").calibrate(LABELS).teach(ek.Model("writer", price=PRICE))
    assert proposal.files["rubric_file"].read_text().startswith("Answer {{ input }}\n\nAlso:\n- No { { dates }}")
    for call in server.to("grader")[36:]:
        assert "No { { dates }}: (" in told(call)
        assert f"({case_number(call)})" not in told(call)
    assert proposal.cost_usd > 0


@pytest.mark.parametrize(
    ("taught", "expected", "words"),
    [
        (lambda call: verdict(2 if "bad" in call.block("answer") else 9), "not_proven", "could be chance"),
        (lambda call: verdict(2 if "good" in call.block("answer") else 9), "worse", "Keep the judge"),
        (lambda call: error(400) if case_number(call) < 5 else biased(call), "not_proven", "10 answers got no score"),
    ],
)
def test_a_gain_that_is_not_there_is_not_claimed(server, taught, expected, words):
    calibration = judged().calibrate(LABELS)
    server.respond = taught
    proposal = calibration.teach()
    assert proposal.verdict == expected
    assert words in repr(proposal)


def test_a_judge_that_learns_only_the_usual_label_is_not_called_improved(server):
    server.respond = lambda call: verdict(2 if "example-1" in told(call) else 9)
    mostly_fails = [label | {"score": "fail" if label["case_id"] != "c0" else "pass"} for label in LABELS]
    proposal = judged().calibrate(mostly_fails).teach()
    assert (proposal.verdict, proposal.summary["diff"].item() > 0.8) == ("not_proven", True)


def test_labels_picked_for_the_judges_mistakes_do_not_make_a_second_try_look_like_a_gain(server):
    luck = functools.cache(random.Random)  # A generator for each request, so that their order does not count.
    server.respond = lambda call: verdict(luck(call.system + call.user).choice([2, 9]))
    run = judged()
    opposite = run.scores.assign(score=lambda rows: rows.score.map({2: "pass", 9: "fail"}))
    row = run.calibrate(opposite, random=False).teach().summary.iloc[0]
    assert row.before > 0.2


def test_teaching_keeps_to_the_budget_and_teaches_one_criterion(server):
    server.respond = lambda call: json.dumps({"tone": {"score": 5}, "facts": json.loads(biased(call))})
    calibration = judged(criteria={"tone": "Kind.", "facts": "True."}).calibrate(LABELS, scorer="quality.facts")
    stopped = calibration.teach(budget_usd=0)
    assert (stopped.verdict, len(server.to("grader"))) == ("not_proven", 36)
    assert "budget" in stopped.notes[0]
    assert calibration.teach().verdict == "improved"
    assert "Label for facts: fail" in told(server.to("grader")[-1])


def test_no_judge_is_taught_from_held_out_cases():
    scorers = {"quality": {"type": "judge", "model": "grader"}}
    run = suite(cases=CASES, variants=COLUMNS, scorers=scorers, holdout={"doc": ["d0", "d1", "d2"]}).run()
    examples = run.calibrate(LABELS).teach().files["examples"].read_text("utf-8").splitlines()
    assert min(int(json.loads(line)["case_id"][1:]) for line in examples) >= 9


def test_one_and_zero_under_a_header_such_as_passed_are_pass_and_fail_in_examples(server):
    judged(examples=[{"input": f"other {n}", "output": "a", "Passed?": n, "My notes": "Curt."} for n in (0, 1)])
    assert re.findall(r"Label: (\w+).*\nComment: Curt", told(server.to("grader")[0])) == ["fail", "pass"]


def test_cases_that_differ_but_open_with_the_same_words_are_taught_as_different_cases(server, capsys):
    def run(**keys):
        return suite(
            cases=[case | {"input": "Summarise this."} for case in CASES],
            variants={"v1": {"model": "bot", "user": "{{ old }}"}},
            scorers={"quality": {"type": "judge", "model": "grader"} | keys},
        ).run()

    server.respond = lambda call: biased(call) if call.model == "grader" else call.user
    proposal = run().calibrate([label for label in LABELS if label["variant"] == "v1"]).teach()
    assert proposal.summary["after"].item() == 1
    assert run(examples=proposal.files["examples"]).scores["score"].tolist() == [9, 2, 2] * 6
    assert not any(call.block("answer") in told(call) for call in server.to("grader"))
    run(examples=[{"case_id": f"c{n}", "input": "Summarise this.", "output": "a", "score": 1} for n in range(3)])
    assert "no case with that input is shown them" in capsys.readouterr().err
