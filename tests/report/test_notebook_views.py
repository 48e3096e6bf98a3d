"""Cards and figures where a notebook is shown: in a dark theme, and with no script or style, as on GitHub."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from browser import opened
from helpers import questions, suite

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def run():
    cases = [case | {"topic": "<a> & $b" if n % 2 else "c"} for n, case in enumerate(questions(6))]
    variants = {"v1": {"model": "bot"}, "<v2>": {"model": "bot", "system": "BAD"}}
    return suite(cases=cases, variants=variants, name="my shop").run()


def displayed(figure):
    InteractiveShell.instance()
    try:
        with capture_output() as captured:
            figure._ipython_display_()
    finally:
        InteractiveShell.clear_instance()
    return captured.outputs[-1].data  # Outside a kernel, plotly's own script comes first.


@pytest.mark.page
def test_a_card_follows_the_notebooks_theme_and_links_to_its_report(run):
    card = run._repr_html_()
    assert "<style" not in card
    Path("lab.html").write_text(f'<meta charset="utf-8"><body style="color: #eee">{card}</body>', "utf-8")
    with opened("lab.html") as page:
        colours = "card => [getComputedStyle(card).color, getComputedStyle(card).backgroundColor]"
        assert page.eval_on_selector(".evalkit", colours) == ["rgb(238, 238, 238)", "rgba(0, 0, 0, 0)"]
        assert Path(page.get_attribute("text=Open the report", "href")) == run.folder / "report.html"


def test_every_figure_comes_with_a_still_picture(run):
    plots = [run.plot_scores, run.plot_scatter, run.plot_spend, run.plot_tradeoff, run.plot_latency]
    for figure in (*(plot() for plot in plots), run.plot_slices("topic")):
        picture = ElementTree.fromstring(displayed(figure)["image/svg+xml"])
        assert picture.findall(f"{SVG}rect") or picture.findall(f"{SVG}circle")
    picture = ElementTree.fromstring(displayed(run.plot_differences().update_layout(title="Mine"))["image/svg+xml"])
    assert picture.find(f"{SVG}text").text == "Mine"
    assert len({bar.get("height") for bar in picture.findall(f"{SVG}rect")}) == 1  # All six cases fell alike.
    assert len(picture.findall(f"{SVG}rect")) == 6
