import random
from pathlib import Path

import pytest
from limited import answers

import evalkit as ek

from helpers import cli, kinds, suite, write_suite
from server import Raw, Server, default, error


def in_turn(server, *replies):
    queue = iter(replies)
    server.respond = lambda call: next(queue)


def test_concurrency_is_reached_and_not_passed(server):
    server.hold_until_at_once(5)
    suite(12).run(concurrency=5)
    assert server.most_at_once == 5


def test_retry_after_holds_back_the_whole_run(server, clock):
    times = []

    def respond(call):
        times.append(clock.monotonic())
        if len(times) == 1:
            return error(429, headers={"Retry-After": "1"}, code="rate_limit_exceeded")
        clock.sleep(0.5 if len(times) == 2 else 0)
        return "fine"

    server.respond = respond
    assert answers(4, concurrency=2).scores["score"].tolist() == [1] * 4
    assert len(times) == 5
    assert min(times[2:]) - times[0] >= 1


@pytest.mark.parametrize(
    ("reply", "kind", "cure"),
    [
        (error(429, type="insufficient_quota"), "quota_exhausted", "billing"),
        (error(429, code="project_spend_limit_exceeded"), "quota_exhausted", "billing"),
        (Raw(200, {"error": {"code": 402, "message": "No credit"}}), "quota_exhausted", "billing"),
        (error(401), "auth", "OPENAI_API_KEY"),
        (error(404, code="model_not_found"), "model_not_found", "name"),
    ],
)
def test_a_hopeless_error_stops_at_once(server, capsys, reply, kind, cure):
    server.respond = lambda call: reply
    run = answers(50)
    assert len(server.requests) == 1
    assert kinds(run.scores) == [kind] * 50
    assert run.status == "failed"
    assert cure in capsys.readouterr().err


@pytest.mark.page
def test_a_server_that_is_down_is_reported_at_once_and_stops_the_run(server, clock, capsys):
    server.close()
    run = answers(50, run={"max_wait_s": 0.3}, retries=1)
    assert kinds(run.scores) == ["unreachable"] * 50
    assert set(run.calls["cost_usd"]) == {0}
    assert "Warning: cannot reach" in capsys.readouterr().err


def test_a_rejected_setting_is_named_and_not_retried(server):
    server.respond = lambda call: error(400, "Unsupported value", code="unsupported_value", param="temperature")
    (message,) = answers(temperature=0).scores["error"]
    assert message.startswith("bad_request") and "temperature" in message
    assert len(server.requests) == 1


def test_the_token_limit_goes_out_under_the_name_that_the_server_takes(server):
    refusal = error(
        400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", param="max_tokens"
    )
    server.respond = lambda call: refusal if "max_tokens" in call.body else "fine"
    assert answers(3).scores["score"].tolist() == [1, 1, 1]
    assert [call.body.get("max_completion_tokens") for call in server.requests] == [None, 100, 100, 100]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(400, code="context_length_exceeded"), "context_length"),
        (error(500, type="exceed_context_size_error", code=500), "context_length"),
        (Raw(400, [{"error": {"code": 400, "message": "Unknown name"}}]), "bad_request"),
    ],
)
def test_a_failure_of_one_case_is_named_and_the_rest_go_on(server, reply, kind):
    server.respond = lambda call: reply if call.user == "question 0" else "fine"
    assert kinds(answers(2).scores) == [kind, None]
    assert len(server.requests) == 2


@pytest.mark.page
def test_dropped_connections_and_timeouts_are_retried_at_an_unknown_cost(server, clock):
    replies = iter([lambda: Raw(0), lambda: clock.sleep(2) or "late", lambda: error(503), lambda: "fine"])
    server.respond = lambda call: next(replies)()
    run = answers(timeout=1)
    assert run.outputs["output"].tolist() == ["fine"]
    assert kinds(run.calls) == ["connection", "timeout", "api_error", None]
    assert run.calls["cost_usd"].isna().tolist() == [True, True, False, False]


def test_a_flaky_provider_gives_the_scores_of_a_clean_run(server, clock):
    clean = suite(40).run(cache=False)
    dice = random.Random(1)

    def flaky(call):
        roll = dice.random()
        return (
            error(429, headers={"retry-after-ms": 20}) if roll < 0.1 else error(500) if roll < 0.15 else default(call)
        )

    server.respond = flaky
    run = suite(40).run(cache=False)
    assert run.scores.equals(clean.scores)
    assert {"rate_limit", "api_error"} < set(kinds(run.calls))


@pytest.mark.page
def test_an_echoed_key_reaches_no_file_or_log(server):
    server.respond = lambda call: (
        f"I saw {call.headers['authorization']}" if call.model == "bot" else error(401, call.headers["authorization"])
    )
    write_suite()
    done = cli("run", "--out", "out", exits=2)
    run = ek.load("out")
    assert set(kinds(run.scores)) == {"auth"}
    seen = [done.stdout, done.stderr, run.scores.to_csv(), run.calls.to_csv(), run.outputs.to_csv()]
    seen += [path.read_bytes().decode("latin-1") for path in Path().rglob("*") if path.is_file()]
    assert not any("fake-key-5150" in text for text in seen)


def test_each_role_has_its_own_address_and_key(server):
    other = Server()
    models = {"bot": "bot", "grader": {"model": "grader", "base_url": other.url, "api_key_env": "GATEWAY_KEY"}}
    with pytest.raises(ek.EvalkitError, match="Set GATEWAY_KEY"):
        suite(1, models=models).run()
    assert server.requests == []
    Path(".env").write_text("GATEWAY_KEY=from-the-file\n")
    suite(1, models=models).run()
    other.close()
    assert {(c.model, c.headers["authorization"]) for c in other.requests} == {("grader", "Bearer from-the-file")}
    assert {(c.model, c.headers["authorization"]) for c in server.requests} == {("bot", "Bearer fake-key-5150")}


@pytest.mark.page
def test_half_a_character_becomes_a_replacement(server):
    in_turn(server, "a", "ok\ud83e", "c")
    for run in (answers(3), ek.load(answers(3).folder)):
        assert sorted(run.outputs["output"]) == ["a", "c", "ok\ufffd"]
