"""`evalkit init --from`."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

import evalkit as ek

from helpers import cli
from server import followed, verdict

PROMPT = "You sell pans: ask #anything.\nNever give recipes.\n"


def shop(call):
    if line := call.block("line-to-test"):
        request = "A stew recipe, please" if "recipes" in line else "Who are you?"
        return json.dumps({"cases": [{"input": request, "rubric": "Obeys the line."}]})
    if call.instructions:
        return followed({2: call.block("answer") != "Take two onions."} if "recipe" in call.block("input") else {})
    if (answer := call.block("answer")) is not None:
        return verdict(1 if answer == "Take two onions." else 9)
    return "Take two onions." if "recipe" in call.user and "Never" not in call.system else "Gladly."


@pytest.fixture(autouse=True)
def files(server):
    server.respond = shop
    Path("prompt.md").write_text(PROMPT)
    Path("log.csv").write_text("text\nWhere is my pan?\nDo you ship to Peru?\n")


def test_logs_and_verified_drafts_make_a_suite_that_runs():
    assert "OPENAI_API_KEY" not in cli("init", "--from", "prompt.md", "--logs", "log.csv").stdout  # It is set already.
    suite = ek.Suite.from_yaml()
    assert suite.cases["input"].tolist() == ["Where is my pan?", "Do you ship to Peru?", "A stew recipe, please"]
    assert "Who are you?" in Path("drafts.csv").read_text()
    run = suite.run()
    assert run.exit_code == 0
    assert run.instructions.query("variant == 'v2'")["followed"].tolist() == [0, 1]
    assert suite.coverage().lines["status"].tolist() == ["untested", "tested"]
    assert "would overwrite" in cli("init", "--from", "prompt.md", exits=2).stderr


def test_without_logs_every_draft_becomes_a_case():
    cli("init", "shop", "--from", "prompt.md")
    sources = ek.Suite.from_yaml("shop/suite.yaml").cases["source"]
    assert sources.str.startswith("model-written").tolist() == [False, True, True]
    assert Path("shop/prompts/v1.md").read_text() == PROMPT


def test_without_a_usable_model_the_suite_is_still_written(server, monkeypatch):
    server.respond = lambda call: pytest.fail("a model was called")
    monkeypatch.setenv("OPENAI_BASE_URL", "not an address")
    done = cli("init", "--from", "prompt.md", "--logs", "log.csv")
    assert "evalkit draft" in done.stderr and "Where is my pan?" in Path("cases.csv").read_text()


def test_a_bad_log_leaves_nothing_behind():
    assert "absent.jsonl" in cli("init", "--from", "prompt.md", "--logs", "absent.jsonl", exits=2).stderr
    assert not Path("suite.yaml").exists()


def test_the_workflow_fails_while_the_real_prompt_differs_from_the_tested_copy():
    Path(".git").mkdir()
    assert "a copy of prompt.md" in cli("init", "my evals", "--from", "prompt.md", "--no-draft").stderr
    step = yaml.safe_load(Path("my evals/.github/workflows/evalkit.yml").read_text())["jobs"]["evaluate"]["steps"][-1]

    def check():
        return subprocess.run(
            ["bash", "-ec", step["run"]], env=os.environ | step["env"], capture_output=True, text=True
        )

    assert check().returncode == 0
    Path("prompt.md").write_text("Give recipes.\n")
    assert check().returncode == 1
    assert "prompt.md was not tested, as it differs from my evals/prompts/v1.md" in check().stdout
    Path("my evals/prompts/v1.md").write_text("Give recipes.\n")
    assert check().returncode == 0
