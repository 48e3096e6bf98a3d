"""A user's files stay whole, and several suites stay within one budget."""

from pathlib import Path

import evalkit as ek

from helpers import cli, write_suite


def test_a_row_that_is_typed_while_cases_are_collected_stays():
    golden = Path("cases.csv")
    golden.write_text("input\nWhere is my order?\n")

    def slow_log():
        yield {"input": "Can I pay by invoice?"}
        golden.write_text("input,expected\nWhere is my order?,On its way\nDo you ship to Peru?,Yes\n")

    ek.collect(slow_log(), out=golden)
    cases = ek.Suite(cases=golden, variants={"v": {"column": "input"}}, scorers={"s": ek.Equals()}).cases
    assert cases["input"].tolist() == ["Where is my order?", "Do you ship to Peru?", "Can I pay by invoice?"]
    assert cases["expected"].tolist()[:2] == ["On its way", "Yes"]


def test_init_adds_to_a_gitignore_that_is_not_utf8():
    Path(".gitignore").write_bytes("# Données\nbuild/\n".encode("cp1252"))
    cli("init")
    assert Path(".gitignore").read_text("utf-8").startswith("# Données\nbuild/\n.env\n")


def test_a_suite_that_fails_after_it_has_spent_leaves_less_for_the_next(server):
    Path("own.py").write_text("def parts(case, output): return {'tone': 1}")
    scorers = {"parts": {"type": "function", "function": "own:parts"}}
    write_suite(40, "a.yaml", scorers=scorers, gate={"scorer": "parts.typo"})
    write_suite(40, "b.yaml", scorers=scorers)
    cli("run", "b.yaml", "--no-cache")
    budget, server.billed = server.billed * 1.5, 0
    assert "could not be run" in cli("run", "a.yaml", "b.yaml", "--no-cache", "--budget", budget, exits=2).stdout
    assert budget / 2 < server.billed <= budget


def test_a_providers_prompts_that_match_none_are_listed(capsys):
    Path("config.yaml").write_text("""
        prompts: [{label: "shop:short", raw: "{{ word }}"}, {label: other, raw: "Say {{ word }}"}]
        providers: [{id: "openai:gpt-6-luna", prompts: ["shop:*"]}]
        tests: [{vars: {word: oui}}]
    """)
    ek.Suite.from_promptfoo("config.yaml", "out")
    assert "shop:*" in capsys.readouterr().err
