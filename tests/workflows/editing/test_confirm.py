"""Tries keep off the held-out cases, and a confirmation decides on them."""

import pytest

import evalkit as ek

from helpers import questions, suite
from server import completion, default, error

WEAK = {"v1": {"model": "bot", "system": "weak"}}


@pytest.fixture(autouse=True)
def good_only_on_cases_that_the_prompt_names(server):
    def respond(call):
        if call.block("answer") is not None:
            return default(call)
        words, case = call.system.split(), "c" + call.user.split()[-1]
        is_good = (case in words or "wise" in words) and f"-{case}" not in words
        return f"{'fine' if is_good else 'BAD'}: {case}"

    server.respond = respond


def asked(server):
    return {"c" + call.user.split()[-1] for call in server.to("bot")}


@pytest.mark.page
def test_a_memorised_prompt_wins_its_try_and_is_not_confirmed(server):
    held = suite(120, variants=WEAK, holdout=0.3)
    visible = set(held.try_edit(system="look").run.cases["case_id"])
    memorised = held.try_edit(system=" ".join(sorted(visible)))
    assert (memorised.verdict, asked(server)) == ("better", visible)
    assert 75 < len(visible) < 95

    confirmed = held.confirm()
    assert (confirmed.verdict, confirmed.decision.pick) == ("inconclusive", None)
    assert confirmed.summary["n"][0] == 120 - len(visible)
    stored = ek.load(confirmed.run.folder)
    report = (stored.folder / "report.html").read_text("utf-8")
    assert repr(confirmed).startswith(stored.decision.sentence)
    for shown in (repr(confirmed), confirmed._repr_html_(), report):
        assert f"+7.00 on the cases you tuned on ({len(visible)}), 0.00 on the others" in shown
        assert "not confirmed" in shown
        assert "has been used once" in shown
        assert "holdout is too small" not in shown

    assert "Warning: quality: +7.00" in repr(confirmed)
    assert ek.history().best != "v3"
    assert "v3 has a higher mean" in repr(ek.history())

    held.try_edit(system="wise")
    real = held.confirm()
    assert (real.verdict, real.decision.pick) == ("better", "v4")
    assert "has been used 2 times" in repr(real)
    past = ek.history()
    assert past.best == "v4"
    assert list(past.versions["verdict"][2:]) == ["inconclusive", "better"]


def test_a_try_cannot_be_aimed_at_held_out_cases(server):
    cases = [case | {"split": "test" if n < 2 else "dev"} for n, case in enumerate(questions(6))]
    variants = {"v1": {"model": "bot", "system": "wise"}, "v2": {"model": "bot", "system": "wise -c0 -c3"}}
    held = suite(cases=cases, variants=variants, holdout={"split": "test"})
    held.run()
    server.requests.clear()
    assert list(held.try_edit(system="wise too", only="regressions").run.cases["case_id"]) == ["c3"]
    assert list(held.try_edit(system="wise too", only=["c1", "c2"]).run.cases["case_id"]) == ["c2"]
    with pytest.raises(ek.EvalkitError, match="held out, so only confirm"):
        held.try_edit(system="wise too", only={"split": "test"})
    assert asked(server) == {"c2", "c3"}
    assert "The holdout is too small to say much: it has 2 cases" in repr(held.confirm())


def test_blame_keeps_off_the_held_out_cases(server):
    cases = [case | {"split": "test" if n < 2 else "dev"} for n, case in enumerate(questions(6))]
    variants = {"v1": {"model": "bot", "system": "wise"}, "v2": {"model": "bot", "system": "wise\n-c0 -c3"}}
    blame = suite(cases=cases, variants=variants, holdout={"split": "test"}).blame()
    assert asked(server) == set(blame.run.cases["case_id"]) == {"c2", "c3", "c4", "c5"}
    assert "Blame leaves out 2 held-out cases" in repr(blame.run)


def test_blame_can_give_the_gate_every_case():
    cases = [case | {"split": "test" if n < 2 else "dev"} for n, case in enumerate(questions(8))]
    variants = {"v1": {"model": "bot", "system": "wise"}, "v2": {"model": "bot", "system": "wise\n-c0"}}
    run = suite(cases=cases, variants=variants, holdout={"split": "test"}, gate=True).blame(with_holdout=True).run
    assert run.exit_code == 1
    assert "blame does not search the 2 held-out cases" in run.comment().replace("\\", "")
    assert "c0" not in set(run.calls.query("purpose == 'blame'")["case_id"])


def test_a_rescored_confirmation_still_decides_on_the_holdout():
    held = suite(40, variants=WEAK, holdout=0.3)
    visible = held.try_edit(system="look").run.cases["case_id"]
    held.try_edit(system=" ".join(visible))
    rescored = held.confirm().run.rescore({"again": {"type": "judge", "model": "grader"}})
    assert rescored.decision.advice == "no_harm_found"
    assert rescored.compare().summary["n"][0] == 40 - len(visible)


def test_the_gate_holds_a_try_and_a_confirmation_for_a_visible_case():
    cases = [case | {"split": "test" if n < 20 else "dev"} for n, case in enumerate(questions(30))]
    gated = suite(cases=cases, variants=WEAK, holdout={"split": "test"}, gate={"critical": ["c25"]})
    for result in (gated.try_edit(system="wise -c25"), gated.confirm()):
        assert result.verdict == "better"
        assert repr(result).startswith("Hold v2: it fails 1 critical case")
        assert "Gate failed." in repr(result)


def test_a_loss_that_only_all_the_cases_prove_holds_a_confirmation(server):
    cases = [case | {"split": "test" if n < 8 else "dev"} for n, case in enumerate(questions(30))]

    def a_little_worse_on_the_visible(case, output):
        return 8 if output.startswith("BAD") and case["split"] == "dev" else 9

    scorers = {"quality": {"type": "function", "function": a_little_worse_on_the_visible, "scale": [0, 10]}}
    variants = {"v1": {"model": "bot", "system": "wise"}, "v2": {"model": "bot", "system": "weak"}}
    confirmed = suite(cases=cases, variants=variants, scorers=scorers, holdout={"split": "test"}).confirm("v2")
    assert confirmed.verdict == "inconclusive"
    assert confirmed.decision.sentence.startswith("Hold v2: it is worse than v1 on quality over all the cases")


def test_a_try_in_which_nothing_was_scored_does_not_count(server):
    working = server.respond
    suite(6).try_edit(system="first")
    server.respond = lambda call: error(400) if call.system == "second" else working(call)
    assert "does not count as a try" in repr(suite(6).try_edit(system="second"))
    assert suite(6).confirm().version == "v3"
    third = suite(6).try_edit(system="third")
    assert (third.version, third.tries, third.previous.decision.baseline) == ("v4", 2, "v3")


def test_a_confirmation_that_was_cut_short_resumes_whatever_ran_since(server):
    held = suite(12, variants=WEAK, holdout=0.3)
    held.try_edit(system="wise")
    server.requests.clear()
    assert held.confirm("v2", budget_usd=0.018).run.status == "partial"
    paid = len(server.to("bot"))
    assert 0 < paid < 24
    held.run()
    held.try_edit(system="other")
    server.requests.clear()
    assert "has been used once" in repr(held.confirm("v2"))
    assert len(server.to("bot")) == 24 - paid


def test_a_confirmation_calls_the_suites_python_tools(server):
    ran = []

    def look_up() -> str:
        ran.append(True)
        return "found"

    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    server.respond = lambda asked: "done" if asked.user == "found" else completion(None, tool_calls=[call])
    variants = {"v1": ek.Prompt(model="bot", tools=[look_up], max_steps=2)}
    agent = suite(2, variants=variants, scorers={"done": {"type": "equals", "value": "done"}})
    agent.try_edit(system="Look it up.")
    ran.clear()
    assert list(agent.confirm().run.scores["score"]) == [1] * 4
    assert len(ran) == 4


def test_a_holdout_that_is_younger_than_the_tries_says_so():
    cases = [case | {"split": "test" if n < 8 else "dev"} for n, case in enumerate(questions(12))]
    suite(cases=cases, variants=WEAK).try_edit(system="wise", only=[f"c{n}" for n in range(3, 12)])
    held = suite(cases=cases, variants=WEAK, holdout={"split": "test"})
    with pytest.raises(ek.EvalkitError, match="no case has the id 'c3'"):
        held.try_edit(system="wise too").previous.case("c3")
    confirmed = held.confirm()
    assert confirmed.verdict == "better"
    assert "Earlier tries ran 5 of the 8 held-out cases" in repr(confirmed)
    assert "no try has seen" not in repr(confirmed)


def test_the_patterns_of_a_try_and_of_a_confirmation_keep_off_the_held_out_cases():
    cases = [case | {"split": "test" if n < 2 else "dev"} for n, case in enumerate(questions(6))]
    held = suite(cases=cases, variants=WEAK, holdout={"split": "test"})
    for result in (held.try_edit(system="still weak"), held.confirm()):
        assert set(result.run.patterns().summary["case_ids"].explode().dropna()) == {"c2", "c3", "c4", "c5"}


def test_a_gain_on_a_few_chosen_cases_is_no_advice_to_ship():
    weak = suite(20, variants=WEAK)
    look = weak.try_edit(system="wise", only=[f"c{n}" for n in range(10)])
    assert (look.verdict, look.decision.advice, look.run.exit_code) == ("better", "unsure", 0)
    assert "the others were not run" in ek.load(look.run.folder).decision.sentence
    assert weak.try_edit(system="wise").decision.advice == "ship"


def test_a_holdout_that_agrees_but_is_small_is_not_blamed_on_overfitting():
    cases = [case | {"split": "test" if n < 2 else "dev"} for n, case in enumerate(questions(20))]
    held = suite(cases=cases, variants=WEAK, holdout={"split": "test"})
    held.try_edit(system="wise")
    confirmed = held.confirm()
    assert "moved the same way, but are too few" in repr(confirmed)
    assert ek.history().best == confirmed.version
    assert "2 held out of 20 cases" in confirmed.run.report(brief=True).read_text("utf-8")


def test_select_keeps_off_the_held_out_cases():
    cases = [case | {"split": "test" if n < 2 else "dev"} for n, case in enumerate(questions(6))]
    variants = {"v1": {"model": "bot", "system": "wise"}, "v2": {"model": "bot", "system": "wise -c0 -c3"}}
    assert ek.select(suite(cases=cases, variants=variants, holdout={"split": "test"}).run(), size=1).ids == ["c3"]
