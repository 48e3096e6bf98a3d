import json

import pytest

import evalkit as ek

from helpers import kinds, logged, suite
from server import Raw, error

VECTORS = {"yes": [2, 0], "sure": [4, 3], "no": [-1, 0], "maybe": [0, 1], "nothing": [0, 0]}
EMBEDDER = {"model": "embedder", "price": {"input": 1000, "output": 0}, "retries": 0}


@pytest.fixture
def bodies(server):
    """The bodies of the embeddings requests. Each costs 10 tokens."""
    received = []

    def embeddings(method, path, headers, data):
        assert (method, path) == ("POST", "/v1/embeddings")
        received.append(json.loads(data))
        [text] = received[-1]["input"]
        if text not in VECTORS:
            return error(500)
        return Raw(200, {"data": [{"index": 0, "embedding": VECTORS[text]}], "usage": {"prompt_tokens": 10}})

    server.routes = embeddings
    return received


def test_the_score_is_the_cosine_to_the_closest_reference_and_a_failure_is_no_score(bodies):
    answers = ["sure", "no", "maybe", "", "unknown", "nothing"]
    expected = ["yes", "yes", ["yes", "sure"], "yes", "yes", "yes"]
    run = logged(answers, {"close": ek.Similar(model=EMBEDDER | {"params": {"dimensions": 2}})}, expected=expected)
    assert list(run.scores["score"][:4]) == [0.8, 0, 0.6, 0]
    assert run.scores["score"][4:].isna().all()
    assert kinds(run.scores)[5] == "api_error"
    assert {"model": "embedder", "input": ["sure"], "dimensions": 2} in bodies


def test_each_text_is_estimated_billed_and_cached_once(bodies, capsys):
    planned = suite(
        cases=[{"input": "Is it?", "expected": "yes", "a": "sure", "b": "maybe"}],
        variants={name: {"column": name} for name in "ab"},
        scorers={"close": {"type": "similar", "model": EMBEDDER}},
        run={"repeats": 3, "budget_usd": 10},
    )
    assert planned.estimate().calls == 3
    assert planned.run().calls["billed_usd"].sum() == pytest.approx(0.03)
    assert planned.run().calls["billed_usd"].sum() == 0
    assert len(bodies) == 3
    assert "max_tokens" not in capsys.readouterr().err


def test_the_budget_stops_embeddings(bodies):
    cases = [{"input": "Is it?", "expected": "yes", "a": "sure"}]
    keys = {"cases": cases, "variants": {"a": {"column": "a"}}, "scorers": {"close": ek.Similar(model=EMBEDDER)}}
    assert suite(run={"budget_usd": 0.001}, **keys).run().status == "partial"
    assert not bodies


def test_a_protocol_without_embeddings_is_refused():
    with pytest.raises(ek.EvalkitError, match="OpenAI-compatible"):
        logged(["sure"], {"close": ek.Similar(model=EMBEDDER | {"backend": "batch"})}, expected=["yes"])


@pytest.mark.slow
def test_the_local_model_knows_a_paraphrase_and_reads_a_long_text_to_its_end():
    expected = "You can send the pan back within a month."
    filler = "The committee met on Tuesday to discuss the harbour. " * 60
    answers = ["Pans may be returned for 30 days.", "Our office is in Leeds.", filler, filler + expected * 150]
    run = logged(answers, {"close": {"type": "similar", "model": "local"}}, expected=[expected] * 4)
    paraphrase, unrelated, long_unrelated, long_related = run.scores["score"]
    assert paraphrase > 0.5 > unrelated
    assert long_related > long_unrelated + 0.3  # Cut at the first window, the two would score the same.
    assert run.calls["billed_usd"].sum() == 0
