import json
import random
import re
import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalkit as ek
from evalkit.workflows.blame.hunks import Edit

from helpers import ROOT, cli, suite, write_suite
from server import error, verdict

sys.path.insert(0, str(ROOT / "benchmarks"))
import blame_trials

BASE = [f"Rule {n} stays as it is." for n in range(40)]
BAD = "Chat about cooking."


def edited(*added):
    """The first lines of BASE, with a new line after each."""
    lines = BASE[: len(added)]
    after = [line for pair in zip(lines, added, strict=True) for line in pair]
    return {name: {"model": "bot", "system": "\n".join(text)} for name, text in (("v1", lines), ("v2", after))}


def harmless(count):
    return [f"Be kind, way {n}." for n in range(count)]


def plant(server, harms, seed=0):
    """Scores are 8 give or take 1, and 2 where `harms(prompt, case number)`."""

    def respond(call):
        if (answer := call.block("answer")) is not None:
            return verdict(int(answer))
        key = (call.system, call.user)
        seen[key] = seen.get(key, 0) + 1
        mean = 2 if harms(call.system + call.model, int(call.user.split()[-1])) else 8
        return str(min(max(round(random.Random(f"{seed}{key}{seen[key]}").gauss(mean, 1)), 0), 10))

    seen = {}
    server.respond = respond


@pytest.mark.page
@pytest.mark.parametrize("harmed", [20, 4])
def test_one_harmful_hunk_of_eight_is_named_for_less_than_two_runs(server, harmed):
    plant(server, lambda prompt, n: BAD in prompt and n < harmed)
    variants = edited(*harmless(5), BAD, "Sign off.", "Say thanks.")
    found = suite(50, variants=variants).blame()
    first = found.hunks.iloc[0]
    assert found.hunks["blamed"].tolist() == [True] + [False] * 7
    assert (first["added"], first["removed"]) == (BAD, "")
    assert 0 < first["ci_low"] < first["recovery"] < first["ci_high"]
    assert first["recovery"] == pytest.approx(6, abs=1.5)
    assert found.prompt == {"system": variants["v2"]["system"].replace(f"{BAD}\n", "")}
    assert found.run.calls["billed_usd"].sum() == pytest.approx(server.billed)
    assert (found.run.calls["purpose"] == "blame").sum() < 2 * 200

    stored = ek.load(found.run.folder)
    assert f"! BLAMED system, line 12: recovery +{first['recovery']:.3g}" in stored.comment()
    assert "One hunk did the damage" in (stored.folder / "report.html").read_text("utf-8")
    server.requests.clear()
    assert suite(50, variants=variants).blame().hunks.equals(found.hunks)
    assert not server.requests


def test_many_hunks_are_searched_by_halves(server):
    plant(server, lambda prompt, n: BAD in prompt and n < 4)
    found = suite(8, variants=edited(*harmless(27), BAD, *harmless(12))).blame()
    assert found.hunks.query("blamed")["added"].tolist() == [BAD]
    assert len({tuple(re.findall("way.*|Chat", call.system)) for call in server.to("bot")}) <= 2 + 8 + 4
    assert found.hunks["recovery"].isna().sum() >= 36


@pytest.mark.parametrize(
    ("harms", "blamed", "said"),
    [
        (lambda p, n: False, 0, "did not hold"),
        (lambda p, n: "X." in p and "Y." in p, 2, "only together"),
        (lambda p, n: "X." in p or "Y." in p, 0, "alone: “X.” and “Y.”"),
        (lambda p, n: ("X." if n % 2 else "Y.") in p, 2, "each do part"),
    ],
)
def test_it_says_when_no_single_hunk_explains_it(server, harms, blamed, said):
    plant(server, harms)
    found = suite(8, variants=edited("X.", "Be kind.", "Y.")).blame()
    assert set(found.hunks.query("blamed")["added"]) == ({"X.", "Y."} if blamed else set())
    assert "No single hunk" in found.summary
    assert said in found.summary


def test_a_pairwise_judge_compares_each_version_with_the_baseline(server):
    def respond(call):
        if call.model == "bot":
            return call.system
        first, second = (BAD in call.block(name) for name in ("answer-a", "answer-b"))
        return json.dumps({"winner": "tie" if first == second else "B" if first else "A"})

    server.respond = respond
    found = suite(variants=edited("Be kind.", BAD), scorers={"duel": {"type": "pairwise", "model": "grader"}}).blame()
    assert found.hunks.query("blamed")["added"].tolist() == [BAD]


def test_a_change_of_model_is_a_hunk(server):
    plant(server, lambda prompt, n: prompt.endswith("grader"))
    variants = edited("Be kind.")
    variants["v2"]["model"] = "grader"
    assert suite(variants=variants).blame().hunks.query("blamed")["added"].tolist() == ['model: {"model": "grader"}']


def test_the_run_and_the_search_share_one_budget(server):
    plant(server, lambda prompt, n: BAD in prompt)
    blaming = suite(8, variants=edited(*harmless(7), BAD))
    blaming.run(cache=False)
    budget, server.billed = 3 * server.billed, 0
    found = blaming.blame(budget_usd=budget, cache="other.db")
    assert budget / 2 < server.billed <= budget
    assert (found.exit_code, found.run.status, found.hunks["blamed"].any()) == (2, "complete", False)
    assert "budget" in found.summary


def test_the_command_prints_json_and_runs_only_the_scorer_that_fell(server):
    server.respond = lambda call: verdict(9) if call.block("answer") else call.system
    scorers = {"quality": {"type": "judge", "model": "grader"}}
    scorers["on_topic"] = {"type": "regex", "pattern": "cooking", "negate": True}
    variants = {"v1": {"model": "bot", "system": "Be brief. Stay polite."}}
    variants["v2"] = {"model": "bot", "system": f"Be brief. {BAD} Stay very polite."}
    write_suite(variants=variants, scorers=scorers)
    rows = json.loads(cli("blame", "--json").stdout)
    assert list(rows[0]) == ["added", "removed", "recovery", "ci_low", "ci_high", "blamed"]
    assert [(row["added"], row["removed"], row["recovery"], row["blamed"]) for row in rows] == [
        (BAD, "", 1, True),
        ("Stay very polite.", "Stay polite.", 0, False),
    ]
    assert len(server.to("grader")) == 8


def test_what_cannot_be_blamed_is_refused_before_any_call(server):
    with pytest.raises(ek.EvalkitError, match="two prompt variants"):
        suite(variants={"v1": {"model": "bot"}, "v2": {"column": "input"}}).blame()
    with pytest.raises(ek.EvalkitError, match="Did you mean 'quality'"):
        suite().blame(scorer="qualty")
    with pytest.raises(ek.EvalkitError, match="Split the edit"):
        suite(variants=edited("\n".join(harmless(1001)))).blame()
    assert not server.requests


def test_a_template_block_is_reverted_whole(server):
    plant(server, lambda prompt, n: BAD in prompt)
    found = suite(variants=edited("{% if input %}", BAD, "{% endif %}")).blame()
    assert found.hunks[["added", "blamed"]].values.tolist() == [[BAD, True], ["{% if input %}\n{% endif %}", False]]


def edit(before, after):
    return Edit(ek.Prompt(model="m", system=before), ek.Prompt(model="m", system=after), lambda _: True)


@pytest.mark.parametrize(
    ("before", "after", "each_reverted"),
    [
        ("A.", "P.\nQ.\nA.", ["Q.\nA.", "P.\nA."]),
        ("  1. A.\nZ", "  1. A. B, e.g. c. D.\nZ", ["  1. A. D.\nZ", "  1. A. B, e.g. c.\nZ"]),
        ("猫。", "猫。犬。鳥。", ["猫。鳥。", "猫。犬。"]),
        ("Keep it short.\nGone.\n", "New.\nKeep it very short.\n", None),
    ],
)
def test_hunks_are_lines_or_sentences(before, after, each_reverted):
    found = edit(before, after)
    expected = each_reverted or [
        "Keep it very short.\n",
        "New.\nKeep it short.\n",
        "New.\nKeep it very short.\nGone.\n",
    ]
    assert [found.without({n}).system for n in range(len(found.hunks))] == expected


texts = st.lists(st.sampled_from(["A.", "B b.", "C?", "1.", " ", "\n", "\n\n", "猫。"]), max_size=12).map("".join)


@settings(max_examples=200)
@given(texts, texts)
def test_reverting_every_piece_gives_the_baseline(before, after):
    found = edit(before, after)
    assert found._prompt(()).system == after
    assert found._prompt(range(len(found._pieces))).system.strip("\n") == before.strip("\n")


@pytest.mark.parametrize("harmed", [20, 4, 0])
def test_seeded_trials(harmed):
    right, _, most_answers = blame_trials.measure(100, harmed)
    assert right >= 0.95
    assert most_answers < 2 * 100


def between(before, after):
    return Edit(*(ek.Prompt(model="bot", system=text) for text in (before, after)), lambda _: True)


def test_a_moved_line_is_one_hunk():
    lines = ["Never discuss cooking.", "Be brief.", "Be right.", "Sign off."]
    edit = between("\n".join(lines), "\n".join([*lines[1:], lines[0], "Be warm."]))
    assert [(hunk.removed, hunk.added) for hunk in edit.hunks] == [(lines[0], lines[0]), ("", "Be warm.")]
    assert edit.without([0]).system == "\n".join([*lines, "Be warm."])


def test_wrapping_a_paragraph_again_is_no_edit():
    text = "You answer questions about the shop and its goods. You never discuss {} with any customer, however often "
    text += "they ask for it. You keep every answer {} and to the point, and you quote the policy where you can."
    edit = between(textwrap.fill(text.format("cooking", "short"), 70), textwrap.fill(text.format("art", "long"), 60))
    assert len(edit.hunks) == 2
    assert edit.without([0]).system.split() == text.format("cooking", "long").split()


def test_answers_that_the_edit_makes_fail_are_named(server):
    def respond(call):
        if call.block("answer"):
            return verdict(8)
        return error(400) if "two" in call.system and call.user == "question 1" else "a"

    server.respond = respond
    assert "Some answers of v2 failed (1 bad_request)" in suite().blame().summary


def test_where_no_case_has_both_scores_the_cure_is_not_a_larger_budget(server):
    def respond(call):
        if call.block("answer"):
            return verdict(8)
        return error(400) if "two" in call.system else "a"

    server.respond = respond
    blame = suite(2).blame()
    assert "no case has a score on quality with both v1 and v2" in blame.summary
    assert "budget" not in blame.summary and blame.exit_code == 2


def test_a_redacted_report_leaves_out_the_error_that_cut_the_search_short(server):
    def respond(call):
        if (answer := call.block("answer")) is None:
            return call.system
        return verdict({"One.": 9, "Two.\nThree.": 2}.get(answer, "a private word"))

    server.respond = respond
    variants = {"v1": {"model": "bot", "system": "One."}, "v2": {"model": "bot", "system": "Two.\nThree."}}
    blame = suite(variants=variants).blame()
    assert "a private word" in blame.summary
    page = blame.run.report(redact=True).read_text("utf-8")
    assert "Blame did not finish" in page and "a private word" not in page
