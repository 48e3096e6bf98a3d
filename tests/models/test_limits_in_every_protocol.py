"""Limits, outages, hopeless errors and odd bills are met alike in the protocols that pydantic-ai speaks."""

import pytest
from limited import Outage, answers

from helpers import kinds
from protocols import PROVIDERS, Turn, response, speak
from server import error

pytest.importorskip("pydantic_ai")


@pytest.fixture(params=[provider for provider in PROVIDERS if provider])
def provider(request):
    return request.param


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def test_the_limit_in_the_headers_is_kept(server, clock, provider):
    times = []
    name = "anthropic-ratelimit-requests-{}" if provider == "anthropic" else "x-ratelimit-{}-requests"
    headers = {name.format(field): value for field, value in {"limit": 2, "remaining": 0, "reset": "1s"}.items()}
    model = speak(server, provider, lambda _: times.append(clock.monotonic()) or response(provider, Turn(), headers))
    assert answers(4, **model).status == "complete"
    assert times[3] - times[1] > 0.7


def test_refusals_use_no_retries_and_the_wait_in_the_body_is_kept(server, clock, provider):
    times = []
    refusal = error(429, "Slow down", code=429, status="RESOURCE_EXHAUSTED", details=[{"retryDelay": "0.4s"}])
    model = speak(
        server, provider, lambda _: times.append(clock.monotonic()) or (refusal if len(times) < 3 else Turn())
    )
    assert kinds(answers(retries=0, **model).calls) == ["rate_limit", "rate_limit", None]
    assert times[2] - times[0] >= 0.8


def test_an_outage_loses_nothing(server, clock, provider):
    overloaded = error(529, type="overloaded_error")
    outage = Outage(after=4, seconds=0.5, fault=overloaded, respond=lambda _: Turn(), clock=clock)
    run = answers(10, concurrency=4, retries=1, **speak(server, provider, outage))
    assert (run.status, run.scores["score"].count()) == ("complete", 10)
    assert 0 < outage.refusals <= 14


@pytest.mark.parametrize(
    ("refusal", "kind", "requests"),
    [
        (error(400, "Your credit balance is too low"), "quota_exhausted", 1),
        (error(400, "Not valid", details=[{"reason": "API_KEY_INVALID"}]), "auth", 1),
        (error(429, "Quota", details=[{"violations": [{"quotaId": "RequestsPerDay"}]}]), "quota_exhausted", 1),
        (error(400, "The workspace is frozen"), "bad_request", 5),
    ],
)
def test_a_hopeless_error_stops_the_model(server, provider, refusal, kind, requests):
    run = answers(10, **speak(server, provider, lambda _: refusal))
    assert (run.status, set(kinds(run.scores)), len(server.requests)) == ("failed", {kind}, requests)


def test_a_guardrail_blocks_only_its_answer(server, provider):
    replies = iter([error(403, "Violated guardrail policy"), Turn()])
    run = answers(2, **speak(server, provider, lambda _: next(replies)))
    assert (run.status, sorted(run.outputs["failure"].fillna("none"))) == ("complete", ["none", "refused"])


@pytest.mark.filterwarnings("ignore:Failed to extract usage")
@pytest.mark.parametrize("count", [0, -5])
def test_usage_that_cannot_be_true_counts_as_the_amount_reserved(server, provider, count):
    model = speak(server, provider, lambda _: Turn(fresh=count, visible=count))
    run = answers(20, options={"budget_usd": 0.005}, max_tokens=100, **model)
    assert (run.status, run.calls["billed_usd"].isna().all()) == ("partial", True)
    assert 0 < len(server.requests) <= 6


def test_a_gateways_cost_counts_and_thinking_is_not_the_answer(server, provider):
    reply = response(provider, Turn("<think>Hm.</think>Four."), {"x-litellm-response-cost": "0.25"})
    model = speak(server, provider, lambda _: reply)
    run = answers(**model)
    assert run.outputs["output"].tolist() == ["Four."]
    assert run.calls[["billed_usd", "reply_model"]].to_numpy().tolist() == [[0.25, model["model"]]]


def test_a_gateways_cache_never_stands_in_for_a_fresh_sample(server, provider):
    def respond(call):
        is_hit = len(server.requests) > 1 and call.body.get("cache") != {"no-cache": True}
        return response(provider, Turn("old"), {"x-litellm-cache-key": "abc"}) if is_hit else Turn("new")

    run = answers(run={"repeats": 2}, **speak(server, provider, respond))
    assert "old" not in run.outputs["output"].tolist()
    # Gemini's protocol has no room for the field that bypasses the cache.
    assert set(kinds(run.scores)) == ({None, "gateway_cache"} if provider == "google" else {None})


@pytest.mark.parametrize("provider", ["anthropic"])
def test_a_hit_that_litellm_leaves_unmarked_is_no_fresh_sample_either(server, provider):
    def respond(call):
        text = f"new {len(server.requests)}" if call.body.get("cache") == {"no-cache": True} else "old"
        return response(provider, Turn(text), {"x-litellm-version": "1.108.22", "x-litellm-response-cost": "0.25"})

    run = answers(3, options={"cache": False}, **speak(server, provider, respond))
    assert sorted(run.outputs["output"]) == ["new 2", "new 3", "new 4"]
    assert run.calls["billed_usd"].tolist() == [0.25] * 4
