"""What one command says of several suites."""

from pathlib import Path

from helpers import cli, write_suite


def run_suites(**gates):
    cases = [{"input": f"q{n}", "old": "right", "new": "wrong"} for n in range(12)]
    variants = {name: {"column": name} for name in ("old", "new")}
    scorers = {"right": {"type": "equals", "value": "right"}}
    for name, gate in gates.items():
        write_suite(path=f"{name}.yaml", cases=cases, variants=variants, scorers=scorers, **gate)
    return cli("run", ".", "--out", "out", exits=None)


def test_a_held_suite_with_no_gate_is_not_said_to_pass():
    done = run_suites(a={}, b={}, c={"gate": True})
    assert done.returncode == 1
    for said in (done.stdout, cli("comment", "out").stdout):
        assert "Suites: 1 failed, 2 not gated." in said
        assert said.partition("Suites:")[2].count("not gated") == 3


def test_gate_names_a_run_to_give_in_place_of_the_folder_of_several():
    assert run_suites(a={}, b={}).returncode == 0
    assert f"such as {Path('out', 'b')}." in cli("gate", "out", "--junit", "junit.xml", exits=2).stderr
    cli("gate", "out/b", "--junit", "junit.xml", exits=1)
