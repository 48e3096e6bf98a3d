"""Labelling in the report, in a real browser."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numbered_answers import COLUMNS, read_the_number, scored

import evalkit as ek

from browser import chromium, opened
from helpers import suite
from server import verdict


@pytest.fixture(autouse=True)
def judge_reads_the_number(server):
    server.respond = read_the_number


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def download(page, rater="Ana"):
    page.fill("#lab-rater", rater)
    with page.expect_download() as coming:
        page.click("#lab-download")
    coming.value.save_as("labels.csv")
    return pd.read_csv("labels.csv", dtype=str)


def test_labelling_in_the_report_is_blind_and_comes_back_tied_to_its_outputs(browser):
    ids = ["=1+1", "-2", '@a,"b"', "007", "</script><b>x</b>"]
    run = scored([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], ids).run()
    with opened(run.report(), "#labelling", browser) as page:
        page.click("#lab > summary")
        for _ in range(10):
            shown = page.inner_text("#labelling")
            assert not any(word in shown for word in ("v1", "v2", "Because"))
            score = page.inner_text("#lab-answers .text").split()[0]
            page.click(f"#lab-scores button[value='{int(score) - 1}']")
        page.reload()
        page.click("#lab > summary")
        table = download(page)
    assert not table.case_id.str.match(r"[=+\-@]").any()
    assert set(table.variant[::2]) == {"v1", "v2"}  # Neither variant always comes first.
    found = run.calibrate("labels.csv")
    assert (found.summary.n.item(), found.summary.bias.item(), found.notes) == (10, 1, [])
    assert found.differences.estimate.item() == 5
    newer = scored([1, 2, 3, 4, 5], [0, 0, 0, 0, 0], ids).run().calibrate("labels.csv")
    assert newer.summary.n.item() == 5
    assert "5 labels left out" in newer.notes[0]


def test_a_pair_is_labelled_in_either_order(server, browser):
    server.respond = lambda call: json.dumps({"winner": "A" if "second" in call.block("answer-a") else "B"})
    run = scored(range(20), range(20), scorers={"duel": {"type": "pairwise", "model": "grader"}}).run()
    sides = []
    with opened(run.report(), "#labelling", browser) as page:
        page.click("#lab > summary")
        for _ in range(8):
            sides.append("A" if "second" in page.inner_text("#lab-answers > div:first-child") else "B")
            page.click(f"#lab-scores >> text={sides[-1]} is better")
        table = download(page)
    assert (set(sides), set(table.score), set(table.variant)) == ({"A", "B"}, {"1"}, {"v2"})
    found = run.calibrate("labels.csv")  # The first 8 of 20 in the page's order are known to be random.
    assert found.differences[["n", "estimate", "verdict"]].values.tolist() == [[8, 0.5, "better"]]


def test_a_double_click_a_double_tap_or_a_held_key_labels_one_answer(browser):
    with opened(scored(range(5), range(5)).run().report(), "#labelling", browser, has_touch=True) as page:
        page.click("#lab > summary")
        page.dblclick("#lab-scores button[value='7']")
        assert page.inner_text("#lab-count") == "1 labelled"
        page.wait_for_timeout(500)
        page.eval_on_selector("#lab-scores button", "button => { button.click(); button.click(); }")  # As iOS taps.
        assert page.inner_text("#lab-count") == "2 labelled"
        for _ in range(2):
            page.wait_for_timeout(500)
            page.keyboard.down("Enter")
        assert page.inner_text("#lab-count") == "3 labelled"


def test_two_tabs_keep_each_others_labels(browser):
    with opened(scored(range(5), range(5)).run().report(), "#labelling", browser) as first:
        second = first.context.new_page()
        second.goto(first.url)
        for page in (first, second):
            page.click("#lab > summary")
        for place in (2, 3, 4):
            first.click("#lab-scores button[value='8']")
            for page in (first, second):
                page.wait_for_selector(f"#lab-place:text-is('{place} of 10')")
        second.click("#lab-scores button[value='2']")
        first.wait_for_selector("#lab-count:text-is('4 labelled')")
        first.reload()
        first.click("#lab > summary")
        assert download(first).score.tolist() == download(second).score.tolist() == ["8", "8", "8", "2"]


def test_the_columns_of_variants_do_not_give_the_answer_away(browser):
    cases = [{"product": "kettle", "old": "1 first", "New": "9 second", "v2 notes": "Warmer"}]
    with opened(suite(cases=cases, variants=COLUMNS).run().report(), "#labelling", browser) as page:
        page.click("#lab > summary")
        assert page.inner_text("#lab-case").split() == ["product", "kettle"]
        assert page.inner_text("#lab-answers .text") in ("1 first", "9 second")


def test_the_rubric_is_filled_in_for_each_case(browser):
    cases = [
        {"input": "kettle", "terms": {"days": 30}, "old": "1 a", "rubric": "No <b>dates</b>."},
        {"input": "lamp", "terms": {"days": 14}, "old": "2 a"},
    ]
    judge = ek.Judge(model="grader", rubric="A {{ input }} has {{ terms.days }} days.")
    run = suite(cases=cases, variants={"v1": {"column": "old"}}, scorers={"quality": judge}).run()
    rubrics = {}
    with opened(run.report(), "#labelling", browser) as page:
        page.click("#lab > summary")
        for _ in cases:
            assert "{{" not in page.inner_text("#labelling")
            rubrics[page.inner_text("#lab-case .text")] = page.inner_text("#lab-rubric .text")
            page.click("#lab-scores >> text=Pass")
    assert rubrics == {
        "kettle": "A kettle has 30 days.\n\nFor this case, above all: No <b>dates</b>.",
        "lamp": "A lamp has 14 days.",
    }


def test_thirty_answers_are_offered_where_they_are_long_or_are_repeats(server, browser):
    cases = [
        {"input": f"{n} {'問' * 3000}", "context": f"{n} {'文' * 5000}", "old": f"5 {n} {'答' * 3000}"}
        for n in range(35)
    ]
    long = suite(cases=cases, variants={"v1": {"column": "old"}}).run()
    numbers = iter(range(100))
    server.respond = lambda call: f"answer {next(numbers)}" if call.model == "bot" else verdict(9)
    repeated = suite(4).run(repeats=4)
    for run, offered in ((long, 30), (repeated, 32)):
        with opened(run.report(), "#labelling", browser) as page:
            page.click("#lab > summary")
            assert page.inner_text("#lab-place") == f"1 of {offered}"
            for _ in range(10):
                page.click("#lab-scores >> text=Pass")
            download(page)
        calibration = run.calibrate("labels.csv")
        assert (calibration.summary.n.item(), calibration.means.empty) == (10, False)


def test_pass_or_fail_and_a_comment_come_back_with_their_answer(browser):
    run = scored([9, 2], [9, 2]).run()
    comment = '=Too "curt",\n<b>really</b>'
    with opened(run.report(), "#labelling", browser, width=390) as page:
        page.click("#lab > summary")
        for _ in range(4):
            assert page.input_value("#lab-comment") == ""
            if page.inner_text("#lab-answers .text") == "9 second":
                page.fill("#lab-comment", comment)
            page.click(
                f"#lab-scores >> text={'Pass' if page.inner_text('#lab-answers .text') == '9 first' else 'Fail'}"
            )
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.reload()
        page.click("#lab > summary")
        assert sorted(download(page).score) == ["fail", "fail", "fail", "pass"]
    disagreements = run.calibrate("labels.csv").disagreements
    assert disagreements[["case_id", "variant", "comment"]].values.tolist() == [["c0", "v2", comment]]


def test_the_reviewer_reads_the_whole_conversation_as_the_judge_does(server, browser):
    server.respond = lambda call: f"About {call.user}" if call.model == "bot" else verdict(9)
    run = suite(cases=[{"input": "refunds", "turns": ["delivery"]}]).run()
    with opened(run.report(), "#labelling", browser) as page:
        page.click("#lab > summary")
        answer = page.inner_text("#lab-answers .text")
    assert answer == server.to("grader")[0].block("answer")
    assert "About refunds" in answer


def test_every_criterion_can_be_labelled_with_what_the_judge_saw(server, browser):
    marks = json.dumps({name: {"reason": "Fine.", "score": 8} for name in ("tone", "facts")})
    answer = "word " * 2000 + "The end."
    server.respond = lambda call: answer if call.model == "bot" else marks
    chat = [{"role": role, "content": text} for role, text in (("user", "Hi"), ("assistant", "Yes?"), ("user", "Help"))]
    judge = {"type": "judge", "model": "grader", "criteria": {"tone": "Is polite.", "facts": "Is right."}}
    variants = {"v1": {"model": {"model": "bot", "max_tokens": 9000}, "system": "We open at nine."}}
    run = suite(cases=[{"input": chat}], variants=variants, scorers={"q": judge}).run()
    told = server.to("grader")[0].system
    with opened(run.report(), "#labelling", browser) as page:
        page.click("#lab > summary")
        assert page.inner_text("#lab-answers .text") == answer
        assert page.inner_text("#lab-case .text") == "[user] Hi\n[assistant] Yes?\n[user] Help"
        assert page.inner_text("#lab-prompt .text") == "We open at nine."
        for scorer, meaning, mark in (("q.tone", "Is polite.", "3"), ("q.facts", "Is right.", "9")):
            page.select_option("#lab-scorer", scorer)
            criterion, standard_rubric = page.inner_text("#lab-rubric .text").split("\n\n", 1)
            assert (criterion.endswith(meaning), standard_rubric in told) == (True, True)
            page.click(f"#lab-scores button[value='{mark}']")
        assert download(page)[["scorer", "score"]].values.tolist() == [["q.tone", "3"], ["q.facts", "9"]]


def test_the_form_asks_for_a_name_so_that_each_person_counts_once(browser):
    run = scored(range(5), range(5)).run()
    for rater, marks in (("Ana", "12"), ("Ben", "9"), ("ana", "345")):
        with opened(run.report(), "#labelling", browser) as page:
            page.click("#lab > summary")
            for mark in marks:
                page.click(f"#lab-scores button[value='{mark}']")
            page.click("#lab-download")
            assert page.evaluate("document.activeElement.id") == "lab-rater"
            download(page, rater)
            page.reload()
            assert page.input_value("#lab-rater") == rater
        run.calibrate("labels.csv")
    assert run.calibrate().labels.groupby("rater").score.agg(sorted).to_dict() == {"Ana": [3, 4, 5], "Ben": [9]}


def test_every_answer_to_a_case_shows_what_was_quoted_from_the_knowledge(server, browser):
    def verify(call):
        quote = "A label costs $6." if "$6" in call.block("answer") else ""
        found = {"claim": 1, "quote": quote, "verdict": "supported" if quote else "unverifiable", "confidence": 1}
        return json.dumps({"verdicts": [found]})

    server.respond = verify
    Path("rules.md").write_text("Returns take 30 days.\n\nA label costs $6.\n")
    cases = [{"input": "Is it free?", "old": "A label costs $6.", "new": "A label is free."}]
    facts = ek.Grounded(model="grader", knowledge="rules.md")
    with opened(
        suite(cases=cases, variants=COLUMNS, scorers={"facts": facts}).run().report(), "#labelling", browser
    ) as page:
        page.click("#lab > summary")
        for _ in COLUMNS:
            assert "rules.md:3: A label costs $6." in page.inner_text("#lab-case")
            page.click("#lab-scores >> text=Pass")
