"""Requests through the openai SDK. Importing it is slow, so this module is imported at the first uncached call."""

import functools
import json
import re
from typing import Any

import httpx2
import openai

from evalkit.core.loop import in_thread
from evalkit.core.secrets import scrub
from evalkit.core.text import to_json
from evalkit.models.backends.connections import TIMEOUT, certificates, connection_failure, keep_alive
from evalkit.models.backends.errors import HttpError, parse_json
from evalkit.models.credentials import NO_KEY, Credentials, has_key_header
from evalkit.models.model import Model

_AZURE_DEPLOYMENT = re.compile("(?<=/openai)/deployments/[^/]+$")
# Headers that tell OpenAI about this machine. Handling them takes a good part of each call's time.
_ABOUT_US = ("lang", "package-version", "os", "arch", "runtime", "runtime-version", "async", "retry-count")
_STATISTICS = [f"x-stainless-{name}" for name in _ABOUT_US]
_TIMEOUT = httpx2.Timeout(None, connect=TIMEOUT.connect)  # Any other limit would set a timer at every read.
_RETRIES_OF_FILES = 2


class Sdk:
    """One address. Responses come back raw, as the SDK does not check them, and without the model's secrets."""

    def __init__(self, model: Model, credentials: Credentials) -> None:
        self._credentials = credentials
        self._address = model.base_url
        self._is_ours = model.client is None
        self._options: openai.RequestOptions = {"max_retries": 0, "security": {"bearer_auth": True}}
        self._model_root = self._account_root = ""  # The user's client knows its own paths.
        self._client = model.client
        if self._is_ours:
            self._open(str(model.base_url))

    def _open(self, base_url: str) -> None:
        credentials = self._credentials
        address, _, query = base_url.partition("?")
        self._model_root = address.rstrip("/")
        self._account_root = _AZURE_DEPLOYMENT.sub("", self._model_root)
        headers: dict[str, str | openai.Omit] = dict.fromkeys([*_STATISTICS, *credentials.withheld], openai.omit)
        if credentials.key or not has_key_header(credentials.headers):
            headers["authorization"] = f"Bearer {credentials.key or NO_KEY}"
        else:
            headers["authorization"] = openai.omit
        self._options["headers"] = headers | credentials.headers
        # The SDK would make each of these anew for every call. It never sends the idempotency key.
        self._options |= {"params": {}, "idempotency_key": "unused", "timeout": _TIMEOUT}
        # A request that is redirected to another host loses its Authorization header, but no other.
        others = [value for name, value in credentials.headers.items() if name != "authorization"]
        follows_redirects = not any(value in credentials.secrets for value in others)
        self._client = openai.AsyncOpenAI(
            api_key=NO_KEY,
            base_url=address,
            default_query=dict(httpx2.QueryParams(query)),
            # This one takes two thirds of the time of the default client.
            http_client=keep_alive(
                openai.DefaultAioHttpClient(follow_redirects=follows_redirects, verify=certificates())
            ),
        )

    async def close(self) -> None:
        if self._is_ours:
            await self._client.close()

    async def ask(self, path: str, body: Any) -> tuple[Any, dict[str, str]]:
        """Post to an endpoint of the model. Gives the response's body and headers."""
        text = to_json(body)
        # Ready bytes are the SDK's quickest way. A user's Azure client reads the body, to find its deployment.
        sent = {"content": text.encode()} if self._is_ours else {"body": json.loads(text)}
        response = await self._call(self._client.post, self._model_root + path, self._options, **sent)
        return parse_json(self._text(response)), dict(response.headers.multi_items())

    # The rest are endpoints of the account. On Azure, those lie outside the deployment's address.

    async def post(self, path: str, body: Any) -> str:
        """It is never retried, as a second try could make a second batch."""
        return self._text(await self._call(self._client.post, self._account_root + path, self._options, body=body))

    async def get(self, path: str) -> str:
        options = self._options | {"max_retries": _RETRIES_OF_FILES}
        return self._text(await self._call(self._client.get, self._account_root + path, options))

    async def upload(self, content: bytes) -> str:
        headers = {**self._options.get("headers", {}), "Content-Type": "multipart/form-data"}
        options = self._options | {"headers": headers, "max_retries": _RETRIES_OF_FILES}
        form = {"body": {"purpose": "batch"}, "files": [("file", ("evalkit.jsonl", content))]}
        return self._text(await self._call(self._client.post, self._account_root + "/files", options, **form))

    def _text(self, response: httpx2.Response) -> str:
        return self._credentials.scrub(response.content.decode(errors="replace"))

    async def _call(self, method: Any, path: str, options: openai.RequestOptions, **keys: Any) -> Any:
        """Raises HttpError, or CallError where no response came."""
        call = functools.partial(method, path, cast_to=httpx2.Response, options=options, **keys)
        try:
            return await (in_thread(call) if isinstance(self._client, openai.OpenAI) else call())
        except openai.APIStatusError as error:
            raise HttpError(error.status_code, parse_json(self._text(error.response)), error.response.headers) from None
        except Exception as error:
            if self._is_ours or isinstance(error, openai.APIConnectionError):
                raise connection_failure(error, self._address) from None
            # Most likely the client's token provider cannot sign in.
            raise HttpError(401, scrub(f"the client raised {type(error).__name__}: {error}")) from None
