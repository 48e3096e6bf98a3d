import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support

import evalkit as ek

from browser import opened
from helpers import cli, logged, suite
from server import completion

COMMON, RARE = [f"common_{n}" for n in range(7)], [f"rare_{n}" for n in range(5)]
METRIC = "intent.macro_f1"


def routed(expected, scorer=None, columns=None, gate=False, cluster=None, **answers):
    table = {"expected": expected, **answers, **(columns or {})}
    cases = [
        {"case_id": f"c{n}", "input": f"message {n}"} | {name: cells[n] for name, cells in table.items()}
        for n in range(len(expected))
    ]
    variants = {name: ek.Column(column=name) for name in answers}
    scorers = {"intent": scorer or ek.Classification()}
    return ek.Suite(cases=cases, variants=variants, scorers=scorers, gate=gate, cluster=cluster).run()


def accuracy_up_and_rare_classes_lost(**keys):
    expected = COMMON * 30 + RARE * 3
    before = [COMMON[(n + 1) % 7] if n % 4 == 0 and label in COMMON else label for n, label in enumerate(expected)]
    after = [label if label in COMMON else COMMON[0] for label in expected]
    return routed(expected, v1=before, v2=after, **keys)


def metric_row(run):
    return run.compare().summary.set_index("scorer").loc[METRIC]


def test_labels_are_matched_as_models_write_them():
    right = ["Card arrival.", '"card_arrival"', "**CARD-ARRIVAL**\n", "Intent: `card_arrival`", "“Card Arrival”!"]
    right += ['```json\n{"intent": "card_arrival", "why": "late"}\n```', '{"x": "Card arrival"}']
    right += ["- Card arrival,", "## card_arrival", "\ufeffFinal answer: card_arrival"]
    right += ['<think>Is it {"intent": "refund"}?</think>\ncard_arrival']
    wrong = ["not card_arrival", "card_arrival or refund", "card", '{"first": "card_arrival", "second": "refund"}']
    run = logged(right + wrong, {"intent": ek.Classification()}, expected=["card_arrival"] * 15)
    assert list(run.scores["score"]) == [1] * len(right) + [0] * len(wrong)
    assert "Set `field`" in run.scores["reason"].iloc[-1]
    assert list(run.classes["label"]) == ["card_arrival", "(not a label)"]


def test_markup_and_typography_make_no_other_label():
    labels = {
        r"card\_arrival": "card_arrival",
        "__refund__": "refund",
        '"intent": "refund"': "refund",
        "```text\r\nrefund\r\n```": "refund",
        r"$\boxed{\text{refund}}$": "refund",
        "Can’t log in": "can't log in",
        "Billing / Refund": "billing/refund",
        "top\N{NON-BREAKING HYPHEN}up": "top_up",
        "1": "1.0",
    }
    run = logged(list(labels), {"intent": ek.Classification()}, expected=list(labels.values()))
    assert list(run.scores["score"]) == [1] * len(labels)


def test_signs_tell_labels_apart_and_a_field_may_be_nested():
    answers = ["C", "c++.", "A", "1", '{"result": {"Grade": "a-"}, "label": "B"}']
    run = logged(answers, {"grade": ek.Classification(field="result.grade")}, expected=["C#", "C++", "A-", -1, "A-"])
    assert list(run.scores["score"]) == [0, 1, 0, 0, 1]


def test_a_case_outside_the_labels_is_refused_before_any_call(server):
    cases = [{"input": "hello", "expected": "refnud"}]
    with pytest.raises(ek.EvalkitError, match=r"'refnud' is not among the labels.*refund"):
        suite(cases=cases, scorers={"intent": ek.Classification(labels=["refund", "other"])}).run()
    assert not server.requests


def test_class_metrics_equal_scikit_learns_with_failed_and_unreadable_answers():
    random = np.random.default_rng(0)
    labels = COMMON + RARE
    expected = [*labels, *random.choice(labels, 150)]
    mistakes = {"v1": [*labels, "no idea"], "v2": [*COMMON, ""]}
    answers = {
        name: [label if label in wrong and random.random() < 0.7 else random.choice(wrong) for label in expected]
        for name, wrong in mistakes.items()
    }
    run = routed(expected, **answers)
    macro = {}
    for name, given in answers.items():
        ours = run.classes.query("variant == @name").set_index("label").loc[labels]
        theirs = precision_recall_fscore_support(expected, given, labels=labels, zero_division=0)
        assert pytest.approx(np.array(theirs)) == ours[["precision", "recall", "f1", "support"]].to_numpy().T
        macro[name] = f1_score(expected, given, labels=labels, average="macro")
    assert list(run.summary.query("scorer == @METRIC")["mean"]) == pytest.approx(list(macro.values()))
    assert metric_row(run)["diff"] == pytest.approx(macro["v2"] - macro["v1"])
    assert "(no answer)" in set(run.classes.query("variant == 'v2'")["label"])

    # The standard error is that of leaving out each case in turn.
    def change_without(n):
        kept = [side[:n] + side[n + 1 :] for side in (expected, *answers.values())]
        return np.diff([f1_score(kept[0], given, labels=labels, average="macro") for given in kept[1:]])[0]

    left_out = [change_without(n) for n in range(len(expected))]
    assert metric_row(run)["se"] == pytest.approx(math.sqrt(np.var(left_out) * (len(expected) - 1)))


def test_an_edit_that_raises_accuracy_and_loses_the_rare_classes_is_held():
    run = accuracy_up_and_rare_classes_lost()
    assert run.compare().verdict == "better"
    assert run.decision.advice == "hold"
    assert run.decision.sentence.startswith("Hold v2: it is worse than v1 on intent.macro_f1 (0.567, down from 0.853)")
    assert "gets no case right of 5 labels that v1 did: rare_0" in repr(run)
    rows = json.loads(cli("compare", run.folder, "--json").stdout)
    assert [(row["scorer"], row["verdict"]) for row in rows] == [("intent", "better"), (METRIC, "worse")]
    assert r"| v2 |  | intent.macro\_f1 | 0.567 |" in run.comment()
    cli("gate", run.folder, exits=1)


def test_a_rule_can_name_the_metric_and_a_floor_on_the_scorer_is_about_accuracy():
    run = accuracy_up_and_rare_classes_lost(gate={"scorer": METRIC, "min_mean": 0.8})
    assert set(run.decision.checks.query("status == 'failed'")["rule"]) == {"regression", "min_mean"}
    assert run.gate(ek.Gate(scorer=METRIC, margin=0.5)).exit_code == 0
    floors = run.gate(ek.Gate(scorer="intent", min_mean=0.9)).checks.query("rule == 'min_mean'")
    assert floors[["scorer", "status"]].values.tolist() == [["intent", "passed"]]
    with pytest.raises(ek.EvalkitError, match=r"no scorer 'intent\.f1'"):
        accuracy_up_and_rare_classes_lost(gate={"scorer": "intent.f1"})


def test_a_gain_in_accuracy_does_not_ship_while_macro_f1_may_have_fallen():
    expected = COMMON * 30 + RARE
    before = [COMMON[(n + 1) % 7] if n % 8 == 0 and label in COMMON else label for n, label in enumerate(expected)]
    run = routed(expected, v1=before, v2=[*expected[:-4], *COMMON[:4]])
    assert metric_row(run)["verdict"] == "inconclusive"
    assert run.decision.sentence == "Not sure about v2: it has a proven gain, but may be worse on intent.macro_f1."
    assert routed(expected, v1=before, v2=expected).decision.advice == "ship"


def test_clusters_widen_the_interval_and_copies_count_once():
    expected = COMMON * 20
    documents = [f"doc {n // 14}" for n in range(len(expected))]
    after = [
        COMMON[0] if document in ("doc 0", "doc 1") else label
        for label, document in zip(expected, documents, strict=True)
    ]
    keys = {"columns": {"document": documents}, "v1": expected, "v2": after}
    alone, clustered = metric_row(routed(expected, **keys)), metric_row(routed(expected, cluster="document", **keys))
    assert alone["diff"] == pytest.approx(clustered["diff"])
    assert (alone["verdict"], clustered["verdict"]) == ("worse", "inconclusive")
    copied = routed(["a", "a", "a", "b"], columns={"input": ["x", "x", "y", "z"]}, v1=["b", "b", "a", "b"])
    assert copied.classes[["recall", "support"]].values.tolist() == [[0.5, 2], [1, 1]]


def test_missing_scores_that_could_hide_a_lost_class_leave_the_gate_undecided():
    def router(case):
        if case["expected"] in RARE:
            raise TimeoutError("no reply")
        return case["expected"]

    cases = [{"input": f"message {n}", "expected": label} for n, label in enumerate(COMMON * 10 + RARE * 2)]
    variants = {"v1": ek.Column(column="expected"), "v2": router}
    run = ek.Suite(cases=cases, variants=variants, scorers={"intent": ek.Classification()}).run()
    assert (metric_row(run)["n"], metric_row(run)["diff"]) == (70, 0)
    check = run.decision.checks.set_index("scorer").loc[METRIC]
    assert check["status"] == "undecided"
    assert "10 missing scores" in check["message"]


def test_repeats_share_their_case_and_runs_can_be_compared(server):
    replies = iter(["a", "b"] * 100)
    server.respond = lambda call: completion(next(replies) if call.system == "two" else "a")
    cases = [{"input": "hello", "expected": "a"}]
    keys = {"cases": cases, "scorers": {"intent": {"type": "classification"}}, "run": {"repeats": 4}}
    runs = [suite(variants={"v": {"model": "bot", "system": system}}, **keys).run() for system in ("one", "two")]
    assert runs[1].classes[["recall", "support"]].values.tolist()[0] == [0.5, 1]
    assert list(ek.compare(*runs).summary["mean"]) == pytest.approx([0.5, 2 / 3])


@pytest.mark.page
def test_the_matrix_is_drawn_and_a_cell_opens_its_cases():
    run = accuracy_up_and_rare_classes_lost()
    heatmap = run.plot_confusion().data[0]
    assert (heatmap.text[7][0], heatmap.z[7][0], run.plot_confusion("v1").data[0].z[7][7]) == ("3", 1, 1)
    with opened(run.folder / "report.html", "#classes", width=390) as page:
        columns = page.locator('[data-variant="v2"] tbody tr:first-child td')
        assert columns.first.bounding_box()["y"] == columns.last.bounding_box()["y"]  # It stays a grid on a phone.
        assert page.locator("#classes .by-class tbody tr").first.inner_text().startswith("rare_0")
        assert "judge" not in page.locator("nav").inner_text().lower()
        cell = page.locator('[data-variant="v2"] a[title="expected rare_1, given common_0"]')
        assert cell.inner_text().split() == ["3", "+3"]
        cell.click()
        page.get_by_text("3 cases, for rare_1 that v2 gave common_0").wait_for()
        assert page.locator("#case-list .case-id").all_inner_texts() == ["c211", "c216", "c221"]


def test_a_listed_label_without_cases_is_named_and_left_out():
    run = routed(["a", "b"], ek.Classification(labels=["a", "b", "c"]), v1=["a", "c"])
    assert run.summary["mean"].iloc[-1] == 0.5
    assert "no scored case expects: c." in repr(run)


def test_the_starter_runs_as_it_is_written(server):
    cli("init", "router", "--classification")
    labels = pd.read_csv("router/cases.csv").set_index("input")["expected"]

    def respond(call):
        label = labels[call.user]
        return "Returns." if "prefer those" in call.system and label in ("safety", "privacy") else label

    server.respond = respond
    assert "Hold v2" in cli("run", "router/suite.yaml", exits=1).stdout
