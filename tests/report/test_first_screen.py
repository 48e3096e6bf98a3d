"""What a stakeholder sees without scrolling, and on paper."""

import pypdfium2
import pytest

import evalkit as ek

from browser import chromium, opened
from helpers import ROOT, questions, suite
from server import PRICE, default

PARTS = ("#verdict", "#prompt-diff", "#changes", "#summary table", ".under-table", "nav")


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


def lowest_edge(page):
    return max(box["y"] + box["height"] for box in (page.locator(part).bounding_box() for part in PARTS))


def test_the_example_fits_one_screen_and_six_sheets(browser):
    with opened(ek.load(ROOT / "reports/support/v2").report("page.html"), browser=browser) as page:
        assert lowest_edge(page) <= 900
        assert page.locator("#summary table").count() == 1
        assert not page.locator("#spend").is_visible()
        # Of its three columns, only `split` has slices that are large enough to draw.
        assert page.locator("[data-chart=slices]:not([hidden])").count() == 1
        page.click("nav >> text=Cost")
        assert page.locator("#spend").is_visible()
        for paper in ("A4", "Letter"):
            sheets = [sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf(format=paper))]
            assert len(sheets) <= 6
            assert "Hold v2" in sheets[0] and "Why cases fail" in " ".join(sheets)
        assert not page.locator("#cases").is_visible()


def test_six_variants_fit_one_screen_and_each_has_its_edit_and_changes(server, browser):
    def respond(call):
        says_sorry = call.model == "bot" and "Style 4" in call.system and int(call.user.split()[-1]) < 20
        return default(call) if call.model == "grader" else "Sorry, no luck." if says_sorry else "It ships today."

    server.respond = respond
    rules = "".join(f"Rule {n} is a long one, {'and it goes on ' * 20}.\n" for n in range(30))
    variants = {f"a-long-variant-name-{n}": {"model": "bot", "system": f"{rules}Style {n}."} for n in range(6)}
    scorers = {name: {"type": "contains", "value": name} for name in ("ships", "today", "luck", "no")}
    with opened(suite(30, variants=variants, scorers=scorers).run().report(), browser=browser) as page:
        assert lowest_edge(page) <= 900
        page.click("[data-pick$='-4']")
        word, box = page.locator("#prompt-diff ins:visible"), page.locator("#prompt-diff").bounding_box()
        assert word.inner_text().startswith("4")
        assert box["y"] < word.bounding_box()["y"] < box["y"] + box["height"]
        page.locator("#changes a:visible").first.click()
        assert page.locator("#case-status").inner_text().startswith("20 cases, for ")
        assert page.input_value("#pick-variant") == "a-long-variant-name-4"


def test_each_what_if_price_names_its_own_model():
    models = {"a": {"what_if": "gpt-4o-mini"}, "b": {"what_if": "gpt-4o"}, "grader": {}}
    models = {name: {"model": name, "price": PRICE} | keys for name, keys in models.items()}
    run = suite(cases=questions(3), models=models, variants={"v1": {"model": "a"}, "v2": {"model": "b"}}).run()
    cheap, costly = repr(run).split("What if: ")[1:]
    assert "gpt-4o-mini's" in cheap and "with v1" in cheap and "with v2" not in cheap
    assert "gpt-4o's" in costly and "with v2" in costly


def test_a_model_that_answers_and_judges_has_a_what_if_price_for_each_job():
    def what_if(bot, grader):
        models = {"bot": {"what_if": bot}, "grader": {"what_if": grader}}
        models = {name: {"model": "grader", "price": PRICE} | keys for name, keys in models.items()}
        return suite(cases=questions(3), models=models).run().what_if()

    cheap, costly = "gpt-4o-mini", "gpt-4o"
    mixed = what_if(cheap, costly)
    serving, judging = "what_if_serving_per_1000_usd", "what_if_judging_per_1000_usd"
    assert mixed[serving].equals(what_if(cheap, cheap)[serving])
    assert mixed[judging].equals(what_if(costly, costly)[judging])
    assert not mixed[serving].equals(what_if(costly, costly)[serving])
