import json

import pytest

import evalkit as ek

from billing import LONG_PROMPT, PromptCache, parts_of
from helpers import suite
from protocols import speak
from server import error

RULE = {"any": ek.Length(min=1)}


def run(model, count=6, **prompt):
    return suite(count, variants={"v": {"model": model, "system": LONG_PROMPT} | prompt}, scorers=RULE).run()


def test_one_call_warms_each_prompt_and_the_estimate_and_the_spend_show_the_saving(server, capsys):
    server.respond = provider = PromptCache()
    variants = {name: {"model": "gpt-6-luna", "system": f"{LONG_PROMPT}{name}"} for name in ("v1", "v2")}
    tried = suite(20, variants=variants, scorers=RULE)
    calls = tried.run().calls
    assert provider.writes == 2
    assert calls["billed_usd"].sum() == pytest.approx(provider.billed)
    assert provider.billed < provider.unmarked / 3
    assert "cache of the prompts saved $0.0" in capsys.readouterr().err
    expected = tried.estimate(cache=False)
    assert expected.cost_usd == pytest.approx(provider.billed, rel=0.2)
    assert expected.saved_usd > 2 * expected.cost_usd


def test_a_prompt_that_differs_for_each_case_is_never_written(server):
    server.respond = provider = PromptCache()
    run("gpt-6-luna", system="{{ input }}" + LONG_PROMPT)
    assert provider.writes == 0


def test_shared_examples_are_part_of_the_prefix(server):
    server.respond = PromptCache()
    shots = [{"role": "user", "content": LONG_PROMPT}, {"role": "assistant", "content": "Noted."}]
    assert (run("gpt-6-luna", system="Be brief.", messages=shots).calls["cached_tokens"] > 2900).sum() == 5


def test_an_alias_is_marked_once_its_bill_shows_writes(server):
    provider = PromptCache(0)
    server.respond = lambda call: provider(type(call)(call.body | {"model": "gpt-6-luna"}))
    variants = {"v": {"model": "my-deployment", "system": LONG_PROMPT}}
    suite(6, variants=variants, scorers=RULE).run(concurrency=1)
    assert provider.writes == 2


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Unsupported parameter: 'prompt_cache_options'. Supported: temperature, top_p"),
        error(400, "Invalid JSON: expected a string"),
        error(500, "create() got an unexpected keyword argument 'prompt_cache_options'"),
    ],
)
def test_a_server_that_refuses_the_marks_keeps_working_and_they_are_no_part_of_the_key(server, refusal):
    model = {"model": "gpt-6-luna", "temperature": 0}
    server.respond = lambda call: refusal if "prompt_cache_options" in call.body else "fine"
    assert run(model).status == "complete"
    assert [isinstance(call.system, str) for call in server.requests] == [False] + [True] * 6
    assert run(model).calls["from_cache"].all()


@pytest.mark.parametrize(
    ("provider", "mark"), [("anthropic", "cache_control"), ("openai-responses", "prompt_cache_breakpoint")]
)
def test_other_protocols_mark_the_prompt_and_not_the_question(server, provider, mark):
    run(speak(server, provider), 2)
    for call in server.requests:
        assert json.dumps(call.body).count(mark) == 1
        assert mark not in json.dumps((call.body.get("messages") or call.body["input"])[-1])


def test_claude_behind_a_gateway_gets_its_own_mark(server):
    run("anthropic/claude-sonnet-4.6", 2)
    assert ["cache_control" in part for part in parts_of(server.requests[0])] == [True, False]
