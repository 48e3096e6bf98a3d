"""The editing loop, the history, and runs from different days."""

import json
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.core.text import dollars

from browser import opened
from helpers import cli, questions, suite
from server import default


@pytest.fixture(autouse=True)
def spoils_the_cases_that_the_prompt_names(server):
    def respond(call):
        if call.block("answer") is not None:
            return default(call)
        return f"{'BAD' if call.user.split()[-1] in call.system.split() else 'fine'}: {call.system} {call.user}"

    server.respond = respond


def single(system, **changes):
    return suite(6, variants={"bot": {"model": "bot", "system": system}}, **changes)


def test_tries_are_numbered_counted_and_set_against_the_last(server):
    suite(6).run()
    server.requests.clear()
    first = suite(6).try_edit(system="spoil 1 2", note="shorter")
    assert (first.version, first.tries, first.previous) == ("v3", 1, None)
    assert list(first.regressions["case_id"]) == ["c1", "c2"]
    assert len(server.requests) == 12  # The baseline is in the cache.

    second = suite(6).try_edit(system="spoil 2", only="regressions", temperature=0)
    assert (second.version, second.tries) == ("v4", 2)
    assert list(second.run.cases["case_id"]) == ["c1", "c2"]
    assert server.to("bot")[-1].body["temperature"] == 0
    assert list(second.previous.improvements["case_id"]) == ["c1"]
    for shown in (repr(second), second._repr_html_()):
        assert "These cases have seen 2 tries" in shown
        assert "Against the previous try, v4 against v3 is inconclusive" in shown
        assert "rebound by chance" in shown

    again = suite(6).try_edit(system="spoil 2", temperature=0)
    assert (again.version, again.tries) == ("v4", 2)
    assert suite(6).try_edit(system="other", only={"input": "question 5"}).tries == 3


def test_confirm_samples_both_sides_afresh_on_all_cases(server):
    suite(6).try_edit(system="spoil 1", only=["c1"], note="terse")
    suite(6).try_edit(system="spoil 2", only=["c2"])
    for count in (1, 2):
        server.requests.clear()
        confirmed = suite(6).confirm("v3", cache=count == 1)
        assert sorted(call.system for call in server.to("bot")) == ["one"] * 6 + ["spoil 1"] * 6
        assert len(server.to("grader")) == 12
        assert list(confirmed.regressions["case_id"]) == ["c1"]
        assert ("confirmation number 2" in repr(confirmed)) == (count == 2)
    server.requests.clear()
    assert "confirmation number 2" in repr(suite(6).confirm("v3"))
    assert not server.requests
    assert suite(6).confirm().version == "v4"


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda s: s.confirm(), "nothing has been tried yet"),
        (lambda s: s.confirm("v9"), "no version 'v9'"),
        (lambda s: s.try_edit(sytem="x"), "Did you mean 'system'"),
        (lambda s: s.try_edit(system="{{ nope }}"), "nope"),
        (lambda s: s.try_edit(system="x", only="regressions"), "needs an earlier run"),
        (lambda s: ek.history("runs"), "holds no runs"),
    ],
)
def test_a_wrong_request_is_refused_before_any_call(server, act, message):
    with pytest.raises(ek.EvalkitError, match=message):
        act(suite())
    assert not server.requests


def test_history_shows_where_each_case_first_broke(server):
    for system in ("plain", "spoil 1", "spoil 1", "spoil 1 4"):
        single(system).run()
    past = ek.history("runs")
    assert list(past.versions["version"]) == ["bot", "bot (2)", "bot (3)"]
    assert list(past.versions["diff"][1:]) == pytest.approx([-7 / 6, -14 / 6])
    assert past.versions["billed_usd"].sum() == pytest.approx(server.billed)
    assert past.breaks.set_index("case_id")["version"].to_dict() == {"c1": "bot (2)", "c4": "bot (3)"}
    assert list(past.cases.loc["c4"]) == [9, 9, 2]
    assert not past.flags
    crosses = past.plot_cases().data[1]
    assert (crosses.x, crosses.y, list(past.cases.index[:2])) == ((1, 2), (0, 1), ["c1", "c4"])
    assert past.plot_scores().data[0].y == pytest.approx(list(past.versions["mean"]), rel=1e-5)
    assert sum(past.plot_spend().data[1].y) == pytest.approx(server.billed, rel=1e-4)


def test_a_changed_case_is_flagged_and_not_paired():
    single("plain").run(out="runs/monday")
    cases = questions(6)
    cases[1]["input"] = "another 1"
    single("spoil 1", cases=cases).run(out="runs/tuesday")
    past, change = ek.history("runs"), ek.compare(ek.load("runs/monday"), "runs/tuesday")
    assert past.breaks.empty
    assert "1 case changed" in past.flags[0]
    assert (change.summary["variant"][0], change.summary["n"][0], len(change.regressions)) == ("bot@tuesday", 5, 0)
    done = cli("compare", "runs/monday", "runs/tuesday", "--json")
    assert "1 case changed" in done.stderr
    assert json.loads(done.stdout)[0]["n"] == 5


def test_a_changed_judge_is_flagged_until_the_old_run_is_rescored():
    old = single("plain").run()
    judge = {"quality": {"type": "judge", "model": "grader", "rubric": "Be harsh."}}
    new = single("spoil 1", scorers=judge).run()
    assert "has another rubric" in ek.compare(old, new).flags[0]
    assert "has another rubric for bot (2)" in ek.history().flags[0]
    assert ek.history().breaks.empty

    old.rescore({"quality": ek.Judge(model=ek.Model("grader", max_tokens=100), rubric="Be harsh.")})
    assert not ek.history().flags
    assert list(ek.history().breaks["case_id"]) == ["c1"]


def test_a_changed_template_column_or_function_is_flagged():
    def run(policy, scorer):
        cases = [row | {"policy": policy} for row in questions(3)]
        return single("Policy: {{ policy }}", cases=cases, scorers={"q": scorer}).run()

    def scorer(case, output):
        return 1

    first, other = run("a", scorer), run("b", scorer)
    assert "3 cases changed" in ek.compare(first, other).flags[0]

    def scorer(case, output):
        return 0

    assert "has another code" in ek.compare(first, run("a", scorer)).flags[0]


def test_an_unchanged_baseline_is_shown_once_and_the_others_name_their_run():
    for day, system in (("monday", "spoil 1"), ("tuesday", "mended")):
        suite(variants={"v1": {"model": "bot"}, "v2": {"model": "bot", "system": system}}).run(out=day)
    assert list(ek.compare("monday", "tuesday").summary["variant"]) == ["v2@monday", "v2@tuesday"]
    assert set(ek.compare("monday", "tuesday", baseline="v2").summary["baseline"]) == {"v2@monday"}


def test_a_try_keeps_to_its_own_suite_and_its_models_settings(server):
    single("a").try_edit(system="a2", model="other")
    single("b").try_edit(system="b2")
    server.requests.clear()
    assert single("a").confirm().version == "v2"
    assert {(call.system, call.body["max_tokens"]) for call in server.to("other")} == {("a2", 100)}


def test_the_night_on_which_the_model_drifted_shows_with_its_cases(server):
    nightly, steady = suite(30, variants={"bot": {"model": "bot", "system": "plain"}}), server.respond
    for night in range(3):
        if night == 2:
            server.respond = lambda call: "BAD" if call.model == "bot" and len(call.user) == 10 else steady(call)
        third = nightly.run(cache=False)
    past = ek.history()
    assert list(past.runs["verdict"][1:]) == ["inconclusive", "worse"]
    assert list(past.runs["broke"]) == [0, 0, 10]
    assert list(past.breaks["case_id"]) == [f"c{n}" for n in range(10)]
    assert set(past.breaks["run"]) == {str(third.folder)}
    assert "moved with no edit" in repr(past)


def test_verdicts_and_breaks_are_those_of_the_cards(server):
    steady, flukes = server.respond, ["flaky question 3"]

    def respond(call):
        if call.model == "bot" and f"{call.system.split()[0]} {call.user}" in flukes:
            flukes.clear()
            return "BAD luck"
        return steady(call)

    server.respond = respond
    gated = single("plain", gate=True)
    cards = [
        gated.try_edit(system="spoil 0 1 2 3 4 5", note="all"),
        gated.try_edit(system="flaky 1", note="one, and a fluke"),
        gated.try_edit(system="plain", note="no edit at all"),
    ]
    past = ek.history()
    tries = past.runs[past.runs["version"] != "bot"]
    assert list(tries["version"]) == [card.version for card in cards] == ["v2", "v3", "v4"]
    assert list(tries["note"]) == ["all", "one, and a fluke", "no edit at all"]
    assert list(tries["verdict"]) == list(past.versions["verdict"][1:]) == [card.verdict for card in cards]
    assert list(tries["broke"]) == [card.decision.leader.changes[0].broke for card in cards] == [6, 1, 0]
    assert list(past.breaks["case_id"][past.breaks["version"] == "v3"]) == ["c1"]


def test_unnamed_suites_do_not_mix():
    other_cases = [row | {"input": f"SQL {row['input']}"} for row in questions(6)]
    single("sql 1", cases=other_cases).try_edit(system="sql 2")
    mine = single("plain").try_edit(system="spoil 1")
    assert (mine.version, mine.tries) == ("v2", 1)
    past = ek.history()
    assert list(past.versions["version"]) == ["bot", "v2"]
    assert "another suite: 1 of the 2 runs" in past.flags[0]


def test_the_page_finds_colleagues_runs_leads_with_the_best_and_links_to_each_report():
    for folder, system in (("ana/monday", "spoil 1 2"), ("ben/week/tuesday", "plain"), ("ana/friday", "spoil 3")):
        single(system, name="shop").run(out=f"team/{folder}")
    Path("team/broken").mkdir()
    Path("team/broken/run.json").write_text("{")
    shown = cli("history", "team", "-o", "pages/past.html").stdout
    assert shown.startswith("Best so far: bot (2)")
    assert "run.json is damaged" in shown
    with opened("pages/past.html") as page:
        assert page.inner_text(".lead").startswith("Best so far: bot (2)")
        links = [link.get_attribute("href") for link in page.locator("table a").all()]
        page.wait_for_selector("[data-chart=runs] .main-svg")
        assert "report.html" not in page.inner_text("table")
        page.evaluate("document.head.append(document.createElement('base'))")  # As JupyterLab's viewer does.
        assert page.locator("a:visible").count() == 0
        assert "../team/ana/friday/report.html" in page.inner_text("table")
    assert links == [f"../team/{folder}/report.html" for folder in ("ana/friday", "ben/week/tuesday", "ana/monday")]


def test_a_run_with_a_damaged_table_is_left_out():
    single("plain").run()
    (single("spoil 1").run().folder / "outputs.parquet").write_text("damaged")
    past = ek.history()
    assert list(past.versions["version"]) == ["bot"]
    assert "outputs.parquet is missing or damaged" in past.flags[0]


def test_a_run_from_the_cache_is_no_drift(server):
    nightly, steady = suite(10, variants={"bot": {"model": "bot", "system": "plain"}}), server.respond
    server.respond = lambda call: "BAD" if call.model == "bot" else steady(call)
    nightly.run()
    server.respond = steady
    nightly.run(cache=False)
    nightly.run()
    past = ek.history()
    assert list(past.runs["verdict"].fillna("")) == ["", "better", ""]
    assert past.breaks.empty


def test_a_judge_that_comes_back_keeps_its_earlier_scores():
    single("fine").run()
    single("spoil 1").run().rescore({"quality": {"type": "judge", "model": "grader", "rubric": "Be harsh."}})
    single("spoil 1").run(only=["c0"])
    past = ek.history()
    assert list(past.breaks["case_id"]) == ["c1"]
    assert past.cases.count().tolist() == [6, 6]


def test_coverage_is_no_run_of_the_history():
    both = suite(6, variants={"v1": {"model": "bot", "system": "plain"}, "v2": {"model": "bot", "system": "spoil 1"}})
    both.run()
    both.coverage("v2", only=["c1", "c2"])
    assert list(ek.history().runs["version"]) == ["v1", "v2"]


def test_the_total_counts_searches_and_tries_in_which_nothing_was_scored(server):
    edits = {"v1": {"model": "bot", "system": "Plain."}, "v2": {"model": "bot", "system": "Plain.\nKind.\nspoil 1 2"}}
    suite(4, variants=edits).blame()
    assert ek.history().versions["billed_usd"].sum() == pytest.approx(server.billed)
    steady = server.respond
    server.respond = lambda call: "no verdict " * 30 if call.block("answer") else steady(call)
    suite(4, variants=edits).try_edit(system="other")
    assert f"Paid in all: {dollars(server.billed)}." in repr(ek.history())
