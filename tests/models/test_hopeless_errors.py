from collections import Counter

import pytest
from limited import answers

from helpers import kinds, suite
from server import PRICE, Raw, default, error


def gemini(status, message, **detail):
    return Raw(status, [{"error": {"code": status, "message": message, "details": [detail]}}])


def anthropic(status, message, **fields):
    return Raw(status, {"type": "error", "error": {"type": "invalid_request_error", "message": message, **fields}})


STOPS = [
    (gemini(429, "Quota", violations=[{"quotaId": "GenerateRequestsPerDayPerProject"}]), "quota_exhausted"),
    (error(429, "Limit on tokens per day (TPD). Please try again in 9m38.016s"), "quota_exhausted"),
    (error(429, "Rate limit exceeded: free-models-per-day"), "quota_exhausted"),
    (anthropic(400, "Your credit balance is too low"), "quota_exhausted"),
    (anthropic(400, "You have reached your specified API usage limits"), "quota_exhausted"),
    (anthropic(429, "No", details={"error_code": "enforced_spend_limit_reached"}), "quota_exhausted"),
    (gemini(400, "Not valid", reason="API_KEY_INVALID"), "auth"),
    (error(400, "bot is not a valid model ID"), "model_not_found"),
    (error(400, "Invalid model name passed in model=bot"), "model_not_found"),
    *((error(status, type="budget_exceeded"), "quota_exhausted") for status in (400, 422, 429)),
    (error(429, "No deployments available - crossed budget"), "quota_exhausted"),
    (error(403, type="key_model_access_denied"), "auth"),
    (error(403, "It can only access ['omni-moderation-latest']", type="key_model_access_denied"), "auth"),
    (error(400, "Invalid model name passed in model=moderation-bot"), "model_not_found"),
    (error(404, "Not found"), "model_not_found"),
    (error(413, "Request too large (TPM): Limit 100, Requested 120"), "request_too_large"),
    (error(400, "This model's maximum context length is 64 tokens. However, you requested 120"), "context_length"),
    (anthropic(400, "`temperature` is deprecated for this model."), "bad_request"),
]


@pytest.mark.parametrize(("reply", "kind"), STOPS)
def test_an_error_that_is_known_to_be_hopeless_is_sent_once(server, reply, kind):
    server.respond = lambda call: reply
    run = answers(10, temperature=0)
    assert (len(server.requests), run.status, kinds(run.scores)) == (1, "failed", [kind] * 10)


@pytest.mark.parametrize("status", [400, 403, 422])
def test_one_in_new_words_stops_after_a_few_requests(server, capsys, status):
    server.respond = lambda call: error(status, f"The workspace is frozen (ref {len(server.requests)})")
    run = answers(50)
    assert (len(server.requests), run.status, run.scores["score"].count()) == (5, "failed", 0)
    assert "The workspace is frozen" in (told := capsys.readouterr().err) and "Check the model's name" in told


def test_so_does_one_that_begins_in_the_middle_of_a_run(server):
    server.respond = lambda call: "fine" if len(server.requests) <= 10 else error(400, "The workspace is frozen")
    run = answers(50)
    assert (len(server.requests), run.status, run.scores["score"].count()) == (40, "failed", 10)


@pytest.mark.parametrize("concurrency", [1, 16])
def test_an_error_that_most_requests_get_stops_nothing_while_others_succeed(server, clock, concurrency):
    def respond(call):
        is_fine = call.user == server.requests[0].user or call.user.endswith("7")
        return default(call) if is_fine else error(400, "We do not like this one")

    server.respond = respond
    run = answers(60, concurrency)
    assert run.status == "incomplete"
    assert len({call.user for call in server.requests}) == 60


def test_nor_does_it_when_refusals_come_back_sooner_than_answers(server, clock):
    def respond(call):
        if not call.user.endswith("7"):
            return error(400, "We do not like this one")
        clock.sleep(0.02)
        return "fine"

    server.respond = respond
    run = answers(60, concurrency=16)
    assert (run.status, run.scores["score"].count()) == ("incomplete", 6)


@pytest.mark.parametrize(
    "reply",
    [
        error(403, "Input was flagged", metadata={"reasons": ["harassment"], "flagged_input": "..."}),
        error(400, "Violated OpenAI moderation policy"),
        error(403, "This model requires moderation on OpenRouter"),
        error(403, "Request blocked: prompt injection patterns detected"),
        *(error(status, "Violated guardrail policy") for status in (400, 403, 500)),
    ],
)
def test_a_guardrail_fails_only_the_answers_that_it_blocks(server, reply):
    server.respond = lambda call: "fine" if call.user == "question 3" else reply
    run = answers(12)
    assert Counter(run.outputs["failure"].fillna("none")) == {"refused": 11, "none": 1}
    assert (run.status, len(server.requests)) == ("complete", 12)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (
            error(429, "Request too large (TPM): Limit 30000, Requested 33926", code="rate_limit_exceeded"),
            "request_too_large",
        ),
        (
            error(413, "Request too large (TPM): Limit 6000, Requested 9000", code="rate_limit_exceeded"),
            "request_too_large",
        ),
        (Raw(403, "<html>Forbidden</html>"), "forbidden"),
        (error(404, "No endpoints found that support image input"), "bad_request"),
        (error(400, "Invalid message: 'What is my credit balance?'"), "bad_request"),
        (error(400, "Invalid message: 'You do content moderation for a forum'"), "bad_request"),
    ],
)
def test_an_error_about_one_request_fails_that_case(server, reply, kind):
    server.respond = lambda call: reply if call.user == "question 0" else "fine"
    assert kinds(answers(3).scores) == [kind, None, None]
    assert len(server.requests) == 3


@pytest.mark.parametrize("second", [{"model": "other"}, {"model": "bot", "temperature": 2}])
def test_the_other_models_go_on(server, second):
    server.respond = lambda call: (
        error(400, "No") if call.model == "other" or "temperature" in call.body else default(call)
    )
    variants = {"v1": {"model": "bot"}, "v2": {"model": second | {"price": PRICE}}}
    run = suite(20, variants=variants).run(concurrency=1)
    assert run.scores.groupby("variant")["score"].count().to_dict() == {"v1": 20, "v2": 0}
    assert (run.status, len(server.requests)) == ("failed", 45)


def test_no_answers_are_bought_once_nothing_can_score_them(server):
    server.respond = lambda call: error(401) if call.model == "grader" else "fine"
    assert set(kinds(suite(20).run(concurrency=1).scores)) == {"auth"}
    assert len(server.requests) == 3


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize("reply", [error(404, "No such file"), error(403, "No such file", type="permission_error")])
def test_an_error_that_looks_hopeless_fails_only_its_cases_while_the_model_answers(server, clock, reply, concurrency):
    server.respond = lambda call: reply if call.user in ("question 0", "question 9") else "fine"
    run = answers(30, concurrency)
    assert (run.status, run.scores["score"].count()) == ("incomplete", 28)
    assert len(server.requests) == 30


def test_a_model_that_disappears_in_the_middle_of_a_run_stops_after_a_few_requests(server):
    server.respond = lambda call: "fine" if len(server.requests) <= 10 else error(404, "Not found")
    assert (answers(50).status, len(server.requests)) == ("failed", 15)


def test_a_rerun_that_meets_only_the_same_bad_cases_does_not_blame_the_model(server):
    server.respond = lambda call: error(400, "We do not like this one") if call.user.endswith("7") else "fine"
    assert [answers(80).status for _ in range(2)] == ["incomplete", "incomplete"]


def test_a_guardrail_that_is_down_has_blocked_nothing(server, clock):
    down = error(503, "The guardrail is unreachable, so the request was blocked")
    server.respond = lambda call: down if len(server.requests) == 2 else "fine"
    assert answers(4).outputs["output"].tolist() == ["fine"] * 4
