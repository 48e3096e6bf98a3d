"""One attempt at a live model, in any protocol: picks the backend, keeps the timeout, and names what went wrong.

A backend only translates: one Request out, and one Reply or one error back. The timeout, the meaning of an
error, pacing, retries, prices and the cache are the same for every protocol, and live above it.
"""

import asyncio
import time
from collections.abc import Awaitable, Hashable, Mapping
from typing import TYPE_CHECKING, TypeVar

from evalkit.core.errors import EvalkitError
from evalkit.models.backends.chat_completions import ChatCompletions
from evalkit.models.backends.errors import BadReply, HttpError, classify
from evalkit.models.credentials import key_advice, read_credentials
from evalkit.models.model import Model
from evalkit.models.providers import TESTED
from evalkit.models.request import CallError, Reply, Request

if TYPE_CHECKING:
    from evalkit.models.backends.providers.backend import ProviderBackend

T = TypeVar("T")


class Live:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._chat_backends: dict[Hashable, ChatCompletions] = {}
        self._provider_backends: dict[Hashable, ProviderBackend] = {}

    async def close(self) -> None:
        for backends in (self._chat_backends, self._provider_backends):
            while backends:
                await backends.popitem()[1].close()

    def check(self, request: Request) -> None:
        """Raise EvalkitError if the request could not be sent: a key or an extra is missing, or a setting is wrong."""
        read_credentials(request.model, self._environment)
        if request.model.provider is not None:
            self.provider_backend(request.model).check(request)

    def backend(self, model: Model) -> "ChatCompletions | ProviderBackend":
        """The backend that speaks this model's protocol."""
        return self.chat_completions(model) if model.provider is None else self.provider_backend(model)

    def chat_completions(self, model: Model) -> ChatCompletions:
        endpoint = _endpoint(model)
        if endpoint not in self._chat_backends:
            from evalkit.models.backends.sdk import Sdk

            self._chat_backends[endpoint] = ChatCompletions(Sdk(model, read_credentials(model, self._environment)))
        return self._chat_backends[endpoint]

    def provider_backend(self, model: Model) -> "ProviderBackend":
        endpoint = (model.provider, model.model, _endpoint(model))
        if endpoint not in self._provider_backends:
            credentials = read_credentials(model, self._environment)
            try:
                from evalkit.models.backends.providers.backend import ProviderBackend

                self._provider_backends[endpoint] = ProviderBackend(model, credentials)
            except ImportError as error:
                more = "" if model.provider in TESTED else f" {error}"  # pydantic-ai names the provider's own extra.
                raise EvalkitError(
                    f'provider: {model.provider} needs an extra. Run: pip install "prompt-evalkit[providers]"{more}'
                ) from None
        return self._provider_backends[endpoint]

    async def send(self, request: Request) -> Reply:
        backend = self.backend(request.model)  # Loading a library is no part of the model's latency.
        start = time.perf_counter()
        reply = await self.exchange(request.model, backend.send(request))
        reply.latency_s = time.perf_counter() - start
        reply.limit = request.limit
        return reply

    async def exchange(self, model: Model, call: Awaitable[T]) -> T:
        """Await one HTTP exchange, and turn whatever goes wrong with it into a CallError."""
        try:
            async with asyncio.timeout(model.timeout):
                return await call
        except TimeoutError:
            problem = f"no reply from '{model.model}' within {model.timeout:g} s; raise the model's timeout"
            error = CallError("timeout", problem, "retry", maybe_billed=True)
        except (HttpError, BadReply) as fault:
            error = classify(fault, model)
        if error.kind == "auth":
            error.message += f". {key_advice(model, self._environment)}"
        raise error


def _endpoint(model: Model) -> Hashable:
    return (model.base_url, id(model.client), model.api_key_env, *model.headers_env.items())
