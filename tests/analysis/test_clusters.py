"""Cases that share a document, or repeat one another, are not evidence of their own."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalkit as ek

from helpers import cli, suite, write_suite

CHANGES = [3, 3, 3, 2, 2, 2, 1, -2, -2, -3]  # By document. Taken as 80 cases they are a gain; as ten, no proof.


def documents(changes=CHANGES, size=8, column="document"):
    return [
        {"case_id": f"d{d}q{q}", "input": f"question {d}.{q}", column: f"doc {d}", "old": "5", "new": str(5 + change)}
        for d, change in enumerate(changes)
        for q in range(size)
    ]


def table(cases):
    return pd.DataFrame(cases).melt(["case_id", "input", "document"], var_name="variant", value_name="score")


SCORERS = {"quality": ek.FunctionScorer(function=lambda _, output: float(output), scale=(0, 10))}


def run(cases, **keys):
    variants = {name: {"column": name} for name in ("old", "new")}
    return suite(cases=cases, variants=variants, scorers=SCORERS, **keys).run()


def test_a_table_is_compared_by_its_clusters():
    scores = table(documents())
    assert ek.compare(scores).verdict == "better"
    row = ek.compare(scores, cluster="Document").summary.iloc[0]
    assert (row["verdict"], row["n"], row["se"]) == ("inconclusive", 80, pytest.approx(stats.sem(CHANGES)))
    scores.to_csv("scores.csv", index=False)
    printed = json.loads(cli("compare", "scores.csv", "--cluster", "document", "--json").stdout)
    assert printed[0]["ci_low"] == pytest.approx(row["ci_low"])
    with pytest.raises(ek.EvalkitError, match="Did you mean 'document'"):
        ek.compare(scores, cluster="documnet")


def test_the_suites_cluster_stays_with_its_run():
    clustered, plain = run(documents(), cluster="DOCUMENT"), run(documents())
    assert plain.compare().verdict == "better"
    views = [
        ek.load(clustered.folder).compare(),
        clustered.rescore(SCORERS).compare(),
        ek.compare(plain, cluster="document"),
        ek.compare(plain, clustered),
    ]
    assert [view.verdict for view in views] == ["inconclusive"] * 4
    assert ek.compare(plain).verdict == "better"


def test_slices_go_by_clusters_too():
    cases = [case | {"topic": "all"} for case in documents()]
    assert run(cases).slices("topic")["verdict"].tolist() == ["better"]
    assert run(cases, cluster="document").slices("topic")["verdict"].tolist() == ["inconclusive"]


def test_a_cluster_that_is_no_column_is_refused_before_any_call(server):
    with pytest.raises(ek.EvalkitError, match="cluster: no column 'source'"):
        ek.Suite.from_yaml(write_suite(cluster="source")).run()
    assert not server.requests


def test_shared_contexts_are_warned_of_until_a_cluster_is_named():
    cases = documents(column="context")
    assert "80 of 80 cases share 10 contexts" in str(run(cases))
    assert not run(cases, cluster="context").decision.warnings


def test_copied_rows_count_once():
    copies = [case | {"input": case["document"]} for case in documents()]
    copied = run(copies)
    assert copied.compare().summary.loc[0, ["n", "verdict"]].tolist() == [10, "inconclusive"]
    assert "80 rows are 10 distinct cases" in str(copied)


def test_a_gain_says_how_rare_a_failure_it_could_have_missed():
    cases = documents([1] * 10, size=3)
    assert "30 cases could miss a failure that hits up to 10% of real requests" in str(run(cases).decision)
    assert "10 clusters could miss a failure that hits up to 30%" in str(run(cases, cluster="document").decision)


def test_an_early_stop_weighs_whole_clusters_and_copies_once():
    early = {"run": {"stop_early": True, "concurrency": 1}}
    few = documents([5, 5, 5, -1], size=30)
    assert (run(few, **early).scores["status"] == "not_run").any()
    copies = [case | {"input": case["document"]} for case in few]
    for whole in (run(few, cluster="document", **early), run(copies, **early)):
        assert (whole.scores["status"] == "ok").all()
        assert whole.compare().verdict == "inconclusive"


def test_many_clusters_of_unequal_size_still_stop_early():
    cases = [case for n, case in enumerate(documents([4] * 100, size=3)) if n % 6]
    stopped = run(cases, cluster="document", run={"stop_early": True, "concurrency": 1})
    row = stopped.compare().summary.iloc[0]
    assert row["n"] < len(cases) / 2
    assert 0 < row["ci_low"] < 4 < row["ci_high"] <= 10


@pytest.mark.parametrize("cluster", [None, "document"])
def test_the_verdict_the_interval_and_p_never_disagree(cluster):
    dice, verdicts = np.random.default_rng(0), set()
    for shift in np.linspace(-1, 1, 21):
        changes = np.clip(np.rint(dice.normal(shift, 0.6, 12)), -5, 5)
        row = ek.compare(table(documents(changes, size=2)), cluster=cluster, scale=(0, 10)).summary.iloc[0]
        assert row["ci_low"] <= row["diff"] <= row["ci_high"]
        assert (row["ci_low"] > 0, row["ci_high"] < 0) == (row["verdict"] == "better", row["verdict"] == "worse")
        assert (row["p"] < 0.05) == (row["verdict"] != "inconclusive")
        verdicts.add(row["verdict"])
    assert verdicts == {"better", "worse", "inconclusive"}


@pytest.mark.parametrize(
    ("cases", "cluster", "verdict"),
    [(documents([1] * 3 + [0] * 7, size=3), None, "better"), (documents(), "document", "inconclusive")],
)
def test_the_history_gives_the_verdict_of_the_comparison(cases, cluster, verdict):
    assert run(cases, cluster=cluster).compare().verdict == verdict
    assert ek.history().versions["verdict"].iloc[-1] == verdict
