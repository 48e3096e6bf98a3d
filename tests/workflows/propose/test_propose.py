"""A proposal keeps the edit, takes away its harm, and claims only what unseen cases show."""

import json
import re
import sys
from pathlib import Path

import pytest

import evalkit as ek

from helpers import ROOT, cli, questions, suite, write_suite
from server import error, followed

sys.path.insert(0, str(ROOT / "benchmarks"))
import propose_trials

BASE = "Help the customer.\nGive the support number.\n"
SHORT, WARM, HARMFUL = "Use two sentences at most.", "Be warm.", "Never give numbers."
SCORERS = {
    "number": {"type": "contains", "value": "555"},
    "short": {"type": "regex", "pattern": "at length", "negate": True},
}


def number_of(call):
    return int(call.user.split()[-1])


@pytest.fixture
def edits(server):
    """What the proposing model replies, as (passage, replacement). The bot loses the number on every third case."""
    replies = []

    def respond(call):
        if call.model == "grader":
            listed = [{"reason": "It helps.", "passage": old, "replacement": new} for old, new in replies]
            return json.dumps({"edits": listed})
        is_lost = HARMFUL in call.system or ("tersely" in call.system and "still" not in call.system)
        is_short = SHORT in call.system or "tersely" in call.system
        return f"{'' if is_lost and number_of(call) % 3 == 0 else 'Call 555'} {'ok' if is_short else 'at length'}"

    server.respond = respond
    return replies


def project(edit, count=21, **keys):
    Path("v1.md").write_text(BASE)
    variants = {"v1": {"model": "bot", "system_file": "v1.md"}, "v2": {"model": "bot", "system": BASE + edit}}
    return ek.Suite.from_yaml(write_suite(count, **{"variants": variants, "scorers": SCORERS, "gate": True} | keys))


def lone(system, count=36, **keys):
    return suite(count, variants={"v1": {"model": "bot", "system": system}}, scorers=SCORERS, **keys)


@pytest.mark.page
def test_with_no_model_it_reverts_only_what_is_to_blame(server, edits):
    shop = project(f"{SHORT}\n{HARMFUL}\n{WARM}\n")
    expected = shop.estimate_proposal()
    proposal = shop.propose("v2")
    assert (proposal.outcome, proposal.version, proposal.decision.advice) == ("repaired", "v3", "ship")
    assert re.findall(r"(?m)^[-+]\w.*", proposal.diff) == [f"-{HARMFUL}"]
    assert (proposal.candidates, proposal.cost_usd) == (1, pytest.approx(server.billed))
    rechecks = (proposal.search.calls["purpose"] == "recheck").sum()  # The estimate gives those apart.
    assert expected.calls / 2 < len(server.requests) - rechecks <= expected.calls
    for shown in (repr(proposal), proposal._repr_html_(), proposal.search.comment().replace("\\", "")):
        assert all(words in shown for words in ("v3 repairs v2", "gain on short", "never saw", "1 candidate", HARMFUL))
    assert "A proposed fix" in (proposal.search.folder / "report.html").read_text("utf-8")
    assert Path("v1.md").read_text() == BASE

    server.requests.clear()
    again = shop.propose()
    assert (again.version, again.decision.sentence, server.requests) == ("v3", proposal.decision.sentence, [])
    assert "Ship v3" in repr(shop.promote(proposal))
    assert Path("v1.md").read_text() == f"{BASE}{SHORT}\n{WARM}\n"
    after_promotion = shop.propose("v2")
    assert (after_promotion.decision.sentence, server.requests) == (proposal.decision.sentence, [])
    assert not shop.promote(after_promotion).files


def test_an_edit_of_one_hunk_is_not_searched_and_undoing_it_is_called_that(server, edits):
    shop = project("Answer tersely.\n")
    shop.run()
    server.requests.clear()
    blame, proposal = shop.blame(), shop.propose()
    assert not server.requests
    assert blame.hunks["blamed"].tolist() == [True]
    assert "with that reverted" not in repr(blame) + blame.run.comment()
    assert (proposal.outcome, proposal.version) == ("undone", None)
    assert "only undoes the edit" in repr(proposal)
    with pytest.raises(ek.EvalkitError, match="no version"):
        shop.promote(proposal)


def test_a_revert_that_takes_the_edits_gain_with_it_is_called_an_undoing(edits):
    proposal = project(f"Answer tersely.\n{WARM}\n").propose()
    assert proposal.outcome == "undone"
    assert "so is the gain on short" in repr(proposal)


def test_a_model_rewords_the_edit_and_never_sees_a_held_out_case(server, edits):
    cases = [row | {"split": "test" if n % 2 else "dev"} for n, row in enumerate(questions(36))]
    reworded = "Answer tersely, and still give the number."
    edits += [("Answer tersely.", ""), ("tersely.", "tersely!"), ("Answer  tersely.", reworded), ("absent", "x")]
    shop = project("Answer tersely.\n", cases=cases, holdout={"split": "test"})
    proposal = shop.propose(model="grader", with_holdout=True)
    assert (proposal.outcome, proposal.prompt, proposal.candidates) == (
        "repaired",
        {"system": f"{BASE}{reworded}\n"},
        2,
    )
    assert "On 18 cases that the search never saw, short is +1" in repr(proposal)
    [asked] = server.to("grader")
    assert "+Answer tersely." in asked.user
    assert {int(n) % 2 for n in re.findall(r"question (\d+)", asked.user)} == {0}
    searched = proposal.search.calls.query("purpose == 'propose' and stage == 'generate'")["case_id"]
    assert {int(case_id[1:]) % 2 for case_id in searched} == {0}


def test_a_lone_prompt_is_improved_on_its_failures(server, edits):
    edits += [("", WARM), ("", SHORT)]
    proposal = lone(BASE).propose(model="grader")
    assert (proposal.outcome, proposal.version, proposal.decision.advice) == ("improved", "v2", "ship")
    assert proposal.prompt == {"system": f"{BASE}{SHORT}\n"}
    shown = set(re.findall(r"question (\d+)", server.to("grader")[0].user))
    unseen = {case_id[1:] for case_id in json.loads((proposal.run.folder / "run.json").read_text())["held_out"]}
    assert shown and len(unseen) > 10 and shown.isdisjoint(unseen)


def test_the_model_is_asked_again_when_no_edit_helps(server, edits):
    respond, replies = server.respond, iter([("absent", "x"), ("", WARM), ("", SHORT)])

    def one_edit_at_a_time(call):
        if call.model == "grader":
            edits[:] = [next(replies)]
        return respond(call)

    server.respond = one_edit_at_a_time
    proposal = lone(BASE, 24).propose(model="grader")
    assert (proposal.outcome, proposal.prompt) == ("improved", {"system": f"{BASE}{SHORT}\n"})
    first, _, third = server.to("grader")
    assert first.block("did-not-help") is None
    assert "absent" in third.block("did-not-help") and WARM in third.block("did-not-help")


@pytest.mark.parametrize(
    "replacement", [f"{SHORT} For question 3, say ok.", SHORT + " {{ input }}", SHORT + " {% if", SHORT + " Ok." * 200]
)
def test_an_edit_that_copies_a_case_reads_a_column_or_is_long_is_refused(edits, replacement):
    edits.append(("", replacement))
    proposal = lone(BASE, 6, holdout={"case_id": "c0"}).propose(model={"model": "grader", "max_tokens": 900})
    assert (proposal.outcome, proposal.version, proposal.diff, proposal.candidates) == ("nothing", None, "", 0)
    assert repr(proposal).startswith("Nothing better was found")


def test_one_budget_caps_it_all_and_running_again_resumes(server, edits):
    shop = project(f"{SHORT}\n{HARMFUL}\n", models={"bot": {"model": "bot", "max_tokens": 6, "price": server.price}})
    shop.propose(cache="whole.db")
    whole, server.billed = server.billed, 0
    stopped = shop.propose(budget_usd=0.9 * whole)
    assert (stopped.outcome, stopped.exit_code, stopped.search.status) == ("unfinished", 2, "complete")
    assert server.billed <= 0.9 * whole
    assert shop.propose().version == "v3"
    assert server.billed == pytest.approx(whole)


def test_a_proposer_that_fails_leaves_the_gates_run_whole(server, edits):
    respond = server.respond
    server.respond = lambda call: error(401) if call.model == "grader" else respond(call)
    proposal = project("Answer tersely.\n").propose(model="grader")
    assert (proposal.outcome, proposal.search.exit_code) == ("unfinished", 1)


def test_a_try_can_be_repaired_from_the_command_line(edits):
    project("", variants={"v1": {"model": "bot", "system_file": "v1.md"}}).try_edit(
        system=f"{BASE}{SHORT}\n{HARMFUL}\n"
    )
    assert json.loads(cli("propose", "--variant", "v2", "--json").stdout)["version"] == "v3"
    cli("promote", "v3")
    assert Path("v1.md").read_text() == f"{BASE}{SHORT}\n"


def test_a_harmless_edit_needs_no_repair_and_a_lone_prompt_needs_a_model(server, edits):
    with pytest.raises(ek.EvalkitError, match="needs a model"):
        lone(BASE).propose()
    assert not server.requests
    assert project(f"{SHORT}\n{WARM}\n").propose(model="grader").outcome == "nothing"
    assert len(server.requests) == 42


RULES = "".join(f"Mind rule {n}.\n" for n in range(20)) + "Give the support number.\n"


@pytest.fixture
def judged(server, edits):
    """A suite whose only scorer checks 21 instructions, of which the bot can lose one."""
    respond = server.respond

    def judge(call):
        if call.model != "judge":
            return respond(call)
        answer = call.block("answer")
        heeds = {"Give the support number.": "555" in answer, "Answer tersely.": "ok" in answer}
        return followed({n: heeds.get(rule, True) for n, rule in call.instructions.items()})

    server.respond = judge
    scorers = {"follows": {"type": "instructions", "model": "judge"}}
    return lambda *systems: suite(
        45 if len(systems) == 1 else 15,
        variants={f"v{n}": {"model": "bot", "system": text} for n, text in enumerate(systems, 1)},
        scorers=scorers,
        gate=len(systems) > 1,
    )


def test_a_hold_for_one_lost_instruction_of_many_is_blamed_and_repaired(judged):
    proposal = judged(RULES, f"{RULES}{WARM}\n{HARMFUL}\n").propose()
    assert "no longer follows" in proposal.search.decision.sentence
    assert "One hunk did the damage" in proposal.search.comment()
    assert (proposal.outcome, proposal.prompt) == ("repaired", {"system": f"{RULES}{WARM}\n"})


def test_a_rewording_beats_a_revert_as_it_keeps_the_new_instruction(judged, edits):
    edits += [("Give the support number.", "Give what you like."), ("", "You must still give it.")]
    proposal = judged(RULES, f"{RULES}{WARM}\nAnswer tersely.\n").propose(model="grader")
    assert (proposal.outcome, proposal.candidates) == ("repaired", 3)
    assert re.findall(r"(?m)^[-+]\w.*", proposal.diff) == ["+You must still give it."]


def test_a_lone_prompt_is_shown_its_broken_instructions(server, judged, edits):
    edits.append(("", "You must still give it."))
    assert judged(f"{RULES}Answer tersely.\n").propose(model="grader").candidates == 1
    assert 'Not followed: "Give the support number."' in server.to("grader")[0].user


@pytest.mark.parametrize("seed", range(2))
def test_seeded_trials_with_noisy_scores(server, seed):
    assert propose_trials.is_repaired(server, seed)
    assert not propose_trials.claims_a_gain(server, seed)


def test_no_gain_is_sought_where_no_case_can_be_set_aside(server, edits):
    assert "too few cases to set some aside" in repr(lone(BASE, 1).propose(model="grader"))
    assert not server.to("grader")
