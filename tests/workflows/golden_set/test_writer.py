"""A weak model that writes drafts."""

import json

import pytest

import evalkit as ek

from helpers import suite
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
