"""Batches of Claude, Gemini and Responses, through pydantic-ai's separate steps, so that a run can be resumed."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_ai import exceptions
from pydantic_ai.models.batch import Batch, BatchRequest, BatchResult, EncodedBatchRequest

from evalkit.core.errors import Failure
from evalkit.models.backends.batch_order import Order, new_order, not_answered, raise_unless_expired, split
from evalkit.models.backends.errors import classify
from evalkit.models.backends.interface import BadReply, HttpError
from evalkit.models.backends.providers.backend import ProviderBackend
from evalkit.models.backends.providers.messages import to_library
from evalkit.models.backends.providers.settings import model_settings, request_parameters
from evalkit.models.cache import BATCH_NOTE, Cache
from evalkit.models.model import Model
from evalkit.models.request import CallError, Reply, Request

T = TypeVar("T")
_HANDLE = TypeAdapter(Batch)
_LONGEST_ID = 64  # Anthropic's limit.
_CLOCKS_DIFFER_BY = timedelta(minutes=1)
Exchange = Callable[[Model, Awaitable[Any]], Awaitable[Any]]


class ProviderBatches:
    def __init__(self, backend: ProviderBackend, model: Model, exchange: Exchange, cache: Cache) -> None:
        self._backend = backend
        self._library = backend.library_model
        self._model = model
        self._exchange = exchange
        self._cache = cache

    async def _call(self, call: Awaitable[T]) -> T:
        result: T = await self._exchange(self._model, self._backend.observed(call))
        return result

    def _request(self, name: str, request: Request) -> BatchRequest:
        settings = model_settings(request)
        settings.pop("extra_headers", None)  # A batch's requests have none of their own.
        return BatchRequest(
            custom_id=name[-_LONGEST_ID:],
            messages=to_library(request),
            model_settings=settings,
            model_request_parameters=request_parameters(request, self._backend.takes_schema),
        )

    async def orders(self, requests: dict[str, Request]) -> list[Order]:
        """The orders that hold these requests, with new ones for those not yet ordered."""
        noted = [order for order in self._cache.notes(BATCH_NOTE).values() if requests.keys() & order["names"]]
        orders = [order for order in noted if order["id"] or await self._find(order)]
        ordered = {name for order in orders for name in order["names"]}
        groups: dict[str, dict[str, EncodedBatchRequest]] = defaultdict(dict)
        for name, request in requests.items():
            if name not in ordered:
                encoded = await self._call(self._library.batch_encode(self._request(name, request)))
                self._backend.report_unsent(request.model, encoded.body)
                groups[encoded.group][name] = encoded
        for group in groups.values():
            for names in split({name: self._library.batch_request_size(one) for name, one in group.items()}):
                order = new_order({name: requests[name] for name in names})
                await self._place(order, [group[name] for name in names])
                orders.append(order)
        return orders

    def _note(self, order: Order, batch: Batch) -> None:
        order["id"] = batch.id or None
        order["handle"] = _HANDLE.dump_python(batch, mode="json")
        self._cache.set_note(BATCH_NOTE + order["tag"], order)

    async def _place(self, order: Order, lines: list[EncodedBatchRequest]) -> None:
        unconfirmed = Batch(
            id="",
            model_name=self._library.model_name,
            provider_name=self._library.system,
            group=lines[0].group,
            status="in_progress",
            created_at=datetime.now(UTC),
            request_count=len(lines),
        )
        self._note(order, unconfirmed)
        try:
            self._note(order, await self._call(self._library.batch_create(lines)))
        except CallError as error:
            if error.action != "retry":
                self._cache.set_note(BATCH_NOTE + order["tag"], None)
            raise

    async def _find(self, order: Order) -> bool:
        """After a doubt, take the first batch that was made since, and that no note names.

        These batches carry no tag of ours. If it is another's after all, it answers nothing, and we order again.
        """
        handle = _HANDLE.validate_python(order["handle"])
        known = {other["id"] for other in self._cache.notes(BATCH_NOTE).values()}
        since = handle.created_at - _CLOCKS_DIFFER_BY
        newest = await self._call(self._newest())
        made_since = [
            (abs(made - handle.created_at), name) for made, name in newest if made >= since and name not in known
        ]
        if made_since:
            self._note(order, replace(handle, id=min(made_since)[1]))
        else:
            self._cache.set_note(BATCH_NOTE + order["tag"], None)
        return bool(made_since)

    async def _newest(self) -> list[tuple[datetime, str]]:
        """When each of the account's latest batches was made, and its id."""
        provider: Any = self._library.provider
        client = provider.client
        if self._model.provider == "google":
            return [(job.create_time, job.name) for job in (await client.aio.batches.list()).page]
        if self._model.provider == "anthropic":
            return [(batch.created_at, batch.id) for batch in (await client.beta.messages.batches.list()).data]
        return [(datetime.fromtimestamp(one.created_at, UTC), one.id) for one in (await client.batches.list()).data]

    async def collect(self, order: Order, wanted: dict[str, Request]) -> dict[str, Reply | Failure]:
        """An outcome for each wanted request of the order, or nothing while it is under way."""
        results: list[BatchResult] = []
        try:
            batch = await self._call(self._library.batch_status(_HANDLE.validate_python(order["handle"])))
            if batch.status != "ended":
                return {}
            results = await self._call(self._library.batch_results(batch))
        except CallError as error:
            if error.kind != "model_not_found":
                raise
            raise_unless_expired(order)
        by_id = {result.custom_id: result for result in results}
        names = wanted.keys() & order["names"]
        return {name: self._read(by_id.get(name[-_LONGEST_ID:]), name, wanted[name]) for name in names}

    def _read(self, result: BatchResult | None, name: str, request: Request) -> Reply | Failure:
        if result is None or result.body is None:
            return not_answered(was_cancelled=result is not None and result.status == "canceled")
        try:
            response = self._library.batch_decode(result, self._request(name, request))
            reply = self._backend.read(response, json.loads(result.body), {})
        except exceptions.ModelHTTPError as error:
            fault = HttpError(error.status_code, error.body)
            self._backend.adapt(request, fault)
            return classify(fault, self._model)
        except HttpError as error:
            return classify(error, self._model)
        except Exception:  # An odd reply can raise anything in the library.
            return classify(BadReply(result.body), self._model)
        reply.batch = True
        return reply
