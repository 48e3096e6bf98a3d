"""Claims and corrections, read in a browser."""

import pytest
from verifier import SOURCE, script

import evalkit as ek

from browser import chromium, opened
from helpers import logged, suite

FACTS = {"facts": {"type": "grounded", "model": ek.Model("grader", max_tokens=5000)}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


def test_every_claim_is_listed_and_links_to_its_case(server, browser):
    server.respond = script()
    long_answer = " ".join(f"We ship to planet {number}." for number in range(230))
    run = logged(["A label costs $6.", long_answer], FACTS, context=[SOURCE] * 2)
    with opened(run.report(), "#claims", browser) as page:
        card = page.locator("#claims .claim-card").first
        assert (card.locator("mark").count(), card.locator("li").count()) == (230, 230)
        card.get_by_role("link", name="c1").click()
        page.wait_for_selector("details.case[data-case=c1][open]")


def test_a_correction_shows_its_added_note_and_the_whole_of_a_long_change(server, browser):
    wrong, unknown = "A label costs $9.", "We ship to the moon."
    padding = " ".join(["Gifts get store credit."] * 60)
    rewrite = f"{padding} A label costs $6."
    scripted = script({"long": wrong, "note": unknown}, {wrong: rewrite})
    server.respond = lambda call: unknown if call.model == "fixer" and "$9" not in call.user else scripted(call)
    cases = [{"case_id": name, "input": name, "context": SOURCE} for name in ("long", "note")]
    corrector = ek.Model("fixer", max_tokens=5000)
    variants = {"plain": {"model": "bot"}, "checked": {"correct": "plain", "check": "facts", "model": corrector}}
    run = suite(cases=cases, variants=variants, scorers=FACTS).run()
    with opened(run.report(), "#corrections", browser) as page:
        added = " ".join(page.locator("#corrections ins").all_inner_texts())
    assert added.count("store credit") == 60
    assert "Could not be verified" in added
