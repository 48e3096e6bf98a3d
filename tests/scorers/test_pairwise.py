"""The judge that picks between two answers."""

import json
from collections import Counter

import pandas as pd
import pytest

import evalkit as ek

from helpers import kinds, reference, suite
from server import error

DUEL = {"duel": {"type": "pairwise", "model": "grader"}}


def pick(winner):
    return json.dumps({"reason": "Because.", "winner": winner})


def fair(call):
    a, b = ("GOOD" in call.block(f"answer-{slot}") for slot in "ab")
    return pick("tie" if a == b else "A" if a else "B")


def duels(pairs, **changes):
    cases = [{"case_id": f"c{n}", "input": f"q{n}", "old": old, "new": new} for n, (old, new) in enumerate(pairs)]
    return suite(
        cases=cases, variants={"v1": {"column": "old"}, "v2": {"column": "new"}}, **{"scorers": DUEL} | changes
    )


def of(run, variant):
    return run.scores[run.scores.variant == variant]


def test_both_orders_are_judged_and_identical_answers_cost_nothing(server):
    server.respond = fair
    plan = duels([("bad", "GOOD"), ("GOOD", "bad"), ("one", "two"), ("same", "same")])
    assert plan.estimate().calls == 6
    run = plan.run()
    assert list(of(run, "v2").score) == [1, 0, 0.5, 0.5]
    assert list(of(run, "v1").score) == [0.5] * 4
    assert len(server.requests) == 6
    assert not any("v1" in json.dumps(call.body) or "v2" in json.dumps(call.body) for call in server.requests)
    assert plan.estimate().calls == 0
    with pytest.raises(ek.EvalkitError, match="that is the baseline"):
        run.compare("v2", "v1")


def test_a_judge_that_always_picks_the_first_answer_decides_nothing_and_is_called_out(server):
    server.respond = lambda call: pick("A")
    run = duels([("old", "new")] * 12).run()
    assert set(run.scores.score) == {0.5}
    assert run.judge_health[["flip_rate", "first_rate"]].values.tolist() == [[1, 1]]
    assert "100% of verdicts flip" in repr(run.compare())
    assert "follows position" in repr(run.compare())


def test_the_win_rate_feeds_the_verdict_and_the_report(server):
    server.respond = fair
    run = duels([("bad", "GOOD")] * 18 + [("GOOD", "bad")] * 2).run()
    row = run.compare().summary.iloc[0]
    assert (row.verdict, row["mean"], row.baseline_mean) == ("better", 0.9, 0.5)
    assert f"90.0% ({0.5 + row.ci_low:.1%} to {0.5 + row.ci_high:.1%})" in run.report().read_text()


def test_one_lost_case_passes_the_gate_and_a_lost_suite_does_not(server):
    server.respond = fair
    assert duels([("GOOD", "bad")] + [("one", "two")] * 19, gate={"scorer": "duel"}).run().exit_code == 0
    assert duels([("GOOD", "bad")] * 20, gate={"scorer": "duel"}).run().exit_code == 1


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("Hard to say.", "judge_unparseable"),
        (pick("both"), "judge_invalid"),
        (pick(None), "judge_invalid"),
        (pick("A") + pick("B"), "judge_ambiguous"),
        (error(400), "bad_request"),
    ],
)
def test_a_missing_order_is_a_null_with_a_named_error(server, reply, kind):
    server.respond = lambda call: reply if ">\nGOOD\n</answer-b" in call.body["messages"][1]["content"] else fair(call)
    scores = of(duels([("bad", "GOOD")]).run(), "v2")
    assert scores.score.isna().all()
    assert kinds(scores) == [kind]
    assert "shown second" in scores.error.iloc[0]


def test_a_failed_answer_loses_without_a_call(server):
    run = duels([("", "GOOD"), ("GOOD", ""), ("", "")]).run()
    assert of(run, "v1").score.tolist() == [0.5, 0.5, 0.5]
    assert of(run, "v2").score.tolist() == [1, 0, 0.5]
    assert not server.requests


def test_a_baseline_that_could_not_be_had_is_no_win(server):
    variants = {"v1": lambda case: 1 / 0, "v2": lambda case: "GOOD"}
    run = suite(1, variants=variants, scorers={"wins": ek.Pairwise(model="grader")}).run()
    assert kinds(run.scores) == ["function_error", "baseline_failed"]
    assert not server.requests


@pytest.mark.parametrize("subset", ["natural", "gptinst", "mtbench"])
def test_replaying_llmbar_gives_the_published_accuracy_of_gpt_4(server, subset):
    items = pd.read_json(reference("judge_items.jsonl"), lines=True, dtype=False).query("subset == @subset")
    recorded = "judge == 'GPT-4' and prompt == 'Vanilla_NoRules'"
    verdicts = pd.read_csv(reference("judge_verdicts.csv")).query(recorded)
    published = pd.read_csv(reference("judge_published.csv")).query(f"{recorded} and subset == @subset").iloc[0]
    replies = verdicts.set_index(["item_id", "swapped"]).reply.to_dict()
    firsts = items.set_index("item_id").output_1.to_dict()

    def replay(call):
        item = call.block("expected")
        return replies[item, call.block("answer-a") != firsts[item]]

    server.respond = replay
    # The variant always has the answer that people preferred, so its win rate is the judge's accuracy.
    first_is_gold = items.gold == 1
    cases = items[["input"]].assign(
        case_id=items.item_id,
        expected=items.item_id,
        # Five of the items stand twice in the published set, and its figures count both.
        position=range(len(items)),
        wrong=items.output_2.where(first_is_gold, items.output_1),
        gold=items.output_1.where(first_is_gold, items.output_2),
    )
    run = suite(cases=cases, variants={name: {"column": name} for name in ("wrong", "gold")}, scorers=DUEL).run()
    row = run.compare().summary.iloc[0]
    assert row.n == published.n
    assert 100 * row["mean"] == pytest.approx(published.accuracy)
    assert 100 * (1 - run.judge_health.flip_rate.item()) == pytest.approx(published.order_agreement)


@pytest.mark.parametrize(
    ("old", "gate", "decided"),
    [
        ("fine", True, (2, "unsure")),
        ("fine", {"accept": {f"c{n}": "Nothing is to be said." for n in range(8)}}, (0, "ship")),
        ("", True, (0, "ship")),
    ],
)
def test_wins_do_not_hide_answers_that_became_empty(server, old, gate, decided):
    server.respond = fair
    run = duels([(old, "")] * 8 + [("fine", "GOOD")] * 32 + [("fine", "fine")] * 20, gate=gate).run()
    assert (run.exit_code, run.decision.advice) == decided


def test_a_rule_for_some_cases_does_not_let_wins_hide_empty_answers_to_the_others(server):
    server.respond = fair
    narrow = {"polite": {"type": "regex", "pattern": "idiot", "negate": True, "when": {"input": ["q38", "q39"]}}}
    run = duels([("fine", "")] * 8 + [("fine", "GOOD")] * 32, scorers=DUEL | narrow, gate=True).run()
    assert run.exit_code == 2
    assert "of its answers are empty or blocked" in run.decision.sentence


def crashing(text, cases=0, times=99):
    """A function that raises, so many times each, on the first `cases`."""
    calls = Counter()

    async def answer(case):
        calls[case["case_id"]] += 1
        if int(case["case_id"][1:]) < cases and calls[case["case_id"]] <= times:
            raise KeyError("plan")
        return text

    return answer


@pytest.mark.parametrize(
    ("times", "gate", "exit_code"),
    [(99, True, 2), (2, True, 0), (99, {"accept": {"c0": "Known.", "c1": "Known."}}, 0), (99, {"max_breaks": 2}, 0)],
)
def test_wins_do_not_hide_a_crash_that_holds_on_rechecks(server, times, gate, exit_code):
    server.respond = fair
    run = suite(30, variants={"v1": crashing("fine"), "v2": crashing("GOOD", 2, times)}, scorers=DUEL, gate=gate).run()
    assert run.exit_code == exit_code
    assert ("it has no answer to 2 cases that v1 answered" in run.decision.sentence) == (exit_code == 2)


@pytest.mark.parametrize(("times", "exit_code"), [(99, 0), (1, 2)])
def test_a_fix_for_the_baselines_crash_passes_a_pairwise_gate(server, times, exit_code):
    server.respond = fair
    run = suite(30, variants={"v1": crashing("a", 10, times), "v2": crashing("b")}, scorers=DUEL, gate=True).run()
    assert run.exit_code == exit_code
