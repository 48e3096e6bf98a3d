"""Coverage and draft, on a scripted model that obeys a rule only while the prompt has it."""

import hashlib
import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import cli, suite, told, write_suite
from server import default, error, verdict

OBEYS = {"ok": {"type": "regex", "pattern": "^good"}}


def rules(count):
    return "\n".join(f"Follow rule {number}." for number in range(count))


def bot(call):
    """A case's input says what it takes: `needs 3`, `hates 3`, `borderline`, or nothing."""
    if (answer := call.block("answer")) is not None:
        return verdict(9 if answer == "good" else 1)
    present = set(re.findall(r"rule (\d+)\.", call.system))
    if "borderline" in call.user:
        return "good" if hashlib.sha256(f"{call.system}{call.user}".encode()).digest()[0] % 2 else "bad"
    needed, hated = (set(re.findall(rf"{verb} (\d+)", call.user)) for verb in ("needs", "hates"))
    return "good" if needed <= present and not hated & present else "bad"


def keys(system, inputs, **changes):
    cases = [{"case_id": f"c{n}", "input": f"{text} (case {n})"} for n, text in enumerate(inputs)]
    return {"cases": cases, "variants": {"v1": {"model": "bot", "system": system}}, "scorers": OBEYS} | changes


def statuses(coverage):
    return dict(zip(coverage.lines["text"], coverage.lines["status"], strict=True))


@pytest.fixture(autouse=True)
def scripted(server):
    server.respond = bot


@pytest.mark.parametrize("seed", range(2))
def test_statuses_are_right_despite_borderline_cases_for_under_half_the_calls(server, seed):
    *tested, harmful = random.Random(seed).sample(range(30), 4)
    inputs = [f"needs {line}" for line in tested] * 3 + [f"hates {harmful}"] * 6 + [f"borderline {seed}"] * 8
    lines = suite(**keys(rules(30), inputs + ["plain"] * 17)).coverage().lines
    expected = dict.fromkeys(tested, "tested") | {harmful: "harmful"}
    assert lines["status"].tolist() == [expected.get(line, "untested") for line in range(30)]
    assert [lines["cases"][line] for line in tested] == [[f"c{n}", f"c{n + 3}", f"c{n + 6}"] for n in range(3)]
    assert len(server.requests) < 30 * 40 / 2


def test_lines_that_hide_behind_another_in_their_group_are_found():
    inputs = ["needs 0"] * 3 + ["needs 0 needs 1"] + ["needs 0 hates 2"] * 2
    lines = suite(**keys(rules(16), inputs)).coverage().lines
    assert lines["status"].tolist() == ["tested", "tested", "harmful"] + ["untested"] * 13


def test_a_line_that_moved_only_a_borderline_case_says_so(server):
    server.respond = lambda call: "good" if "case 1" in call.user or call.system in (rules(2), rules(1)) else "bad"
    coverage = suite(**keys(rules(2), ["plain"] * 2)).coverage()
    assert coverage.lines["status"].tolist() == ["untested"] * 2
    evidence = ["Removing it moved c0, but rechecks did not confirm that.", "No case shows its removal."]
    assert coverage.lines["evidence"].tolist() == evidence
    assert evidence[0] in repr(coverage) and evidence[0] in coverage._repr_html_()


def test_a_small_steady_loss_is_proven_by_the_paired_test(server):
    def respond(call):
        if (answer := call.block("answer")) is not None:
            return verdict(int(answer))
        return str(6 + 2 * ("rule 3." in call.system) - ("rule 9." in call.system))

    server.respond = respond
    lines = (
        suite(**keys(rules(12), ["plain"] * 8, scorers={"q": {"type": "judge", "model": "grader"}})).coverage().lines
    )
    assert lines["status"][lines["status"] != "untested"].to_dict() == {3: "tested", 9: "harmful"}
    assert lines["evidence"][3] == "Removing it lowers the mean score."


def test_sentences_are_removed_one_by_one_and_the_template_still_works(server):
    system = "# Rules\n\nFollow rule 1. Follow rule 2.\n{% if input %}Follow rule 3.{% endif %}\n---\n"
    prompt = {"model": "bot", "system": system, "user": "Be brief, always.\nQuestion:\n{{ input }}"}
    coverage = suite(**keys("", ["needs 2", "needs 3"], variants={"v1": prompt})).coverage()
    assert statuses(coverage) == {
        "# Rules": "untested",
        "Follow rule 1.": "untested",
        "Follow rule 2.": "tested",
        "Follow rule 3.": "tested",
        "Be brief, always.": "untested",
    }
    assert "# Rules\n\nFollow rule 2.\nFollow rule 3.\n---" in [call.system for call in server.requests]


def test_the_budget_holds_and_leaves_lines_without_a_status_until_a_rerun(server):
    opened = suite(**keys(rules(12), ["needs 1", "needs 7"] + ["plain"] * 8))
    expected = opened.estimate_coverage()
    assert expected.calls == 10 * 5 and not server.requests
    cut_short = opened.coverage(budget_usd=0.004)
    assert server.billed <= 0.004 and cut_short.exit_code == 2
    assert "untested" not in set(cut_short.lines["status"]) and "did not finish" in cut_short.summary
    assert opened.coverage().exit_code == 0
    sent = [json.dumps(call.body) for call in server.requests]
    opened.coverage()
    assert len(server.requests) == len(sent) == len(set(sent))
    assert expected.range.fewest_calls < len(sent) <= expected.range.most_calls


def test_a_long_prompt_fits_a_budget_that_could_not_hold_all_its_versions_at_their_longest():
    prompt = {"model": {"model": "bot", "max_tokens": 8000}, "system": rules(120)}
    coverage = suite(**keys("", ["needs 7", "plain"], variants={"v1": prompt})).coverage(budget_usd=0.5)
    assert coverage.lines["status"].tolist() == ["tested" if line == 7 else "untested" for line in range(120)]


def test_one_dollar_covers_the_starter(server):
    server.respond = default
    cli("init")
    assert ek.Suite.from_yaml().coverage(budget_usd=1).exit_code == 0


def test_a_line_whose_removal_could_not_be_scored_is_not_called_untested(server):
    server.respond = lambda call: error(400) if "rule 5." not in call.system and "case 0" in call.user else bot(call)
    coverage = suite(**keys(rules(8), ["plain"] * 4)).coverage()
    assert coverage.lines["status"].isna().tolist() == [line == 5 for line in range(8)]
    assert coverage.exit_code == 2


def test_a_redacted_report_leaves_out_the_error_that_stopped_the_search(server):
    server.respond = lambda call: bot(call) if "rule 0." in call.system else error(400, message="Ann's question")
    run = suite(**keys(rules(2), ["plain"])).coverage().run
    assert "Ann" in run.coverage.summary
    page = run.report(redact=True).read_text("utf-8")
    assert "lines: 1 unknown, 1 untested." in page and "s question" not in page


def test_held_out_cases_are_never_sent(server):
    cases = [{"input": "needs 0", "split": "dev"}, {"input": "needs 1", "split": "test"}]
    coverage = suite(**keys(rules(2), [], cases=cases, holdout={"split": "test"})).coverage()
    assert coverage.lines["status"].tolist() == ["tested", "untested"]
    assert not any("needs 1" in call.user for call in server.requests)


@pytest.mark.page
def test_the_command_prints_json_and_the_report_shows_the_prompt_as_text():
    write_suite(**keys("Follow rule 0.\nNever say <script>alert(1)</script>.", ["needs 0"]))
    printed = json.loads(cli("coverage", "--json", "--out", "kept").stdout)
    assert [(line["status"], line["cases"]) for line in printed] == [("tested", ["c0"]), ("untested", [])]
    assert printed[0]["usd_per_1000_calls"] == pytest.approx(printed[0]["tokens"] * 2 / 1000)
    page = Path("kept/report.html").read_text("utf-8")
    assert "Which lines the cases test" in page and "<script>alert" not in page
    assert "c0: needs 0" in page and "needs 0" not in ek.load("kept").report(redact=True).read_text("utf-8")
    assert "1 tested, 1 untested" in ek.load("kept").coverage._repr_html_()


@pytest.mark.parametrize(
    ("variant", "message"),
    [({"column": "input"}, "no variant of this suite is a prompt"), ({"model": "bot"}, "no instr")],
)
def test_a_suite_with_no_lines_is_refused_before_any_call(server, variant, message):
    with pytest.raises(ek.EvalkitError, match=message):
        suite(**keys("", ["plain"], variants={"v1": variant})).coverage()
    assert not server.requests


def with_writer(call):
    if (line := call.block("line-to-test")) is None:
        return bot(call)
    number = re.search(r"\d+", line)[0]
    inputs = [f"needs {number}", f"easy, for rule {number}", f"borderline {number}"]
    return json.dumps({"cases": [{"input": text, "rubric": f"Obeys rule {number}"} for text in inputs]})


@pytest.mark.page
def test_a_draft_is_verified_only_if_removing_its_line_breaks_it(server):
    server.respond = with_writer
    write_suite(**keys(f"# Rules\n{rules(3)}", ["needs 0"]))
    cli("draft", "--model", "grader", "-o", "drafts.csv")
    drafts = pd.read_csv("drafts.csv")
    assert drafts["tests_line"].tolist() == ["Follow rule 1."] * 3 + ["Follow rule 2."] * 3
    assert drafts["input"][drafts["verified"]].tolist() == ["needs 1", "needs 2"]
    assert set(drafts["source"]) == {"model-written by grader"}
    assert any("Obeys rule 1" in told(call) for call in server.requests)

    paid = len(server.requests)
    assert ek.Suite.from_yaml().draft(model="grader", out="drafts.csv").empty and len(server.requests) == paid
    run = suite(**keys(rules(3), [], cases="drafts.csv")).run()
    assert "6 of the 6 cases are model-written" in (run.folder / "report.html").read_text("utf-8")


def test_drafts_borrow_the_cells_that_the_prompt_needs(server):
    server.respond = with_writer
    cases = [{"question": "plain", "context": "The policy.", "shop": "Pans"}]
    prompt = {"model": "bot", "system": rules(1), "user": "{{ shop }} {{ context }} {{ question }}"}
    drafts = suite(**keys("", [], cases=cases, variants={"v1": prompt})).draft(model="grader", per_line=1)
    assert drafts[["input", "question", "context", "shop", "verified"]].values.tolist() == [
        ["needs 0", "needs 0", "The policy.", "Pans", True]
    ]


def test_an_agents_drafts_borrow_the_tools_results(server):
    server.respond = with_writer
    cases = [{"input": "plain", "tool_results": {"lookup": "Shipped."}}]
    agent = {"model": "bot", "system": rules(1), "max_steps": 3, "tools": [{"name": "lookup"}]}
    suite(**keys("", [], cases=cases, variants={"v1": agent})).draft(model="grader", per_line=1, out="drafts.csv")
    assert json.loads(pd.read_csv("drafts.csv")["tool_results"][0]) == {"lookup": "Shipped."}


def test_a_draft_that_could_not_be_checked_is_kept_without_a_verdict(server):
    server.respond = lambda call: "no verdict" if call.block("answer") else with_writer(call)
    write_suite(**keys(rules(1), ["plain"]))
    assert "judge_unparseable" in cli("draft", "--model", "grader", "-o", "drafts.jsonl", exits=2).stderr
    assert [json.loads(line)["verified"] for line in Path("drafts.jsonl").read_text().splitlines()] == [None] * 3


def test_a_writer_that_gives_no_cases_is_an_error():
    with pytest.raises(ek.EvalkitError, match=r"no case was drafted.*judge_unparseable"):
        suite(**keys(rules(1), ["plain"])).draft(model="grader")
