"""One decision leads every screen, and it is right in the situations that users meet."""

import html
import json
import re

import pandas as pd
import pytest

import evalkit as ek

from helpers import cli, questions, suite
from server import completion, default, tokens, verdict


def run_with(scores, count=48, **changes):
    """`scores[variant](n)` is case n's score, or a dict of them by scorer. None raises, and text is the answer."""

    def variant(score):
        async def answer(case):
            value = score(int(case["case_id"][1:]))
            if value is None:
                raise KeyError("no such customer")
            return value if isinstance(value, str | dict) else {"quality": value}

        return answer

    def scorer(name):
        async def read(case, output):
            return json.loads(output)[name]

        return ek.FunctionScorer(function=read, scale=(0, 10))

    first = next(iter(scores.values()))(0)
    names = first if isinstance(first, dict) else ["quality"]
    variants = {name: variant(score) for name, score in scores.items()}
    return suite(count, variants=variants, scorers={name: scorer(name) for name in names}, **changes).run()


def plain(text):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>|[\\*\u200b]", "", text, flags=re.S)).split())


@pytest.mark.page
def test_a_gain_that_breaks_cases_is_held_and_every_screen_opens_with_the_same_sentence():
    run = run_with({"v1": lambda n: 6, "v2": lambda n: 0 if n < 3 else 9}, gate=True)
    decision = run.decision
    assert (run.compare().verdict, decision.advice, decision.pick, decision.exit_code) == ("better", "hold", None, 1)
    assert decision.sentence == "Hold v2: it broke 3 cases on quality (c0, c1, c2)."
    assert decision is run.gate()
    report = (run.folder / "report.html").read_text("utf-8")
    screens = [
        repr(run),
        repr(decision),
        run._repr_html_(),
        run.comment(),
        (run.folder / "summary.md").read_text("utf-8"),
        report[report.index("<main>") : report.index("</main>")],
    ]
    for screen in screens:
        assert plain(screen).startswith(decision.sentence)
        assert decision.reasons[0].replace("`", "") in plain(screen).replace("`", "")
    printed = json.loads(cli("gate", run.folder, "--json", exits=1).stdout)
    assert printed == decision.to_dict()
    assert printed.keys() >= {"advice", "pick", "cheapest", "reasons", "verdict", "exit_code"}


def test_a_collapse_on_a_second_scorer_leads_whether_or_not_it_is_gated():
    scores = {"v1": lambda n: {"quality": 6, "facts": 9}, "v2": lambda n: {"quality": 8, "facts": 5}}
    run = run_with(scores, 30)
    assert run.decision.sentence == "Hold v2: it is worse than v1 on facts (0 of 30 acceptable, down from 30)."
    assert run.exit_code == 0
    left_out = run.gate(ek.Gate(scorer="quality"))
    assert (left_out.advice, left_out.exit_code) == ("ship", 0)
    assert "it is worse on facts (0 of 30 acceptable, down from 30), which the gate leaves out" in left_out.sentence


def test_a_gain_says_how_rare_a_failure_it_could_miss():
    decision = run_with({"v1": lambda n: 7, "v2": lambda n: 7 + (n < 9)}, 30).decision
    assert decision.sentence == "Ship v2: it is better than v1 on quality (+0.30 on a scale of 0 to 10)."
    assert any("up to 10% of real requests" in reason for reason in decision.reasons)


def test_no_harm_found_gives_the_largest_drop_that_could_be_missed():
    run = run_with({"v1": lambda n: 8, "v2": lambda n: 7 + 2 * (n % 2)})
    assert (run.decision.advice, run.decision.pick) == ("no_harm_found", None)
    drop = -run.compare().summary["ci_low"][0]
    assert f"48 cases could miss a drop of up to {drop:.2f} in quality" in run.decision.sentence


def test_of_five_variants_the_winner_leads_and_skipping_hard_cases_earns_nothing():
    def hard(n):
        return n < 2

    scores = {
        "v1": lambda n: 0 if hard(n) else 5,
        "loser": lambda n: 0 if hard(n) else 2,
        "skips_hard_cases": lambda n: None if hard(n) else 8.9,
        "best": lambda n: 0 if hard(n) else 9,
        "same": lambda n: 0 if hard(n) else 5,
    }
    run = run_with(scores, gate=True)
    decision = run.decision
    assert (decision.advice, decision.pick, decision.exit_code) == ("ship", "best", 1)
    assert decision.sentence.endswith("hold loser.")
    assert decision.variants[["variant", "advice", "quality"]].values.tolist() == [
        ["best", "ship", 9 * 46 / 48],
        ["skips_hard_cases", "ship", pytest.approx(8.9)],
        ["same", "no_harm_found", 5 * 46 / 48],
        ["v1", "baseline", 5 * 46 / 48],
        ["loser", "hold", 2 * 46 / 48],
    ]
    assert "baseline on these" in repr(run)


def test_three_empty_answers_are_breaks():
    run = run_with({"v1": lambda n: 9, "v2": lambda n: "" if n < 3 else 9}, gate=True)
    assert (run.decision.advice, run.exit_code) == ("hold", 1)
    assert "v2 gave 3 failed answers (3 empty), and those count against it." in run.decision.reasons


def test_empty_answers_on_both_sides_blame_the_set_up(server):
    server.respond = lambda call: completion("", "length") if call.model == "bot" else default(call)
    run = suite(8).run()
    assert (run.decision.advice, run.exit_code, run.decision.exit_code) == ("unsure", 2, 2)
    assert "raise max_tokens" in run.decision.reasons[0]


def test_failures_that_keep_falling_on_one_variant_are_not_waved_through():
    run = run_with({"v1": lambda n: 9, "v2": lambda n: None if n in (4, 5, 6) else 9}, gate=True)
    assert (run.decision.advice, run.exit_code) == ("unsure", 2)
    assert "no score on 3 cases where v1 has one (3 function_error): c4, c5, c6" in run.decision.reasons[0]
    low = run_with({"v1": lambda n: 3, "v2": lambda n: None if n in (4, 5, 6) else 3}, gate=True)
    assert (low.decision.sentence, low.exit_code) == (
        "Not sure about v2: measurements keep failing on v2 (3 cases).",
        2,
    )


def test_a_gain_that_missing_scores_could_undo_is_unsure():
    run = run_with({"v1": lambda n: 4, "v2": lambda n: None if n == 29 else 4 + (n < 7)}, 30, gate=True)
    assert (run.decision.advice, run.exit_code) == ("unsure", 0)
    assert "1 missing score (1 function_error) could change the decision" in run.decision.reasons[0]


@pytest.mark.parametrize(("count", "exit_code"), [(1, 2), (4, 0)])
def test_too_few_cases_are_unsure(count, exit_code):
    run = run_with({"v1": lambda n: 9, "v2": lambda n: 9}, count, gate=True)
    assert run.decision.sentence == "Not sure about v2: there are too few cases to say anything."
    assert run.exit_code == exit_code
    assert "gate passed" not in (repr(run) + repr(run.decision) + run.comment()).lower()


def test_breaks_that_were_never_rechecked_are_unsure_unless_a_gain_fixed_more():
    unsure = run_with({"v1": lambda n: 9, "v2": lambda n: 0 if n < 2 else 9}).decision
    assert unsure.sentence.startswith("Not sure about v2: 2 cases broke on quality")
    assert "gate: true" in unsure.reasons[0]
    assert run_with({"v1": lambda n: 6, "v2": lambda n: 0 if n < 2 else 9}).decision.advice == "unsure"
    gained = run_with({"v1": lambda n: 9 if n < 20 else 0, "v2": lambda n: 0 if n < 2 else 9}).decision
    assert (gained.advice, "though 2 cases broke" in gained.sentence) == ("ship", True)


def test_no_gain_outweighs_breaks_that_chance_cannot_explain():
    graded = {"v1": lambda n: 9 if n < 20 else n % 3, "v2": lambda n: 0 if n < 2 else 9}
    assert run_with(graded).decision.advice == "unsure"
    pass_or_fail = graded | {"v1": lambda n: 9 if n < 20 else 0}
    assert run_with(pass_or_fail, run={"repeats": 2}).decision.advice == "unsure"


def test_a_fall_that_fresh_samples_clear_is_not_counted_as_broken():
    once = iter([0])
    run = run_with({"v1": lambda n: 9, "v2": lambda n: next(once, 9) if n == 5 else 0 if n == 6 else 9}, gate=True)
    assert "2 fell, 1 broke" in plain(run._repr_html_())


def test_the_cheapest_variant_that_is_no_worse_is_named_and_shipped(server):
    sizes = {"large": 1000, "medium": 500, "small": 200, "tiny": 100}

    def respond(call):
        if call.model != "bot":
            return default(call)
        name = call.system.split()[0]
        return completion("BAD" if name == "tiny" else "fine", usage=tokens(sizes[name], sizes[name] // 10))

    server.respond = respond
    variants = {name: {"model": "bot", "system": name} for name in sizes}
    scorers = {"good": {"type": "regex", "pattern": "fine"}}
    decision = suite(20, variants=variants, scorers=scorers, gate={"margin": 0.2}).run().decision
    assert (decision.advice, decision.pick, decision.cheapest) == ("ship", "small", "small")
    assert "it costs 80% less per answer, and is at most 0.2 worse than large on good" in decision.sentence
    assert decision.variants["cost_per_answer_usd"][0] == pytest.approx((200 * 2 + 20 * 8) / 1e6)


def test_a_slow_variant_fails_the_latency_limit(server):
    server.delay = 0.05
    run = suite(6, scorers={"any": {"type": "regex", "pattern": "."}}, gate={"max_p95_latency_s": 0.04}).run()
    assert (run.decision.sentence, run.exit_code) == ("Hold v2: it is slower than the gate allows.", 1)
    assert run.gate(ek.Gate(max_p95_latency_s=100)).exit_code == 0


def test_a_judge_that_gives_one_score_is_called_out(server):
    run = suite(10).run()
    assert "gives nearly every answer the same score (9, on 20 of 20)" in repr(run)
    assert run.decision.sentence.endswith("gave every answer 9, so it may not notice a change.")
    server.respond = lambda call: default(call) if call.model == "bot" else verdict(0)
    assert suite(10).run(cache=False).decision.advice == "unsure"
    server.respond = lambda call: default(call) if call.model == "bot" else verdict(int(call.block("input")[-1]))
    assert "nearly every answer" not in repr(suite(10).run(cache=False))


def test_a_table_of_scores_has_a_decision_too():
    table = pd.DataFrame(
        {"case_id": [*range(30)] * 2, "variant": ["a"] * 30 + ["b"] * 30, "score": [9] * 30 + [7] * 30}
    )
    assert ek.compare(table).decision.advice == "hold"
    assert ek.compare(table, baseline="b").decision.pick == "a"


def test_a_column_named_critical_may_mean_something_else_where_there_is_no_gate():
    cases = [case | {"critical": "path"} for case in questions(8)]
    assert suite(cases=cases).run().decision.advice == "no_harm_found"


def test_a_lone_variant_with_no_rule_is_told_the_cure_once():
    run = run_with({"v1": lambda n: 8})
    assert run.decision.sentence == "Not sure about v1: there is nothing to compare."
    assert repr(run).count("add a variant, min_mean or critical") == 1


@pytest.mark.parametrize("flat", [9, 0])
def test_a_judge_that_scores_a_third_variant_otherwise_did_not_give_every_answer_one_score(server, flat):
    server.respond = lambda call: verdict(float(call.block("answer").split()[0]))
    cases = [row | {"v1": f"{flat} a", "v2": f"{flat} b", "v3": f"{n % 7} c"} for n, row in enumerate(questions(12))]
    run = suite(cases=cases, variants={name: {"column": name} for name in ("v1", "v2", "v3")}).run()
    assert f"gave every answer {flat}" not in repr(run)
    assert ("gave every answer of v1 and v2 the lowest score" in repr(run)) == (flat == 0)
