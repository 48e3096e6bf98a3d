"""Lists in any order, and a case's checks of which none applies."""

import itertools
import json

import pytest

import evalkit as ek

from helpers import logged


@pytest.mark.parametrize(
    ("expected", "tolerance"),
    [([10, 11, 12], 1), ([{"item": "pan"}, {"item": "pan", "colour": "red"}, {"item": "lid"}], 0)],
)
def test_a_list_is_right_in_every_order_even_where_an_item_fits_several(expected, tolerance):
    case, scorer = {"expected": {"items": expected}}, ek.Fields(tolerance=tolerance)
    for order in itertools.permutations(expected):
        assert scorer.score(case, json.dumps({"items": order}))["items"].value == 1


def test_one_item_does_not_stand_for_two():
    scores = ek.Fields(tolerance=1).score({"expected": {"items": [10, 11, 20]}}, '{"items": [10, 20, 20]}')
    assert scores["items"].value == 0


def test_checks_of_which_none_applies_give_no_score(server):
    server.respond = lambda call: json.dumps({"tone": {"reason": "Nobody is addressed.", "score": None}})
    check = {"type": "judge", "criteria": {"tone": "Is polite."}}
    run = logged(["42"], {"checks": {"type": "checks", "model": "grader"}}, checks=[[check]])
    assert run.scores["status"].tolist() == ["not_applicable"]
