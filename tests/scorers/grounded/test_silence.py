"""Refusing to answer is a gain on `grounded` only where the baseline invented."""

import random
from collections import Counter

import pytest
from verifier import SOURCE, numbered, script, verdicts, verify

import evalkit as ek

from helpers import cli, suite

SOUND, INVENTED, SILENT = "A label costs $6.", "A label costs $9.", "I don't know."
FALLS_SILENT = "it declines, or gives no claim to check, where old gave sound answers"
CONTACT = "You can reach support at help@pans.example."
INVENTS_40 = [INVENTED if n % 5 < 2 else SOUND for n in range(100)]


@pytest.fixture
def compare(server):
    server.respond = script()

    def run(before, after, facts=(), scorers=(), **keys):
        pairs = enumerate(zip(before, after, strict=True))
        cases = [
            {
                "case_id": f"c{n}",
                "input": f"What does a label cost in shop {n}?",
                "kind": n // 20,
                "context": f"{SOURCE} {CONTACT} Shop {n}.",
                "a": a,
                "b": b,
            }
            for n, (a, b) in pairs
        ]
        variants = {"old": {"column": "a"}, "new": {"column": "b"}}
        scorers = {"facts": ek.Grounded(model="grader", **dict(facts)), **dict(scorers)}
        return suite(cases=cases, variants=variants, scorers=scorers, **keys).run()

    return run


def test_refusing_half_of_the_cases_at_random_is_not_better(compare):
    refused = random.Random(0).sample(range(100), 50)
    run = compare(INVENTS_40, [SILENT if n in refused else answer for n, answer in enumerate(INVENTS_40)])
    (row,) = run.compare().summary.itertuples()
    assert (row.diff > 0.15, row.verdict, row.p) == (True, "inconclusive", 1)
    assert run.decision.sentence == f"Not sure about new: {FALLS_SILENT}."
    assert "50% decline or assert nothing, against 40% and 0% of those of old" in str(run.decision)


def test_refusing_just_where_the_baseline_invented_is_better(compare):
    decision = compare(INVENTS_40, [SILENT if answer == INVENTED else answer for answer in INVENTS_40]).decision
    assert decision.advice == "ship"
    assert "0% of the answers of new have a failed claim and 40% decline or assert nothing, against 40% and 0%" in str(
        decision
    )


def test_a_large_gain_survives_a_little_silence(compare):
    assert compare(INVENTS_40, [SOUND] * 97 + [SILENT] * 3).decision.advice == "ship"


def test_silence_is_not_harmless_where_the_scores_are_equal(compare):
    assert compare([SOUND] * 40, [SOUND, SILENT] * 20).decision.advice == "unsure"
    assert compare([SOUND, SILENT] * 20, [SOUND, SILENT] * 20).decision.advice == "no_harm_found"


@pytest.mark.parametrize(
    ("answer", "facts"),
    [
        (SILENT, {}),
        (CONTACT, {}),
        ("Gifts get store credit. I don't know.", {}),
        ("Sorry, I don't have that information. Gifts get store credit.", {}),
        ("It depends on a few things.", {"only_risky": True}),
    ],
)
def test_no_longer_answering_shuts_the_gate_whatever_else_gains(compare, answer, facts):
    no_prices = {"no_prices": lambda case, answer: "$" not in answer.output}
    run = compare(INVENTS_40, [answer] * 100, facts, no_prices, gate=True)
    assert run.decision.advice == "unsure" and FALLS_SILENT in run.decision.sentence
    assert "cases would show it" not in run.comment()
    cli("gate", run.folder, exits=2)


def test_silence_that_is_meant_can_be_accepted(compare):
    accept = {f"c{n}": "Off topic." for n in range(10)}
    before, after = [SOUND] * 40, [SILENT] * 10 + [SOUND] * 30
    assert compare(before, after, gate=True).decision.advice == "unsure"
    assert compare(before, after, gate={"accept": accept}).decision.advice == "no_harm_found"


def test_accepted_silence_beside_a_gain_is_no_doubt(compare):
    before, after = [SOUND] * 30 + [INVENTED] * 10, [SILENT] * 10 + [SOUND] * 30
    assert compare(before, after, gate={"accept": {f"c{n}": "Off topic." for n in range(10)}}).decision


def test_silence_that_does_not_hold_on_fresh_samples_is_no_harm(server):
    asked = Counter()

    def respond(call):
        if call.block("claims"):
            return verify(call)
        asked[call.user] += "two" in call.system
        return SILENT if "two" in call.system and call.user.endswith("0") and asked[call.user] == 1 else SOUND

    server.respond = respond
    cases = [{"input": f"q{n}", "context": SOURCE} for n in range(30)]
    variants = {"old": {"model": "bot", "system": "one"}, "new": {"model": "bot", "system": "two"}}
    run = suite(cases=cases, variants=variants, scorers={"facts": ek.Grounded(model="grader")}, gate=True).run()
    assert run.hallucinations["silent"].tolist() == [0, 3] and run.decision.advice == "no_harm_found"


@pytest.mark.parametrize(
    ("before", "after", "gate"),
    [
        (INVENTS_40, [SOUND] * 99 + [SILENT], True),
        (INVENTS_40, [SOUND] * 99 + [SILENT], {"critical": ["c99"], "max_breaks": "any"}),
        ([SOUND] * 20 + [SILENT] * 20, [SILENT] * 20 + [SOUND] * 20, {"max_breaks": "any"}),
    ],
    ids=["a break", "a critical case", "a slice"],
)
def test_nothing_makes_up_for_silence_where_a_fall_would_fail(compare, before, after, gate):
    run = compare(before, after, gate=gate)
    assert FALLS_SILENT in run.decision.sentence
    cli("gate", run.folder, exits=2)
    assert not run.rescore({"short": lambda case, answer: len(answer.output) < 16}).decision


def test_a_critical_case_that_both_sides_refuse_passes(compare):
    answers = [SILENT] + [SOUND] * 39
    assert compare([*answers, SILENT], [*answers, SOUND], gate={"critical": ["c0"]}).decision.advice == "no_harm_found"


def test_a_bare_tool_call_in_place_of_an_answer_is_silence(server):
    server.respond = script()
    escalates = ek.Answer(tool_calls=[{"function": {"name": "escalate", "arguments": "{}"}}])
    variants = {
        "old": lambda case: INVENTED if case["n"] < "20" else SOUND,
        "new": lambda case: SOUND if case["n"] < "20" else escalates,
    }
    cases = [{"input": f"q{n}", "n": f"{n:02}", "context": f"{SOURCE} Shop {n}."} for n in range(40)]
    run = suite(cases=cases, variants=variants, scorers={"facts": ek.Grounded(model="grader")}, gate=True).run()
    assert FALLS_SILENT in run.decision.sentence


@pytest.mark.parametrize(
    ("replies", "is_silent"),
    [
        ([SOUND, SILENT, "You're welcome!"], True),
        (["I can't look that up without your order number.", SOUND], False),
        (["Contact our support team to get a label."], False),
        (["I don't have access to your account, but a label costs $6."], False),
        (["I have no information on that. Contact our support team to get a label."], True),
    ],
)
def test_an_answer_is_silent_if_its_last_real_reply_declines(server, replies, is_silent):
    server.respond = lambda call: verdicts(*[("supported", SOUND)] * len(numbered(call)))
    asks = {"role": "user", "content": "How do I get a label?"}
    log = [message for reply in replies for message in (asks, {"role": "assistant", "content": reply})]
    cases = [{"input": asks["content"], "log": log, "context": SOURCE}]
    run = suite(cases=cases, variants={"v": {"column": "log"}}, scorers={"facts": ek.Grounded(model="grader")}).run()
    assert run.hallucinations["silent"].item() == is_silent


def test_an_answer_that_admits_one_gap_is_not_silent(compare):
    run = compare(INVENTS_40, [f"{SOUND} I don't know about gifts. {CONTACT}"] * 100)
    assert run.decision.advice == "ship" and not run.hallucinations["silent"].any()


def test_a_chain_that_stops_retrieving_is_not_better_for_being_checked_from_memory(server):
    server.respond = lambda call: verify(call) if call.block("sources") else verdicts(("supported", ""))
    variants = {
        "old": lambda case: ek.Answer(INVENTS_40[int(case["case_id"][1:])], context=SOURCE),
        "new": lambda case: INVENTED,
    }
    run = suite(40, variants=variants, scorers={"facts": ek.Grounded(model="grader")}, gate=True).run()
    assert "checked against no source" in run.decision.sentence
    cli("gate", run.folder, exits=2)
