"""What judges and `grounded` make of the baseline's prompt, the presets, and criteria that do not apply."""

import json
from typing import get_args

import pytest
from verifier import verify

import evalkit as ek
from evalkit.core.rubrics import Preset

from helpers import ROOT, kinds, logged, questions, suite
from server import default, verdict

OLD = "The support number is 555 0100.\nCall the user {{ name }}."
NEW = f"{OLD}\nRefunds take 3 days."
CASES = [
    case | {"name": name, "rubric": f"Mind {name}"} for case, name in zip(questions(2), ["Ann", "Bo"], strict=True)
]


def edit(scorer, cases=CASES):
    variants = {"v1": {"model": "bot", "system": OLD}, "v2": {"model": "bot", "system": NEW}}
    return suite(cases=cases, variants=variants, scorers={"quality": {"model": "grader"} | scorer}).run()


def test_both_sides_share_one_system_message_and_only_the_edit_shows_its_new_sentences(server):
    edit({"type": "judge", "examples": [{"case_id": "c0", "output": "An example", "score": 3}]})
    calls = server.to("grader")
    [system] = {call.system for call in calls}
    assert "555 0100" in system
    assert "{{" not in system
    assert {call.block("prompt") for call in calls} == {"Call the user Ann.", "Call the user Bo."}
    for call in calls:
        assert call.block("new-sentences") == ("Refunds take 3 days." if "Refunds" in call.block("answer") else None)


def test_an_answer_that_the_edit_left_alone_is_judged_once(server):
    server.respond = lambda call: "Hello." if call.model == "bot" else default(call)
    edit({"type": "judge"})
    assert len(server.to("grader")) == len(CASES)


def test_a_pairwise_judge_sees_the_new_sentences_beside_the_edits_answer(server):
    server.respond = lambda call: '{"winner": "tie"}' if call.model == "grader" else default(call)
    edit({"type": "pairwise"})
    assert len({call.system for call in server.to("grader")}) == 1
    for call in server.to("grader"):
        for slot in "ab":
            assert bool(call.block(f"new-sentences-{slot}")) == ("Refunds" in call.block(f"answer-{slot}"))


@pytest.mark.parametrize("kind", ["judge", "grounded"])
def test_sees_prompt_false_shows_nothing_of_it(server, kind):
    judge = verify if kind == "grounded" else default
    server.respond = lambda call: "Refunds are slow." if call.model == "bot" else judge(call)
    edit({"type": kind, "sees_prompt": False})
    assert not any(text in json.dumps(call.body) for call in server.to("grader") for text in ("555", "3 days"))


@pytest.mark.parametrize("context", [None, "We sell pans."])
def test_grounded_takes_the_baselines_facts_and_says_which_rest_on_the_edit_alone(server, context):
    def respond(call):
        if call.model == "grader":
            return verify(call)
        return "The support number is 555 0100." + (" Refunds take 3 days." if "Refunds" in call.system else "")

    server.respond = respond
    run = edit({"type": "grounded"}, [case | {"name": "Ann", "context": context} for case in questions(8)])
    assert set(run.claims["verdict"]) == {"supported"}
    assert set(run.claims["source"]) == {"prompt", "the edit's new sentences"}
    assert run.decision.sentence == "Not sure about v2: claims in 8 cases rest on the edit's new sentences alone."
    assert run.decision.exit_code == 0


@pytest.mark.parametrize("preset", get_args(Preset))
def test_a_preset_is_put_on_the_judges_scale_and_the_users_rubric_adds_to_it(server, preset):
    server.respond = lambda call: verdict(4)
    logged(["x"], {"quality": ek.Judge(model="grader", preset=preset, rubric="Mind pans.", scale=(1, 5))})
    assert all(text in server.requests[0].system for text in ("Judge only", "\n1: ", "\n3: ", "\n5: ", "Mind pans."))


def test_an_unknown_preset_is_refused_with_the_known_ones():
    with pytest.raises(ek.EvalkitError, match=r"preset.*'correctness'"):
        ek.Judge(model="grader", preset="kindness")


def test_a_criterion_may_not_apply_but_the_judge_must_say_so(server):
    empathy = {"a": {"score": None}, "b": {"score": "N/A"}, "c": {"reason": "It forgot the score."}}
    server.respond = lambda call: json.dumps({"right": {"score": 9}, "empathy": empathy[call.block("answer")]})
    run = logged([*empathy], {"q": ek.Judge(model="grader", criteria={"right": "Right?", "empathy": "Kind?"})})
    assert run.scores["status"].tolist() == ["ok", "not_applicable"] * 2 + ["error"] * 2
    assert kinds(run.scores)[-1] == "judge_invalid"


@pytest.mark.parametrize("preset", get_args(Preset))
def test_the_manual_prints_each_preset_as_it_is_sent(server, preset):
    logged(["x"], {"quality": ek.Judge(model="grader", preset=preset)})
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").rglob("*.md"))
    assert manual.split(f"**`{preset}`**\n\n```text\n")[1].split("\n```")[0] in server.requests[0].system
