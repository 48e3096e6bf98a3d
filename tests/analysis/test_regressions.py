"""`run.regressions` lists every fall, whatever the variant and scorer."""

import pytest

import evalkit as ek

from helpers import suite


def rating(case, answer):
    return int(answer.output.split()[0])


@pytest.mark.parametrize("repeats", [1, 2])
def test_every_variant_and_scorer_is_listed_by_the_share_of_the_scale_lost(repeats):
    cases = [
        {"case_id": "a", "input": "first", "old": "9 thanks", "new": "7 thanks", "other": "9 thanks"},
        {"case_id": "b", "input": "second", "old": "9 thanks", "new": "10", "other": "3 thanks"},
    ]
    variants = {name: {"column": name} for name in ("old", "new", "other")}
    scorers = {"rating": ek.FunctionScorer(function=rating, scale=(0, 10)), "polite": ek.Contains(value="thanks")}
    run = suite(cases=cases, variants=variants, scorers=scorers).run(repeats=repeats)
    assert run.regressions[["case_id", "variant", "scorer", "diff", "output"]].to_numpy().tolist() == [
        ["b", "new", "polite", -1, "10"],
        ["b", "other", "rating", -6, "3 thanks"],
        ["a", "new", "rating", -2, "7 thanks"],
    ]
    assert set(run.compare().regressions["scorer"]) == {"rating"}
    assert ("beyond_noise" in run.regressions) == (repeats > 1)


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("names", [["old"], ["old", "new"]])
def test_a_run_in_which_nothing_fell_has_none(names, repeats):
    variants = {name: {"column": "input"} for name in names}
    regressions = (
        suite(variants=variants, scorers={"polite": {"type": "length", "max": 9}}).run(repeats=repeats).regressions
    )
    assert regressions.empty and {"case_id", "variant", "scorer", "diff"} <= set(regressions)
