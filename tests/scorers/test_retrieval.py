"""Recall, precision, MRR and nDCG of what a variant retrieved."""

import random
from pathlib import Path

import pytest
from sklearn.metrics import ndcg_score, precision_score, recall_score

import evalkit as ek

from helpers import kinds, logged, suite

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


FOUND = {"found": {"type": "retrieval", "k": 5}}


def retrieving(passages_for):
    return lambda case: {"output": "x", "context": passages_for(case)}


@pytest.mark.parametrize("new", [lambda case: "x", retrieving(lambda case: None), {"model": "bot"}])
def test_a_variant_that_stops_retrieving_is_not_given_the_datasets_passages(server, new):
    cases = [{"input": str(n), "context": f"doc-{n}", "expected_context": f"doc-{n}"} for n in range(30)]
    old = retrieving(lambda case: [case["context"] if int(case["input"]) % 3 else "other"])
    run = suite(cases=cases, variants={"old": old, "new": new}, scorers=FOUND, gate=True).run()
    assert run.exit_code == 2
    for each in (run, ek.load(run.folder).rescore(FOUND)):
        assert each.decision.advice == "unsure"
        assert set(kinds(each.scores.query("variant == 'new'"))) == {"no_context"}


def test_a_logged_answer_is_scored_on_the_passages_that_were_logged_with_it():
    run = logged(["x", "y"], FOUND, context=[["d9", "d1"], ["d9"]], expected_context=["d1", "d1"])
    for each in (run, ek.load(run.folder).rescore(FOUND)):
        assert each.scores.query("scorer == 'found'")["score"].tolist() == [1, 0]


def test_every_turn_has_its_own_first_k_passages():
    def app(follow_up):
        return retrieving(lambda case: ["returns", "d1", "d2", "gifts"] if len(case["input"]) == 1 else follow_up)

    cases = [{"input": f"q{n}", "turns": ["And gifts?"], "expected_context": "returns|gifts"} for n in range(12)]
    variants = {"old": app(["gifts", "d1"]), "new": app(["d1", "d2", "d3", "gifts"])}
    scorers = {"found": {"type": "retrieval", "k": 3}}
    run = suite(cases=cases, variants=variants, scorers=scorers, gate=True).run()
    assert run.exit_code == 1
    for each in (run, ek.load(run.folder).rescore(scorers)):
        assert each.scores["score"][:8].tolist() == pytest.approx([1, 2 / 6, 1, 1, 0.5, 1 / 6, 1, 0.5])


def test_returning_more_of_the_first_k_passages_is_no_loss_of_precision():
    def top(count):
        return retrieving(lambda case: DOCUMENTS[:count])

    cases = [{"input": f"q{n}", "expected_context": "doc-0" if n % 4 else "doc-4"} for n in range(60)]
    run = suite(cases=cases, variants={"old": top(3), "new": top(5)}, scorers=FOUND, gate=True).run()
    assert (run.exit_code, run.decision.advice) == (0, "ship")
