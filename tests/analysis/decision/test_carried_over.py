"""What a run knew against an edit still counts when its answers are scored again, or set beside another run's."""

import pytest

import evalkit as ek

from helpers import cli, suite
from server import completion, default

KIND, BRIEF = ek.Contains(value="kind"), ek.Length(max=8)


def two_sided(new, scorers, **changes):
    cases = [{"input": f"question {n}", "old": "rude", "new": new} for n in range(30)]
    variants = {name: {"column": name} for name in ("old", "new")}
    return suite(cases=cases, variants=variants, scorers=scorers, **changes)


def one_sided(answer, scorers, count=30, **changes):
    cases = [{"case_id": f"c{n}", "input": f"question {n}", "response": answer} for n in range(count)]
    return suite(cases=cases, variants={"bot": {"column": "response"}}, scorers=scorers, **changes)


def test_a_hold_stands_until_its_scorer_is_run_again():
    held = two_sided("kind but far too long", {"kind": KIND, "brief": BRIEF}).run()
    assert held.decision.advice == "hold"
    again = held.rescore({"kind": KIND})
    sentence = "Not sure about new: it was held for brief, which is not checked here."
    assert again.decision.sentence == sentence
    assert "held for brief, which is not checked here" in ek.load(again.folder).report(redact=True).read_text("utf-8")
    assert again.rescore({"warm": KIND}).decision.sentence == sentence
    assert again.rescore({"kind": KIND, "brief": ek.Length(max=99)}).decision.advice == "ship"


def test_a_mended_scorer_may_have_a_new_name():
    held = two_sided("kind but far too long", {"kind": KIND, "brief": BRIEF}).run()
    assert held.rescore({"kind": KIND, "mended": ek.Length(max=99)}).decision.advice == "ship"


def test_a_hold_by_a_rule_of_the_gate_stands_though_a_rescored_run_has_no_gate():
    scorers = {"kind": KIND, "warm": ek.Contains(value="warm")}
    held = two_sided("kind", scorers, gate={"scorer": "warm", "min_mean": 0.5}).run()
    assert "it was held for min_mean" in held.rescore(scorers).decision.sentence


def test_a_warning_about_the_answers_survives_rescoring(server):
    server.respond = lambda call: completion(call.system) | {"model": f"bot-{len(call.system)}"}
    variants = {"v1": {"model": "bot", "system": "rude"}, "v2": {"model": "bot", "system": "so kind"}}
    mixed = suite(30, variants=variants, scorers={"kind": KIND}).run()
    assert mixed.decision.advice == "unsure"
    assert mixed.rescore({"kind": KIND}).decision.sentence == mixed.decision.sentence


def test_a_warning_about_the_old_judge_does_not(server):
    def respond(call):
        snapshot = "grader-a" if "rude" in str(call.body) else "grader-b"
        return default(call) if call.model != "grader" else completion(default(call)) | {"model": snapshot}

    server.respond = respond
    mixed = two_sided("kind", {"quality": ek.Judge(model="grader")}).run()
    assert "'grader' was answered by" in mixed.decision.warnings[0]
    assert mixed.rescore({"kind": KIND}).decision.advice == "ship"


def test_a_quick_look_is_no_ground_for_shipping_beside_another_run():
    old, new = one_sided("rude", {"kind": KIND}).run(), one_sided("kind", {"kind": KIND})
    assert ek.compare(old, new.run()).decision.advice == "ship"
    assert ek.compare(old, new.run(limit=10)).decision.advice == "unsure"


@pytest.mark.parametrize("gate", [True, {"scorer": "brief"}])
def test_a_later_run_cannot_pass_by_leaving_out_a_gated_scorer(gate):
    old = one_sided("rude", {"kind": KIND, "brief": BRIEF}, gate=gate).run()
    new = one_sided("kind but far too long", {"kind": KIND}).run()
    assert "brief" in cli("gate", old.folder, new.folder, exits=2).stdout.splitlines()[0]
