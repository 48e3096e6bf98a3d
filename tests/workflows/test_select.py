"""Choosing a small golden set."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest

import evalkit as ek

from helpers import ROOT, cli, reference, suite


def long(rows, **columns):
    """Scores by case, one for each variant."""
    return pd.DataFrame(
        {"case_id": case, "variant": f"v{n}", "score": score} | {name: cells[case] for name, cells in columns.items()}
        for case, scores in rows.items()
        for n, score in enumerate(scores)
    )


POOL = {"easy": [9, 9, 9], "wrong": [0, 1, 0], "split": [10, 0, 5], "slight": [8, 6, 7], "gap": [9, None, 2]}


def test_the_cases_that_tell_variants_apart_come_first_and_unanimous_ones_are_listed():
    chosen = ek.select(long(POOL), size=3)
    assert chosen.ids == ["split", "gap", "slight"]
    assert chosen.unanimous[["case_id", "every_variant"]].values.tolist() == [["wrong", "fails"], ["easy", "passes"]]
    assert "expected answer may be wrong: wrong" in repr(chosen)


def test_noise_between_repeats_is_not_a_difference_between_variants():
    first, second = long({"flaky": [10, 0], "steady": [8, 5]}), long({"flaky": [0, 0], "steady": [8, 5]})
    assert ek.select(pd.concat([first.assign(repeat=0), second.assign(repeat=1)]), size=1).ids == ["steady"]


@pytest.mark.parametrize("representative", [False, True])
@pytest.mark.parametrize("count", [60, 2500])
def test_rare_categories_are_covered_whatever_the_order_of_the_rows(representative, count):
    rng = np.random.default_rng(0)
    rows = {f"c{n}": rng.integers(0, 11, 3) if n > 2 else [9, 9, 9] for n in range(count)}
    table = long(rows, category={case: f"rare{n}" if n <= 2 else "usual" for n, case in enumerate(rows)})
    chosen = ek.select(table, size=10, representative=representative).cases
    assert (len(set(chosen.case_id)), chosen.category.nunique()) == (10, 4)
    assert chosen.weight.sum() == pytest.approx(1)
    assert (chosen.weight > 0).all()
    again = ek.select(table.sample(frac=1, random_state=0), size=10, representative=representative)
    assert again.ids == list(chosen.case_id)
    assert "misses 2" in repr(ek.select(table, size=2, representative=representative))


@pytest.mark.parametrize("representative", [False, True])
@pytest.mark.parametrize("rows", [{"a": [1], "b": [0], "c": [1]}, {name: [1, 1] for name in "abc"}])
def test_a_pool_with_little_to_go_by_still_gives_a_set(rows, representative):
    for size in (1, 2, 50):
        chosen = ek.select(long(rows), size=size, representative=representative).cases
        assert (len(set(chosen.case_id)), chosen.weight.sum()) == (min(size, 3), pytest.approx(1))


def test_a_representative_50_predicts_unseen_alpacaeval_models_better_than_a_random_50():
    matrix = pd.read_csv(reference("scores_model_matrix.csv"), index_col="case_id")
    ours, random = runpy.run_path(str(ROOT / "benchmarks" / "selection.py"))["errors"](matrix, 12, 12).mean(axis=0)
    assert ours <= 0.8 * random


def test_the_set_runs_and_predicts_and_a_rewritten_case_is_chosen_in_its_latest_form():
    old = suite(6).run()
    cases = [{"case_id": f"c{n}", "input": f"question {n}" if n else "BAD"} for n in range(6)]
    new = suite(cases=cases).run()
    assert sorted(ek.select(old, new.folder).ids) == [f"c{n}" for n in range(6)]
    chosen = ek.select(new, size=3, representative=True)
    predicted = chosen.predict(suite(cases=cases).run(only=chosen.ids))
    assert predicted.tolist() == pytest.approx([new.scores.score.mean()] * 2, abs=0.1)
    assert chosen.predict(suite(cases=cases).run(only=chosen.ids[:2])).isna().all()


def test_the_command_prints_ids_and_weights():
    long(POOL).to_csv("scores.csv", index=False)
    found = json.loads(cli("select", "scores.csv", "--size", 2, "--json").stdout)
    assert found == [{"case_id": "split", "weight": 0.5}, {"case_id": "gap", "weight": 0.5}]


@pytest.mark.parametrize(
    ("keys", "message"), [({"size": 0}, "1 or more"), ({"scorer": "x"}, "no scorer"), ({"by": "x"}, "no column")]
)
def test_bad_arguments_are_refused(keys, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ek.select(long(POOL), **keys)


def test_a_prediction_never_guesses_among_other_scorers():
    chosen = ek.select(suite(6).run(), size=3)
    others = {"short": ek.Length(max=5), "polite": ek.Contains(value="please")}
    with pytest.raises(ek.EvalkitError, match="no scorer 'quality'"):
        chosen.predict(suite(6, scorers=others).run())
