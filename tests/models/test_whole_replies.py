"""What popular models and gateways really send, and what it takes for their tool loops to finish."""

import base64
import io
import json
from pathlib import Path

import pytest
from limited import answers
from PIL import Image

import evalkit as ek

from helpers import kinds, logged, suite
from protocols import PROVIDERS, Turn, response, speak
from server import PRICE, completion, error, tokens

REFUND = {"name": "refund", "parameters": {"type": "object", "properties": {"order": {"type": "string"}}}}
RULE = {"any": ek.Length(min=1)}


def calling(arguments="{}", text=None, **fields):
    call = {"id": "call_1", "type": "function", "function": {"name": "refund", "arguments": arguments}}
    return completion(text, "tool_calls", tool_calls=[call], **fields)


def agent(model="bot", tool=REFUND, result="Done.", scorer=None, **columns):
    cases = [{"input": "Refund me.", "tool_results": {"refund": result}, **columns}]
    variants = {"v": {"model": model, "tools": [tool], "max_steps": 3}}
    return suite(cases=cases, variants=variants, scorers={"used": {"type": "tool_call", **(scorer or {})}}).run()


def picture(kind, size=(64, 64)):
    saved = io.BytesIO()
    Image.effect_noise((64, 64), 50).resize(size, Image.Resampling.NEAREST).save(saved, kind)
    return saved.getvalue()


def test_commentary_is_not_the_answer(server):
    raw = response("openai-responses", Turn("42"))
    [item] = raw.body["output"]
    raw.body["output"] = [item | {"id": "msg_0", "phase": "commentary"}, item | {"phase": "final_answer"}]
    assert answers(**speak(server, "openai-responses", lambda call: raw)).outputs["output"].tolist() == ["42"]


@pytest.mark.parametrize("first", [completion(None, "tool_calls", tokens(9, 50)), "[THINK]Bergen?[/THINK]Oslo"])
def test_a_lost_tool_call_or_mistrals_thinking_is_not_the_answer(server, first):
    replies = iter([first, "Oslo"])
    server.respond = lambda call: next(replies)
    assert answers().outputs["output"].tolist() == ["Oslo"]


@pytest.mark.parametrize("content", [None, "\n\n"])
def test_an_answer_that_is_filed_under_reasoning_is_no_zero(server, content):
    server.respond = lambda call: completion(content, reasoning_content="Oslo")
    [score] = answers().scores.to_dict("records")
    assert score["status"] == "error"
    assert "under reasoning_content" in score["error"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_lost_reply_is_asked_for_again_and_an_empty_one_is_not(server, provider):
    replies = iter([Turn("", visible=50), Turn("Oslo"), Turn("", visible=2)])
    model = speak(server, provider, lambda call: next(replies))
    assert answers(2, **model).scores["score"].sort_values().tolist() == [0, 1]
    assert len(server.requests) == 3


def test_a_policy_block_is_a_failed_answer(server):
    server.respond = lambda call: error(400, "Invalid prompt: we've limited access", code="invalid_prompt")
    assert answers(8).outputs["failure"].tolist() == ["refused"] * 8


@pytest.mark.parametrize("provider", ["google", "anthropic", None])
def test_a_malformed_call_is_a_failed_answer_with_its_cost(server, provider):
    raw = response(provider, Turn("", visible=30))
    ending = {"google": "MALFORMED_FUNCTION_CALL", "anthropic": "schema_enforcement_failed"}
    for usual in ('"STOP"', '"end_turn"', '"stop"'):
        raw.body = json.loads(
            json.dumps(raw.body).replace(usual, f'"{ending.get(provider, "malformed_function_call")}"')
        )
    run = answers(3, **speak(server, provider, lambda call: raw))
    assert (run.outputs["failure"].tolist(), run.scores["score"].tolist()) == (["malformed"] * 3, [0] * 3)
    assert (run.calls["billed_usd"] > 0).tolist() == [True] * 3


def test_a_gateways_error_shows_the_providers_words(server):
    server.respond = lambda call: error(400, "Provider returned error", metadata={"raw": "Tools are switched off"})
    assert "Provider returned error: Tools are switched off" in answers().scores["error"][0]


def test_reasoning_goes_back_with_the_call_also_from_the_cache(server):
    def respond(call):
        if len(call.body["messages"]) == 1:
            return calling(reasoning_content="I must refund.")
        return "Refunded." if call.body["messages"][1].get("reasoning_content") else error(400)

    server.respond = respond
    assert [agent().outputs["output"][0] for _ in range(2)] == ["Refunded."] * 2
    assert len(server.requests) == 2


def test_words_beside_the_last_call_are_the_answer(server):
    replies = iter([Turn("Your refund is on its way.", tool=("refund", {})), Turn("", visible=3)])
    run = agent(speak(server, "anthropic", lambda call: next(replies)))
    assert (run.outputs["output"][0], run.scores["score"][0]) == ("Your refund is on its way.", 1)


def test_the_users_last_word_is_answered(server):
    server.respond = lambda call: "Yes, go ahead. [DONE]" if call.model == "grader" else f"You said: {call.user}"
    cases = [{"input": "Hello.", "goal": "A refund."}]
    run = suite(cases=cases, variants={"v": {"model": "bot"}}, scorers=RULE, simulated_user={"model": "grader"}).run()
    assert run.outputs[["output", "finish_reason"]].iloc[0].tolist() == ["You said: Yes, go ahead.", "stop"]
    assert len(server.to("grader")) == 1


@pytest.mark.parametrize("scorer", [{}, {"in_order": True}, {"calls": "{{ expected_tools }}"}])
@pytest.mark.parametrize("calls", [True, False])
def test_where_no_tool_is_expected_a_call_fails(server, scorer, calls):
    server.respond = lambda call: calling() if calls and len(call.body["messages"]) == 1 else "Hello."
    assert agent(scorer=scorer, expected_tools=[]).scores["score"][0] == (not calls)


def test_an_image_from_a_tool_is_never_sent_as_text(server):
    server.respond = lambda call: calling()
    run = agent(result=f"data:image/png;base64,{base64.b64encode(picture('PNG')).decode()}")
    assert (kinds(run.scores), len(server.requests)) == (["tool_result"], 1)


def test_broken_arguments_do_not_end_the_loop(server):
    def respond(call):
        if len(call.body["messages"]) == 1:
            return calling('{"order": ')
        return call.user if call.body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}" else error(400)

    server.respond = respond
    assert agent().outputs["output"][0] == "Error: the arguments must be one JSON object."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"parameters": {"type": "object", "properties": {"order": {"type": "str"}}}},
            "parameters is not a JSON Schema: at ..properties.order",
        ),
        ({"parameters": {"type": "string"}}, "schema of an object"),
        ({"name": "give refund"}, "needs a name"),
    ],
)
def test_a_bad_tool_is_refused_before_any_call(server, change, message):
    with pytest.raises(ek.EvalkitError, match=f"(?i){message}"):
        agent(tool=REFUND | change)
    assert not server.requests


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_so_is_an_image_that_is_cut_short(kind):
    whole, cases = picture(kind), [{"input": "What is it?", "files": "photo"}]
    Path("photo").write_bytes(whole)
    assert suite(cases=cases).estimate().calls == 4
    Path("photo").write_bytes(whole[: len(whole) // 2] + b"x")
    with pytest.raises(ek.EvalkitError, match="'photo' is cut short"):
        suite(cases=cases).estimate()


def test_a_photo_is_estimated_at_its_full_size_where_the_model_reads_it_so():
    Path("photo.jpg").write_bytes(picture("JPEG", (4032, 3024)))
    tried = suite(cases=[{"input": "?", "files": "photo.jpg"}], variants={"v": {"model": "gpt-6-luna"}}, scorers=RULE)
    assert tried.estimate().stages["input_tokens"][0] == pytest.approx(11_970, rel=0.01)


def test_a_function_sees_no_column_of_the_goal(server):
    server.respond = lambda call: "[DONE]"
    cases = [{"input": "Hello.", "wish": "A refund.", "mood": "Angry.", "plan": "Gold"}]
    user = {"model": "grader", "goal": "{{ wish }} {{ mood }}"}
    variants = {"v": ek.Function(function=lambda case: " ".join(sorted({"wish", "mood", "plan"} & set(case))))}
    assert suite(cases=cases, variants=variants, scorers=RULE, simulated_user=user).run().outputs["output"][0] == "plan"


@pytest.mark.parametrize(("model", "price"), [("gpt-6-luna", None), ("gemini-3.6-flash", None), ("bot", PRICE)])
def test_flex_costs_half_where_the_reply_was_served_so(server, model, price):
    tiers = iter(["flex", "default"])
    server.respond = lambda call: completion("fine", usage=tokens(1000, 100)) | {"service_tier": next(tiers)}
    flex, usual = answers(2, model=model, price=price, params={"service_tier": "flex"}).calls["cost_usd"]
    assert flex == pytest.approx(usual / 2)


@pytest.mark.parametrize("reasons", ["They want their money back. ", "Topic: money\nNo delay.\n\n**"])
def test_a_label_may_come_after_reasons(reasons):
    outputs = [f"{reasons}Label: refund", f"{reasons}Label: delay"]
    assert logged(outputs, {"right": {"type": "classification"}}, expected=["refund"] * 2).scores["score"].tolist() == [
        1,
        0,
    ]
