"""Chat Completions messages, which evalkit uses throughout, to and from pydantic-ai's."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai import messages as ai

from evalkit.core.attachment import AttachmentPart
from evalkit.core.content import as_parts, decode, is_media, media_url
from evalkit.core.errors import Failure
from evalkit.core.text import clean, to_text
from evalkit.core.transcript import Message
from evalkit.models.prefixes import CLAUDE_MARK, with_mark
from evalkit.models.replies import is_malformed
from evalkit.models.request import Reply, Request, Usage

# Providers refuse a tool's result unless the thinking and signatures that led to the call come back unaltered.
# They travel under this key of the first tool call, so the cache and every transcript keep them.
_WHOLE_RESPONSE = "provider_response"
_KEPT_FIELDS = {"kind", "parts", "model_name", "provider_name"}


def to_library(request: Request) -> list[ai.ModelMessage]:
    messages = with_mark(request.sendable_messages(), request.shared or 0, CLAUDE_MARK)  # It becomes a CachePoint.
    converted: list[ai.ModelMessage] = []
    tool_names: dict[str, str] = {}
    pending: list[ai.ModelRequestPart] = []  # All that lies between two replies is one request.
    for message in messages:
        if message["role"] != "assistant":
            pending.append(_request_part(message, tool_names))
            continue
        if pending:
            converted.append(ai.ModelRequest(pending))
            pending = []
        response = _response(message)
        tool_names |= {call.tool_call_id: call.tool_name for call in response.tool_calls}
        converted.append(response)
    return [*converted, ai.ModelRequest(pending)] if pending else converted


def _request_part(message: Message, tool_names: dict[str, str]) -> ai.ModelRequestPart:
    role, content = message["role"], message.get("content")
    if role in ("system", "developer"):
        return ai.SystemPromptPart(_text(content))
    if role == "tool":
        call_id = str(message.get("tool_call_id"))
        return ai.ToolReturnPart(tool_names.get(call_id) or message.get("name") or "tool", _text(content), call_id)
    if role != "user":
        raise Failure("bad_request", f"a message with the role '{role}' cannot be sent to this provider")
    return ai.UserPromptPart(list(_user_content(content)) if isinstance(content, list) else _text(content))


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else to_text(content)
    return "\n\n".join(map(_part_text, content))


def _part_text(part: Any) -> str:
    if isinstance(part, dict) and "text" not in part:
        raise Failure("bad_request", f"a part of type '{part.get('type')}' cannot be sent here to this provider")
    return to_text(part["text"] if isinstance(part, dict) else part)


def _user_content(content: list[Any]) -> Iterator[ai.UserContent]:
    for part in as_parts(content):
        yield _media(part) if is_media(part) else _part_text(part)
        if isinstance(part, dict) and part.get("cache_control"):
            yield ai.CachePoint()


def _media(part: dict[str, Any]) -> ai.UserContent:
    if isinstance(part, AttachmentPart):
        return ai.BinaryContent(part.attachment.read(), media_type=part.attachment.media_type)
    url = media_url(part)
    if decoded := decode(url):
        return ai.BinaryContent(decoded[0], media_type=decoded[1])
    if part["type"] == "image_url" and url.startswith(("https://", "http://")):
        return ai.ImageUrl(url)
    raise Failure("bad_request", "an image or file must be base64, or an image's web address, for this provider")


def _response(message: Message) -> ai.ModelResponse:
    calls = message.get("tool_calls") or []
    if calls and _WHOLE_RESPONSE in calls[0]:
        [response] = ai.ModelMessagesTypeAdapter.validate_python([calls[0][_WHOLE_RESPONSE]])
        assert isinstance(response, ai.ModelResponse)
        return response
    text = _text(message.get("content"))
    parts: list[ai.ModelResponsePart] = [ai.TextPart(text)] if text else []
    for call in calls:
        function = call.get("function", call)
        parts.append(ai.ToolCallPart(str(function.get("name")), function.get("arguments"), str(call.get("id"))))
    return ai.ModelResponse(parts)


def read_response(response: ai.ModelResponse) -> Reply:
    details = response.provider_details or {}
    calls: list[dict[str, Any]] = [
        {
            "id": call.tool_call_id,
            "type": "function",
            "function": {"name": call.tool_name, "arguments": to_text(call.args or {})},
        }
        for call in response.tool_calls
    ]
    if calls and any(_must_go_back(part) for part in response.parts):
        [dumped] = ai.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)
        calls[0][_WHOLE_RESPONSE] = {name: value for name, value in dumped.items() if name in _KEPT_FIELDS}
    finish_reason: str | None = response.finish_reason
    if calls and finish_reason in ("stop", "tool_call"):
        finish_reason = "tool_calls"
    if is_malformed(details.get("finish_reason")):
        finish_reason = "malformed"
    blocked = finish_reason == "content_filter"
    cause = details.get("refusal") or details.get("block_reason") or details.get("finish_reason")
    return Reply(
        _answer_text(response),
        tool_calls=calls or None,
        finish_reason=finish_reason,
        refusal=to_text(cause) if blocked and cause else None,
        usage=_usage(response),
        model=response.model_name,
        service_tier=details.get("service_tier"),
        visible_tokens=0 if response.parts else response.usage.output_tokens - _reasoning_tokens(response),
    )


def _answer_text(response: ai.ModelResponse) -> str:
    """In the Responses API, commentary may come before the answer."""
    texts = [part for part in response.parts if isinstance(part, ai.TextPart)]
    answers = [part for part in texts if (part.provider_details or {}).get("phase") != "commentary"]
    return clean("".join(part.content for part in answers or texts))


def _reasoning_tokens(response: ai.ModelResponse) -> int:
    details = response.usage.details
    return details.get("reasoning_tokens") or details.get("thoughts_tokens") or 0


def _must_go_back(part: ai.ModelResponsePart) -> bool:
    return isinstance(part, ai.ThinkingPart) or bool(getattr(part, "provider_details", None))


def _usage(response: ai.ModelResponse) -> Usage | None:
    """pydantic-ai counts as evalkit does: the cache within the input, and thinking within the output."""
    usage = response.usage
    if not usage.input_tokens and not usage.output_tokens:
        return None
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.cache_write_1h_tokens,
    )
