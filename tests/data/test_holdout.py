"""Which cases the `holdout` key sets aside."""

import json

import pytest

import evalkit as ek

from helpers import questions, suite

pytestmark = pytest.mark.usefixtures("without_the_page")


def held_out(cases, **keys):
    scorers = {"short": {"type": "length", "max": 100}}
    run = suite(cases=cases, variants={"v": {"column": "input"}}, scorers=scorers, **keys).run()
    assert len(run.scores) == len(cases)  # A plain run uses every case.
    return set(json.loads((run.folder / "run.json").read_text())["held_out"])


def test_adding_or_reordering_cases_moves_none():
    few, many = held_out(questions(100), holdout=0.3), held_out(questions(400)[::-1], holdout="30%")
    assert few == many & {case["case_id"] for case in questions(100)}
    assert 95 < len(many) < 145


def test_a_cluster_is_held_out_whole():
    cases = [case | {"Document": f"{'doc' if n % 2 else 'DOC'} {n // 4}"} for n, case in enumerate(questions(80))]
    ids = held_out(cases, holdout=0.3, cluster="document")
    assert {sum(f"c{n}" in ids for n in range(start, start + 4)) for start in range(0, 80, 4)} == {0, 4}


def test_a_column_can_mark_the_held_out_cases():
    cases = [case | {"Split": "Test " if n < 2 else "train"} for n, case in enumerate(questions(6))]
    assert held_out(cases, holdout={"split": "test"}) == {"c0", "c1"}


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        (30, "a share below 1"),
        (True, "a share below 1"),
        ("test", "a share below 1"),
        ({"split": "test"}, "holdout: no column 'split'"),
        ({"input": "nothing"}, "holdout: no case matches"),
    ],
)
def test_a_wrong_holdout_is_refused_before_any_call(server, holdout, message):
    with pytest.raises(ek.EvalkitError, match=message):
        suite(holdout=holdout).run()
    assert not server.requests
