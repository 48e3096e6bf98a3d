"""The action leaves the job's own packages as they are, and its output survives redirection."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from helpers import ROOT, cli_process, suite

STEPS = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
# It stands in for the job's Python, and notes what each copy of it was asked to do.
PYTHON = """#!/bin/sh
echo "$0 $*" >>"$RUNNER_TEMP/asked"
if [ "$2" = venv ]; then mkdir -p "$3/${PYTHON%/*}" && cp "$0" "$3/$PYTHON"; fi
if [ "$3" = list ]; then echo pandas==2.2.0; fi
"""


def installs(suite_text, environment="auto", python="bin/python"):
    Path("job").mkdir()
    Path("job/python").write_text(PYTHON)
    Path("job/python").chmod(0o755)
    Path("suite.yaml").write_text(suite_text)
    variables = {"PATH": f"{Path('job').resolve()}:{os.defpath}", "RUNNER_TEMP": str(Path.cwd())}
    variables |= {"GITHUB_PATH": "path", "GITHUB_ACTION_PATH": "action", "SUITE": "suite.yaml", "PYTHON": python}
    script = next(step["run"] for step in STEPS if step["name"] == "Install evalkit")
    subprocess.run(["bash", "-e", "-c", script], env=variables | {"ENVIRONMENT": environment}, check=True)
    return [line for line in Path("asked").read_text().splitlines() if " install " in line]


@pytest.mark.parametrize(("python", "evalkit"), [("bin/python", "evalkit"), ("Scripts/python.exe", "evalkit.exe")])
def test_a_suite_of_prompts_is_installed_in_an_environment_of_its_own(python, evalkit):
    (command,) = installs("variants: {v1: {model: mistral:latest}}\nscorers: {quality: {type: judge}}", python=python)
    assert command.startswith(f"{Path.cwd()}/evalkit-env/{python} -m pip install")
    assert [path.name for path in Path(Path("path").read_text().strip()).iterdir()] == [evalkit]


@pytest.mark.parametrize(
    ("suite_text", "environment"),
    [("v1: {function: app:answer}", "auto"), ('mine:\n  type: "app.checks:Tone"', "auto"), ("", "job")],
)
def test_beside_the_users_code_no_package_may_change_its_version(suite_text, environment):
    (command,) = installs(suite_text, environment)
    assert command.startswith(f"{Path.cwd()}/job/python -m pip install --quiet --constraint")
    assert Path(command.split()[-2]).read_text() == "pandas==2.2.0\n"


def test_the_workflow_runs_in_a_merge_queue():
    workflow = yaml.safe_load((ROOT / "evalkit/workflows/starter/workflow.yml").read_text())
    assert "merge_group" in workflow[True]  # YAML reads the key `on` as true.


def test_a_redirected_comment_is_whole_utf_8():
    run = suite(variants={"v1": {"model": "bot", "system": "one"}, "mới 新": {"model": "bot", "system": "BAD"}}).run()
    assert "mới 新" in cli_process("comment", run.folder, env={"PYTHONIOENCODING": "cp1252"}).stdout
