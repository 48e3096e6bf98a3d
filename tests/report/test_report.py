"""The report, in a real browser, and the sentences at its top."""

import re
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from browser import chromium, opened
from helpers import cli, questions, suite
from server import default, error, verdict

MARKUP = '</script><b id="x">x</b><img src=x onerror=alert(1)><a href="https://a.invalid">a</a> $x$'
DRAWN = "() => [...document.querySelectorAll('.plot')].every(p => !p.offsetParent || p.querySelector('svg'))"


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


def breaking(call):
    """The second prompt spoils the first twelve of the cases."""
    if call.block("answer") is not None:
        return default(call)
    spoilt = "friendly" in call.system and int(call.user.split()[-1]) < 12
    return f"**Answer** to {call.user} is {'BAD' if spoilt else 'fine'}"


def shop(server, count=30, **changes):
    server.respond = breaking
    cases = [row | {"topic": "recipes" if n < 12 else "orders"} for n, row in enumerate(questions(count))]
    variants = {"v1": {"model": "bot", "system": "Be strict."}, "v2": {"model": "bot", "system": "Be friendly."}}
    return suite(**{"cases": cases, "variants": variants} | changes).run()


def listed(page):
    return page.locator("details.case").evaluate_all("cards => cards.map(card => card.dataset.case)")


def test_the_first_screen_reads_without_javascript(server, browser):
    path = shop(server).report("page.html", title="Friendlier tone", note="Hold this back.")
    with opened(path, browser=browser, java_script_enabled=False) as page:
        sentence = page.locator("#verdict").text_content()
        assert sentence == (
            "Hold v2: it is worse than v1 on quality (18 of 30 acceptable, down from 30), "
            "and it is worse on quality for topic=recipes."
        )
        reasons = page.locator(".reasons").text_content()
        assert re.search(r"the mean is 2\.8 lower, and the true change likely lies from -4\.\d to -1\.\d", reasons)
        assert "Serving 1,000 answers costs" in reasons
        assert page.locator("h1").inner_text() == "Friendlier tone"
        assert page.get_by_text("Hold this back.").is_visible()
        changed = [page.locator(f"#prompt-diff {tag}").inner_text() for tag in ("del", "ins")]
        assert changed == ["strict", "friendly"]
        assert not page.get_by_text("standard error").is_visible()


def test_filters_links_and_the_diff(server, browser):
    path = shop(server).report("page.html")
    fallen = {f"c{n}" for n in range(12)}
    with opened(path, browser=browser) as page:
        assert set(listed(page)) == fallen
        page.locator("#case-kinds button", has_text="Same").click()
        assert len(listed(page)) == 18
        page.locator(".scoreboard a", has_text="12 broke").click()
        page.wait_for_selector("#case-kinds [data-name=broke][aria-pressed=true]")
        page.locator("#case-search").fill("question 11")
        page.wait_for_function("() => document.querySelectorAll('details.case').length === 1")
        page.locator("#case-views button", has_text="Diff").press("Enter")
        assert [page.locator(f".case {tag}").inner_text() for tag in ("del", "ins")] == ["fine", "BAD"]
        page.locator("#case-views button", has_text="Markdown").click()
        assert page.locator(".case .markdown strong").all_inner_texts() == ["Answer", "Answer"]
        assert "Because." in page.locator(".case .reason").first.inner_text()
        page.locator(".case .sent summary").last.click()
        assert page.locator(".case .sent").last.locator(".text").all_inner_texts() == ["Be friendly.", "question 11"]
        link = page.locator(".permalink a").get_attribute("href")
    with opened(path, link, browser) as page:
        assert listed(page) == ["c11"]
        assert page.locator(".case .markdown").count() == 2


def test_a_slice_or_a_point_filters_the_list(server, browser):
    with opened(shop(server).report("page.html"), "#slices", browser) as page:
        page.wait_for_function(DRAWN)
        page.locator(".findings a", has_text="topic: recipes").click()
        page.wait_for_function("() => document.querySelectorAll('details.case').length === 12")
        page.click("nav >> text=Scores")
        point = page.locator("[data-chart=scatter] .point").last
        point.scroll_into_view_if_needed()
        box = point.bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_selector("[data-chart=scatter] .hovertext")
        page.mouse.down()
        page.mouse.up()
        page.wait_for_function("() => document.querySelectorAll('details.case').length === 18")


def test_markup_anywhere_is_text(server, browser):
    def respond(call):
        return MARKUP + call.system if call.block("answer") is None else verdict(2 if "two" in call.user else 9, MARKUP)

    server.respond = respond
    cases = [{"case_id": f"{MARKUP}{n}", "input": MARKUP, MARKUP: f"<i>{n % 2}</i>"} for n in range(6)]
    variants = {f"<b>{name}</b>": {"model": "bot", "system": f"{MARKUP} {name}"} for name in ("one", "two")}
    scorers = {"<u>q</u>": {"type": "judge", "model": "grader"}}
    run = suite(name=MARKUP, task=MARKUP, cases=cases, variants=variants, scorers=scorers).run(out="runs/a")
    Path("cards.html").write_text(
        "<meta charset=utf-8>" + run.compare()._repr_html_() + run.case(f"{MARKUP}0")._repr_html_(), encoding="utf-8"
    )
    markup = "#x, img, a[href^=http], svg a, tspan[style*=bold], tspan[style*=italic]"
    report = run.report(title=MARKUP, note=MARKUP)
    for path in (report, ek.history("runs").report(title=MARKUP), "cards.html"):
        with opened(path, browser=browser) as page:
            page.evaluate("document.querySelectorAll('.tab').forEach(tab => tab.hidden = false)")
            page.wait_for_function("() => !document.querySelector('.plot') || window.Plotly")
            page.evaluate("dispatchEvent(new Event('beforeprint'))")  # It draws the charts of every tab.
            page.wait_for_function(DRAWN)
            assert page.locator(markup).count() == 0
            assert MARKUP in page.locator("body").inner_text()
            assert path == "cards.html" or "<b>one</b>" in page.locator("svg text").all_text_contents()
            for view in ("markdown", "diff") if path == report else ():
                page.evaluate(f"location.hash = 'view={view}'")
                page.wait_for_selector(f"#case-views [data-name={view}][aria-pressed=true]")
                assert page.locator(markup).count() == 0
                assert MARKUP in page.locator("#cases").inner_text()


@pytest.mark.parametrize("count", [1, 2, 10])
def test_any_number_of_variants_fits_a_phone(server, browser, count):
    variants = {f"variant-{n}": {"model": "bot", "system": "friendly" * (n % 2) + str(n)} for n in range(count)}
    path = shop(server, 14, variants=variants).report()
    assert path.stat().st_size < 2_300_000
    with opened(path, browser=browser, width=390, color_scheme="dark") as page:
        page.click("nav >> text=Scores")
        page.wait_for_function(DRAWN)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert listed(page)
        assert page.locator(".scoreboard .name").count() == count


@pytest.mark.page
def test_a_redacted_report_holds_no_input_output_or_reason(server, browser):
    def respond(call):
        if call.block("answer") is None:
            return error(400, "secret-error") if call.user.endswith("3") else f"secret-output {call.system}"
        return verdict(2 if "two" in call.user else 9, "secret-reason")

    server.respond = respond
    cases = [{"input": f"secret-input {n}", "context": "secret-context", "expected": "secret-answer"} for n in range(6)]
    run = suite(cases=cases, gate=True).run()
    cli("report", run.folder, "-o", "page.html", "--redact")
    assert "secret-" in (run.folder / "report.html").read_text("utf-8")
    assert "secret-" not in Path("page.html").read_text("utf-8")
    with opened("page.html", browser=browser) as page:
        assert len(listed(page)) == 5


@pytest.mark.page
def test_a_huge_run_is_cut_to_size_and_says_so(browser):
    cases = [row | {"response": f"{n} " + "long words " * 1900} for n, row in enumerate(questions(1500))]
    scorers = {"short": {"type": "contains", "value": "7"}}
    path = suite(cases=cases, variants={"v": {"column": "response"}}, scorers=scorers).run().folder / "report.html"
    assert path.stat().st_size <= 25_000_000
    with opened(path, "#case=c1499", browser) as page:
        assert "of 1,500 cases" in page.locator(".verdict").inner_text()
        assert "Parquet files hold them all" in page.locator(".case .gap").first.inner_text()


def test_repeats_tell_a_real_fall_from_a_noisy_one(browser):
    scores = {"real": ([9, 9, 9], [1, 1, 1]), "noisy": ([9, 1, 9], [1, 9, 1]), "same": ([9] * 3, [9] * 3)}
    rows = [
        {"case_id": case, "variant": variant, "repeat": repeat, "score": score}
        for case, sides in scores.items()
        for variant, own in zip(("v1", "v2"), sides, strict=True)
        for repeat, score in enumerate(own)
    ]
    change = ek.compare(pd.DataFrame(rows))
    assert change.regressions.set_index("case_id")["beyond_noise"].to_dict() == {"real": True, "noisy": False}
    with opened(change.report(), "#show=real", browser) as page:
        assert listed(page) == ["real"]


def test_an_inconclusive_verdict_says_what_would_settle_it(server):
    said = repr(shop(server, cases=questions(30)[10:]))
    assert "v2 against v1 is inconclusive" in said
    assert re.search(r"If the change of 0\.7\d* is real, about \d+ cases would show it", said)


def test_a_loss_on_another_scorer_is_said_with_its_size(server):
    scorers = {"any": {"type": "contains", "value": "Answer"}, "fine": {"type": "contains", "value": "fine"}}
    run = shop(server, scorers=scorers)
    assert run.compare().verdict == "inconclusive"
    assert repr(run).startswith("Hold v2: it is worse than v1 on fine (18 of 30 acceptable, down from 30), and ")


def test_a_trade_off_failed_calls_and_an_unknown_price_are_said(server):
    def respond(call):
        return error(400) if call.user == "question 29" else breaking(call)

    scorers = {"quality": {"type": "judge", "model": "grader"}, "bold": {"type": "contains", "value": "BAD"}}
    run = shop(server, scorers=scorers, models={})
    assert [
        reason.partition(":")[0] for reason in run.decision.reasons if " than v1" in reason and "topic=" not in reason
    ] == [
        "v2 is worse than v1 on quality",
        "v2 is better than v1 on bold",
    ]
    assert re.search(r"v2 +hold .* unknown", repr(run))
    server.respond = respond
    assert "29 of 30 scored, 1 bad_request" in repr(suite(30).run())


def test_slices_are_corrected_for_their_number(server):
    run = shop(server)
    slices = run.compare().slices("topic").set_index("value")
    assert slices[["n", "diff", "verdict"]].to_dict("index") == {
        "orders": {"n": 18, "diff": 0, "verdict": "inconclusive"},
        "recipes": {"n": 12, "diff": -7, "verdict": "worse"},
    }
    alone = ek.compare(run.scores[run.scores["case_id"].isin([f"c{n}" for n in range(12)])], scale=(0, 10))
    assert slices["ci_high"]["recipes"] > alone.summary["ci_high"][0]


def test_each_figure_is_a_plotly_figure_and_a_case_shows_side_by_side(server):
    run = shop(server)
    change = run.compare()
    assert [sum(bar.y) for bar in change.plot_scores().data] == [30, 30]
    assert sorted(change.plot_differences().data[0].y) == [-7] * 12 + [0] * 18
    assert set(change.plot_scatter().data[0].y) == {2, 9}
    assert change.plot_slices("topic").data[0].x == (-7, 0)
    assert sum(sum(bar.x) for bar in change.plot_spend().data) == pytest.approx(run.calls["cost_usd"].sum())
    assert change.plot_tradeoff().data[0].y == (9, 6.2)
    assert [bar.name for bar in change.plot_latency().data] == ["p50", "p95"]
    assert "v2: **Answer** to question 3 is BAD\n  quality 2 Because." in repr(change.case("c3"))
    with pytest.raises(ek.EvalkitError, match=r"no case has the id 'c3x'\. Did you mean 'c3'"):
        change.case("c3x")
