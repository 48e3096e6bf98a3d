"""The report as its readers use it: going back, searching, on a phone, and in Markdown."""

import re

import pandas as pd
import pytest

import evalkit as ek
from evalkit.core.text import dollars

from browser import chromium, opened
from helpers import cli, logged, questions, suite

ANY = {"any": ek.Length(min=1)}


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


def table(**scorers):
    """Two variants of 60 cases in two topics. Each scorer is the new variant's score for case n; the old has 9."""
    rows = [
        {"case_id": f"c{n}", "topic": "ab"[n % 2], "variant": variant, "scorer": name, "score": score}
        for name, new_score in scorers.items()
        for n in range(60)
        for variant, score in (("old", 9), ("new", new_score(n)))
    ]
    return ek.compare(pd.DataFrame(rows), scale=(0, 10))


def place(page):
    cases = page.locator("details.case").evaluate_all("cards => cards.map(card => [card.dataset.case, card.open])")
    return cases, page.evaluate("Math.round(scrollY)")


def test_the_report_is_light_and_runs_plotly_only_when_a_chart_is_shown(browser):
    path = suite(50).run().report()
    assert path.stat().st_size <= 2_300_000
    with opened(path, browser=browser) as page:
        page.wait_for_timeout(1000)
        assert page.evaluate("typeof Plotly") == "undefined"
        page.click("nav >> text=Scores")
        page.wait_for_selector("[data-chart=distribution] svg")


def test_back_and_reload_keep_the_place_in_the_list(browser):
    with opened(table(quality=lambda n: 2).report(), browser=browser) as page:
        page.get_by_role("button", name="Next").click()
        page.locator("details.case > summary").nth(15).click()
        page.wait_for_function("() => history.state?.toggled.length === 1 && history.state.top === scrollY")
        before = place(page)
        assert (before[0][15], before[1] > 0) == (["c35", True], True)
        page.reload()
        assert place(page) == before
        page.locator("nav a", has_text="Scores").click()
        page.go_back()
        page.wait_for_function(f"() => Math.round(scrollY) === {before[1]}")
        page.locator("[data-case=c35] .permalink a").click()
        page.wait_for_selector("[data-case=c20]", state="detached")
        page.wait_for_selector("[data-case=c35][open]")
        assert place(page)[0] == [["c35", True]]
        page.go_back()
        page.wait_for_selector("[data-case=c20]")
        assert place(page)[0] == before[0]
        page.go_back()
        page.wait_for_selector("[data-case=c0]")


def test_search_ignores_accents_width_and_the_shape_of_quotes(browser):
    answers = ["Giao hàng đến Việt Nam", "Un café", "Plain cafe", "ＡＢＣ１２ ｶﾞｽ", "We don’t “guess”", "Œuvre مَرْحَبًا"]
    searches = {"den viet": 1, "CAFE": 2, "café": 2, "abc12 ガス": 1, 'don\'t "guess"': 1, "oeuvre مرحبا": 1, "tea": 0}
    with opened(logged(answers, ANY).report(), browser=browser) as page:
        for words, count in searches.items():
            page.fill("#case-search", words)
            page.locator("#case-status", has_text=words).wait_for()
            assert page.locator("details.case").count() == count, words


def test_no_table_overflows_a_phone(browser):
    with opened(suite(8, gate=True).run().report(), browser=browser, width=390) as page:
        overflows = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
        assert page.locator("#spend table").count() == 2
        for tab in page.locator("nav a").all():
            tab.click()
            assert page.locator(".scroll").evaluate_all(overflows) == 0


def test_the_markdown_view_drops_no_text(browser):
    answer = (
        "```Refunds take five days```\n\n``` caption here\ncode\n``` not the end\n```\n>=5 items ship free\n\n"
        "Sure![link](there) *a_ and 2 * 3 *\n\n| x | y |\n|---|---|\n| p \\| q | r |"
    )
    with opened(logged([answer], ANY).report(), "#view=markdown", browser) as page:
        text = page.locator(".markdown").inner_text()
    assert re.findall(r"\w+", text) == re.findall(r"\w+", answer)
    assert all(part in text for part in (">=5", "Sure!", "*a_", "p | q"))


def test_the_bars_from_the_pass_mark_up_hold_the_acceptable_cases():
    change = table(quality=lambda n: [6.4, 6.6, 6.99, 7, 9.7, 10][n % 6])
    _, new = change.plot_scores().data
    assert sum(count for start, count in zip(new.x, new.y, strict=True) if start >= 7) == 30
    assert "30 of 60" in repr(change)


def test_the_text_under_slices_speaks_of_every_scorer(browser):
    change = table(quality=lambda n: 9, facts=lambda n: 9 if n % 2 else 1)
    with opened(change.report(), "#slices", browser) as page:
        text = page.locator("#slices").inner_text()
        assert "No slice moved clearly on quality." in text
        assert "-8 in facts" in text
        page.locator(".findings a").click()
        assert page.locator("#pick-scorer").input_value() == "facts"


def test_a_report_of_two_runs_counts_all_their_spend_and_can_be_redacted(server, browser):
    cases = [row | {"input": f"private {row['input']}"} for row in questions(6)]
    for name in ("monday", "friday"):
        variants = {"v1": {"model": "bot", "system": "one"}, name: {"model": "bot", "system": name}}
        suite(cases=cases, variants=variants).run(out=name, cache=False)
    cli("compare", "monday", "friday", "-o", "both.html", "--redact")
    with opened("both.html", browser=browser) as page:
        assert f"Spent {dollars(server.billed)} on 48 calls" in page.locator("#spend").inner_text()
        assert "private question" not in page.content()


def test_the_list_opens_on_the_scorer_that_the_decision_rests_on(browser):
    with opened(table(tone=lambda n: 9, facts=lambda n: 2 if n < 15 else 9).report(), browser=browser) as page:
        assert page.locator("#pick-scorer").input_value() == "facts"
        assert page.locator("#case-status").inner_text().startswith("15 cases")
