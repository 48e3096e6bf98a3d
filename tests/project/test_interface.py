"""Editors and type checkers see every argument, and a user can see the version and what a run does."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit as ek

from helpers import ROOT, cli, cli_process, suite, write_suite

RIGHT = """
class Tone(ek.Scorer):
    word: str = "please"

    def score(self, case: ek.Case, answer: ek.Answer) -> bool:
        return self.word in answer.output

model = ek.Model("m", temperature=0, price={"input": 1, "output": 2})
prompt = ek.Prompt(model=model, system_file="v1.md")
model_id: str = prompt.model.model
ek.Suite(cases="c.csv", variants={"a": prompt}, scorers={"t": Tone(word="x"), "c": ek.Checks(model="m")}, gate=True)
version: str = ek.__version__
tried: str = suite.try_edit(system_file="v3.md", temperature=0, model="m", note="cold").version
"""
WRONG = [
    'ek.Model("m", temprature=0)',
    'ek.Model("m", max_tokens="many")',
    'ek.Prompt(model="m", temperature=0)',
    'ek.Judge(model="m", rubrik="x")',
    "ek.Judge(model=3)",
    'Tone(wrod="x")',
    'ek.Suite(cases="c.csv", tsak="x")',
    'suite.try_edit(sytem="x")',
    'suite.try_edit(temperature="low")',
]


def test_the_readme_passes_mypy_and_wrong_arguments_do_not():
    readme = "".join(re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S))
    lines = [*(readme + RIGHT).splitlines(), *WRONG]
    program = Path("program.py").resolve()
    program.write_text("\n".join(lines), encoding="utf-8")
    # From the repository, mypy reuses the cache of `make lint`.
    checked = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    refused = {lines[int(number) - 1] for number in re.findall(r"program\.py:(\d+): error", checked.stdout)}
    assert refused == set(WRONG), checked.stdout + checked.stderr


def test_try_edit_shows_its_keys_to_a_notebook_and_names_a_misspelt_one():
    assert {"note", "system", "temperature"} <= set(inspect.signature(suite().try_edit).parameters)
    with pytest.raises(ek.EvalkitError, match="Did you mean 'temperature'"):
        suite().try_edit(temprature=0)


@pytest.mark.parametrize("flag", ["-o", "--out", "--output"])
def test_every_command_that_writes_a_file_takes_the_same_flags(flag):
    write_suite(2)
    cli("run", flag, "runs/one")
    Path("log.jsonl").write_text('{"input": "Where is my order?"}\n')
    commands = {
        "report.html": ["report", "runs/one"],
        "compared.html": ["compare", "runs/one"],
        "past.html": ["history"],
        "wide.csv": ["export", "runs/one"],
        "collected.csv": ["collect", "log.jsonl"],
    }
    for file, command in commands.items():
        cli(*command, flag, file)
        assert Path(file).stat().st_size


def test_a_model_setting_on_a_prompt_is_sent_to_the_model():
    with pytest.raises(ek.EvalkitError, match="'temperature' belongs on the Model"):
        ek.Prompt(temperature=0)


def test_the_command_and_the_package_give_one_version():
    assert re.fullmatch(r"\d+\.\d+\S*", ek.__version__)
    assert cli("--version").stdout == f"evalkit {ek.__version__}\n"


def test_verbose_logs_each_call_and_neither_keys_nor_prompts():
    write_suite(1)
    first = cli_process("run", "--verbose")  # In a process, where the logs of other libraries would show too.
    second, quiet = cli("--verbose", "run"), cli("run")
    assert "generate for case c0, variant v2: model bot, attempt 1, answered" in first.stderr
    assert "judge for case c0, variant v2: model grader, attempt 1, from the cache" in second.stderr
    assert "fake-key-5150" not in first.stderr and "question 0" not in first.stderr
    assert "for case c0" not in quiet.stderr + first.stdout


def test_help_groups_the_commands_by_task():
    groups = [block.split() for block in cli("--help").stdout.split("\n\n")]
    (checking,) = [words for words in groups if words[:4] == ["Check", "a", "pull", "request:"]]
    assert checking[4] == "gate"
    assert not [words for words in groups if words[0] in ("More:", "Commands:")]
