"""promptfoo's providers and images arrive at the server as they would from promptfoo."""

import base64
import json
from pathlib import Path

import pytest
import yaml

import evalkit as ek
from evalkit.workflows.promptfoo.importer import import_promptfoo

from media import png
from protocols import speak
from server import Raw, completion, tokens

GREETS = [{"type": "contains", "value": "Hello"}]


def imported(**config):
    Path("pf").mkdir(exist_ok=True)
    defaults = {"prompts": ["Hi"], "providers": ["openai:bot"], "tests": [{"assert": GREETS}]}
    Path("pf/promptfooconfig.yaml").write_text(yaml.safe_dump(defaults | config))
    return import_promptfoo("pf", "out")


@pytest.mark.parametrize(
    ("name", "provider", "config", "sent"),
    [
        (
            "anthropic:messages:claude-sonnet-4-6",
            "anthropic",
            {"max_tokens": 2000, "tools": [{"name": "find", "input_schema": {"type": "object", "properties": {}}}]},
            '"name": "find"',
        ),
        ("google:gemini-3.6-flash", "google", {"generationConfig": {"maxOutputTokens": 77}}, '"maxOutputTokens": 77'),
        ("google:gemini-3.6-flash", "google", {"generationConfig": {"thinkingConfig": {"thinkingBudget": 512}}}, "512"),
        ("openai:responses:gpt-6-sol", "openai-responses", {"reasoning": {"effort": "low"}}, '"effort": "low"'),
    ],
)
def test_a_provider_keeps_its_own_protocol(server, name, provider, config, sent):
    pytest.importorskip("pydantic_ai")
    address = speak(server, provider)["base_url"]
    result = imported(providers=[{"id": name, "config": config | {"apiBaseUrl": address}}])
    assert not result.lost
    assert ek.Suite.from_yaml(result.suite).run().scores["score"].tolist() == [1]
    assert sent in json.dumps(server.requests[0].body)


def test_azure_keeps_its_deployment_version_and_header(server, monkeypatch):
    seen = []

    def route(method, path, headers, data):
        seen.append((path, headers["api-key"], headers["x-team"], headers["authorization"]))
        return Raw(200, completion("Hello", usage=tokens(1, 1)))

    server.routes = route
    monkeypatch.setenv("AZURE_API_KEY", "azure-key")
    monkeypatch.setenv("TEAM", "blue")
    headers = {"X-Team": "{{ env.TEAM }}", "X-Other": "written-secret"}
    config = {"apiBaseUrl": server.origin, "apiVersion": "2026-01-01", "headers": headers}
    result = imported(providers=[{"id": "azure:chat:prod", "config": config}])
    assert "X-Other" in repr(result) and "written-secret" not in repr(result) + result.suite.read_text()
    ek.Suite.from_yaml(result.suite).run()
    assert seen == [("/openai/deployments/prod/chat/completions?api-version=2026-01-01", "azure-key", "blue", None)]


def vision_prompt(image_part):
    return json.dumps([{"role": "user", "content": [{"type": "text", "text": "{{ question }}"}, image_part]}])


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,{{ image }}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "{{ image }}"}},
        {"type": "input_image", "image_url": "{{ image }}"},
    ],
)
def test_image_variables_become_the_cases_files(server, part):
    contents = [png(f"pf/{colour}/photo.png", colour) for colour in ("red", "blue")]
    tests = [
        {"vars": {"question": "Which?", "image": ["file://red/photo.png", "file://blue/photo.png"]}, "assert": GREETS}
    ]
    result = imported(prompts=[vision_prompt(part)], tests=tests)
    assert not result.lost
    ek.Suite.from_yaml(result.suite).run()
    urls = {f"data:image/png;base64,{base64.b64encode(content).decode()}" for content in contents}
    assert {call.user[1]["image_url"]["url"] for call in server.requests} == urls
    assert all(len(call.user) == 2 and call.user[0]["text"] == "Which?" for call in server.requests)


def test_an_images_address_is_filled_in(server):
    part = {"type": "image_url", "image_url": {"url": "{{ address }}"}}
    tests = [{"vars": {"question": "Which?", "address": f"{server.origin}/a.png"}, "assert": GREETS}]
    ek.Suite.from_yaml(imported(prompts=[vision_prompt(part)], tests=tests).suite).run()
    assert [call.user[1]["image_url"]["url"] for call in server.requests] == [f"{server.origin}/a.png"]


def test_an_image_outside_the_configs_folder_is_not_copied():
    png("private.png")
    result = imported(tests=[{"vars": {"image": "file://../private.png"}}])
    assert "outside the config's folder" in repr(result)
    assert not list(Path("out").rglob("*.png"))
