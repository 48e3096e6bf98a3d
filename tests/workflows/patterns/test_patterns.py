"""Failing cases, grouped by what went wrong."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import evalkit as ek
from evalkit.report.redaction import redacted as redacted_copy
from evalkit.report.sections.patterns import main_patterns

from browser import opened
from helpers import cli, logged, reference, suite, write_suite
from server import PRICE, error, verdict

THINGS = ["kettle", "lamp", "sofa", "tent", "drill", "scarf", "router"]
POLICY = [
    "The answer omits the 30-day refund policy for the {}.",
    "It never mentions the refund policy, though the {} can be returned.",
    "The response leaves out the refund policy that covers the {}.",
]
RUDE = ["The tone is rude and dismissive about the {}.", "The reply has a curt, rude tone."]
INVENTED = ["The answer invents a tracking number for the {}.", "It gives an invented tracking number."]
STRAYS = ["Written in French.", "Stops halfway through a sentence."]


def judged(number, variant):
    """v2 brings the policy problem to 25 cases and cures 6 rude ones. Both invent numbers in 5."""
    wordings = None
    if number < 25:
        wordings = POLICY if variant == "two" else None
    elif number < 31:
        wordings = RUDE if variant == "one" else None
    elif number < 36:
        wordings = INVENTED
    elif number < 38 and variant == "two":
        return 8, STRAYS[number - 36]  # These fall, and still pass.
    return (2, wordings[number % len(wordings)].format(THINGS[number % 7])) if wordings else (9, "Fine.")


def sort_well(call):
    reasons = json.loads(call.block("reasons"))
    names = {"policy": "Leaves out the policy", "rude": "Rude", "tracking": "Invents a number"}
    if isinstance(reasons[0], str):
        return {"patterns": list(names.values())}
    pattern_of = [next((name for word, name in names.items() if word in row["reason"]), "other") for row in reasons]
    return {"reasons": [{"id": row["id"], "pattern": name} for row, name in zip(reasons, pattern_of, strict=True)]}


@pytest.fixture(autouse=True)
def scripted(server):
    def respond(call):
        if call.model == "bot":
            return f"{call.user.split()[1]} {call.system[:3]}"
        if call.model == "reader":
            return json.dumps(server.sort(call))
        number, variant = call.block("answer").split()
        return verdict(*judged(int(number), variant))

    server.respond, server.sort = respond, sort_well


READER = ek.Model("reader", price=PRICE, max_tokens=500)


def counts(patterns):
    return [[len(ids) for ids in pattern.cases.values()] for pattern in patterns]


def test_reasons_in_different_words_are_one_pattern_with_its_count_in_each_variant(server):
    run = suite(40).run()
    calls = len(server.to("grader"))
    patterns = run.patterns()
    assert counts(patterns) == [[0, 25], [5, 5], [6, 0]]
    policy, invented, rude = patterns
    assert f"{policy.name}." == policy.example and "refund policy" in policy.name
    assert ("tracking number" in invented.name, "rude" in rude.name) == (True, True)
    rows = patterns.summary.query("variant == 'v2'")
    assert (rows.brought.tolist(), rows.cured.tolist()) == ([25, 0, 0], [0, 0, 6])
    assert len(server.to("grader")) == calls
    assert json.loads(cli("patterns", run.folder, "--json").stdout)[1]["case_ids"] == [f"c{n}" for n in range(25)]
    assert "0 in v1, 25 in v2 (25 new)" in repr(patterns)
    assert all(pattern.name in run.comment().replace("\\", "") for pattern in (policy, invented, rude))


def test_one_problem_on_many_topics_stays_one_pattern():
    reasons = [POLICY[0].format(THINGS[n % 4]) for n in range(24)]
    run = logged(reasons, {"q": lambda case, output: ek.Score(0, output)})
    assert counts(run.patterns()) == [[24]]


def test_rules_are_grouped_by_scorer_and_not_by_each_cases_own_value():
    scorers = {"same": {"type": "equals"}, "short": {"type": "length", "max": 2, "unit": "words"}}
    run = logged([f"{'very ' * n} long one" for n in range(1, 8)], scorers, expected=THINGS)
    assert [(pattern.scorer, len(pattern.case_ids)) for pattern in run.patterns()] == [("same", 7), ("short", 7)]


def test_a_missing_score_is_neither_a_problem_nor_a_cure(server):
    respond = server.respond
    server.respond = lambda call: error(400) if "25 two" in call.user else respond(call)
    patterns = suite(40).run().patterns()
    assert patterns[2].cured == {"v2": [f"c{n}" for n in range(26, 31)]}
    assert "1 missing score" in patterns.notes[0]


def test_runs_without_failures_or_without_reasons_say_so():
    assert "no patterns" in repr(logged(["a", "b"], {"q": lambda case, output: True}).patterns())
    run = logged(["a", "b"], {"q": lambda case, output: False})
    assert run.patterns().summary[["pattern", "count"]].values.tolist() == [["other", 2]]
    assert "no reasons" in run.patterns().notes[0]
    assert 'id="patterns"' not in run.report().read_text()
    wordless = logged(["!!", "!!", "42", "?"], {"q": lambda case, output: ek.Score(0, output)})
    assert counts(wordless.patterns()) == [[2], [2]]


def test_five_intents_are_found_from_the_words_alone():
    requests, scores = pd.read_csv(reference("traffic/intents.csv")), []
    for seed in range(100, 104):
        rows = requests[requests.intent.isin(np.random.default_rng(seed).choice(requests.intent.unique(), 5, False))]
        run = logged(list(rows.text), {"q": lambda case, output: ek.Score(0, output)})
        group_of = {case_id: pattern.name for pattern in run.patterns() for case_id in pattern}
        scores.append(adjusted_rand_score(rows.intent, [group_of[f"c{n}"] for n in range(len(rows))]))
    assert np.mean(scores) >= 0.55


def test_held_out_cases_are_in_no_pattern_and_reach_no_model(server):
    cases = [{"case_id": f"c{n}", "input": f"question {n}", "split": "test" if n >= 31 else "dev"} for n in range(40)]
    run = suite(cases=cases, holdout={"split": "test"}).run()
    assert counts(run.patterns()) == counts(run.patterns(READER)) == [[0, 25], [6, 0]]
    assert not any("tracking" in call.block("reasons") for call in server.to("reader"))
    assert "9 cases" in run.patterns().notes[0]


def test_a_pattern_in_the_report_opens_its_cases_and_a_redacted_one_has_no_words():
    run = suite(40).run()
    with opened(run.report(), "#patterns") as page:
        page.click("#patterns a:has-text('tracking number')")
        page.wait_for_function("document.querySelectorAll('#cases .case-id').length === 5")
        assert set(page.locator("#cases .case-id").all_inner_texts()) == {f"c{n}" for n in range(31, 36)}
    redacted = run.report(redact=True).read_text()
    assert "Pattern 1" in redacted
    assert not any(words in redacted for words in ("refund", "tracking number", "tracking+number"))
    top = main_patterns(redacted_copy(run._paired, []))[0]
    assert (top.name, counts([top])) == ("Pattern 1", [[0, 25]])


def test_a_model_names_the_patterns_once_and_the_report_keeps_them(server):
    write_suite(40, models={"bot": {"model": "bot"}, "grader": {"model": "grader"}, "big": READER.describe()})
    run = ek.Suite.from_yaml("suite.yaml").run()
    assert "Leaves out the policy" in cli("patterns", run.folder, "--model", "big").stdout
    calls = len(server.to("reader"))
    assert counts(run.patterns("big")) == [[0, 25], [5, 5], [6, 0]]
    assert len(server.to("reader")) == calls
    assert "Leaves out the policy" in run.report().read_text()
    Path(run.folder, "patterns.json").write_text("{")
    assert "damaged" in run.patterns().notes[0]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows[1:],
        lambda rows: [*rows, {"id": 99, "pattern": "Rude"}],
        lambda rows: [rows[1], *rows[1:]],
        lambda rows: [rows[0] | {"pattern": "A new name"}, *rows[1:]],
    ],
)
def test_a_reply_that_invents_or_drops_an_id_is_not_believed(server, spoil):
    server.sort = lambda call: (
        {"reasons": spoil(reply["reasons"])} if "reasons" in (reply := sort_well(call)) else reply
    )
    run = suite(40).run()
    patterns = run.patterns(READER)
    assert patterns.summary.equals(run.patterns().summary)
    assert "Rude" not in set(patterns.summary.pattern)
    assert "grouped by their words" in patterns.notes[0]


def test_a_batch_that_fails_is_named_and_the_budget_holds(server):
    run = suite(40).run()
    assert "budget" in run.patterns(READER, budget_usd=0).notes[0]
    assert not server.to("reader")
    server.sort = lambda call: {} if '"id": 20' in call.user else sort_well(call)
    patterns = run.patterns(READER)
    assert patterns["not sorted"].case_ids
    assert patterns.summary["count"].sum() == 41
    assert "did not sort 20 reasons" in patterns.notes[0]


def test_a_classifiers_opposite_mistakes_are_two_patterns():
    given, expected = ["spam"] * 3 + ["ham"] * 2 + ["ham"], ["ham"] * 3 + ["spam"] * 2 + ["ham"]
    run = logged(given, {"kind": {"type": "classification"}}, expected=expected)
    assert {pattern.name: len(pattern.case_ids) for pattern in run.patterns()} == {
        "Expected “ham”, given “spam”": 3,
        "Expected “spam”, given “ham”": 2,
    }


def test_failed_answers_are_one_pattern(server):
    respond = server.respond
    server.respond = lambda call: "" if call.model == "bot" and "two" in call.system else respond(call)
    assert [pattern.name for pattern in suite(4).run().patterns()] == ["Failed answer: the answer is empty"]


def test_praise_for_a_score_that_fell_and_still_passes_is_no_problem():
    cases = [{"input": f"q{n}", "old": "1", "new": "0.8" if n < 5 else "0.2"} for n in range(8)]
    variants = {name: ek.Column(column=name) for name in ("old", "new")}
    scorers = {"q": lambda case, output: ek.Score(float(output), "Wrong." if output == "0.2" else "Well done.")}
    patterns = ek.Suite(cases=cases, variants=variants, scorers=scorers).run().patterns()
    assert ([pattern.name for pattern in patterns], counts(patterns)) == (["Wrong"], [[0, 3]])


def test_a_grouping_stored_with_reasons_that_no_longer_count_still_opens():
    run = suite(40).run()
    groups = [["Strays", STRAYS], ["Rude", [RUDE[1]]]]
    stored = {"reasons": "a1b2", "groups": {"quality": groups}, "model": "big", "notes": []}
    Path(run.folder, "patterns.json").write_text(json.dumps(stored))
    assert [pattern.name for pattern in run.patterns()] == ["Rude", "other"]
