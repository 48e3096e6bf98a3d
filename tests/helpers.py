"""What many tests need: a small suite, the command line, and the reference data."""

import contextlib
import logging
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import evalkit as ek
from evalkit.cli import app

from server import PRICE

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("EVALKIT_TEST_DATA", ROOT.parent / "shared" / "data"))


def reference(name):
    """A file of the public reference data, which is not part of the repository."""
    if not (DATA / name).exists():
        pytest.skip(f"the reference data is absent: set EVALKIT_TEST_DATA to a folder that holds {name}")
    return DATA / name


def questions(count):
    return [{"case_id": f"c{n}", "input": f"question {n}"} for n in range(count)]


def keys(count=4, **changes):
    """The keys of a suite with two prompts and a judge, all at the test's own server."""
    return {
        "cases": questions(count),
        "models": {name: {"model": name, "price": PRICE, "max_tokens": 100} for name in ("bot", "grader")},
        "variants": {"v1": {"model": "bot", "system": "one"}, "v2": {"model": "bot", "system": "two"}},
        "scorers": {"quality": {"type": "judge", "model": "grader"}},
    } | changes


def suite(count=4, **changes):
    return ek.Suite(**keys(count, **changes))


def write_suite(count=4, path="suite.yaml", **changes):
    Path(path).write_text(yaml.safe_dump(keys(count, **changes), sort_keys=False), encoding="utf-8")
    return Path(path)


def logged(outputs, scorers, **columns):
    """Run scorers on outputs that the dataset holds."""
    cases = [
        row | {"response": output} | {name: cells[n] for name, cells in columns.items()}
        for n, (row, output) in enumerate(zip(questions(len(outputs)), outputs, strict=True))
    ]
    return suite(cases=cases, variants={"v": {"column": "response"}}, scorers=scorers).run()


def told(call):
    """All that a judge is told before the case's own blocks: its system message, and what is for this case alone."""
    text = call.user[0].get("text", "") if isinstance(call.user, list) else call.user
    return call.system + "\n" + re.split(r"<(?:prompt|input|context|expected|answer)-[0-9a-f]{8}>", text)[0]


def kinds(table):
    """The kind of each row's error, or None."""
    return [error.partition(":")[0] if isinstance(error, str) else None for error in table["error"]]


def wait_until(has_happened):
    """The deadline only ends a test that would otherwise hang."""
    deadline = time.monotonic() + 120
    while not has_happened():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def wait_until_told(capsys, words):
    """For a server's script: hold the reply until the run has written these words to its log."""
    told = []
    wait_until(lambda: told.append(capsys.readouterr().err) or words in "".join(told))


def command(*arguments):
    return [sys.executable, "-m", "evalkit", *map(str, arguments)]


def cli(*arguments, exits=0, cwd=None):
    """Run a command in this process, then forget its log and the user's modules, as a process that ends would."""
    arguments = [str(argument) for argument in arguments]
    folder, known_modules, search_path = Path.cwd(), dict(sys.modules), list(sys.path)
    try:
        with contextlib.chdir(cwd or folder):
            result = CliRunner().invoke(app, arguments, prog_name="evalkit", catch_exceptions=False)
    finally:
        logging.getLogger("evalkit").handlers.clear()
        logging.getLogger("evalkit").setLevel(logging.NOTSET)
        sys.path[:] = search_path
        new_modules = {name: module for name, module in sys.modules.items() if module is not known_modules.get(name)}
        for name, module in new_modules.items():
            if Path(getattr(module, "__file__", None) or "/").is_relative_to(folder):
                del sys.modules[name]
    assert exits in (None, result.exit_code), result.stdout + result.stderr
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def cli_process(*arguments, exits=0, env=None, cwd=None):
    done = subprocess.run(
        command(*arguments),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=300,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == exits, done.stdout + done.stderr
    return done
