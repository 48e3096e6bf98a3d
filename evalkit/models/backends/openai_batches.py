"""OpenAI's Batch API.

It queues only so many tokens at a time. An order that it refuses for that has not run. It is placed again when the
queue has room or, if it was alone in the queue, as smaller orders that go one after another.
"""

from collections.abc import AsyncIterator, Awaitable
from typing import Any

from evalkit.core.text import digest, to_json
from evalkit.models.backends import batch_order, chat_completions
from evalkit.models.backends.batch_order import MOST_BYTES, BatchApi, Order, Outcomes, not_answered
from evalkit.models.backends.errors import BadReply, HttpError, classify, parse_json, quoted
from evalkit.models.backends.live import Live
from evalkit.models.cache import Cache, today
from evalkit.models.model import Model
from evalkit.models.request import CallError, Reply, Request

_ENDPOINT = "/v1/chat/completions"
_ENDED = ("completed", "failed", "expired", "cancelled")
_MOST_DOWNLOADS = 3
_MOST_REFUSALS_OF_ONE = 3
_NEWEST_BATCHES = 100
_PAGE = "/batches?limit=100"


class OpenAiBatches(BatchApi):
    def __init__(self, live: Live, cache: Cache, model: Model) -> None:
        super().__init__(live, cache, model)
        self._chat = live.chat_completions(model)
        self._sdk = self._chat.sdk
        # It holds the `bytes` to try next, and the `refusals` of one request.
        self._room_note = f"queue-room:{digest([model.base_url, model.model])}"
        room = cache.note(self._room_note)
        self.room = room if room and room["day"] == today() else None

    async def _confirm(self, order: Order) -> bool:
        async for batch in self._all_batches():
            if (batch.get("metadata") or {}).get("evalkit") == order["tag"]:
                order["id"] = str(batch["id"])
                self.note(order)
                return True
        return await self._place(order)

    async def _order(self, requests: dict[str, Request], others_are_open: bool) -> list[Order]:
        if others_are_open and (self.room or self.queue_is_full):
            return []
        self.queue_is_full = self.queue_is_full and await self._has_work_queued()
        if self.queue_is_full:
            return []
        dialect = self._chat.dialect(self._model)
        lines = {}
        for name, request in requests.items():
            line = {"custom_id": name, "method": "POST", "url": _ENDPOINT, "body": dialect.body(request)}
            lines[name] = f"{to_json(line)}\n".encode()
        sizes = {name: len(line) for name, line in lines.items()}
        orders = []
        for names in batch_order.split(sizes, self.room["bytes"] if self.room else MOST_BYTES):
            content = b"".join(lines[name] for name in names)
            file = await self._json(self._sdk.upload(content), "id")
            order = batch_order.new_order({name: requests[name] for name in names})
            order |= {"file": str(file["id"]), "dialect": dialect._asdict(), "bytes": len(content)}
            if not await self._place(order):
                break
            orders.append(order)
            if self.room:
                break
        return orders

    async def _place(self, order: Order) -> bool:
        """Whether the queue took it."""
        self.note(order)
        body = {"input_file_id": order["file"], "endpoint": _ENDPOINT, "completion_window": "24h"}
        try:
            batch = await self._json(self._sdk.post("/batches", body | {"metadata": {"evalkit": order["tag"]}}), "id")
        except CallError as error:
            if error.kind == "batch_queue_full":
                await self._make_room(order, error.message)
                return False
            if not error.is_temporary:
                self._drop(order)
            raise
        order["id"] = str(batch["id"])
        self.note(order)
        return True

    async def _make_room(self, order: Order, cause: str) -> None:
        """The queue has refused the order. Wait for other batches to end or, if there are none, halve it."""
        self._drop(order)
        self.queue_is_full = await self._has_work_queued()
        if self.queue_is_full:
            return
        earlier_refusals = (self.room or {}).get("refusals", 0)
        refusals = earlier_refusals + 1 if len(order["names"]) == 1 else 0
        halved = {"day": today(), "bytes": order.get("bytes", MOST_BYTES) // 2, "refusals": refusals}
        self.room = halved if refusals <= _MOST_REFUSALS_OF_ONE else None
        self._cache.set_note(self._room_note, self.room)
        if self.room is None:
            raise CallError("batch_failed", f"the provider's queue has no room for even one request: {cause}")

    async def collect(self, order: Order, wanted: dict[str, Request]) -> Outcomes:
        try:
            batch = await self._json(self._sdk.get(f"/batches/{order['id']}"), "status")
            if batch["status"] not in _ENDED:
                return {}
            lines = await self._results(batch)
        except CallError as error:
            if error.kind != "no_batch_api":
                raise
            batch_order.raise_unless_expired(order)
            batch, lines = {"status": "expired"}, {}
        problems = _problems(batch)
        for problem in problems:
            if problem.get("code") == "token_limit_exceeded":
                await self._make_room(order, str(problem.get("message")))
                return {}
        outcomes: Outcomes = {}
        for name in wanted.keys() & order["names"]:
            try:
                outcomes[name] = _read_line(lines.get(name, {}), batch["status"], problems)
            except HttpError as error:
                self._chat.adapt(wanted[name], chat_completions.Dialect(**order["dialect"]), error)
                outcomes[name] = classify(error, self._model)
            except BadReply as error:
                outcomes[name] = classify(error, self._model)
            except CallError as error:
                outcomes[name] = error
        return outcomes

    async def _results(self, batch: dict[str, Any]) -> dict[str, Any]:
        """A request without a line is ordered again, so results that fail to arrive are an error and not empty."""
        files = [batch.get("output_file_id"), batch.get("error_file_id")]
        lines = {line["custom_id"]: line for file in files if file for line in await self._download(file)}
        counts = batch.get("request_counts")
        if not lines and isinstance(counts, dict) and counts.get("completed"):
            raise CallError("api_error", f"the results of the batch {batch.get('id')} are not there yet", "retry")
        return lines

    async def _download(self, file: str) -> list[Any]:
        """A file whose end is not JSON may have been cut short, so it is fetched again."""
        for _ in range(_MOST_DOWNLOADS):
            text = await self._text(self._sdk.get(f"/files/{file}/content"))
            rows = [parse_json(row) for row in text.split("\n") if row.strip()]
            if not rows or _is_result(rows[-1]):
                break
        lines = [row for row in rows if _is_result(row)]
        if rows and not lines:
            raise _odd_reply(text)
        return lines

    async def _has_work_queued(self) -> bool:
        seen = 0
        async for batch in self._all_batches():
            if batch.get("status") not in _ENDED:
                return True
            seen += 1
            if seen == _NEWEST_BATCHES:
                break
        return False

    async def _all_batches(self) -> AsyncIterator[dict[str, Any]]:
        page = await self._json(self._sdk.get(_PAGE), "data")
        while page["data"]:
            for batch in page["data"]:
                yield batch
            if not page.get("has_more"):
                return
            page = await self._json(self._sdk.get(f"{_PAGE}&after={page['data'][-1]['id']}"), "data")

    async def _text(self, call: Awaitable[str]) -> str:
        try:
            return await self._live.exchange(self._model, call)
        except CallError as error:
            if error.kind == "model_not_found":
                problem = f"{self._model.base_url} has no Batch API (HTTP 404). Use backend: live"
                raise CallError("no_batch_api", problem, "stop") from None
            if error.kind == "refused":  # It is no verdict on any one request, so it must not become their answer.
                raise CallError("batch_failed", error.message) from None
            raise

    async def _json(self, call: Awaitable[str], needs: str) -> dict[str, Any]:
        body = parse_json(await self._text(call))
        if not isinstance(body, dict) or needs not in body:
            raise _odd_reply(body)
        return body


def _is_result(row: Any) -> bool:
    return isinstance(row, dict) and isinstance(row.get("custom_id"), str)


def _odd_reply(body: Any) -> CallError:
    return CallError("api_error", f"the Batch API sent {quoted(body, 200)}", "retry")


def _problems(batch: dict[str, Any]) -> list[dict[str, Any]]:
    """Why a batch failed, each with a `message` and perhaps a `code`. Gateways differ in how they list them."""
    errors = batch.get("errors") or []
    if isinstance(errors, dict):
        errors = errors.get("data", errors) or []
    listed = errors if isinstance(errors, list) else [errors]
    return [problem if isinstance(problem, dict) else {"message": problem} for problem in listed]


def _read_line(line: dict[str, Any], status: str, problems: list[dict[str, Any]]) -> Reply:
    response = line.get("response")
    if response and isinstance(response, dict):
        if response.get("status_code") != 200:
            raise HttpError(response.get("status_code") or 500, response.get("body"))
        reply = chat_completions.read_reply(response.get("body"), {})
        reply.batch = True
        return reply
    if status == "failed":
        causes = "; ".join(f"{problem.get('code', 'error')}: {problem.get('message')}" for problem in problems[:3])
        raise CallError("batch_failed", f"the provider refused the batch. {causes}")
    raise not_answered(was_cancelled=status == "cancelled")
