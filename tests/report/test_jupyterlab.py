"""The report and the cards in a real JupyterLab."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

from browser import chromium, opened
from helpers import questions, suite
from media import png
from server import default

pytest.importorskip("jupyterlab")
TOKEN = "only-for-this-test"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The folder that it serves, and a browser page that is logged in to it."""
    root, home = (tmp_path_factory.mktemp(name) for name in ("served", "home"))
    folders = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={TOKEN}"),
        *("--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
        "--LabApp.extension_manager=readonly",
    ]
    environment = os.environ | dict.fromkeys(folders, str(home))
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=root, env=environment) as process:
        try:
            while not (started := [path for path in home.glob("jpserver-*.json") if path.stat().st_size]):
                assert process.poll() is None, "JupyterLab did not start"
                time.sleep(0.2)
            with chromium() as browser, browser.new_page(base_url=json.loads(started[0].read_text())["url"]) as page:
                page.set_default_timeout(120_000)
                page.goto(f"lab?token={TOKEN}")
                yield root, page
        finally:
            process.terminate()


def test_the_report_works_when_opened_from_the_file_browser(lab):
    root, page = lab
    suite(30).run().report(root / "report.html")
    page.goto("lab/tree/report.html")
    report = page.frame_locator(".jp-HTMLViewer iframe")
    report.locator("#verdict").wait_for()
    page.get_by_text("Trust HTML").click()
    report.get_by_role("button", name="Next").click()
    report.get_by_text("21 to 30 of 30 cases").wait_for()
    report.locator("#case-search").fill("question 29")
    report.get_by_text("1 case, for").wait_for()
    report.get_by_role("link", name="Clear").click()
    report.locator("#case-kinds [data-name=same]").click()
    report.locator("#case-kinds [data-name=same][aria-pressed=true]").wait_for()
    report.get_by_role("link", name="The judge").click()
    report.locator("#lab > summary").click()
    report.locator("#lab-scores >> text=Pass").click()
    report.locator("#lab-copy > summary").click()  # JupyterLab's frame allows no download.
    report.locator("#lab-csv").click()
    assert ',"pass","quality",' in report.locator("#lab-csv").input_value()


def test_the_cards_read_well_in_the_default_export(lab, server):
    root, page = lab
    server.respond = lambda call: default(call) if call.model == "grader" else call.system
    png("scan.png")
    cases = [case | {"files": "scan.png"} for case in questions(8)]
    variants = {"v1": {"model": "bot", "system": "Be very good."}, "v2": {"model": "bot", "system": "Be very BAD."}}
    run = suite(cases=cases, variants=variants).run()
    labels = run.scores[["case_id", "variant", "score"]]
    shown = [run, run.case("c1"), run.patterns(), run.calibrate(labels)]
    outputs = [nbformat.v4.new_output("display_data", {"text/html": each._repr_html_()}) for each in shown]
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)]), root / "cards.ipynb")
    # What "Save and Export Notebook As" asks for, with its box ticked as it comes.
    address = "/nbconvert/html/cards.ipynb?download=true&sanitize_html=true"
    exported = page.evaluate("address => fetch(address).then(reply => reply.text())", address)
    # The export's own scripts come from the network.
    Path("cards.html").write_text(re.sub(r"(?s)<script.*?</script>", "", exported), "utf-8")
    with opened("cards.html", browser=page.context.browser) as export:
        text = export.inner_text("body")
        assert re.findall(r".{0,60}(?:</?\w+[ >]|base64).{0,60}", text) == []
        assert run.decision.sentence in text
        assert re.search(r"Be very \[-good\.?-\]\[\+BAD\.?\+\]", text)
        assert export.locator(".scoreboard tr").first.locator("td").count() == 3
