"""What is checked in every reply, of any protocol, before it is priced, used or cached."""

import math
import re
from typing import Any

from evalkit.core.text import shorten, to_json
from evalkit.models import prices
from evalkit.models.request import Reply, Request

_MOST_TOKENS = 10**9
_TOKENS_OF_NOTHING = 10  # An empty answer is billed for a few tokens too.
_EXPLAIN_NO_TEXT = ("length", "content_filter", "malformed")  # Finish reasons.
_REASONING_FIELDS = ("reasoning_content", "reasoning")
# The finish reasons of Gemini and Claude for output that the model got wrong. It is the answer's fault.
_MALFORMED = re.compile("malformed_|unexpected_tool_call|too_many_tool_calls|schema_enforcement_failed", re.IGNORECASE)
_COST_HEADER = "x-litellm-response-cost"
_LITELLM_HEADER = "x-litellm-version"
_CACHE_HIT_HEADER = "x-litellm-cache-key"


def flaw(reply: Reply) -> str | None:
    """What makes the reply unusable, if the server has lost its text or a field is not of its kind."""
    if not isinstance(reply.text, str):
        return "its text is not text"
    for name in ("finish_reason", "refusal", "model", "service_tier"):
        if not isinstance(value := getattr(reply, name), str | None):
            return f"its {name} is {shorten(to_json(value), 100)}"
    calls = reply.tool_calls
    if calls is not None and not (isinstance(calls, list) and all(map(_is_tool_call, calls))):
        return f"its tool_calls are {shorten(to_json(calls), 100)}"
    if reply.text.strip() or calls or reply.refusal or reply.finish_reason in _EXPLAIN_NO_TEXT:
        return None
    if field := next(filter(reply.other_fields.get, _REASONING_FIELDS), None):
        return f"it has no content, and all its text is under {field}. Check the server's reasoning parser"
    if reply.visible_tokens > _TOKENS_OF_NOTHING + len(reply.text):
        return f"it has no content, though {reply.visible_tokens:,} tokens of output were billed"
    return None


def is_malformed(*finish_reasons: Any) -> bool:
    return any(_MALFORMED.search(str(reason)) for reason in finish_reasons)


def _is_tool_call(call: Any) -> bool:
    if not isinstance(call, dict):
        return False
    tool = call.get("function") or call.get("custom")
    return isinstance(tool, dict) and isinstance(tool.get("name"), str)


def from_gateway_cache(reply: Reply) -> bool:
    """Whether a gateway answered from a cache of its own, for nothing."""
    return _CACHE_HIT_HEADER in reply.headers and not _header_cost(reply)


def may_be_from_gateway_cache(request: Request, reply: Reply) -> bool:
    """In Anthropic's protocol, nothing tells a reply from LiteLLM's cache from a new one."""
    return from_gateway_cache(reply) or (request.model.provider == "anthropic" and _LITELLM_HEADER in reply.headers)


def price(request: Request, reply: Reply) -> None:
    """Set a new reply's cost: what the gateway reports, else its usage at the model's price, else unknown.

    Usage or a cost that cannot be true is dropped, so that the budget counts the call at its worst case.
    """
    usage = reply.usage
    if usage is not None and request.model.backend != "local":
        has_output = request.task == "chat" and bool(reply.text or reply.tool_calls)
        if min(usage) < 0 or max(usage) > _MOST_TOKENS or not usage.input or (has_output and not usage.output):
            reply.usage = None
    listed = prices.cost(request.model, reply.usage, reply.batch, reply.service_tier)
    reported = reply.cost_usd if reply.cost_reported else (_header_cost(reply) or None)
    if reported is not None and not 0 <= reported < math.inf:
        reported = None
    elif reported == 0 and prices.ceiling(request.model, 1, 1):
        reported = None  # The model has a price, so somebody was billed: most likely the user's own provider key.
    reply.cost_reported = reported is not None
    reply.cost_usd = listed if reported is None else reported


def _header_cost(reply: Reply) -> float:
    try:
        return float(reply.headers.get(_COST_HEADER, 0))
    except ValueError:
        return 0.0
