import itertools

import pytest
from limited import TokenLimit, answers

from evalkit.models.traffic.rate_limits import seconds

from helpers import kinds, wait_until, wait_until_told
from server import Raw, completion, error, tokens


@pytest.mark.parametrize("style", ["openai", "azure", "anthropic"])
def test_calls_keep_to_the_limit_that_the_headers_give(server, clock, style):
    server.respond = limit = TokenLimit(10_000, period_s=0.5, headers=style, clock=clock)
    run = answers(50, concurrency=8, max_tokens=1000, retries=0)
    assert (run.status, run.scores["score"].count()) == ("complete", 50)
    assert limit.refusals <= 15  # Of the 40 calls that do not fit at first.


@pytest.mark.parametrize("retry_after", [False, True])
def test_without_headers_the_calls_back_off_together_and_use_no_retries(server, clock, retry_after):
    server.respond = limit = TokenLimit(10_000, period_s=0.5, headers=None, retry_after=retry_after, clock=clock)
    run = answers(50, concurrency=16, max_tokens=1000, retries=0)
    assert (run.status, run.scores["score"].count()) == ("complete", 50)
    assert 0 < limit.refusals <= 80


def test_the_progress_line_says_which_limit_it_waits_for(server, capsys):
    limit = TokenLimit(1000, period_s=600)

    def respond(call):
        """The first reply uses up the limit. The second ends the run, once the third call is seen to wait."""
        wait_until(lambda: len(server.requests) >= 2)
        if call is server.requests[0]:
            return limit(call)
        wait_until_told(capsys, "for bot's limit of 1,000 tokens")
        return error(401)

    server.respond = respond
    answers(3, concurrency=2, max_tokens=1000)
    assert len(server.requests) == 2


def test_a_limit_on_requests_is_kept_too(server, clock):
    times = []

    def respond(call):
        times.append(clock.monotonic())
        limit = {"limit": 2, "remaining": 0, "reset": "600ms"}
        return Raw(200, completion("fine", usage=None), {f"x-ratelimit-{k}-requests": v for k, v in limit.items()})

    server.respond = respond
    answers(3)
    assert times[2] - times[0] > 0.45


@pytest.mark.parametrize(
    "limit",
    [
        {"limit": -1, "remaining": -1, "reset": 0},  # Azure, when it does not know.
        {"limit": 1000, "remaining": 0, "reset": "23h47m36.648s"},  # Groq counts requests by the day.
        {"limit": "many", "remaining": "nan", "reset": "soon"},
    ],
)
def test_headers_that_give_no_pace_hold_nothing_back(server, clock, limit):
    headers = {f"x-ratelimit-{name}-requests": value for name, value in limit.items()}
    server.respond = lambda call: Raw(200, completion("fine", usage=None), headers)
    assert answers(5).status == "complete"
    assert clock.elapsed < 0.1


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0]])
def test_a_provider_that_counts_only_real_tokens_is_not_paced_by_max_tokens(server, clock, order):
    clock.ways_there = itertools.cycle(0.005 + place / 10_000 for place in order)
    headers = {"x-ratelimit-limit-tokens": 30_000, "x-ratelimit-remaining-tokens": 29_900}
    server.respond = lambda call: Raw(200, completion("fine", usage=tokens(10, 2)), headers)
    assert answers(18, concurrency=6, max_tokens=25_000).status == "complete"
    assert clock.elapsed < 0.1


@pytest.mark.parametrize(
    ("text", "expected"), [("12ms", 0.012), ("6m0s", 360), ("23h47m36.648s", 85_656.648), ("14", 14), ("-1", 0)]
)
def test_reset_times_are_read(text, expected):
    assert seconds(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    "refusal",
    [
        Raw(429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "0.7s"}]}}]),
        error(429, "Rate limit reached on tokens per min (TPM). Please try again in 700ms."),
        error(429, headers={"retry-after-ms": 700}),
    ],
)
def test_a_wait_that_the_server_names_is_kept(server, clock, refusal):
    times = []
    server.respond = lambda call: times.append(clock.monotonic()) or (refusal if len(times) == 1 else "fine")
    assert answers().status == "complete"
    assert times[1] - times[0] >= 0.7


def test_a_limit_that_never_lifts_ends_the_run_at_the_stated_time(server, clock):
    server.respond = lambda call: error(429)
    run = answers(30, concurrency=4, run={"max_wait_s": 0.6})
    assert (run.status, set(kinds(run.scores))) == ("failed", {"rate_limit"})
    assert "max_wait_s" in run.scores["error"].iloc[-1]
    assert len(server.requests) < 15


def test_a_wait_beyond_the_stated_time_is_not_begun(server):
    server.respond = lambda call: error(429, headers={"Retry-After": 3600})
    run = answers(5)
    assert (run.status, len(server.requests)) == ("failed", 1)
    assert "a wait of 60 min" in run.scores["error"].iloc[0]


def test_the_pace_follows_the_tokens_that_replies_report(server, clock):
    server.respond = limit = TokenLimit(9000, period_s=1.5, hidden=440, clock=clock)
    assert answers(50, 16, model="unlimited").status == "complete"
    assert limit.refusals <= 5


def test_a_call_that_overtakes_others_does_not_free_their_tokens(server, clock):
    server.respond = limit = TokenLimit(9000, period_s=3, hidden=440, clock=clock)
    clock.ways_there = itertools.cycle([0.05, 0.05, 0.05, 0.001])  # The last of each four is counted first.
    assert answers(26, 16, model="unlimited").status == "complete"
    assert limit.refusals <= 1
