"""The scripted models behind the program. The same request always gets the same reply."""

import json

from verifier import verify

from batch_api import BatchApi
from server import completion, verdict

REFUND = {"id": "call-1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 42}'}}


def serve(server, step):
    server.respond = respond
    server.batch_api = BatchApi(server)
    if step.__name__ == "commands":
        server.batch_api.polls = 1000  # One command must find its batch still pending.


def bodies_sent(server):
    return [call.body for call in server.requests] + [line["body"] for line in server.batch_api.lines]


def respond(call):
    if call.model == "bot":
        return answer(call)
    if call.model == "agent":
        has_refunded = any(message["role"] == "tool" for message in call.body["messages"])
        return "It is refunded." if has_refunded else completion(None, "tool_calls", tool_calls=[REFUND])
    if call.model == "customer":
        return "[DONE]" if len(call.body["messages"]) > 4 else "Please refund order 42."
    if call.block("claims"):
        return verify(call)
    if call.block("failed-claims"):
        return call.block("answer").replace("$9", "$6")
    if call.system.startswith("List every factual claim"):
        return json.dumps({"claims": [{"quote": call.block("answer"), "claim": call.block("answer"), "risk": 0.9}]})
    if call.block("answer-a"):
        first, second = ("$6" in call.block(f"answer-{slot}") for slot in "ab")
        return json.dumps({"reason": "Because.", "winner": "tie" if first == second else "A" if first else "B"})
    if "each of these criteria" in call.system:
        return json.dumps({name: {"reason": "Because.", "score": 8} for name in ("accuracy", "tone")})
    if call.block("answer") == "It is free." and "An earlier reply could not be used" not in call.user:
        return "I would rather not give a score."
    return verdict(2 if "$9" in (call.block("answer") or "") else 9)


def answer(call):
    if "tools" in call.body:
        return completion(None, "tool_calls", tool_calls=[REFUND])
    if "response_format" in call.body:
        return '{"order": 42}'
    if isinstance(call.user, list):
        return "I see a pan."
    context = call.user.partition("\n")[0]
    return context.replace("$6", "$9") if "Guess." in call.system else context
