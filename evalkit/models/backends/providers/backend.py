"""One model of one provider. evalkit supplies the HTTP client, so it sees every header and does its own retries."""

import inspect
import json
import warnings
from collections.abc import Awaitable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx2
from pydantic_ai import exceptions, models
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelResponse
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.providers import Provider, infer_provider_class

from evalkit.core.errors import EvalkitError, Failure, suggest
from evalkit.core.text import notify, to_json, to_text
from evalkit.models.backends.bills import reported_cost
from evalkit.models.backends.connections import TIMEOUT, certificates, connection_failure, keep_alive
from evalkit.models.backends.errors import BadReply, HttpError, blames_schema, parse_json, raise_if_error
from evalkit.models.backends.providers.messages import read_response, to_library
from evalkit.models.backends.providers.settings import model_settings, request_parameters, unsent_keys
from evalkit.models.credentials import NO_KEY, Credentials, has_key_header
from evalkit.models.model import Model
from evalkit.models.providers import TESTED
from evalkit.models.request import CallError, Reply, Request

T = TypeVar("T")
_VERSION_IN_PATH = {"anthropic": "/v1", "google": "/v1beta"}  # Their SDKs add it.
_UNFINISHED = ("queued", "in_progress", "cancelled")  # Statuses in the Responses API.

warnings.filterwarnings("ignore", "Sampling parameters")  # evalkit says the same in its own words, once.


@dataclass
class _Exchange:
    """What was sent and received in one call, which the library does not hand back."""

    sent: bytes | None = None
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: str = ""


_EXCHANGE: ContextVar[_Exchange] = ContextVar("exchange")


class ProviderBackend:
    def __init__(self, model: Model, credentials: Credentials) -> None:
        self._credentials = credentials
        self._address = model.base_url
        self._scrub = credentials.scrub
        address, _, self._query = (model.base_url or "").partition("?")
        self._http = httpx2.AsyncClient(
            timeout=TIMEOUT,
            verify=certificates(),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"request": [self._before_sending], "response": [self._after_receiving]},
        )
        keep_alive(self._http)
        address = address.rstrip("/").removesuffix(_VERSION_IN_PATH.get(model.provider or "", ""))
        self.library_model = _library_model(model, address, credentials.key, self._http)
        self.takes_schema = bool(self.library_model.profile.get("supports_json_schema_output"))
        if model.provider == "anthropic" and not self.takes_schema:
            # pydantic-ai would refuse the user's response_schema for any name that it does not know, such as an alias.
            from pydantic_ai.models.anthropic import AnthropicModel

            provider: Any = self.library_model.provider
            profile = ModelProfile(supports_json_schema_output=True)
            self.library_model = AnthropicModel(model.model, provider=provider, profile=profile)
        self._reported: set[str] = set()  # The sets of parameters that have been checked for unsent ones.
        if model.provider not in TESTED:
            notify(f"Warning: evalkit reaches '{model.provider}' through pydantic-ai, and has not been tried with it.")

    async def close(self) -> None:
        await self._http.aclose()

    def check(self, request: Request) -> None:
        """Raise EvalkitError for settings, tools or a schema that this model cannot take."""
        if request.task != "chat":
            raise EvalkitError(
                f"'{request.model.model}' has a provider, and embeddings come only from an OpenAI-compatible address. "
                "Remove the provider, and give a base_url."
            )
        try:
            self.library_model.prepare_request(model_settings(request), request_parameters(request, self.takes_schema))
        except exceptions.UserError as error:
            raise EvalkitError(f"'{request.model.model}' cannot take this request: {error}") from None

    async def send(self, request: Request) -> Reply:
        exchange = _Exchange()
        send_schema = self.takes_schema
        call = model_request(
            self.library_model,
            to_library(request),
            model_settings=model_settings(request),
            model_request_parameters=request_parameters(request, send_schema),
        )
        try:
            response = await self.observed(call, exchange)
        except HttpError as fault:
            if send_schema:
                self.adapt(request, fault)
            raise
        reply = self.read(response, parse_json(exchange.body), exchange.headers)
        self.report_unsent(request.model, exchange.sent)
        return reply

    async def observed(self, call: Awaitable[T], exchange: _Exchange | None = None) -> T:
        """Await a call of the library. Raises HttpError, BadReply or CallError."""
        _EXCHANGE.set(exchange := exchange or _Exchange())
        try:
            return await call
        except Failure:
            raise
        except Exception as error:  # Each SDK has errors of its own, and an odd reply can raise any.
            raise self._fault(error, exchange) from None

    def adapt(self, request: Request, fault: HttpError) -> None:
        """Turn the refusal of evalkit's schema into a resend without it."""
        if fault.status in (400, 422) and blames_schema(request, to_text(fault.body)):
            self.takes_schema = False
            fault.resend = True

    def read(self, response: ModelResponse, body: Any, headers: Mapping[str, str]) -> Reply:
        raise_if_error(body, headers)
        reply = read_response(response)
        is_blank = response.finish_reason is None and not response.parts
        is_unfinished = isinstance(body, dict) and body.get("status") in _UNFINISHED
        if reply.finish_reason == "error" or is_blank or is_unfinished:
            raise BadReply(body)
        reply.text = self._scrub(reply.text)
        reply.refusal = reply.refusal and self._scrub(reply.refusal)
        reply.tool_calls = reply.tool_calls and json.loads(self._scrub(to_json(reply.tool_calls)))
        reply.cost_usd = reported_cost(body)
        reply.cost_reported = reply.cost_usd is not None
        reply.headers = headers
        return reply

    async def _before_sending(self, request: httpx2.Request) -> None:
        if self._query:
            request.url = request.url.copy_merge_params(httpx2.QueryParams(self._query))
        if not self._credentials.key and has_key_header(self._credentials.headers):
            for name in [name for name, value in request.headers.items() if value in (NO_KEY, f"Bearer {NO_KEY}")]:
                del request.headers[name]
        for name in self._credentials.withheld:
            request.headers.pop(name, None)
        if "authorization" in self._credentials.withheld:
            request.headers["authorization"] = f"Bearer {self._credentials.key or NO_KEY}"
        request.headers.update(self._credentials.headers)
        _EXCHANGE.get().sent = await request.aread()

    async def _after_receiving(self, response: httpx2.Response) -> None:
        body = await response.aread()
        exchange = _EXCHANGE.get()
        exchange.status, exchange.headers = response.status_code, dict(response.headers)
        exchange.body = self._scrub(body.decode(errors="replace"))

    def _fault(self, error: Exception, exchange: _Exchange) -> Exception:
        """The fault as HTTP shows it, so that it means the same as in any other protocol."""
        if type(error).__name__ == "BatchJobError":  # It comes in an HTTP 200, and its class is not public.
            return CallError("batch_failed", f"the batch ended with no results: {error}")
        if exchange.status is not None:
            body = parse_json(exchange.body)
            is_error = exchange.status >= 300 or (isinstance(body, dict) and body.get("error"))
            return HttpError(exchange.status, body, exchange.headers) if is_error else BadReply(body)
        if isinstance(error, exceptions.ModelHTTPError):  # Some SDKs, such as Bedrock's, bring their own client.
            return HttpError(error.status_code, parse_json(self._scrub(to_text(error.body))), error.headers)
        if exchange.sent is None and not isinstance(error, exceptions.ModelConnectionError):
            return CallError("bad_request", f"the request could not be made: {error.__cause__ or error}")
        return connection_failure(error, self._address)

    def report_unsent(self, model: Model, sent: str | bytes | None) -> None:
        parameters = to_json(model.parameters())
        if sent and parameters not in self._reported:
            self._reported.add(parameters)
            if unsent := unsent_keys(model, json.loads(sent)):
                notify(
                    f"Warning: '{model.model}' is sent no {' or '.join(unsent)}, which {model.provider} does not take."
                )


def _library_model(model: Model, address: str, key: str, http: httpx2.AsyncClient) -> models.Model:
    name = str(model.provider)
    try:
        provider_class = infer_provider_class(name)
    except ValueError:
        known = ["openai", *filter(None, TESTED)]
        raise EvalkitError(f"unknown provider '{name}'. {suggest(name, known)} pydantic-ai knows others.") from None
    accepted = inspect.signature(provider_class).parameters
    address_argument = next((one for one in ("base_url", "api_base", "azure_endpoint") if one in accepted), None)
    arguments: dict[str, Any] = {"http_client": http} if "http_client" in accepted else {}
    if key or name in TESTED:
        arguments["api_key"] = key or NO_KEY
    if address:
        arguments[address_argument or "base_url"] = address
    if refused := [argument for argument in arguments if argument not in accepted]:
        raise EvalkitError(f"the provider '{name}' takes no {refused[0]}.")
    if model.headers_env and "http_client" not in accepted:
        raise EvalkitError(f"the provider '{name}' takes no headers_env.")
    try:
        provider: Provider[Any] = provider_class(**arguments)
        built = models.infer_model(f"{name}:{model.model}", lambda _: provider)
    except (exceptions.UserError, ValueError) as error:
        raise EvalkitError(f"cannot use the provider '{name}': {error}") from None
    if hasattr(provider.client, "max_retries"):
        provider.client.max_retries = 0
    return built
