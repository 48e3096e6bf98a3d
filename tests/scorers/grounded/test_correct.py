"""Self-correction, and what the report says of it, over loopback."""

import itertools

import pytest
from verifier import SOURCE, script

import evalkit as ek

from browser import opened
from helpers import kinds, suite
from server import PRICE, error, verdict

FACTS = {"type": "grounded", "model": "grader"}
GOOD, WRONG, MOON, MARS = "A label costs $6.", "A label costs $9.", "We ship to the moon.", "We ship to Mars."
GIFTS, REFUSAL = "Gifts get store credit.", "I do not have that information."
DEAR = {"input": 20, "output": 80}


def correcting(answers, scorers=None, **keys):
    models = {name: {"model": name, "price": PRICE, "max_tokens": 200} for name in ("bot", "grader", "judge")}
    return suite(
        cases=[{"case_id": asked, "input": asked, "context": SOURCE} for asked in answers],
        models=models | {"premium": {"model": "premium", "price": DEAR, "max_tokens": 200}},
        variants={
            "plain": {"model": "bot"},
            "checked": {"correct": "plain", "check": "facts", "model": "premium"} | keys,
        },
        scorers=(scorers or {}) | {"facts": FACTS},
    )


def check(server, answer, rewrites, **keys):
    server.respond = script(rewrites=rewrites)
    return ek.Grounded(model="grader").check(answer, context=SOURCE, corrector="premium", **keys)


def test_the_corrector_is_paid_only_for_failed_answers_and_every_round_is_stored(server):
    answers = {"a": GOOD, "b": f"{GIFTS} {WRONG}"}
    server.respond = script(answers, {answers["b"]: f"{GIFTS} {GOOD}"})
    run = correcting(answers).run()
    assert list(run.outputs["output"][run.outputs["variant"] == "checked"]) == [GOOD, f"{GIFTS} {GOOD}"]
    (call,) = server.to("premium")
    assert WRONG in call.block("failed-claims")
    assert GIFTS not in call.block("failed-claims")
    assert call.block("sources") == SOURCE
    assert (len(server.to("bot")), len(server.to("grader"))) == (2, 3)  # Nothing is paid for twice.
    assert run.rounds[["case_id", "round", "kept"]].values.tolist() == [["a", 0, True], ["b", 0, False], ["b", 1, True]]
    own = run.claims[run.claims["scorer"].isna() & (run.claims["case_id"] == "b")]
    assert list(own["verdict"]) == ["supported", "contradicted", "supported", "supported"]
    served = run.calls[run.calls["scorer"].isna() & (run.calls["variant"] == "checked")]
    added = served[served["stage"] != "generate"]
    assert sorted(added["stage"]) == ["correct", "verify", "verify", "verify"]
    assert run.corrections["added_usd"][0] == pytest.approx(added["cost_usd"].sum() / 2)
    assert run.outputs["latency_s"][run.outputs["variant"] == "checked"].sum() == pytest.approx(
        served["latency_s"].sum()
    )
    page = run.report().read_text(encoding="utf-8")
    assert "The only scorer is the verifier that guided" in page
    premium = (served["input_tokens"].sum() * 20 + served["output_tokens"].sum() * 80) / 1e6
    assert f"a saving of {1 - served['cost_usd'].sum() / premium:.0%}" in page


def test_the_best_draft_is_kept_and_what_still_fails_is_said(server):
    drafts = [f"{WRONG} {MOON}", f"{GOOD} {MOON}", f"{WRONG} {MARS}", f"{WRONG} {MOON} {MARS}"]
    checked = check(server, drafts[0], dict(itertools.pairwise(drafts)))
    assert len(server.to("premium")) == 3
    assert list(checked.rounds["kept"]) == [False, True, False, False]
    assert checked.text == f"{drafts[1]}\n\nCould not be verified: “{MOON}”"
    assert checked.unverified == [MOON]
    assert ek.Grounded(model="grader").check(checked.text, context=SOURCE).score == checked.score


def test_deleting_what_was_supported_is_no_correction(server):
    answer = f"{GIFTS} {GOOD} {MOON}"
    checked = check(server, answer, {answer: REFUSAL}, caveat=False)
    assert (checked.text, checked.corrected) == (answer, False)


def test_a_corrector_that_repeats_itself_is_asked_once(server):
    assert len(check(server, MOON, {MOON: MOON}).rounds) == 2
    assert len(server.requests) == 2


def test_a_corrector_that_copies_the_draft_is_asked_to_answer_without_it(server):
    scripted = script()
    server.respond = lambda call: call.block("answer") or GOOD if call.model == "premium" else scripted(call)
    checked = ek.Grounded(model="grader").check(WRONG, context=SOURCE, question="A label?", corrector="premium")
    assert list(checked.rounds["output"]) == [WRONG, WRONG, GOOD]
    assert checked.text == GOOD
    assert WRONG not in server.to("premium")[-1].user


def test_an_answer_that_passes_only_by_its_caveat_is_not_counted_as_fixed(server):
    scripted = script({"a": MOON})
    server.respond = lambda call: MOON if call.model == "premium" else scripted(call)
    run = correcting(["a"], {"hedges": {"type": "regex", "pattern": "not be verified"}}).run()
    assert run.corrections[["fixed", "caveated", "still_failing"]].values.tolist() == [[0, 1, 0], [0, 0, 1]]
    assert len(server.to("premium")) == 2
    assert "alone let 1 pass" in repr(run)


def test_a_failed_round_keeps_the_draft_and_a_failed_first_check_is_an_error(server):
    answers = {"a": WRONG, "b": MOON}
    scripted = script(answers, {WRONG: error(400)})
    server.respond = lambda call: "Fine!" if MOON in (call.block("claims") or "") else scripted(call)
    run = correcting(answers).run()
    outputs = run.outputs[run.outputs["variant"] == "checked"]
    assert kinds(outputs) == [None, "judge_unparseable"]
    assert outputs["output"].iloc[0].startswith(f"{WRONG}\n\nCould not be verified")
    assert list(run.rounds["error"].notna()) == [False, True]
    assert "1 correction round of" in run.report().read_text(encoding="utf-8")


def test_fixed_broken_and_refusals_are_counted_and_shown(server):
    markup = "Write <img src=x onerror=alert(1)> on it."
    answers = {"kept": GOOD, "fixed": WRONG, "broken": f"{GIFTS} {MARS}", "refused": markup}
    scripted = script(answers, {WRONG: GOOD, answers["broken"]: GIFTS, markup: REFUSAL})
    liked = (GOOD, answers["broken"])
    server.respond = lambda c: verdict(9 if c.block("answer") in liked else 2) if c.model == "judge" else scripted(c)
    run = correcting(answers, {"quality": {"type": "judge", "model": "judge"}}).run()
    assert run.corrections[["scorer", "independent", "fixed", "broken", "refusals"]].values.tolist() == [
        ["quality", True, 1, 1, 1],
        ["facts", False, 2, 0, 1],
    ]
    with opened(run.report(), "#claims") as page:
        assert "The only scorer" not in page.inner_text("body")
        assert sorted(page.locator("#claims mark.claim-unverifiable").all_text_contents()) == [MARS, markup]
        assert page.locator("#claims .card:has(mark.claim-contradicted) q").all_text_contents() == [GOOD]
        card = page.locator("#corrections .card", has_text="fixed on quality")
        assert (card.locator("del").inner_text(), card.locator("ins").inner_text()) == ("9", "6")
        assert "spoiled on quality" in page.locator("#corrections .card").first.inner_text()
    hidden = run.report("redacted.html", redact=True).read_text(encoding="utf-8")
    assert "label costs" not in hidden
    assert "to Mars" not in hidden


def test_the_budget_holds_every_round_so_no_answer_is_left_half_done(server):
    answers = {f"q{n}": f"We sell {n} moons." for n in range(12)}
    scripted = script(answers)
    server.respond = lambda call: call.block("answer") + " More." if call.model == "premium" else scripted(call)
    planned = correcting(answers)
    assert {"generate", "verify", "correct"} == set(planned.estimate().stages["stage"])
    run = planned.run(budget_usd=0.35)
    assert run.status == "partial"
    assert 0 < server.billed <= 0.35
    assert set(run.rounds.groupby("case_id").size()) == {4}
    assert set(run.calls["case_id"]) == set(run.rounds["case_id"])


def test_any_variant_can_be_wrapped_in_place(server):
    server.respond = script(rewrites={WRONG: GOOD})
    wrapped = ek.Correct(correct=lambda case: {"output": WRONG, "context": SOURCE}, check=ek.Grounded(model="grader"))
    run = suite(1, variants={"checked": wrapped}, scorers={"six": {"type": "regex", "pattern": "6"}}).run()
    assert list(run.outputs["output"]) == [GOOD]
    assert list(run.corrections["fixed"]) == [1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"correct": "plane"}, "Did you mean 'plain'"),
        ({"correct": "checked"}, "circle"),
        ({"check": {"type": "regex", "pattern": "x"}}, "must be a grounded scorer"),
        ({"model": "local"}, "cannot write"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(ek.EvalkitError, match=f"variants.checked: .*{message}"):
        correcting(["a"], **keys).estimate()


def test_tags_that_the_corrector_echoes_do_not_reach_the_answer(server):
    scripted = script()
    server.respond = lambda c: f"<answer-0a1b2c3d>\n{GOOD}</answer-0a1b2c3d>" if c.model == "premium" else scripted(c)
    assert ek.Grounded(model="grader").check(WRONG, context=SOURCE, corrector="premium").text == GOOD


def test_rescoring_keeps_the_rounds_and_their_claims(server):
    server.respond = script({"a": WRONG}, {WRONG: GOOD})
    run = correcting({"a": WRONG}).run()
    again = run.rescore({"short": ek.Length(max=99)})
    assert len(again.rounds) == len(run.rounds) == 2
    assert list(again.claims["verdict"]) == ["contradicted", "supported"]


def test_the_rounds_of_every_turn_are_stored_counted_and_shown(server):
    corrections = script(rewrites={WRONG: GOOD, MOON: REFUSAL})
    answers = {"a": WRONG, "b": GOOD, "c": MOON}

    def respond(call):
        asked = call.body["messages"][-1]["content"]
        return answers.get(asked[-1], GIFTS) if call.body["model"] == "bot" else corrections(call)

    server.respond = respond
    run = suite(
        cases=[{"case_id": asked, "input": asked, "context": SOURCE, "turns": ["And gifts?"]} for asked in answers],
        variants={"plain": {"model": "bot"}, "checked": {"correct": "plain", "check": "facts", "model": "grader"}},
        scorers={"facts": FACTS},
    ).run()
    drafts = ek.load(run.folder).rounds.query("case_id == 'a'")[["turn", "round", "output", "kept"]]
    assert drafts.values.tolist() == [[1, 0, WRONG, False], [1, 1, GOOD, True], [2, 0, GIFTS, True]]
    assert run.corrections[["answers", "rewritten", "fixed", "refusals", "caveated"]].values.tolist() == [
        [3, 2, 1, 1, 0]
    ]
    page = run.report().read_text(encoding="utf-8")
    assert (page.count("</a> turn 1"), page.count("</a> turn 2")) == (2, 0)
    assert "Added to the answer" not in page
