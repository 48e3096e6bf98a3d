"""The report shows each case's images and PDFs, unless it is redacted."""

import base64
import json
import random
import re
from pathlib import Path

import pytest
from PIL import Image

import evalkit as ek

from browser import opened
from helpers import suite
from media import pdf, png
from server import default

SHOWN = "images => Promise.all(images.map(image => image.decode().then(() => [image.alt, image.naturalWidth])))"


def listed_files(page):
    return json.loads(re.search('id="case-data">(.*?)</script>', page.read_text())[1])["files"]


@pytest.fixture(autouse=True)
def short_answers(server):
    server.respond = lambda call: default(call) if call.model == "grader" else "A square."


@pytest.mark.page
def test_thumbnails_are_shown_and_redaction_hides_them_and_their_names():
    png("<b>patient.png", size=(1280, 960))
    pdf("patient.pdf")
    Path("damaged.png").write_bytes(png("damaged.png")[:20] + b"IEND")  # One that is cut short is refused.
    inline = base64.b64encode(png("inline.png", "blue")).decode()
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{inline}"}}
    cases = [{"input": f"Case {n}", "files": ["<b>patient.png", "patient.pdf", "damaged.png"]} for n in range(2)]
    run = suite(cases=[*cases, {"input": [{"role": "user", "content": [part]}]}]).run()
    with opened(run.folder / "report.html", "#show=all") as page:
        shown = page.eval_on_selector_all(".case .files img", SHOWN)
        assert sorted(shown) == [["<b>patient.png", 1280]] * 2 + [["in input", 64]] + [["patient.pdf", 1050]] * 2
        thumbnail = page.locator(".case img[alt='<b>patient.png']").first
        assert thumbnail.bounding_box()["width"] <= 322
        thumbnail.click()
        assert page.locator("dialog img").bounding_box()["width"] > 1200
        page.keyboard.press("Escape")
        page.locator("dialog").wait_for(state="detached")
        page.fill("#case-search", "damaged.png")
        page.locator("#case-status", has_text="2 cases, for “damaged.png”").wait_for()
        assert page.locator(".case .files figcaption", has_text="damaged.png").count() == 2
        assert page.locator("#lab-files img").count() > 0
        assert inline not in page.locator("#case-list").text_content()
    redacted = ek.load(run.folder).report("redacted.html", redact=True).read_text()
    assert not re.search("patient|data:image/webp;base64,UklG", redacted)


def test_a_notebooks_view_of_a_case_shows_its_files():
    png("<b>scan.png")
    view = suite(cases=[{"id": "a", "input": "What is this?", "files": "<b>scan.png"}]).run().case("a")
    assert re.search('<img src="data:image/webp;base64,[^"]+" alt="&lt;b&gt;scan.png">', view._repr_html_())
    assert "What is this?\n[file: image/png]" in view._repr_html_()
    assert "file: <b>scan.png" in repr(view)


@pytest.mark.page
def test_many_pictures_stay_within_the_size_of_the_page():
    noise = random.Random(0)
    for number in range(30):
        Image.frombytes("RGB", (320, 320), noise.randbytes(320 * 320 * 3)).save(f"{number}.png")
    plain = suite(30).run().folder / "report.html"
    page = suite(cases=[{"files": f"{number}.png"} for number in range(30)]).run().folder / "report.html"
    files = listed_files(page)
    assert len(files["cases"]) == 30
    assert 3 < len(files["pictures"]) < 30
    assert page.stat().st_size < plain.stat().st_size + 1_400_000  # The cases' room, and the labelling form's.


def test_the_history_notices_an_edited_file():
    cases = [{"id": name, "input": "What?", "files": f"{name}.png"} for name in ("a", "b")]
    png("a.png")
    for colour in ("green", "blue"):
        png("b.png", colour)
        suite(cases=cases).run()
    assert "1 case changed" in repr(ek.history())


def test_runs_whose_files_differ_are_not_paired():
    cases = [{"id": name, "input": "What?", "files": f"{name}.png"} for name in ("a", "b")]
    png("a.png"), png("b.png", "green")
    before = suite(cases=cases).run()
    png("b.png", "blue")
    comparison = ek.compare(before, suite(cases=cases).run())
    assert "1 case changed" in repr(comparison)
    assert len(listed_files(comparison.report("both.html"))["pictures"]) == 3
