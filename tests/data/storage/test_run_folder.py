import json
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import cli, cli_process, suite, write_suite
from server import default

BAD_EDIT = {"v1": {"model": "bot", "system": "good"}, "v2": {"model": "bot", "system": "BAD"}}


def test_the_folder_is_plain_files():
    run = suite(12, name="my bot", variants=BAD_EDIT).run()
    assert run.folder.parent == Path("runs/my-bot")
    names = "calls.parquet cases.parquet claims.parquet outputs.parquet report.html run.json scores.parquet summary.md"
    assert sorted(path.name for path in run.folder.iterdir()) == names.split()
    meta = json.loads((run.folder / "run.json").read_text())
    assert (meta["format"], meta["status"], meta["suite"]["variants"]["v2"]["system"]) == (1, "complete", "BAD")
    assert pd.read_parquet(run.folder / "scores.parquet").equals(run.scores)
    change = ek.load(run.folder).compare("v1", "v2")
    assert change.verdict == "worse"
    assert change.regressions.loc[0, ["diff", "baseline_output", "output"]].tolist() == [
        -7,
        "good | question 0",
        "BAD | question 0",
    ]


def test_a_finished_run_is_only_replaced_on_request(server):
    suite().run(out="out")
    Path("out/labels.csv").write_text("mine")
    with pytest.raises(ek.EvalkitError, match="--overwrite"):
        suite(5).run(out="out")
    assert len(server.requests) == 16
    assert len(suite(5).run(out="out", overwrite=True).cases) == 5
    assert Path("out/labels.csv").read_text() == "mine"
    with pytest.raises(ek.EvalkitError, match="not a run folder"):
        suite().run(out=".", overwrite=True)


def test_a_damaged_or_newer_folder_is_named():
    folder = suite(1).run().folder
    (folder / "scores.parquet").write_bytes(b"PAR1")
    with pytest.raises(ek.EvalkitError, match=r"scores\.parquet is missing or damaged"):
        ek.load(folder)
    (folder / "run.json").write_text('{"format": 99}')
    with pytest.raises(ek.EvalkitError, match="newer"):
        ek.load(folder)


def test_init_run_compare_report(server):
    cli("init", "shop")
    assert "would overwrite" in cli("init", "shop", exits=2).stderr
    done = cli("run", "shop/suite.yaml", "--out", "out")
    assert "inconclusive" in done.stdout
    assert "21/21 cases, 0 errors, $" in done.stderr
    assert Path("shop/.evalkit/cache.db").exists()
    assert json.loads(cli("compare", "out", "--json").stdout)[0]["n"] == 21
    cli("report", "out", "-o", "pages/r.html", "--title", "My title")
    assert "My title" in Path("pages/r.html").read_text()


@pytest.mark.parametrize(
    ("flags", "ids"),
    [(["--limit", 2], ["c0", "c1"]), (["--only", "c3,c1"], ["c1", "c3"]), (["--only", "input=question 2"], ["c2"])],
)
def test_running_some_cases(flags, ids):
    write_suite()
    cli("run", "--out", "out", *flags)
    assert ek.load("out").cases["case_id"].tolist() == ids


def test_bad_input_is_one_message_and_exit_2():
    done = cli("run", exits=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert "evalkit init" in done.stderr


def test_a_narrow_console(server):
    server.respond = lambda call: default(call) if call.model == "grader" else "雪 ✓"
    write_suite(variants={"雪": {"model": "bot"}})
    cli_process("run", "--out", "out", env={"PYTHONIOENCODING": "cp1252"})
    assert set(ek.load("out").outputs["output"]) == {"雪 ✓"}
