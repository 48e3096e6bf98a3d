"""What an import or a log loses is listed, and what was paid for is not bought again."""

import gzip
from pathlib import Path

import evalkit as ek

from helpers import cli, questions, write_suite


def test_a_scenarios_metadata_and_options_join_those_of_its_tests():
    Path("config.yaml").write_text("""
        prompts: ["{{ word }}"]
        defaultTest: {assert: [{type: contains, value: never}]}
        scenarios:
          - config: [{metadata: {language: fr}, options: {disableDefaultAsserts: true}}]
            tests: [{vars: {word: oui}, metadata: {topic: greeting}, options: {disableVarExpansion: true}}]
    """)
    cases = ek.Suite.from_promptfoo("config.yaml", "out").cases
    assert cases[["language", "topic", "checks"]].values.tolist() == [["fr", "greeting", "[]"]]


def test_a_threshold_off_the_scale_is_listed(capsys):
    Path("config.yaml").write_text("""
        prompts: ["{{ word }}"]
        tests: [{vars: {word: oui}, assert: [{type: llm-rubric, value: Is polite., threshold: 8}]}]
    """)
    ek.Suite.from_promptfoo("config.yaml", "out")
    assert "the threshold 8 is not a number from 0 to 1" in capsys.readouterr().err


def test_a_streamed_row_that_is_not_utf8_is_counted_and_makes_no_case(capsys):
    Path("log.csv.gz").write_bytes(gzip.compress("input,n\nWhere is the café?,1\nHello,2\n".encode("cp1252")))
    assert ek.collect("log.csv.gz")["input"].tolist() == ["Hello"]
    assert "line 2, which is not UTF-8" in capsys.readouterr().err


def test_a_suite_that_blame_cannot_search_is_run_once(server):
    Path("suites").mkdir()
    cases = [case | {"split": "test"} for case in questions(2)]
    write_suite(path="suites/a.yaml", cases=cases, holdout={"split": "test"})
    cli("run", "suites", "--blame", "--no-cache")
    assert len(server.to("bot")) == 4
