"""Every lesson runs in a real kernel, on the stored runs, and calls no model."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from evalkit.workflows.starter_project import write_starter

from helpers import ROOT

LESSONS = [path.name for path in sorted((ROOT / "notebooks").glob("*.ipynb"))]


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(path.parent)}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def cards_and_pictures(outputs):
    shown = [output.get("data", {}) for output in outputs]
    cards = sum('class="evalkit' in each.get("text/html", "") for each in shown)
    return cards, sum("image/svg+xml" in each for each in shown)


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_runs_with_no_model(server, monkeypatch, name):
    for folder in ("notebooks", "datasets", "reports"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns(".evalkit", "runs", "*.html"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(Path("no-models").resolve()))
    path = Path("notebooks", name)
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert all(cell.outputs for cell in cells), "commit the lesson with its outputs"
    stored, fresh = [output for cell in cells for output in cell.outputs], execute(path)
    assert cards_and_pictures(fresh) == cards_and_pictures(stored)
    assert not server.requests


def test_the_starter_notebook_runs(server):
    write_starter(Path(), local=False)
    outputs = execute(Path("compare.ipynb"))
    assert any("application/vnd.plotly.v1+json" in output.get("data", {}) for output in outputs)
    assert Path("report.html").exists()
