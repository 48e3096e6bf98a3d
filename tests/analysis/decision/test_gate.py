import json
import random
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import evalkit as ek
from evalkit.core.text import dollars

from helpers import ROOT, cli, keys, questions, suite, write_suite
from server import PRICE, completion, default, tokens, verdict

sys.path.insert(0, str(ROOT / "benchmarks"))
import gate_trials


def scripted(before, after, count=48, gate=True, scale=(0, 10), **changes):
    """A run whose scores are `before(n)` and `after(n)` for case n. None is a failed call."""

    def variant(score):
        def answer(case):
            if (value := score(int(case["case_id"][1:]))) is None:
                raise TimeoutError
            return str(value)

        return answer

    variants = {name: variant(score) for name, score in (("old", before), ("new", after)) if score}
    scorer = ek.FunctionScorer(function=lambda _, output: None if output == "n/a" else float(output), scale=scale)
    return suite(count, variants=variants, scorers={"quality": scorer}, gate=gate, **changes).run()


def nine(_):
    return 9


def fell(*cases, to=0):
    return lambda n: to if n in cases else 9


def statuses(run, *rules):
    return dict(run.gate(*rules).checks[["rule", "status"]].values)


@pytest.mark.page
def test_a_few_breaks_block_an_inconclusive_edit_and_the_verdict_names_them():
    run = scripted(nine, fell(3, 17, 40))
    assert (run.compare().verdict, run.exit_code) == ("inconclusive", 1)
    assert statuses(run) == {"break": "failed", "regression": "passed"}
    for text in (repr(run), str(ek.load(run.folder).gate()), (run.folder / "report.html").read_text("utf-8")):
        assert "new has a confirmed break on quality: c17" in text
    assert repr(run).startswith("Hold new: it broke 3 cases on quality (c17, c3, c40).")
    assert "c17 (9 to 0), c3 (9 to 0), c40 (9 to 0)" in repr(run.gate())
    with pytest.raises(AssertionError, match="confirmed break"):
        run.check()


def test_a_drop_that_does_not_hold_passes():
    once = iter([0])
    run = scripted(nine, lambda n: next(once, 9) if n == 5 else 9)
    assert "1 low score did not hold" in str(run.gate())
    run.check()


def test_a_small_steady_loss_is_a_regression_and_a_fix_to_a_bad_baseline_merges():
    assert statuses(scripted(nine, lambda _: 8))["regression"] == "failed"
    assert scripted(lambda _: 1, nine, gate={"min_mean": 7, "critical": ["c1"]}).exit_code == 0
    assert scripted(lambda _: 1, None, gate={"min_mean": 7}).exit_code == 1
    assert "add a variant" in str(scripted(nine, None).gate())


def test_rechecks_are_stable_free_on_a_rerun_and_no_part_of_an_answers_cost(server):
    rng = random.Random(0)

    def respond(call):
        if call.block("answer") is None:
            return "BAD" if call.system.startswith("two") and call.user == "question 2" else "fine"
        return verdict((1 if call.block("answer") == "BAD" else 9) + rng.choice([-1, 0, 1]))

    server.respond = respond
    gate = {"max_cost_rise": "10%"}
    first = suite(6, gate=gate).run()
    assert first.exit_code == 1
    assert first.calls["purpose"].value_counts().to_dict() == {"run": 24, "recheck": 20}
    # Each answer takes 4 tokens in and 1 out. The rechecks were billed too, and production would not make them.
    answer_cost = (4 * PRICE["input"] + PRICE["output"]) / 1e6
    assert first.calls["billed_usd"].sum() == pytest.approx(server.billed)
    assert first.projection(1)["per_answer_usd"].tolist() == pytest.approx([answer_cost] * 2)
    assert f"is {dollars(answer_cost)} from v2 and {dollars(answer_cost)} from v1" in str(first.gate())
    paid = len(server.requests)
    assert str(suite(6, gate=gate).run().gate()) == str(first.gate())
    assert len(server.requests) == paid


def test_rechecks_end_once_the_gate_has_failed():
    run = scripted(nine, lambda _: 0, count=100)
    assert len(run._data["rechecks"]) == 10 * 5 * 2
    assert "the gate had already failed" in str(run.gate())


def test_a_recheck_that_cannot_be_afforded_is_no_decision(server):
    server.respond = lambda call: "BAD" if (call.system, call.user) == ("two", "question 2") else default(call)
    suite(6).run()
    run = suite(6, gate=True).run(budget_usd=0)
    assert run.exit_code == 2
    assert re.search("c2 scored low.*budget_exhausted", str(run.gate()))


def test_rules_given_afterwards_cannot_confirm_a_break():
    run = scripted(nine, fell(1), gate=False)
    assert (run.exit_code, run.gate().exit_code) == (0, 2)
    assert "put these rules in the suite's gate" in str(run.gate())
    run.check(ek.Gate(accept={"c1": "known"}, min_mean=8))


@pytest.mark.parametrize("accept", [{"c3": "on purpose"}, [{"case_id": "c3", "reason": "on purpose"}]])
def test_an_accepted_break_passes_with_its_reason(accept):
    run = scripted(nine, fell(3), gate={"accept": accept})
    assert run.exit_code == 0
    assert "accepted c3 (on purpose)" in str(run.gate())


def test_a_margin_replaces_the_significance_rule():
    run = scripted(nine, lambda _: 8, gate={"margin": 2})
    assert (run.compare().verdict, run.exit_code) == ("worse", 0)
    assert run.gate(ek.Gate(margin=0.5)).exit_code == 1
    unproven = scripted(nine, lambda n: 8 + 2 * (n % 2), count=10, gate={"margin": 0.2})
    assert unproven.exit_code == 2
    assert "Add cases or widen the margin" in str(unproven.gate())


def test_an_unchanged_prompt_meets_any_margin():
    same = {"main": {"same_as": "edit"}, "edit": {"model": "bot", "system": "one"}}
    assert suite(variants=same, gate={"margin": 0.1}).run().exit_code == 0


def test_critical_cases_must_reach_the_pass_mark():
    cases = [case | {"Critical": "TRUE" if n == 2 else "", "topic": "ab"[n % 2]} for n, case in enumerate(questions(6))]
    low = fell(2, to=6)
    assert "on a critical case: c2 (6)" in str(scripted(low, low, cases=cases).gate())
    assert scripted(low, low, cases=cases, gate={"critical": {"topic": "b"}}).exit_code == 0
    once = iter([6])
    assert scripted(None, lambda n: next(once, 9) if n == 2 else 9, cases=cases).exit_code == 0
    assert statuses(scripted(nine, fell(2, to=None), cases=cases))["critical"] == "undecided"
    timeouts = iter([None])
    assert scripted(None, lambda n: next(timeouts, 9) if n == 2 else 9, cases=cases).exit_code == 0


def test_failed_calls_cannot_decide():
    run = scripted(None, lambda n: ([1] * 6 + [0] + [None] * 3)[n], count=10, gate={"min_mean": 0.8}, scale=(0, 1))
    assert run.exit_code == 2
    assert re.search(r"0\.857.*0\.6 to 0\.9.*3 missing scores \(3 function_error\)", str(run.gate()))
    assert [run.gate(ek.Gate(min_mean=floor)).exit_code for floor in (0.6, 0.9, 0.91)] == [0, 2, 1]
    assert scripted(None, lambda _: None, count=10, gate={"min_mean": 0}).exit_code == 2


def test_missing_scores_count_against_either_side():
    many = range(12)
    assert scripted(fell(0, to=None), nine).exit_code == 0
    assert scripted(nine, fell(*many, to=None)).exit_code == 2
    assert scripted(lambda n: None if n in many else 5, lambda _: 5).exit_code == 2
    assert scripted(nine, lambda n: None if n == 0 else 5).exit_code == 1
    assert scripted(nine, fell(*many, to="n/a"), gate={"min_mean": 9}).exit_code == 0


def test_cases_skipped_by_an_early_stop_are_no_failures_but_critical_ones_are_sampled():
    early = {"count": 300, "run": {"stop_early": True}}
    run = scripted(lambda _: 2, nine, gate={"min_mean": 8, "max_breaks": "any"}, **early)
    skipped = run.scores.query("status == 'not_run'")["case_id"].iloc[0]
    assert run.exit_code == 0
    run = scripted(lambda _: 2, fell(int(skipped[1:])), gate={"critical": skipped, "max_breaks": "any"}, **early)
    assert statuses(run)["critical"] == "failed"
    assert scripted(lambda _: 8, lambda n: 9 if n % 2 else None, **early).exit_code == 2


def test_one_lost_comparison_is_no_break(server):
    def respond(call):
        if call.model == "bot":
            return default(call)
        first = call.user.index("two |") < call.user.index("one |")
        return json.dumps({"reason": "r", "winner": "AB"[first == ("question 1" in call.user)]})

    server.respond = respond
    run = suite(scorers={"wins": {"type": "pairwise", "model": "grader"}}, gate=True).run()
    assert run.compare().regressions["case_id"].tolist() == ["c1"]
    assert statuses(run) == {"regression": "passed"}


def test_every_scorer_and_criterion_is_gated_unless_one_is_named(server):
    def respond(call):
        if (answer := call.block("answer")) is None:
            return default(call)
        rude = answer.startswith("two") and answer.endswith("question 1")
        return f'{{"facts": {verdict(9)}, "tone": {verdict(0 if rude else 9)}}}'

    server.respond = respond
    judge = {"type": "judge", "model": "grader", "criteria": {"facts": "true", "tone": "kind"}}
    scorers = {"short": {"type": "regex", "pattern": "question"}, "quality": judge}
    run = suite(scorers=scorers, gate=True).run()
    assert run.gate().checks.loc[0, ["scorer", "status"]].tolist() == ["quality.tone", "failed"]
    assert [run.gate(ek.Gate(scorer=name)).exit_code for name in ("quality", "quality.facts", "short")] == [1, 0, 0]


def test_a_cost_gate_needs_known_prices(server):
    server.respond = lambda call: completion("hi", usage=tokens(130, 13) if call.system == "two" else tokens(100, 10))
    scorers = {"greets": {"type": "regex", "pattern": "hi"}}
    run = suite(scorers=scorers, gate={"max_cost_rise": "20%"}).run()
    assert (run.exit_code, run.gate(ek.Gate(max_cost_rise=0.3)).exit_code) == (1, 0)
    assert "+30.0%, against a limit of +20%" in str(run.gate())
    variants = {"v1": {"model": "bot", "system": "one"}, "v2": {"model": "house-9b", "system": "one"}}
    unpriced = suite(scorers=scorers, variants=variants, gate={"max_cost_rise": 100}).run()
    assert unpriced.exit_code == 2
    assert "give its model a price" in str(unpriced.gate())


def test_a_latency_gate_decides_the_same_from_the_cache(server, clock):
    variants = {name: {"model": ek.Model("bot", price=PRICE), "system": name} for name in ("quick", "slow")}
    scorers = {"any": {"type": "regex", "pattern": "."}}
    server.respond = lambda call: clock.sleep(0.8 * (call.system == "slow")) or "hi"
    cold, warm = (suite(scorers=scorers, variants=variants, gate={"max_latency_rise": 0.1}).run() for _ in range(2))
    assert warm.calls["from_cache"].all()
    assert (cold.exit_code, str(cold.gate())) == (1, str(warm.gate()))


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"min_mean": 70}, "from 0 to 10"),
        ({"minmean": 7}, "Did you mean 'min_mean'"),
        ([{}, {"scorer": "qualty"}], "Did you mean 'quality'"),
        ({"accept": ["c1"]}, "give each case a reason"),
        ({"accept": {"c11": "why"}}, "no case has the id 'c11'"),
        ({"critical": {"tier": "gold"}}, "no column 'tier'"),
        ({"accept": {"tier=gold": "why"}}, "no column 'tier'"),
        ({"accept": {"input=gold": "why"}}, "no case is in the slice 'input=gold'"),
        ({"max_breaks": -1}, "a number of cases, such as 3, or the word any"),
        ({"margin": 0}, "greater than 0"),
        ("strict", "give true"),
    ],
)
def test_a_bad_rule_is_refused_before_any_call(server, gate, message):
    with pytest.raises(ek.EvalkitError, match=f"gate: .*{message}"):
        suite(gate=gate).run()
    assert not server.requests


def test_a_bare_gate_key_asks_for_the_standard_rules():
    path = write_suite()
    path.write_text(path.read_text() + "gate:\n")
    assert ek.Suite.from_yaml().run().gated


def logged(old, new):
    cases = [row | {"old": old, "new": text} for row, text in zip(questions(len(new)), new, strict=True)]
    cases[0]["case_id"] = "<b>@team|x"
    variants = {name: {"column": name} for name in ("old", "new")}
    scorers = {"ok": {"type": "regex", "pattern": "fine"}}
    return ek.Suite(**keys(cases=cases, variants=variants, scorers=scorers, gate=True)).run(out="out")


def test_model_text_is_inert_in_the_comment_and_junit():
    from markdown_it import MarkdownIt

    text = "a|b\n@team </details><img src=x>\n::error::x ##[group] [y](http://z) \x1b[1m\x00]]>\uffff"
    comment = logged("fine", [text, "fine"]).comment("https://example.org/a b)")
    assert not re.search(r"@team|##\[|^\s*::", comment, re.MULTILINE)
    page = MarkdownIt("commonmark").enable("table").render(comment).replace("\u200b", "")
    assert "<td>a|b @team &lt;/details&gt;&lt;img src=x&gt;" in page
    assert "<b>" not in page
    assert re.findall('href="(.*?)"', page) == ["https://example.org/a%20b%29"]
    assert "confirmed break" in cli("gate", "out", "--junit", "junit.xml", exits=1).stdout
    tests = ElementTree.parse("junit.xml").getroot()[0]
    assert (tests.get("tests"), tests.get("failures")) == ("3", "2")
    assert r"\u001b[1m\u0000]]>\uffff" in tests.findall("testcase")[-1].find("failure").text


@pytest.mark.parametrize(("text", "count"), [("x" * 200, 2000), ("雪*" * 2000, 100)], ids=["short", "long"])
def test_a_long_comment_is_cut_between_regressions(text, count):
    comment = logged(f"fine {text}", [text] * count).comment()
    assert len(comment.encode()) <= 65_536
    assert comment.startswith("<!-- evalkit ")
    assert "new is worse than old" in comment
    shown = comment.count("**Input:**")
    assert shown > 0
    assert f"Worst regressions ({shown} of {count})" in comment
    assert comment.count("<details>") == comment.count("</details>")


def test_seeded_trials_block_collapses_and_not_noise():
    def blocked(trials, **edit):
        return sum(gate_trials.trial(Path("trials"), seed, **edit).exit_code != 0 for seed in range(trials))

    assert blocked(10, flaky=10) <= 1
    assert blocked(3, collapsed=3) == blocked(3, refunds_change=-3, others_change=3) == 3


def test_the_decision_says_what_it_did_not_check():
    rules = {name: {"type": "contains", "value": "x", "when": {"input": "none"}} for name in ("typo", "other")}
    gate = [{"scorer": "quality", "critical": ["c3"]}, {"scorer": "typo", "min_mean": 0.9}]
    run = suite(scorers=keys()["scorers"] | rules, gate=gate).run(limit=2)
    for text in (repr(run.gate()), run.comment()):
        for note in ("no rule names them: other", "nothing to check in this run: typo", "not in this run: c3"):
            assert note in text
