"""The HTTP clients that the SDKs are given, and what their errors mean."""

import functools
import os
import socket
import ssl
from typing import Any

import aiohttp
import httpx2

from evalkit.models.request import CallError

# The model's own timeout covers the whole call, and is kept above the backends.
TIMEOUT = httpx2.Timeout(86_400, connect=10)
# A reasoning model can be silent for minutes, and routers drop a connection that stays idle for so long.
_KEEPALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, getattr(socket, "TCP_KEEPIDLE", 0x10), 60),  # 0x10 is macOS's name for it.
]
_AIOHTTP_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_HTTPX_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


def certificates() -> ssl.SSLContext:
    return _certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _certificates(*_settings: str | None) -> ssl.SSLContext:
    """Loading them takes as long as twenty calls, so the runs of one process share them."""
    return httpx2.create_ssl_context()


def keep_alive(client: httpx2.AsyncClient) -> httpx2.AsyncClient:
    """No argument does this: a client that is given a transport ignores the proxies of the environment."""
    transports: list[Any] = [client._transport, *client._mounts.values()]
    for transport in filter(None, transports):
        if isinstance(transport, httpx2.AsyncHTTPTransport):
            transport._pool._socket_options = _KEEPALIVE
        else:
            transport.client = functools.partial(_aiohttp_session, transport.ssl_context)
    return client


def _aiohttp_session(context: ssl.SSLContext) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, ssl=context, socket_factory=_open_socket)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _open_socket(address: Any) -> socket.socket:
    opened = socket.socket(*address[:3])
    for option in _KEEPALIVE:
        opened.setsockopt(*option)
    return opened


def connection_failure(error: BaseException, address: str | None) -> CallError:
    """The libraries wrap each other's errors, and the innermost library knows best whether the request was sent."""
    causes = [error]
    while (cause := causes[-1].__cause__) is not None:
        causes.append(cause)
    words = next((str(cause) for cause in reversed(causes) if str(cause)), type(causes[-1]).__name__)
    is_aiohttp = any(isinstance(cause, aiohttp.ClientError) for cause in causes)
    not_sent = _AIOHTTP_NOT_SENT if is_aiohttp else _HTTPX_NOT_SENT
    if not any(isinstance(cause, not_sent) for cause in causes):
        return CallError("connection", f"the connection broke: {words}", "retry", maybe_billed=True)
    problem = f"cannot reach {address} ({words}). Check base_url and that the server is up"
    unreachable = CallError("unreachable", problem, "retry")
    unreachable.unavailable = True
    unreachable.is_misaddressed = any(isinstance(cause, socket.gaierror | ssl.SSLError) for cause in causes)
    return unreachable
