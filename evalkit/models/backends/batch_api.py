"""The HTTP calls of OpenAI's Batch API."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from evalkit.core.secrets import scrub
from evalkit.core.text import shorten, to_text
from evalkit.models.backends.interface import parse_json
from evalkit.models.backends.live import Live
from evalkit.models.model import Model
from evalkit.models.request import CallError

if TYPE_CHECKING:
    from evalkit.models.backends.sdk import Sdk

ENDPOINT = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")
_RETRIES = 2
_RETRY_WAIT_S = 0.5
Batch = dict[str, Any]
Line = dict[str, Any]  # The result of one request.
Exchange = Callable[["Sdk"], Awaitable[tuple[str, Mapping[str, str]]]]


def is_temporary(error: CallError) -> bool:
    """Whether the same call could succeed later."""
    return error.action in ("retry", "slow_down")


def problems_of(batch: Batch) -> list[dict[str, Any]]:
    """Why a batch failed, each with a `message` and perhaps a `code`. Gateways differ in how they list them."""
    errors = batch.get("errors") or []
    if isinstance(errors, dict):
        errors = errors.get("data", errors) or []
    listed = errors if isinstance(errors, list) else [errors]
    return [problem if isinstance(problem, dict) else {"message": problem} for problem in listed]


class BatchApi:
    """At one model's address. Any call can raise CallError, whose kind is `no_batch_api` for an HTTP 404."""

    def __init__(self, live: Live, model: Model) -> None:
        self._live = live
        self._model = model

    async def upload(self, content: bytes) -> str:
        uploaded = await self._json(lambda sdk: sdk.upload("batch", "evalkit.jsonl", content), "id")
        return str(uploaded["id"])

    async def create(self, file: str, tag: str) -> str:
        """It is never retried here: a second try could make a second batch."""
        body = {"input_file_id": file, "endpoint": ENDPOINT, "completion_window": "24h", "metadata": {"evalkit": tag}}
        created = await self._json(lambda sdk: sdk.post("/batches", body), "id", retries=0)
        return str(created["id"])

    async def batch(self, batch_id: str) -> Batch:
        return await self._json(lambda sdk: sdk.get(f"/batches/{batch_id}"), "status")

    async def results(self, batch: Batch) -> list[Line]:
        """The lines of a batch that has ended.

        A request without a line is ordered again, so results that fail to arrive are an error and not an empty list.
        """
        files = [batch.get("output_file_id"), batch.get("error_file_id")]
        lines = [line for file in files if file for line in await self._download(file)]
        counts = batch.get("request_counts")
        if not lines and isinstance(counts, dict) and counts.get("completed"):
            raise CallError("api_error", f"the results of the batch {batch.get('id')} are not there yet", "retry")
        return lines

    async def _download(self, file: str) -> list[Line]:
        """A file whose end is not JSON may have been cut short, so it is fetched again."""
        for _ in range(1 + _RETRIES):
            text = await self._text(lambda sdk: sdk.get(f"/files/{file}/content"), _RETRIES)
            rows = [parse_json(row) for row in text.split("\n") if row.strip()]
            if not rows or _is_result(rows[-1]):
                break
        lines = [row for row in rows if _is_result(row)]
        if rows and not lines:
            raise _odd_reply(text)
        return lines

    async def batches(self) -> AsyncIterator[Batch]:
        """All of the account's, the newest first."""
        page = await self._page("")
        while page["data"]:
            for batch in page["data"]:
                yield batch
            if not page.get("has_more"):
                return
            page = await self._page(f"&after={page['data'][-1]['id']}")

    async def _page(self, after: str) -> dict[str, Any]:
        return await self._json(lambda sdk: sdk.get(f"/batches?limit=100{after}"), "data")

    async def _text(self, call: Exchange, retries: int) -> str:
        model = self._model
        try:
            text, _ = await self._live.exchange(model, call(self._live.chat_completions(model).sdk))
            return text
        except CallError as error:
            if error.kind == "model_not_found":
                problem = f"{model.base_url} has no Batch API (HTTP 404). Use backend: live"
                raise CallError("no_batch_api", problem, "stop") from None
            if error.kind == "refused":  # It is no verdict on any one request, so it must not become their answer.
                raise CallError("batch_failed", error.message) from None
            if not retries or not is_temporary(error):
                raise
            await asyncio.sleep(min(error.wait, 60) or _RETRY_WAIT_S)
            return await self._text(call, retries - 1)

    async def _json(self, call: Exchange, needs: str, retries: int = _RETRIES) -> dict[str, Any]:
        body = parse_json(await self._text(call, retries))
        if not isinstance(body, dict) or needs not in body:
            raise _odd_reply(body)
        return body


def _is_result(row: Any) -> bool:
    return isinstance(row, dict) and isinstance(row.get("custom_id"), str)


def _odd_reply(body: Any) -> CallError:
    return CallError("api_error", f"the Batch API sent {shorten(scrub(to_text(body)), 200)}", "retry")
