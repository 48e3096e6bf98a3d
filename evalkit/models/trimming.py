"""Tells a reply that looks fine and is not, because the server cut its prompt short."""

import re

from evalkit.core.content import as_parts
from evalkit.models.request import Reply, Request

# Tokenizers make at least about one token of each: a short word, three digits, two CJK characters, some punctuation.
_PIECE = re.compile(r"[A-Za-z]{1,10}|\d{1,3}|[\u3000-\u9fff\uac00-\ud7af]{1,2}|\w{1,6}|[^\w\s]{1,16}")
_MOST_BYTES_PER_TOKEN = 6.5
_FEWEST_TOKENS = 1000  # No server has a smaller context.
_TRIMMED_SHARE = 0.7


def trimming_warning(request: Request, reply: Reply) -> str | None:
    if request.model.backend == "local" or reply.usage is None:
        return None
    if request.size < max(_FEWEST_TOKENS, reply.usage.input * _MOST_BYTES_PER_TOKEN):
        return None
    parts = [part for message in request.messages for part in as_parts(message.get("content") or "")]
    fewest = sum(len(_PIECE.findall(str(part.get("text", "")))) for part in parts if isinstance(part, dict))
    if fewest < _FEWEST_TOKENS or reply.usage.input >= _TRIMMED_SHARE * fewest:
        return None
    return (
        f"'{request.model.model}' read {reply.usage.input:,} tokens of a prompt that has about {fewest:,} or more, so "
        "the server has probably trimmed it. Raise the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH), "
        "then run with --no-cache."
    )
