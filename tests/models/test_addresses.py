import re
import socket

import pytest

import evalkit as ek

from batch_api import BatchApi
from helpers import suite
from protocols import speak
from server import Raw, Server, completion, error


def answer(**model):
    return suite(1, variants={"v": {"model": {"model": "bot", **model}}}, scorers={"any": ek.Length(min=1)}).run()


def test_the_query_of_an_address_is_sent(server):
    assert answer(base_url=f"{server.url}/?api-version=2024-10-21").status == "complete"
    assert [call.query for call in server.requests] == ["api-version=2024-10-21"]


def test_the_organisation_and_project_are_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    answer()
    (call,) = server.requests
    assert (call.headers["openai-organization"], call.headers["openai-project"]) == ("org-1", "proj-1")


def test_the_proxy_of_the_environment_is_used(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.origin)
    # A proxy is asked for the whole URL, where a server is asked for the path.
    server.routes = lambda method, path, headers, data: Raw(200, completion(path, usage=None))
    assert answer().outputs["output"].tolist() == [f"{server.url}/chat/completions"]


def test_the_custom_headers_of_the_environment_are_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: blue\nauthorization: Basic abc")
    answer()
    (call,) = server.requests
    assert (call.headers["x-team"], call.headers["authorization"]) == ("blue", "Basic abc")


@pytest.mark.parametrize("address", ["{origin}x/v1", "http://[::1/v1", "{origin}/v\n1"])
def test_a_malformed_address_is_refused(server, address):
    with pytest.raises(ek.EvalkitError, match="must look like https://host/v1"):
        answer(base_url=address.format(origin=server.origin))


def test_space_around_an_address_is_ignored(server):
    assert answer(base_url=f" {server.url} \n").status == "complete"


def test_an_address_that_ends_in_the_endpoint_gets_its_cure(server):
    run = answer(base_url=f"{server.url}/chat/completions?api-version=1")
    assert "Remove /chat/completions from base_url" in run.scores["error"][0]


def test_a_redirect_is_followed_unless_a_secret_header_would_go_along(server, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "gateway-key-1")
    elsewhere = Server()
    server.respond = lambda call: Raw(307, headers={"Location": f"{elsewhere.url}/chat/completions"})
    try:
        refused = answer(headers_env={"api-key": "GATEWAY_KEY"})
        assert answer().status == "complete"
    finally:
        elsewhere.close()
    assert f"HTTP 307 for 'bot': no message. It redirects to {elsewhere.url}" in refused.scores["error"][0]
    assert len(elsewhere.requests) == 1


@pytest.fixture
def proxied(server, monkeypatch):
    """The headers of each request, caught by the test's own proxy. Nothing leaves this machine."""
    seen = []

    def route(method, path, headers, data):
        seen.append({name.lower(): value for name, value in headers.items()})
        return error(401)

    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, server.origin)
    server.routes = route
    return seen


@pytest.mark.parametrize("provider", [None, "openai-responses", "anthropic", "google"])
def test_the_usual_key_goes_to_another_host_only_when_the_model_names_it(proxied, monkeypatch, provider):
    variable = {"anthropic": "ANTHROPIC_API_KEY", "google": "GOOGLE_API_KEY"}.get(provider, "OPENAI_API_KEY")
    monkeypatch.setenv(variable, "usual-key-5150")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-5150")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: team-5150\nAuthorization: Basic auth-5150")
    model = {"provider": provider, "base_url": "http://other.invalid/v1"}
    assert f"`api_key_env: {variable}`" in answer(**model).scores["error"][0]
    assert len(proxied) == 1
    assert "5150" not in str(proxied)
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    answer(**model, api_key_env=variable)
    assert "usual-key-5150" in str(proxied[1])


def test_the_usual_key_goes_to_the_address_of_the_environment(proxied, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://gateway.invalid/v1")
    answer()
    assert proxied[0]["authorization"] == "Bearer fake-key-5150"


def test_the_usual_key_does_not_go_to_loopback_by_way_of_a_proxy(server, proxied, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    answer(base_url=server.url)
    assert len(proxied) == 1 and "5150" not in str(proxied)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    answer(base_url=server.url)
    assert server.requests[0].headers["authorization"] == "Bearer fake-key-5150"


def test_a_proxy_never_sees_the_key_of_an_encrypted_call(proxied):
    answer(base_url="https://other.invalid/v1", api_key_env="OPENAI_API_KEY", retries=0)
    assert [headers["host"] for headers in proxied] == ["other.invalid"]
    assert "5150" not in str(proxied)


@pytest.mark.parametrize("provider", [None, "anthropic"])
def test_connections_are_kept_alive(server, monkeypatch, provider):
    options = []
    monkeypatch.setattr(socket.socket, "setsockopt", lambda _, *option: options.append(option), raising=False)
    assert answer(**speak(server, provider)).status == "complete"
    assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1) in options


@pytest.mark.parametrize("kind", ["AsyncAzureOpenAI", "AzureOpenAI"])
def test_the_users_own_client_is_used_and_refreshes_its_token(server, kind):
    import openai

    seen, tokens = [], (f"token-number-{n}" for n in range(9))

    def route(method, path, headers, data):
        seen.append((path, headers["Authorization"]))
        return Raw(200, completion("fine", usage=None)) if len(seen) > 1 else error(500)

    server.routes = route
    client = getattr(openai, kind)(
        azure_endpoint=server.origin, api_version="1", azure_ad_token_provider=lambda: next(tokens)
    )
    run = answer(client=client)
    assert seen == [
        ("/openai/deployments/bot/chat/completions?api-version=1", f"Bearer token-number-{n}") for n in (0, 1)
    ]
    assert run.calls["attempt"].tolist() == [1, 2]  # The retry is ours, so the ledger has it.
    assert not client.is_closed()
    assert answer(client=client).calls["from_cache"].all()
    with pytest.raises(ek.EvalkitError, match="Remove api_key_env"):
        answer(client=client, api_key_env="OTHER")
    with pytest.raises(ek.EvalkitError, match="give a client of the openai SDK"):
        answer(client="mine")


def test_azures_batches_lie_outside_the_deployment(server):
    api = BatchApi(server)
    server.routes = lambda method, path, *rest: api.route(
        method, re.sub(r"[?&]api-version=1$", "", path).replace("/openai/", "/v1/"), *rest
    )
    address = f"{server.origin}/openai/deployments/bot?api-version=1"
    assert answer(base_url=address, backend="batch").status == "complete"


def test_a_placeholder_key_is_a_word_like_any_other(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    server.respond = lambda call: "Is there anything else?"
    assert answer().outputs["output"].tolist() == ["Is there anything else?"]
