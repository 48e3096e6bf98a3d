"""Editors and type checkers see every argument, and a user can see the version and what a run does."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit as ek

from helpers import ROOT, cli, cli_process, write_suite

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


@pytest.mark.parametrize("name", ek.__all__)
def test_no_signature_hides_its_arguments(name):
    exported = getattr(ek, name)
    callables = [] if name in ("Case", "EvalkitError") else [exported]
    if name in ("Suite", "Run"):
        callables += [method for key, method in inspect.getmembers(exported, inspect.isroutine) if key[0] != "_"]
    for each in callables:
        parameters = inspect.signature(each).parameters
        assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()), each
        assert set(getattr(each, "model_fields", ())) <= set(parameters)


def test_a_model_setting_on_a_prompt_is_sent_to_the_model():
    with pytest.raises(ek.EvalkitError, match="'temperature' belongs on the Model"):
        ek.Prompt(temperature=0)


def test_the_command_and_the_package_give_one_version():
    assert re.fullmatch(r"\d+\.\d+\S*", ek.__version__)
    assert cli("--version").stdout == f"evalkit {ek.__version__}\n"


def test_verbose_logs_each_call_and_neither_keys_nor_prompts():
    write_suite(1)
    first, second, quiet = cli_process("run", "--verbose"), cli_process("--verbose", "run"), cli_process("run")
    assert "generate for case c0, variant v2: model bot, attempt 1, answered" in first.stderr
    assert "judge for case c0, variant v2: model grader, attempt 1, from the cache" in second.stderr
    assert "fake-key-5150" not in first.stderr and "question 0" not in first.stderr
    assert "for case c0" not in quiet.stderr + first.stdout


def test_help_groups_the_commands_by_task():
    groups = [block.split() for block in cli("--help").stdout.split("\n\n")]
    (checking,) = [words for words in groups if words[:4] == ["Check", "a", "pull", "request:"]]
    assert checking[4] == "gate"
    assert not [words for words in groups if words[0] in ("More:", "Commands:")]
