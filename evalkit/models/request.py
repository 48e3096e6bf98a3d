"""What goes through the client, and what comes back."""

import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from evalkit.core.answer import failed_answer
from evalkit.core.content import as_parts, is_media, media_parts, media_tokens
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.text import digest, to_json, to_text
from evalkit.core.transcript import Message, tool_calls_in
from evalkit.models.model import Model
from evalkit.models.providers import is_recent_gpt

Action = Literal[
    "fail",  # Fail this request.
    "doubt",  # Fail it, and stop the model if several other requests get the same error.
    "confirm",  # Stop the model, unless other requests show that it still answers.
    "stop",  # Stop the model.
    "retry",  # Try again after a pause.
    "slow_down",  # Slow all the model's calls down, and try again.
    "resend",  # Send it again at once, in another dialect.
]
_BYTES_PER_TOKEN = 4
# These keys are the stored format of a reply, and must outlive any renamed field.
_STORED_KEYS = (
    *("text", "tool_calls", "finish_reason", "refusal", "usage", "latency_s"),
    *("cost_usd", "cost_reported", "batch", "model", "service_tier"),
)


@dataclass(frozen=True)
class Request:
    model: Model
    messages: list[Message]
    extra: dict[str, Any] = field(default_factory=dict)  # The user's tools or response format, sent as they are.
    schema: dict[str, Any] | None = None  # evalkit's schema, sent in whichever JSON mode the server takes.
    task: str = "chat"  # Or "embedding". Any other is a local classifier, and `messages` are its text pairs.
    again: bool = False  # Whether this asks again after an unreadable reply.
    # The client sets the rest just before sending. They are no part of the cache key.
    limit: int | None = None  # The tokens that a budget pays for, where the model has no max_tokens.
    shared: int | None = None  # How many leading messages the provider should cache. None leaves that to it.

    def __post_init__(self) -> None:
        if self.model.backend == "local" and any(media_parts(self.messages)):
            raise EvalkitError(f"'{self.model.model}' has backend: local, which reads only text, and a case has files.")

    def key(self, sample: str) -> str:
        """The cache key. It leaves out the backend, so live and batch calls share their replies."""
        model = self.model
        shape = [model.parameters(), self.extra, self.schema, self.task]
        if model.provider is not None:
            shape.append(model.provider)
        return digest([model.base_url, model.model, self.messages, shape, sample])

    @property
    def max_tokens(self) -> int | None:
        return self.limit or self.model.max_tokens

    @functools.cached_property
    def size(self) -> int:
        """Bytes of all that the model reads. No tokenizer makes more tokens than that.

        An image or PDF counts as the text that would take as many tokens.
        """
        size = len(to_json([self.messages, self.extra, self.schema]).encode())
        for part in media_parts(self.messages):
            size += media_tokens(part, is_recent_gpt(self.model.model)) * _BYTES_PER_TOKEN - len(to_json(part).encode())
        return size

    def sendable_messages(self) -> list[Message]:
        """Servers refuse a history in which a call's arguments are not JSON. The call's result tells of that fault."""
        return [
            message | {"tool_calls": [_with_json_arguments(call) for call in calls]}
            if (calls := tool_calls_in([message]))
            else message
            for message in self.messages
        ]

    def reminded(self, problem: str) -> Self:
        """The request with a reminder added, as a model at temperature 0 would repeat its reply to the same words."""
        *earlier, last = self.messages
        reminder = f"\n\nAn earlier reply could not be used: {problem}. Reply with the one JSON object only."
        content = last["content"]
        if any(map(is_media, as_parts(content))):
            last = last | {"content": [*content, *as_parts(reminder.strip())]}
        else:
            last = last | {"content": to_text(content) + reminder}
        return replace(self, messages=[*earlier, last], again=True)


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function")
    if not (isinstance(function, dict) and isinstance(function.get("arguments"), str)):
        return call
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(function["arguments"]), dict):
            return call
    return call | {"function": function | {"arguments": "{}"}}


class Usage(NamedTuple):
    """`input` includes `cached` and `cache_written`; `output` includes hidden reasoning."""

    input: int
    output: int
    cached: int = 0
    cache_written: int = 0
    cache_written_1h: int = 0  # Those of `cache_written` that Anthropic keeps for an hour, at a higher price.


@dataclass
class Reply:
    text: str
    tool_calls: list[dict[str, Any]] | None = None
    finish_reason: str | None = None
    refusal: str | None = None
    usage: Usage | None = None
    latency_s: float | None = None
    cost_usd: float | None = None
    cost_reported: bool = False  # By the gateway, which wins over any price list.
    batch: bool = False
    model: str | None = None  # The name that the reply gives, which may be a dated or a fallback id.
    service_tier: str | None = None
    other_fields: dict[str, Any] = field(default_factory=dict)  # Of the message, such as reasoning. They go back.
    # The rest is never stored.
    visible_tokens: int = 0  # Billed, and not for reasoning.
    limit: int | None = None  # The budget's limit that it was asked with.
    # The response's headers, found by their names in lower case.
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def to_stored(self) -> dict[str, Any]:
        """As the cache holds it."""
        stored = {key: getattr(self, key) for key in _STORED_KEYS}
        if usage := self.usage:
            stored["usage"] = [usage.input, usage.output, usage.cached, usage.cache_written]
        if usage and usage.cache_written_1h:
            stored["cache_written_1h"] = usage.cache_written_1h
        if self.other_fields:
            stored["other_fields"] = self.other_fields
        return stored

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        fields = {key: stored[key] for key in _STORED_KEYS if key in stored}
        reply = cls(**fields, other_fields=dict(stored.get("other_fields", {})))
        if reply.usage:
            reply.usage = Usage(*reply.usage)._replace(cache_written_1h=stored.get("cache_written_1h", 0))
        return reply

    def as_message(self) -> Message:
        """The assistant's message, as it goes back to the model in a conversation's next request."""
        if not self.tool_calls:
            return {"role": "assistant", "content": self.text, **self.other_fields}
        return {"role": "assistant", "content": self.text or None, "tool_calls": self.tool_calls, **self.other_fields}

    def failure(self) -> Failure | None:
        """Why this reply is no answer at all, if it is blocked or empty."""
        if self.refusal or self.finish_reason == "content_filter":
            return failed_answer("refused", self.refusal)
        if self.finish_reason == "malformed":
            return failed_answer("malformed")
        if self.text.strip() or self.tool_calls:
            return None
        return failed_answer("truncated" if self.finish_reason == "length" else "empty")

    def check(self, *, whole: bool) -> None:
        """Raise unless a judge or corrector can use this reply.

        With `whole`, a reply cut at the token limit fails too, and an empty one is left to the caller's parser,
        which asks once more.
        """
        failure = self.failure()
        if whole and self.finish_reason == "length" and not self.refusal:
            raise Failure("truncated", "the reply was cut at the token limit; raise max_tokens", self.text)
        if failure is not None and not (whole and failure.kind == "empty"):
            raise Failure(failure.kind, failure.message, self.text)


class CallError(Failure):
    """A call that got no reply. `action` is what the client does next, and `maybe_billed` makes its cost null."""

    def __init__(
        self, kind: str, message: str, action: Action = "fail", wait: float = 0, maybe_billed: bool = False
    ) -> None:
        super().__init__(kind, message)
        self.action = action
        self.wait = wait
        self.maybe_billed = maybe_billed
        self.unavailable = False  # The server is down or says that it is, so the fault is not the request's.
        self.is_misaddressed = False  # There is no such host, or its certificate is wrong.
        self.headers: Mapping[str, str] = {}
        self.server_message = ""  # The server's own words, without ours around them.

    @property
    def is_temporary(self) -> bool:
        return self.action in ("retry", "slow_down")
