"""What users stored in format 1 still opens. Never write tests/format1 again; add a folder for a new format."""

import shutil

import pytest

import evalkit as ek

from helpers import ROOT


@pytest.fixture(autouse=True)
def stored():
    shutil.copytree(ROOT / "tests" / "format1", ".", dirs_exist_ok=True)


def test_the_run_opens_whole():
    run = ek.load("run")
    assert [len(table) for table in (run.cases, run.outputs, run.scores, run.calls.query("purpose == 'run'"))] == [
        4,
        8,
        8,
        16,
    ]
    assert run.compare().regressions[["diff", "output"]].values.tolist() == [[-7, "BAD: chảo"]]
    assert run.gate().exit_code == 1
    page = run.report().read_text("utf-8")
    for part in ("confirmed break on quality", "One hunk did the damage", 'id="calibration"'):
        assert part in page


def test_the_labels_still_belong_to_their_answers():
    found = ek.load("run").calibrate("labels.csv").summary
    assert (found["n"][0], found["bias"][0]) == (8, pytest.approx(-1))


def test_the_cache_holds_every_answer_and_the_ids_are_the_same():
    suite = ek.Suite.from_yaml()
    left = suite.estimate(cache="cache.db")  # An estimate sends nothing to the address that the keys hold.
    # The judge is now shown the prompt, so it is paid once more. Three cases have one answer on both sides.
    assert (left.calls, left.cached_calls) == (5, 8)
    assert suite.cases.equals(ek.load("run").cases)
