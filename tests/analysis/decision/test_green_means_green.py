"""All that a run knows reaches its decision: slices, cut answers, missing scores, unseen cases and cost."""

import json
from collections import Counter

import pandas as pd
import pytest
from test_decision import plain, run_with

import evalkit as ek

from helpers import questions, suite
from server import PRICE, completion, default, error, tokens, verdict


def in_categories(count=60, name="refund"):
    """The first third of the cases are in one category. Those are also the only ones that are not in English."""
    return [
        case | {"category": name if n < count // 3 else "other", "language": "de" if n < count // 4 else "en"}
        for n, case in enumerate(questions(count))
    ]


REFUNDS_LOSE = {"v1": lambda n: 6, "v2": lambda n: 3 if n < 20 else 9}


def test_a_slice_that_is_proven_worse_holds_a_gain_and_is_named():
    run = run_with(REFUNDS_LOSE, cases=in_categories(), gate=True)
    assert (run.compare().verdict, run.exit_code) == ("better", 1)
    assert run.decision.sentence == "Hold v2: it is worse on quality for category=refund, language=de."
    assert "accept: {category=refund: REASON}" in run.decision.reasons[0]
    assert "category=refund" in run.report(brief=True).read_text("utf-8")
    assert list(run.slices().query("verdict == 'worse'")["value"]) == ["refund", "de"]
    assert [run.gate(ek.Gate(margin=margin)).exit_code for margin in (2, 3.5)] == [1, 0]


def test_an_accepted_slice_passes_with_its_breaks_and_the_slices_that_overlap_it():
    scores = {"v1": lambda n: 6 if n < 20 else 3, "v2": lambda n: 0 if n < 20 else 9}
    decision = run_with(scores, cases=in_categories(), gate={"accept": {"Category=Refund": "Moved."}}).decision
    assert (decision.advice, decision.exit_code) == ("ship", 0)
    assert "category=refund, language=de, which is accepted" in decision.sentence


def test_a_redacted_page_does_not_name_a_private_slice():
    cases = [case | {"customer": "Acme" if n < 20 else "Globex"} for n, case in enumerate(questions(60))]
    run = run_with(REFUNDS_LOSE, cases=cases, gate=True)
    assert "customer=Acme" in run.decision.sentence
    for brief in (False, True):
        page = run.report(redact=True, brief=brief).read_text("utf-8")
        assert ("Acme" in page, "hidden column 1=group 1" in page) == (False, True)


@pytest.mark.parametrize(("fallen", "headline", "other"), [(6, "worse", "inconclusive"), (8, "worse", "worse")])
def test_the_other_scorers_share_an_error_rate_and_the_verdict_agrees_with_the_gate(fallen, headline, other):
    def compared(loser):
        rows = [
            (n, variant, scorer, 7 - (variant == "new" and scorer == loser and n < fallen))
            for scorer in "abc"
            for variant in ("old", "new")
            for n in range(30)
        ]
        change = ek.compare(pd.DataFrame(rows, columns=["case_id", "variant", "scorer", "score"]))
        return change.summary.set_index("scorer")["verdict"][loser], change.decision.advice == "hold"

    assert (compared("a"), compared("c")) == ((headline, True), (other, other == "worse"))


def test_a_gain_on_answers_that_are_cut_off_does_not_ship(server):
    def respond(call):
        if call.model == "bot":
            return completion("A fine start", "length") if call.system == "two" else "Dull."
        return verdict(9 if "fine" in call.block("answer") else 6)

    server.respond = respond
    run = suite(12, gate=True).run()
    assert run.decision.sentence == "Not sure about v2: 100% of its answers are cut off at the token limit."
    assert (run.compare().verdict, run.exit_code) == ("better", 2)


def test_ruined_cases_with_no_readable_verdict_leave_the_gate_undecided_until_accepted(server):
    def respond(call):
        answer = call.block("answer")
        if answer is None:
            return "???" if call.system.startswith("two") and call.user[-2:] in (" 3", " 4") else "fine"
        return "I cannot say." if answer == "???" else verdict(9)

    server.respond = respond
    run = suite(40, gate=True).run()
    assert run.decision.sentence == "Not sure about v2: it has no quality score on 2 cases that it may have broken."
    assert run.exit_code == 2
    assert suite(40, gate={"accept": {"c3": "known", "c4": "known"}}).run().exit_code == 0


@pytest.mark.parametrize("side", ["v1", "v2"])
@pytest.mark.parametrize(("score", "exit_code"), [(9, 0), (0, 1)])
def test_a_missing_score_that_could_be_a_break_is_rechecked(side, score, exit_code):
    first = {"v1": iter([None] * (side == "v1")), "v2": iter([None] * (side == "v2"))}
    scores = {
        "v1": lambda n: next(first["v1"], 9) if n == 5 else 9,
        "v2": lambda n: next(first["v2"], score) if n == 5 else 9,
    }
    assert run_with(scores, gate=True).exit_code == exit_code


def test_a_case_that_fails_alike_on_both_sides_is_only_listed():
    run = run_with(dict.fromkeys(("v1", "v2"), lambda n: None if n == 5 else 9), gate=True)
    assert (run.decision.advice, run.exit_code, run.decision.rechecked) == ("no_harm_found", 0, [])
    assert "1 function_error" in repr(run)


def test_a_gate_that_looks_for_breaks_stops_early_only_to_hold():
    early = {"count": 120, "run": {"stop_early": True}}
    ungated = run_with({"v1": lambda n: 5, "v2": lambda n: 10}, **early)
    skipped = int(ungated.scores.query("status == 'not_run'")["case_id"].iloc[0][1:])
    assert "were not run" in ungated.decision.sentence
    assert ungated.gate(ek.Gate()).advice == "unsure"
    assert run_with({"v1": lambda n: 5, "v2": lambda n: 0 if n == skipped else 10}, gate=True, **early).exit_code == 1
    loses = {"v1": lambda n: 9, "v2": lambda n: 5}
    held = run_with(loses, gate=True, **early)
    assert (held.exit_code, held.scores["score"].isna().any()) == (1, True)
    assert run_with(loses, gate={"margin": 6}, **early).scores["score"].notna().all()


def test_cases_that_the_budget_left_unseen_keep_the_gate_undecided():
    suite(40).run(limit=39)
    run = suite(40, gate={"margin": 9.9}).run(budget_usd=0)
    assert dict(run.decision.checks[["rule", "status"]].values)["margin"] == "passed"
    assert (run.decision.sentence.endswith(" not run."), run.exit_code) == (True, 2)


def test_a_variant_that_fails_on_most_cases_changes_nothing_about_the_others():
    scores = {"v1": lambda n: 4, "a": lambda n: 9 if n < 8 else 5, "b": lambda n: 6 if n < 8 else 8}
    alone = run_with(scores).decision
    run = run_with(scores | {"broken": lambda n: 4 if n < 8 else None})
    assert (alone.pick, run.decision.pick) == ("b", "b")
    assert run.decision.variants.query("variant != 'broken'")["quality"].tolist() == alone.variants["quality"].tolist()
    assert "7.7" in run.report(brief=True).read_text("utf-8")


def priced(server, scores, sizes, count, **changes):
    """A run in which the variant `name` scores `scores[name](n)` out of 10, and reads `sizes[name]` tokens."""

    def respond(call):
        name = call.system.split()[0]
        return completion(str(scores[name](int(call.user.split()[-1]))), usage=tokens(sizes[name], sizes[name] // 10))

    server.respond = respond
    variants = {name: {"model": "bot", "system": name} for name in scores}
    scorers = {"quality": ek.FunctionScorer(function=lambda case, output: float(output), scale=(0, 10))}
    return suite(count, variants=variants, scorers=scorers, **changes).run()


@pytest.mark.parametrize(("ahead_on", "pick"), [(2, "small"), (20, "large")])
def test_of_winners_that_cannot_be_told_apart_the_cheapest_is_picked(server, ahead_on, pick):
    scores = {"old": lambda n: 5, "large": lambda n: 8 + (n < ahead_on), "small": lambda n: 8}
    decision = priced(server, scores, {"old": 100, "large": 2000, "small": 100}, 20).decision
    assert decision.pick == pick
    assert any("small is picked over large" in reason for reason in decision.reasons) == (pick == "small")


def test_a_decision_is_true_only_when_it_is_green():
    def decision(after, count=30):
        return run_with({"v1": lambda n: 7, "v2": lambda n: after}, count, gate=True).decision

    truths = {each.advice: bool(each) for each in (decision(9), decision(7), decision(5), decision(7, count=4))}
    assert truths == {"ship": True, "no_harm_found": True, "hold": False, "unsure": False}


def test_max_breaks_lets_a_cheaper_model_trade_one_case_for_another(server):
    scores = {"large": lambda n: 0 if n == 1 else 10, "small": lambda n: 0 if n == 2 else 10}
    sizes = {"large": 2000, "small": 100}
    held = priced(server, scores, sizes, 40, gate={"margin": 1})
    assert (
        held.decision.sentence == "Hold small: it broke 1 case on quality (c2) and fixed 1 (c1), and max_breaks is 0."
    )
    for allowed in (1, "any"):
        run = priced(server, scores, sizes, 40, gate={"margin": 1, "max_breaks": allowed})
        assert (run.decision.pick, run.exit_code) == ("small", 0)
        assert "95% less per answer, and is at most 1 worse than large" in run.decision.sentence
        assert "(c2) and fixed 1 (c1), which max_breaks allows" in run.decision.sentence


def test_rechecks_go_on_until_more_breaks_are_confirmed_than_may_pass():
    scores = {"v1": lambda n: 9 * (n < 12), "v2": lambda n: 9 * (n >= 12)}
    assert [run_with(scores, gate={"max_breaks": most}).exit_code for most in (11, 12)] == [1, 0]


@pytest.mark.parametrize(("ruined", "exit_code"), [(True, 1), (False, 0)])
def test_a_retired_baseline_is_decided_on_its_cached_answers(server, ruined, exit_code):
    models = {name: {"model": name, "price": PRICE} for name in ("old", "bot", "grader")}
    variants = {"v1": {"model": "old", "system": "one"}, "v2": {"model": "bot", "system": "two"}}
    suite(10, models=models, variants={"v1": variants["v1"]}).run()

    def respond(call):
        if call.model == "old":
            return error(404, "The model `old` does not exist", code="model_not_found")
        fails = call.model == "bot" and call.user == "question 2" and (ruined or call.system == "two")
        return "BAD" if fails else default(call)

    server.respond = respond
    run = suite(10, models=models, variants=variants, gate=True).run()
    assert run.exit_code == exit_code
    assert "decided on its cached answers" in str(run.decision)
    assert "run again" not in str(run.decision)


def test_a_trimmed_prompt_makes_the_advice_unsure(server):
    server.respond = lambda call: completion("ok", usage=tokens(100, 1)) if call.model == "bot" else default(call)
    run = suite(8, variants={name: {"model": "bot", "system": f"{name} word " * 1000} for name in "ab"}).run()
    assert (run.decision.advice, run.gate(ek.Gate()).exit_code) == ("unsure", 2)
    assert "trimmed" in run.decision.reasons[0]


def test_runs_with_different_judges_cannot_pass(server):
    first = suite(8, variants={"v1": {"model": "bot", "system": "one"}}).run()
    judge = {"quality": {"type": "judge", "model": "grader", "rubric": "Be kind."}}
    second = suite(8, variants={"v2": {"model": "bot", "system": "two"}}, scorers=judge).run()
    decision = ek.compare(first, second).decision
    assert (decision.sentence, decision.exit_code) == (
        "Not sure about v2: the judge of quality differs between the runs.",
        2,
    )


def test_a_gain_that_comes_from_two_shared_contexts_is_unsure():
    cases = [case | {"context": f"document {n // 6}"} for n, case in enumerate(questions(48))]
    assert run_with({"v1": lambda n: 7, "v2": lambda n: 7 + (n < 12)}, cases=cases).decision.advice == "unsure"
    assert run_with({"v1": lambda n: 7, "v2": lambda n: 7 + (n % 6 < 2)}, cases=cases).decision.advice == "ship"


def test_a_gain_that_length_may_explain_says_so_in_the_sentence():
    rows = [(n, "old", 5, 100) for n in range(30)] + [(n, "new", 5 + n % 4, 100 * 2 ** (n % 4)) for n in range(30)]
    decision = ek.compare(pd.DataFrame(rows, columns=["case_id", "variant", "score", "output_chars"])).decision
    assert decision.sentence.endswith("; length may explain the gain.")


@pytest.mark.parametrize(
    ("before", "after", "changed", "exit_code"), [(None, 0, 2, 1), (None, 9, 8, 0), (9, None, 2, 0), (9, None, 8, 2)]
)
def test_a_criterion_that_applies_on_one_side_only_does_not_drop_out(server, before, after, changed, exit_code):
    def respond(call):
        if call.model == "bot":
            return call.system
        score = before if call.block("answer").startswith("one") else after
        return json.dumps({"safe": {"reason": "", "score": score if int(call.block("input")[9:]) < changed else 9}})

    server.respond = respond
    scorers = {"quality": {"type": "judge", "model": "grader", "criteria": {"safe": "It does no harm."}}}
    assert suite(14, scorers=scorers, gate=True).run().exit_code == exit_code


def test_cases_that_only_the_labels_show_ruined_keep_the_gate_undecided():
    run = run_with({"v1": lambda n: 6 + n % 3, "v2": lambda n: 7 + n % 3}, 20, gate=True)
    labels = run.scores[["case_id", "variant"]].assign(label=run.scores["score"])
    labels.loc[(labels["variant"] == "v2") & (labels["case_id"] == "c0"), "label"] = 0
    run.calibrate(labels)
    run = ek.load(run.folder)
    assert run.decision.sentence == "Not sure about v2: by people's labels it broke 1 case on quality (c0)."
    assert [run.exit_code, run.gate(ek.Gate(accept={"c0": "meant"})).exit_code] == [2, 0]


def test_cases_that_break_on_all_the_scores_of_one_scorer_are_told_once():
    cases = [case | {"expected_context": ["d1"]} for case in questions(6)]
    variants = {
        "v1": lambda case: ek.Answer("x", context=["d1"]),
        "v2": lambda case: ek.Answer("x", context=["d2" if case["case_id"] == "c0" else "d1"]),
    }
    decision = suite(cases=cases, variants=variants, scorers={"found": ek.Retrieval()}, gate=True).run().decision
    assert decision.sentence == "Hold v2: it broke 1 case on found (c0)."
    assert sum("confirmed break" in reason for reason in decision.reasons) == 1


@pytest.mark.parametrize("chosen", [{"limit": 20}, {"only": [f"c{n}" for n in range(20)]}])
def test_a_run_that_leaves_cases_out_is_not_sure(chosen):
    cases = [{"id": f"c{n}", "input": str(n), "v1": "yes", "v2": "yes" if n < 20 else "no"} for n in range(30)]
    variants = {name: ek.Column(column=name) for name in ("v1", "v2")}
    whole = ek.Suite(cases=cases, variants=variants, scorers={"right": ek.Equals(value="yes")}, gate=True)
    assert whole.run().decision.advice == "hold"
    assert whole.run(**chosen).decision.sentence.endswith("the others were not run.")
    assert not whole.run(**chosen).decision


def test_an_edit_that_changed_nothing_is_called_so():
    same = {"model": "bot", "system": "Be brief."}
    sentence = suite(8, variants={"v1": same, "v2": same}).run().decision.sentence
    assert sentence == "No harm found in v2: it has the same prompt and model as v1, so no edit was tested."


@pytest.mark.parametrize(
    ("crashes", "score", "decided"),
    [(99, 9, (0, "no_harm_found")), (99, 1, (2, "unsure")), (3, 9, (2, "unsure"))],
    ids=["fixed", "answered badly", "the baseline's error passes"],
)
def test_a_fix_for_cases_on_which_the_baseline_always_crashes_passes(crashes, score, decided):
    calls = Counter()

    def old(n):
        calls[n] += 1
        return None if n >= 22 and calls[n] <= crashes else 9

    run = run_with({"v1": old, "v2": lambda n: score if n >= 22 else 9}, 30, gate=True)
    assert (run.exit_code, run.decision.advice) == decided
    assert ek.load(run.folder).decision.sentence == run.decision.sentence


@pytest.mark.page
def test_a_failed_gate_does_not_open_with_a_variant_that_is_no_gain():
    scores = {"v1": lambda n: 9, "same": lambda n: 9, "bad": lambda n: 2}
    run = run_with(scores, gate=True)
    sentence = "Hold bad: it is worse than v1 on quality (0 of 48 acceptable, down from 48); no harm found in same."
    assert (run.decision.sentence, run.exit_code, run.decision.advice) == (sentence, 1, "no_harm_found")
    for page in (run.report().read_text("utf-8"), run._repr_html_()):
        assert sentence in plain(page)
        assert 'verdict hold"' in page
    assert sentence in plain(run.report(brief=True).read_text("utf-8"))
    assert run_with(scores).decision.sentence.startswith("No harm found in same")


@pytest.mark.parametrize(("gate", "exit_code"), [(True, 2), ({"scorer": "brief"}, 0)])
def test_a_judge_that_gives_every_answer_the_lowest_score_cannot_pass_a_gate(server, gate, exit_code):
    server.respond = lambda call: verdict(0) if call.model == "grader" else call.system
    scorers = {"quality": {"type": "judge", "model": "grader"}, "brief": {"type": "length", "max": 99}}
    run = suite(12, scorers=scorers, gate=gate).run()
    assert (run.exit_code, run.decision.advice) == (exit_code, "unsure")
    assert "gave every answer 0" in run.decision.sentence
