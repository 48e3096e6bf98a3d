"""Whatever happens while a run folder is written, a whole run is on disk."""

import os
from pathlib import Path

import pytest

import evalkit as ek

from helpers import cli, suite, write_suite
from server import default


def test_a_second_run_into_the_same_folder_is_refused_before_any_call(server):
    write_suite(variants={"other": {"model": "bot", "system": "the second run"}})
    refusals = []

    def respond(call):
        if not refusals:
            refusals.append(cli("run", "--out", "out", "--overwrite", exits=2).stderr)
        return default(call)

    server.respond = respond
    suite(1, run={"concurrency": 1}).run(out="out")
    assert "another run is writing to out" in refusals[0]
    assert "the second run" not in {call.system for call in server.requests}
    assert list(ek.load("out").outputs["variant"]) == ["v1", "v2"]
    assert not list(Path().glob(".out*"))


@pytest.mark.parametrize("renames_that_work", [0, 1])
def test_a_failed_rename_leaves_the_old_run_whole(monkeypatch, renames_that_work):
    suite(2).run(out="out")
    allowed = [os.rename] * renames_that_work

    def rename(*paths, **options):
        if not allowed:
            raise PermissionError(13, "Permission denied")
        allowed.pop()(*paths, **options)

    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(ek.EvalkitError, match="cannot write the run to out: Permission denied"):
        suite(3).run(out="out", overwrite=True)
    assert len(ek.load("out").cases) == 2


def test_a_run_that_a_kill_left_set_aside_is_put_back():
    suite(2).run(out="out")
    Path("out").rename(".out.previous")
    with pytest.raises(ek.EvalkitError, match="holds a finished run"):
        suite(3).run(out="out")
    assert len(ek.load("out").cases) == 2
