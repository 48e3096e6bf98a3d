"""Recall, precision, MRR and nDCG of what a variant retrieved."""

import random
from pathlib import Path

import pytest
from sklearn.metrics import ndcg_score, precision_score, recall_score

import evalkit as ek

from helpers import kinds, suite

DOCUMENTS = [f"doc-{n}" for n in range(20)]


def figures(wanted, retrieved, **keys):
    scores = ek.Retrieval(**keys).score({"expected_context": wanted}, ek.Answer("x", context=retrieved))
    return {part or "recall": score.value for part, score in scores.items()}


def test_the_figures_equal_scikit_learns():
    dice = random.Random(0)
    for _ in range(40):
        wanted, ranking, k = dice.sample(DOCUMENTS, dice.randint(1, 8)), dice.sample(DOCUMENTS, 20), dice.randint(1, 10)
        is_wanted, is_top = [name in wanted for name in ranking], [rank < k for rank in range(20)]
        assert figures(wanted, ranking, k=k) == pytest.approx(
            {
                "recall": recall_score(is_wanted, is_top),
                "precision": precision_score(is_wanted, is_top),
                "mrr": 1 / (is_wanted.index(True) + 1) if any(is_wanted[:k]) else 0,
                "ndcg": ndcg_score([is_wanted], [list(range(20, 0, -1))], k=k),
            }
        )


def test_a_passage_matches_by_id_or_text_and_counts_once():
    quote = "Pans can be returned within 30 days."
    retrieved = [{"id": 7, "text": "Other."}, f"Returns.\n{quote.upper()} Ask us.", {"id": 7}, "doc-12"]
    found = figures([7, quote, "doc-1"], retrieved)
    assert (found["recall"], found["precision"]) == (pytest.approx(2 / 3), 0.5)
    assert set(figures(["doc-1"], []).values()) == {0}


def test_in_a_suite_it_reads_a_csv_and_names_what_is_missing(server):
    Path("cases.csv").write_text('input,expected_context\na,"[""d1"", ""d2""]"\nb,d3|d1\nc,\nd,d1\n')

    def app(case):
        return {"output": "x"} | ({} if case["input"] == "d" else {"context": ["d9", "d1"]})

    run = suite(cases="cases.csv", variants={"v": app}, scorers={"found": {"type": "retrieval", "k": 5}}).run()
    assert list(run.scores["scorer"][:4]) == ["found", "found.precision", "found.mrr", "found.ndcg"]
    recall = run.scores.query("scorer == 'found'")
    assert recall["status"].tolist() == ["ok", "ok", "not_applicable", "error"]
    assert (recall["score"].tolist()[:2], kinds(recall)[3]) == ([0.5, 0.5], "no_context")
    assert "Missing: d2" in recall["reason"].iloc[0]


def test_cases_without_the_column_are_refused_before_any_call(server):
    with pytest.raises(ek.EvalkitError, match="'expected_context' is missing"):
        suite(scorers={"found": {"type": "retrieval"}}).run()
    assert not server.requests
