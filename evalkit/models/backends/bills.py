"""What a reply's body says of its tokens and its cost. A bill that cannot be read does not spoil the answer."""

from collections.abc import Mapping
from typing import Any

from evalkit.models.request import Usage

_UNREADABLE = (TypeError, LookupError, AttributeError, ValueError, OverflowError)


def reported_cost(body: Any) -> float | None:
    """The dollars that the call cost, if a gateway says so."""
    try:
        usage = body["usage"]
        cost = usage["cost"]
        if type(cost) not in (int, float):
            return None
        if not usage.get("is_byok"):
            return float(cost)
        # The cost is only the gateway's fee, and the provider bills the user's own key.
        upstream = usage["cost_details"]["upstream_inference_cost"]
        return float(cost + upstream) if upstream > 0 else None
    except _UNREADABLE:
        return None


def visible_tokens(body: Any) -> int:
    try:
        reasoning = _count(body["usage"].get("completion_tokens_details") or {}, "reasoning_tokens") or 0
        return int(body["usage"]["completion_tokens"] - reasoning)
    except _UNREADABLE:
        return 0


def reported_usage(usage: Any) -> Usage | None:
    try:
        return _usage(usage)
    except _UNREADABLE:
        return None


def _count(counts: Mapping[str, Any], *names: str) -> int | None:
    for name in names:
        if counts.get(name) is not None:
            return int(counts[name])
    return None


def _usage(usage: Mapping[str, Any]) -> Usage | None:
    sent = _count(usage, "prompt_tokens", "input_tokens")
    received = _count(usage, "completion_tokens", "output_tokens")
    if sent is None or received is None:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    cached = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens", "cached_tokens") or 0
    written = _count(details, "cache_write_tokens") or 0
    total = _count(usage, "total_tokens") or 0
    if not cached and not written:
        # Anthropic's names count apart from the input, unless a gateway has already added them in.
        cached = _count(usage, "cache_read_input_tokens") or 0
        written = _count(usage, "cache_creation_input_tokens") or 0
        if "prompt_tokens" not in usage or cached + written > sent:
            sent += cached + written
    cached = min(cached, sent)
    # Gemini leaves thinking out of completion_tokens and counts it in the total.
    return Usage(sent, max(received, total - sent), cached, min(written, sent - cached))
