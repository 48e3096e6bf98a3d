"""OpenAI's embeddings format. The request's one message holds the text, and the reply's text is the vector as JSON."""

from collections.abc import Mapping
from typing import Any

from evalkit.core.text import to_json
from evalkit.models.backends.bills import reported_cost
from evalkit.models.backends.errors import BadReply, raise_if_error
from evalkit.models.request import Reply, Request, Usage


def embedding_body(request: Request) -> dict[str, Any]:
    return {"model": request.model.model, "input": [request.messages[0]["content"]], **request.model.params}


def read_embedding(body: Any, headers: Mapping[str, str]) -> Reply:
    raise_if_error(body, headers)
    try:
        vector = [round(number, 7) for number in body["data"][0]["embedding"]]
        usage = body.get("usage") or {}
        tokens = usage.get("prompt_tokens") or usage.get("total_tokens")
        cost = reported_cost(body)
        return Reply(
            to_json(vector),
            finish_reason="stop",
            usage=None if tokens is None else Usage(int(tokens), 0),
            cost_usd=cost,
            cost_reported=cost is not None,
            headers=headers,
        )
    except (TypeError, LookupError, AttributeError, ValueError):
        raise BadReply(body) from None
