"""The Chat Completions format as servers really speak it: bodies out, replies in."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from evalkit.core.content import inlined
from evalkit.core.text import clean, to_text
from evalkit.models.backends.bills import reported_cost, reported_usage, visible_tokens
from evalkit.models.backends.embeddings import embedding_body, read_embedding
from evalkit.models.backends.errors import BadReply, HttpError, blames_schema, classify, raise_if_error
from evalkit.models.model import Model
from evalkit.models.prefixes import CLAUDE_MARK, is_claude, with_mark
from evalkit.models.providers import OPENAI_ADDRESS
from evalkit.models.replies import is_malformed
from evalkit.models.request import Reply, Request

if TYPE_CHECKING:
    from evalkit.models.backends.sdk import Sdk

_JSON_MODES = ("json_schema", "json_object", None)
_THINKING_PARTS = ("thinking", "reasoning")
_READ = ("role", "content", "tool_calls", "refusal", "annotations")  # Of a reply's message.
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")  # The server ended the reply, not the model.
_EXPLICIT = {"mode": "explicit"}


class Dialect(NamedTuple):
    """The name of the token limit and the JSON mode that one model accepts. An HTTP 400 makes us try others.

    The field names are the stored format of a batch order.
    """

    limit_name: str
    json_mode: str | None = _JSON_MODES[0]

    def body(self, request: Request) -> dict[str, Any]:
        messages = inlined(request.sendable_messages())
        body = {"model": request.model.model, "messages": messages, **request.model.parameters()}
        body.pop("max_tokens", None)
        if request.max_tokens is not None:
            body[self.limit_name] = request.max_tokens
        if request.shared is not None and is_claude(request.model):
            body["messages"] = with_mark(body["messages"], request.shared, CLAUDE_MARK)
        elif request.shared is not None:
            # In this mode OpenAI writes nothing else to its cache, for which it would charge.
            body["prompt_cache_options"] = _EXPLICIT
            body["messages"] = with_mark(body["messages"], request.shared, {"prompt_cache_breakpoint": _EXPLICIT})
        if request.schema is not None and self.json_mode is not None:
            body["response_format"] = {"type": self.json_mode}
            if self.json_mode == "json_schema":
                body["response_format"]["json_schema"] = {"name": "reply", "strict": True, "schema": request.schema}
        return body | request.extra

    def after_refusal(self, request: Request, message: str) -> "Dialect | None":
        """Another dialect worth trying, given the message of a 400."""
        message = message.lower()
        refused = re.search("support|unknown|unrecogni|unexpected|not permitted|instead", message)
        if request.max_tokens is not None and self.limit_name in message and refused:
            other = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
            return Dialect(other[self.limit_name], self.json_mode)
        if self.json_mode is not None and blames_schema(request, message):
            return Dialect(self.limit_name, _JSON_MODES[_JSON_MODES.index(self.json_mode) + 1])
        return None


class ChatCompletions:
    """The backend for one OpenAI-compatible address."""

    def __init__(self, sdk: "Sdk") -> None:
        self.sdk = sdk
        self._dialects: dict[str, Dialect] = {}

    async def close(self) -> None:
        await self.sdk.close()

    def dialect(self, model: Model) -> Dialect:
        # Elsewhere max_tokens is the safer name: Ollama silently ignores the other one.
        first_guess = Dialect("max_completion_tokens" if model.base_url == OPENAI_ADDRESS else "max_tokens")
        return self._dialects.get(model.model, first_guess)

    async def send(self, request: Request) -> Reply:
        if request.task == "embedding":
            return read_embedding(*await self.sdk.ask("/embeddings", embedding_body(request)))
        dialect = self.dialect(request.model)
        try:
            return read_reply(*await self.sdk.ask("/chat/completions", dialect.body(request)))
        except HttpError as error:
            self.adapt(request, dialect, error)
            raise

    def adapt(self, request: Request, used: Dialect, error: HttpError) -> None:
        """Turn the refusal of a JSON mode or of the limit's name into a resend in another dialect."""
        refusal = classify(error, request.model)
        if refusal.kind == "bad_request" and (other := used.after_refusal(request, refusal.server_message)):
            if self.dialect(request.model) == used:
                self._dialects[request.model.model] = other
            error.resend = True


def read_reply(body: Any, headers: Mapping[str, str]) -> Reply:
    """The body of an HTTP 200, which may still be an error or no completion at all."""
    raise_if_error(body, headers)
    try:
        choice = body["choices"][0]
        finish_reason = choice.get("finish_reason")
        if isinstance(finish_reason, str) and finish_reason.startswith("content_filter"):
            finish_reason = "content_filter"  # Gemini adds the cause, and may send no message.
            message = choice.get("message") or {}
        elif is_malformed(finish_reason, choice.get("native_finish_reason")):
            finish_reason, message = "malformed", choice.get("message") or {}
        else:
            message = choice["message"]
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") not in _THINKING_PARTS)
        is_blank = not (finish_reason or content or message.get("tool_calls") or message.get("refusal"))
        if (choice.get("error") and finish_reason != "malformed") or finish_reason in _BROKEN_OFF or is_blank:
            raise BadReply(body)
        cost = reported_cost(body)
        return Reply(
            to_text(content),
            tool_calls=message.get("tool_calls") or None,
            finish_reason=finish_reason,
            refusal=clean(message.get("refusal") or "") or None,
            usage=reported_usage(body.get("usage")),
            cost_usd=cost,
            cost_reported=cost is not None,
            model=to_text(body.get("model") or "") or None,
            service_tier=to_text(body.get("service_tier") or "") or None,
            other_fields={
                name: value for name, value in message.items() if name not in _READ and value not in (None, [], {})
            },
            visible_tokens=visible_tokens(body),
            headers=headers,
        )
    except (TypeError, LookupError, AttributeError, ValueError):
        raise BadReply(body) from None
