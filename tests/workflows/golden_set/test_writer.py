"""A weak model that writes drafts."""

import json
from pathlib import Path

import pytest

import evalkit as ek

from helpers import cli, suite, write_suite
from server import default


def test_a_writer_that_only_copies_the_example_is_an_error(server):
    def respond(call):
        example = call.block("example-input")
        return json.dumps({"cases": [{"input": example or "Where is it?", "rubric": "Is brief."}]})

    server.respond = respond
    variants = {"v1": {"model": "bot", "system": "Be brief."}}
    shop = suite(
        cases=[{"input": "Where is it?"}], variants=variants, scorers={"any": {"type": "regex", "pattern": "."}}
    )
    with pytest.raises(ek.EvalkitError, match=r"no case was drafted.*copy of the example"):
        shop.draft(model="grader")


def test_a_writer_that_copies_the_example_is_asked_again_without_it(server):
    def respond(call):
        if call.block("line-to-test") is None:
            return default(call)
        return json.dumps({"cases": [{"input": call.block("example-input") or "Something new?", "rubric": "Brief."}]})

    server.respond = respond
    variants = {"v1": {"model": "bot", "system": "Be brief."}}
    shop = suite(cases=[{"input": "Where is it?"}], variants=variants, scorers={"any": ek.Length(min=1)})
    assert shop.draft(model="grader")["input"].tolist() == ["Something new?"]


@pytest.mark.parametrize(("unwritable", "code"), [("Be kind.", 2), (None, 0)])
def test_the_command_exits_2_if_one_line_gets_no_drafts_and_keeps_the_others(server, unwritable, code):
    def respond(call):
        if (line := call.block("line-to-test")) is None:
            return default(call)
        return "No." if line == unwritable else json.dumps({"cases": [{"input": f"Why? {line}", "rubric": "Does."}]})

    server.respond = respond
    write_suite(variants={"v1": {"model": "bot", "system": "Be brief.\nBe kind."}})
    cli("draft", "--model", "grader", "-o", "drafts.csv", exits=code)
    assert "Why? Be brief." in Path("drafts.csv").read_text(encoding="utf-8")
