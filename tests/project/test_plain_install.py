"""What works without the extras."""

import sys
import tomllib
from pathlib import Path

import pytest

import evalkit as ek

from helpers import suite
from media import pdf, png

EXTRAS = {"PIL": "pillow", "pypdfium2": "pypdfium2", "sklearn": "scikit-learn"}


def hide_extras(monkeypatch):
    for module in {*EXTRAS, *(name for name in sys.modules if name.partition(".")[0] in EXTRAS)}:
        monkeypatch.setitem(sys.modules, module, None)


def test_the_plain_install_brings_none_of_them():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert not [line for line in project["dependencies"] if line.startswith(tuple(EXTRAS.values()))]


def test_images_and_pdfs_are_counted_sent_and_reported(server, monkeypatch, capsys):
    png("pan.png", size=(1000, 750))
    pdf("bill.pdf", pages=3)
    hide_extras(monkeypatch)
    counted = []

    def note_tokens(case, answer):
        counted.extend(file.tokens for file in case.attached_files)
        return 1

    cases = [{"input": "What is this?", "files": "pan.png, bill.pdf"}]
    run = suite(cases=cases, variants={"v": {"model": "bot"}}, scorers={"any": note_tokens}).run()
    parts = server.to("bot")[0].body["messages"][0]["content"]
    assert [part["type"] for part in parts] == ["text", "image_url", "file"]
    assert counted == [1000, 6000]
    assert run.report().exists()
    assert 'pip install "prompt-evalkit[media]"' in capsys.readouterr().err


@pytest.mark.parametrize("size", [2, 3])
def test_collect_picks_different_kinds(size, monkeypatch):
    hide_extras(monkeypatch)
    kinds = ["Where is my parcel from", "Cancel the subscription of", "Reset a password for"][:size]
    log = [{"text": f"{kind} {who}"} for kind in kinds for who in ("Anna", "Bob", "Chen", "Dimitri")]
    assert sorted(text.rpartition(" ")[0] for text in ek.collect(log, size=size)["input"]) == sorted(kinds)
