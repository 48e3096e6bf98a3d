"""The manual's examples run and print what they show, its links lead somewhere, and it describes this code."""

import contextlib
import io
import re
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.workflows.starter_project import write_starter

from helpers import ROOT
from server import completion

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


# The model of a page whose examples need more than the server's default echo.
MODELS = {"check-tool-calls": refund_agent, "test-an-agent": refund_agent}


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
