"""Every protocol behaves alike: the bill, the cache, errors, verdicts, tools and secrets."""

import base64
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit as ek

from helpers import cli_process, kinds, suite, write_suite
from protocols import PROVIDERS, Turn, default, is_judging, speak
from server import PRICE, Raw, completion, error, tokens

pytest.importorskip("pydantic_ai")
every_protocol = pytest.mark.parametrize("provider", PROVIDERS)
CONTAINS = {"greets": {"type": "contains", "value": "Hello"}}
FIND_ORDER = {"name": "find_order", "parameters": {"type": "object", "properties": {"id": {"type": "integer"}}}}


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def one_prompt(model, count=1, scorers=CONTAINS, **prompt):
    variants = {"v1": {"model": "bot", "system": "Be brief.", **prompt}}
    return suite(count, models={"bot": model}, variants=variants, scorers=scorers)


def provider_error(provider, status, message, kind, headers=None):
    if provider == "anthropic":
        return Raw(status, {"type": "error", "error": {"type": kind, "message": message}}, headers or {})
    if provider == "google":
        return Raw(status, {"error": {"code": status, "message": message, "status": kind.upper()}}, headers or {})
    return error(status, message, headers, type=kind)


@every_protocol
def test_cache_reads_and_thinking_are_billed_once_and_a_rerun_is_free(server, provider):
    model = speak(server, provider, lambda _: Turn(fresh=4000, cached=6000, visible=200, thinking=100))
    [call] = one_prompt(model).run().calls.to_dict("records")
    assert (call["input_tokens"], call["cached_tokens"], call["output_tokens"]) == (10_000, 6000, 300)
    assert call["billed_usd"] == pytest.approx(0.0134)
    again = one_prompt(model).run()
    assert (len(server.requests), again.calls["billed_usd"].sum()) == (1, 0)
    assert again.outputs["output"].tolist() == ["Hello."]


@pytest.mark.parametrize(
    ("price", "expected"),
    [
        (PRICE, 0.0005 * 2 + 0.001 * 2.5 + 0.002 * 4 + 0.0001 * 8),
        (PRICE | {"cache_write": 3}, 0.0005 * 2 + 0.003 * 3 + 0.0001 * 8),
        (None, 0.0005 * 3 + 0.001 * 3.75 + 0.002 * 6 + 0.0001 * 15),
    ],
)
def test_anthropic_charges_more_for_cache_writes_and_most_for_an_hour(server, price, expected):
    lifetimes = {"cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}}
    model = speak(server, "anthropic", lambda _: Turn(fresh=500, written=3000, visible=100, extra_usage=lifetimes))
    model |= {"price": price, "params": {"anthropic_cache_instructions": True}}
    for _ in range(2):  # The second run prices the cached reply.
        assert one_prompt(model).run().calls["cost_usd"].sum() == pytest.approx(expected)
    assert server.requests[0].body["system"][0]["cache_control"]["type"] == "ephemeral"


@every_protocol
def test_a_judge_asks_for_its_schema_and_does_without_when_refused(server, provider):
    def respond(call):
        if is_judging(call) and '"required"' in json.dumps(call.body):
            return provider_error(provider, 400, "json_schema is not supported", "invalid_request_error")
        return default(call)

    run = one_prompt(speak(server, provider, respond), scorers={"quality": {"type": "judge", "model": "bot"}}).run()
    assert run.scores["score"].tolist() == [9]
    assert len(server.requests) == 3


@every_protocol
def test_only_evalkit_retries_and_each_attempt_is_in_the_ledger(server, provider, clock):
    replies = iter(
        [
            provider_error(provider, 429, "Slow down", "rate_limit_error", {"retry-after-ms": "10"}),
            provider_error(provider, 529, "Overloaded", "overloaded_error"),
            Raw(200, "<html>Sign in</html>", {"Content-Type": "text/html"}),
            Raw(200, {}),
            Raw(0),
            Turn(),
        ]
    )
    run = one_prompt(speak(server, provider, lambda _: next(replies))).run()
    assert kinds(run.calls) == ["rate_limit", "api_error", "api_error", "api_error", "connection", None]
    assert len(server.requests) == 6
    assert run.scores["score"].tolist() == [1]


@every_protocol
@pytest.mark.page
def test_a_wrong_key_stops_the_run_and_is_stored_nowhere(server, provider, monkeypatch):
    monkeypatch.setenv("MY_KEY", "secret-key-8712")
    monkeypatch.setenv("TEAM_TOKEN", "secret-team-4410")

    def refuse(call):
        return provider_error(provider, 401, f"Bad key in {list(call.headers.values())}", "authentication_error")

    model = speak(server, provider, refuse) | {"api_key_env": "MY_KEY", "headers_env": {"X-Team": "TEAM_TOKEN"}}
    run = one_prompt(model, 40).run(concurrency=1)
    assert run.status == "failed"
    assert "MY_KEY" in run.outputs["error"].dropna().iloc[0]
    [call] = server.requests
    assert call.headers["x-team"] == "secret-team-4410"
    assert "secret-key-8712" in json.dumps(call.headers)
    assert "secret-" not in run.outputs.to_csv() + run.calls.to_csv()
    assert not [path for path in Path().rglob("*") if path.is_file() and b"secret-team" in path.read_bytes()]


@every_protocol
def test_a_key_in_a_header_replaces_the_usual_one_and_the_query_is_kept(server, provider, monkeypatch):
    monkeypatch.setenv("AZURE_KEY", "azure-key-3301")
    model = speak(server, provider, lambda call: Turn(f"Hello {call.headers['api-key']}"))
    model |= {"base_url": model["base_url"] + "?api-version=2026-01-01", "headers_env": {"api-key": "AZURE_KEY"}}
    assert one_prompt(model).run().outputs["output"].tolist() == ["Hello [key]"]
    [call] = server.requests
    assert "api-version=2026-01-01" in call.query
    assert not {"authorization", "x-api-key", "x-goog-api-key"} & call.headers.keys()


def test_one_providers_key_never_goes_to_another(server):
    one_prompt(speak(server, "anthropic")).run()
    assert "fake-key-5150" not in json.dumps(server.requests[0].headers)


@every_protocol
@pytest.mark.parametrize(("ending", "failure"), [("blocked", "refused"), ("length", "truncated")])
def test_a_blocked_or_cut_reply_is_a_failed_answer_and_is_billed(server, provider, ending, failure):
    run = one_prompt(speak(server, provider, lambda _: Turn("", ending=ending))).run()
    assert run.outputs["failure"].tolist() == [failure]
    assert run.calls["billed_usd"].sum() > 0


@pytest.mark.parametrize("provider", PROVIDERS[1:])
def test_a_reply_without_usage_has_no_known_cost(server, provider):
    run = one_prompt(speak(server, provider, lambda _: Turn(fresh=0, visible=0))).run()
    assert run.calls["cost_usd"].isna().all()


@every_protocol
def test_the_budget_holds(server, provider):
    model = speak(server, provider, lambda _: Turn(visible=100)) | {"max_tokens": 100}
    run = one_prompt(model, 30).run(budget_usd=0.01)
    assert run.status == "partial"
    assert 0.005 < run.calls["billed_usd"].sum() <= 0.01


@every_protocol
def test_a_closed_port_stops_the_run(server, provider):
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{bound_but_not_listening.getsockname()[1]}"
        run = one_prompt(speak(server, provider) | {"base_url": address, "retries": 0}).run()
    assert kinds(run.outputs) == ["unreachable"]


@pytest.mark.parametrize("provider", PROVIDERS[1:])
def test_thinking_and_signatures_go_back_with_a_tools_result(server, provider):
    signature = base64.b64encode(b"opaque signature").decode()
    model = speak(server, provider, lambda _: Turn("", tool=("find_order", {"id": 7}), signature=signature))
    [call] = json.loads(one_prompt(model, tools=[FIND_ORDER]).run().outputs["tool_calls"][0])
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("find_order", {"id": 7})
    turns = [
        {"role": "user", "content": "Where is order 7?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "delivered"},
    ]
    variants = {"v1": {"model": model, "tools": [FIND_ORDER]}}
    suite(cases=[{"input": turns}], variants=variants, scorers=CONTAINS).run()
    sent = json.dumps(server.requests[-1].body)
    assert signature in sent
    assert "delivered" in sent


@every_protocol
def test_a_tool_loop_runs_and_replays_from_the_cache(server, provider):
    def find_order(id: int):
        """Find an order."""
        return "delivered"

    def respond(call):
        has_result = "delivered" in json.dumps(call.body)
        return Turn() if has_result else Turn("", tool=("find_order", {"id": 7}), signature="c2lnbmF0dXJl")

    looping = one_prompt(speak(server, provider, respond), tools=[find_order], max_steps=3)
    assert [looping.run().outputs["output"][0] for _ in range(2)] == ["Hello.", "Hello."]
    assert len(server.requests) == 2
    assert provider is None or "c2lnbmF0dXJl" in json.dumps(server.requests[1].body)


@every_protocol
def test_a_response_schema_is_sent_to_a_model_of_any_name(server, provider):
    schema = {"type": "object", "properties": {"greeting": {"type": "string"}}}
    one_prompt(speak(server, provider) | {"model": "alias"}, response_schema=schema).run()
    assert '"greeting": {"type": "string"}' in json.dumps(server.requests[0].body)


def test_parameters_are_sent_or_the_user_is_told(server, capsys):
    model = speak(server, "anthropic") | {"temperature": 0, "stop": "END", "seed": 3, "params": {"top_k": 4}}
    one_prompt(model, 3).run()
    body = server.requests[0].body
    assert (body["temperature"], body["stop_sequences"], body["top_k"], body["max_tokens"]) == (0, ["END"], 4, 8192)
    assert capsys.readouterr().err.count("is sent no seed") == 1


def test_responses_are_not_stored_by_the_provider_and_have_their_own_cache_entries(server):
    one_prompt(speak(server, None) | {"model": "gpt-6-sol"}).run()
    one_prompt(speak(server, "openai-responses")).run()
    assert len(server.requests) == 2
    assert server.requests[1].body["store"] is False


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backend": "batch", "provider": "groq"}, "Batch API"),
        ({"provider": "antropic"}, "Did you mean 'anthropic'"),
        ({"api_key_env": "UNSET_KEY"}, "Set UNSET_KEY"),
        ({"headers_env": {"api-key": "UNSET_KEY"}}, "Set UNSET_KEY"),
        ({"headers_env": {"api-key": "sk-abc-123"}}, "name of an environment variable"),
        ({"provider": "google", "params": {"generationConfig": {}}}, "generationConfig"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(server, keys, message):
    models = {"first": speak(server, "anthropic"), "second": speak(server, "anthropic") | {"max_tokens": 9} | keys}
    with pytest.raises(ek.EvalkitError, match=message):
        suite(models=models, variants={name: {"model": name} for name in models}, scorers=CONTAINS).run()
    assert not server.requests


def test_another_provider_is_reached_by_its_name_and_called_untried(server, capsys):
    server.respond = lambda _: Raw(
        200, {"id": "1", "created": 1, "model": "m"} | completion("Hello.", usage=tokens(5, 5))
    )
    run = one_prompt({"provider": "vllm", "model": "m", "base_url": server.url}).run()
    assert run.outputs["output"].tolist() == ["Hello."]
    assert "has not been tried" in capsys.readouterr().err


def test_a_missing_extra_prints_the_install_command(server, tmp_path):
    write_suite(models={"bot": speak(server, "anthropic"), "grader": "grader"})
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['pydantic_ai'] = None\n")
    paths = [str(tmp_path), str(Path(ek.__file__).parents[1])]
    done = cli_process("run", exits=2, env={"PYTHONPATH": os.pathsep.join(paths)})
    assert 'pip install "prompt-evalkit[providers]"' in done.stderr


def test_a_suite_without_a_provider_or_files_loads_none_of_their_libraries(server):
    write_suite()
    code = "import sys, evalkit as ek; ek.Suite.from_yaml().run(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "openai" in loaded
    assert not {"pydantic_ai", "anthropic", "google.genai", "pypdfium2"} & set(loaded)
    cached = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"openai", "aiohttp"} & set(cached)


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"params": {"tool_choice": {"tool": "find"}}}, "write tool_choice as"),
        ({"params": {"response_format": "json"}}, "Give a response_schema"),
        ({"params": {"response_format": {"type": "json_schema"}}}, "Give a response_schema"),
        ({"params": {"extra_body": "top_k=3"}}, "write extra_body as"),
        ({"reasoning_effort": "hgih"}, "Did you mean 'high'"),
    ],
)
def test_a_setting_that_cannot_be_translated_is_refused_before_any_call(server, keys, cure):
    with pytest.raises(ek.EvalkitError, match=cure):
        suite(variants={"v": {"model": speak(server, "anthropic") | keys}}).run()
    assert not server.requests
