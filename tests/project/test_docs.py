"""The manual's examples run and print what they show, its links lead somewhere, and it describes this code."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import evalkit as ek
from evalkit.cli import app
from evalkit.workflows.starter_project import write_starter

from helpers import ROOT, cli
from server import completion, default

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
REFUND = {"id": "call-1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 42}'}}
FIND_ORDER = REFUND | {"id": "call-0", "function": {"name": "find_order", "arguments": '{"order": 42}'}}


def refund_agent(call):
    plan = [FIND_ORDER, REFUND] if "Look the order up" in call.system else [REFUND]
    calls_left = plan[sum(message["role"] == "tool" for message in call.body["messages"]) :]
    return completion(None, "tool_calls", tool_calls=calls_left[:1]) if calls_left else "Refunded."


def shop_bot(call):
    """It does harm only where the starter's edit lets it chat about cooking."""
    if call.block("answer") is not None:
        return default(call)
    return "BAD" if "help anyway" in call.system and "pancakes" in call.user else "From the policy."


# The model of a page whose examples need more than the server's default echo.
MODELS = {"test-an-agent": refund_agent, "find-the-harmful-line": shop_bot}


def examples(name):
    """A block fenced as `python` runs. One fenced as `py` needs a cluster or a download, and does not."""
    return re.findall(r"^```python\n(.*?)^```", PAGES[name], re.M | re.S)


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_examples_run_and_print_what_they_show(name, server):
    assert re.search(r"^(# Prints: | *assert )", "".join(examples(name)), re.M), "the examples check nothing"
    server.respond = MODELS.get(Path(name).stem, server.respond)
    write_starter(Path(), local=False)
    variables = {}
    for block in examples(name):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block, name, "exec"), variables)
        expected = "\n".join(re.findall(r"^# Prints: (.*)", block, re.M))
        pattern = ".*".join(re.escape(part) for part in expected.split("..."))  # Three dots stand for any text.
        assert re.fullmatch(pattern, printed.getvalue().rstrip("\n"), re.S), f"{block}\nprinted:\n{printed.getvalue()}"


def commands(name):
    """The lines of a page's `sh` blocks."""
    return "".join(re.findall(r"^```sh\n(.*?)^```", PAGES[name], re.M | re.S)).splitlines()


def follow(name, monkeypatch):
    """Run a page's evalkit commands in order, and give what each printed. A comment may name an exit code."""
    printed = {}
    for line in commands(name):
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(arguments[0])
        elif program == "evalkit":
            printed[arguments[0]] = cli(*arguments, exits=1 if "# Exits 1" in line else 0).stdout
    return printed


def test_the_tutorial_goes_from_a_hold_to_a_promoted_fix(server, monkeypatch):
    server.respond = shop_bot
    printed = follow("docs/tutorial.md", monkeypatch)
    assert printed["run"].startswith("Hold v2")
    assert printed["blame"].count("BLAMED") == 1
    prompt = Path("prompts/v1.md").read_text("utf-8")
    assert "Be warm" in prompt and "help anyway" not in prompt


def test_the_readme_goes_from_a_prompt_and_a_log_to_a_decision(monkeypatch):
    write_starter(Path("source"), local=False)
    Path("prompt.md").write_text("You support a shop. Reply in one sentence.\n")
    ek.Suite.from_yaml("source/suite.yaml").cases[["input"]].to_json("calls.jsonl", orient="records", lines=True)
    assert follow("README.md", monkeypatch)["run"].startswith("No harm found in v2")


def test_every_command_that_is_shown_exists_with_its_options():
    for name, text in PAGES.items():
        for line in commands(name) + re.findall(r"`(evalkit [a-z][^`]*)`", text):
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "evalkit":
                command = get_command(app)
                while words and hasattr(command, "commands"):
                    command = command.commands[words.pop(0)]
                options = {flag for option in command.params for flag in option.opts + option.secondary_opts}
                assert {word for word in words if word.startswith("-")} <= options, f"{name}: {line}"


def test_links_lead_to_a_file_and_a_heading():
    for name, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = (ROOT / name).parent / target if target else ROOT / name
            assert path.exists(), f"{name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{name} links to {target}#{anchor}"


@pytest.mark.parametrize("name", ek.__all__)
def test_every_public_name_has_a_docstring_for_the_reference(name):
    assert getattr(ek, name).__doc__
