"""Plain HTTP to one address, over aiohttp."""

import io
import json
import os
import ssl
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from evalkit.core.secrets import scrub
from evalkit.core.text import to_json
from evalkit.models.backends.interface import ConnectionFailed, HttpError

_JSON = {"Content-Type": "application/json"}


class Http:
    """Sends `headers` with every request, and removes `secrets` from whatever comes back."""

    def __init__(self, base_url: str, headers: Mapping[str, str], secrets: Sequence[str]) -> None:
        import aiohttp  # Here, so that a run from the cache does not load it.

        self._base_url, _, self._query = base_url.partition("?")
        self._secrets = secrets
        # aiohttp takes the Authorization header off a request that is redirected to another host, but no other.
        other_values = [value for name, value in headers.items() if name.lower() != "authorization"]
        self._follows_redirects = not any(value in secrets for value in other_values)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_certificates() if base_url.startswith("https") else True),
            headers={"Accept": "application/json", "User-Agent": "evalkit", **headers},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            proxy=_proxy(base_url),
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, path: str) -> tuple[str, Mapping[str, str]]:
        return await self._exchange("GET", path)

    async def post(self, path: str, body: Any) -> tuple[str, Mapping[str, str]]:
        return await self._exchange("POST", path, to_json(body).encode(), _JSON)

    async def upload(self, path: str, purpose: str, filename: str, content: bytes) -> tuple[str, Mapping[str, str]]:
        import aiohttp

        form = aiohttp.FormData({"purpose": purpose})
        form.add_field("file", io.BytesIO(content), filename=filename)
        return await self._exchange("POST", path, form)

    def _url(self, path: str) -> str:
        """The path goes before the address's own query, such as Azure's ?api-version=."""
        if not self._query:
            return self._base_url + path
        return f"{self._base_url.rstrip('/')}{path}{'&' if '?' in path else '?'}{self._query}"

    async def _exchange(
        self, method: str, path: str, data: Any = None, headers: Mapping[str, str] | None = None
    ) -> tuple[str, Mapping[str, str]]:
        """The text and headers of a successful response. Raises HttpError or ConnectionFailed."""
        import aiohttp

        try:
            async with self._session.request(
                method, self._url(path), data=data, headers=headers, allow_redirects=self._follows_redirects
            ) as response:
                content = await response.read()
        except aiohttp.ClientError as error:
            never_connected = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError)
            raise ConnectionFailed(scrub(str(error) or type(error).__name__, self._secrets), never_connected) from None
        text = scrub(content.decode(errors="replace"), self._secrets)
        if response.status >= 300:
            raise HttpError(response.status, parse_json(text), response.headers)
        return text, response.headers


def parse_json(text: str) -> Any:
    """The JSON value, or the text itself, such as a proxy's HTML page."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _certificates() -> ssl.SSLContext:
    """The system's certificates, unless SSL_CERT_FILE or SSL_CERT_DIR names others."""
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _proxy(url: str) -> str | None:
    """The proxy that HTTPS_PROXY and its kin name. aiohttp's own look-up would take a thread for each request."""
    parts = urlsplit(url)
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
