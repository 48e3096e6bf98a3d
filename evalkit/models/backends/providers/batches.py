"""Batches of Claude, Gemini and Responses, through pydantic-ai's separate steps, so that a run can be resumed."""

import json
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_ai import exceptions
from pydantic_ai.models.batch import Batch, BatchRequest, BatchResult, EncodedBatchRequest

from evalkit.core.errors import Failure
from evalkit.models.backends.batch_order import (
    BatchApi,
    Order,
    Outcomes,
    new_order,
    not_answered,
    raise_unless_expired,
    split,
)
from evalkit.models.backends.errors import BadReply, HttpError, classify
from evalkit.models.backends.live import Live
from evalkit.models.backends.providers.messages import to_library
from evalkit.models.backends.providers.settings import model_settings, request_parameters
from evalkit.models.cache import BATCH_NOTE, Cache
from evalkit.models.model import Model
from evalkit.models.request import CallError, Reply, Request

T = TypeVar("T")
_HANDLE = TypeAdapter(Batch)
_LONGEST_ID = 64  # Anthropic's limit.
_CLOCKS_DIFFER_BY = timedelta(minutes=1)


class ProviderBatches(BatchApi):
    def __init__(self, live: Live, cache: Cache, model: Model) -> None:
        super().__init__(live, cache, model)
        self._backend = live.provider_backend(model)
        self._library = self._backend.library_model

    async def _call(self, call: Awaitable[T]) -> T:
        return await self._live.exchange(self._model, self._backend.observed(call))

    def _request(self, name: str, request: Request) -> BatchRequest:
        settings = model_settings(request)
        settings.pop("extra_headers", None)  # A batch's requests have none of their own.
        return BatchRequest(
            custom_id=name[-_LONGEST_ID:],
            messages=to_library(request),
            model_settings=settings,
            model_request_parameters=request_parameters(request, self._backend.takes_schema),
        )

    async def _order(self, requests: dict[str, Request], others_are_open: bool) -> list[Order]:
        groups: dict[str, dict[str, EncodedBatchRequest]] = defaultdict(dict)
        for name, request in requests.items():
            encoded = await self._call(self._library.batch_encode(self._request(name, request)))
            self._backend.report_unsent(request.model, encoded.body)
            groups[encoded.group][name] = encoded
        orders = []
        for group in groups.values():
            for names in split({name: self._library.batch_request_size(one) for name, one in group.items()}):
                order = new_order({name: requests[name] for name in names})
                await self._place(order, [group[name] for name in names])
                orders.append(order)
        return orders

    def _note_handle(self, order: Order, batch: Batch) -> None:
        order["id"] = batch.id or None
        order["handle"] = _HANDLE.dump_python(batch, mode="json")
        self.note(order)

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
        self._note_handle(order, unconfirmed)
        try:
            self._note_handle(order, await self._call(self._library.batch_create(lines)))
        except CallError as error:
            if error.action != "retry":
                self._drop(order)
            raise

    async def _confirm(self, order: Order) -> bool:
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
            self._note_handle(order, replace(handle, id=min(made_since)[1]))
        else:
            self._drop(order)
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

    async def collect(self, order: Order, wanted: dict[str, Request]) -> Outcomes:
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
