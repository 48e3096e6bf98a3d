"""What a protocol must do to be called live.

A backend only translates: one Request out, and one Reply or one error back. The timeout, the meaning of an
error, pacing, retries, prices and the cache are the same for every protocol, and live above it.
"""

import json
from collections.abc import Mapping
from typing import Any, Protocol

from evalkit.models.request import Reply, Request


class Backend(Protocol):
    async def send(self, request: Request) -> Reply:
        """One attempt, with no retry and no timeout. The Reply carries the response's `headers`.

        Raises HttpError, ConnectionFailed or BadReply.
        """

    async def close(self) -> None: ...


class HttpError(Exception):
    """The server answered with an error. `body` is its parsed JSON, or else its text."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.status = status
        self.body = body
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}
        self.resend = False  # A backend sets this when it will word the request differently next time.


class ConnectionFailed(Exception):
    """No response came. Unless `never_connected`, the server may have done the work and billed it."""

    def __init__(self, cause: str, never_connected: bool, is_misaddressed: bool) -> None:
        super().__init__(cause)
        self.never_connected = never_connected
        self.is_misaddressed = is_misaddressed


class BadReply(Exception):
    """An HTTP 200 that is no reply in this protocol, such as a proxy's page. The argument is its body."""


def parse_json(text: str) -> Any:
    """The JSON value, or the text itself, such as a proxy's HTML page."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
