"""One attempt at a live model, in any protocol: picks the backend, keeps the timeout, and names what went wrong."""

import asyncio
import time
from collections.abc import Awaitable, Hashable, Mapping
from typing import TYPE_CHECKING, TypeVar

from evalkit.core.errors import EvalkitError
from evalkit.core.secrets import scrub
from evalkit.models.backends.chat_completions import ChatCompletions
from evalkit.models.backends.errors import classify
from evalkit.models.backends.interface import Backend, BadReply, ConnectionFailed, HttpError
from evalkit.models.credentials import has_key_header, read_credentials
from evalkit.models.model import Model
from evalkit.models.providers import OPENAI_ADDRESS, TESTED
from evalkit.models.request import CallError, Reply, Request

if TYPE_CHECKING:
    from evalkit.models.backends.providers.backend import ProviderBackend

T = TypeVar("T")
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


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
            self._provider_backend(request.model).check(request)

    def backend(self, model: Model) -> Backend:
        """The backend that speaks this model's protocol."""
        return self.chat_completions(model) if model.provider is None else self._provider_backend(model)

    def chat_completions(self, model: Model) -> ChatCompletions:
        endpoint = _endpoint(model)
        if endpoint not in self._chat_backends:
            credentials = read_credentials(model, self._environment)
            headers = {}
            for header, variable in _ACCOUNT_HEADERS.items():
                if variable in self._environment:
                    headers[header] = self._environment[variable].strip()
            if credentials.key or not has_key_header(credentials.headers):
                # A server of one's own often needs no key, and some insist on the header.
                headers["Authorization"] = f"Bearer {credentials.key or 'none'}"
            added = _custom_headers(self._environment) | credentials.headers
            replaced = {header.lower() for header in added}
            headers = {header: value for header, value in headers.items() if header.lower() not in replaced}
            address = model.base_url or OPENAI_ADDRESS
            self._chat_backends[endpoint] = ChatCompletions(address, headers | added, credentials.secrets)
        return self._chat_backends[endpoint]

    def _provider_backend(self, model: Model) -> "ProviderBackend":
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
        return reply

    async def exchange(self, model: Model, call: Awaitable[T]) -> T:
        """Await one HTTP exchange, and turn whatever goes wrong with it into a CallError."""
        try:
            async with asyncio.timeout(model.timeout):
                return await call
        except (HttpError, ConnectionFailed, BadReply, TimeoutError) as fault:
            error: CallError = classify(fault, model)
        error.message = scrub(error.message, read_credentials(model, self._environment).secrets)
        raise error


def _custom_headers(environment: Mapping[str, str]) -> dict[str, str]:
    """Those of OPENAI_CUSTOM_HEADERS, which has one `Name: value` to a line, as for OpenAI's own SDK."""
    lines = (line.partition(":") for line in environment.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def _endpoint(model: Model) -> Hashable:
    return (model.base_url, model.api_key_env, *model.headers_env.items())
