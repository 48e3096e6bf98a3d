"""Inside a GitHub Actions job: the job summary, and one comment on the pull request that is kept up to date."""

import json
import os
import re
import time
from collections.abc import Iterator
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, shorten

_NEXT = re.compile(r'<([^>]+)>\s*;\s*rel="next"')
_TRIES = 3
_CURES = {
    401: "Check the token.",
    403: "Give the job `permissions: pull-requests: write`. A pull request from a fork cannot have that.",
    404: "Check that the token can see this repository.",
}


class _Refused(EvalkitError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(
            f"GitHub refused the comment ({status}: {message}). {_CURES.get(status, 'Run the job again.')}"
        )


def publish(body: str, create: bool = True) -> None:
    """The first line of `body` marks the comment as ours. Outside a job, nothing is done."""
    try:
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(summary).open("a", encoding="utf-8") as file:
                file.write(body)
        event = os.environ.get("GITHUB_EVENT_PATH")
        number = event and (json.loads(Path(event).read_bytes()).get("pull_request") or {}).get("number")
    except (OSError, ValueError) as error:
        raise EvalkitError(
            f"cannot use the files that GITHUB_STEP_SUMMARY and GITHUB_EVENT_PATH name: {error}"
        ) from None
    if number:
        _PullRequest(int(number)).comment(body, create)


def _variable(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        raise EvalkitError(f"commenting on the pull request needs {name}. Set it in the step's env, or pass --no-post.")
    return value


class _PullRequest:
    def __init__(self, number: int) -> None:
        self._api = _variable("GITHUB_API_URL").rstrip("/")
        self._token = _variable("GITHUB_TOKEN")
        self._issues = f"{self._api}/repos/{_variable('GITHUB_REPOSITORY')}/issues"
        self._comments = f"{self._issues}/{number}/comments"

    def comment(self, body: str, create: bool) -> None:
        marker = body.partition("\n")[0]
        ours = (
            comment
            for comment in self._all_comments()
            if (comment.get("body") or "").startswith(marker) and self._written_by_us(comment)
        )
        existing = next(ours, None)
        if existing is not None:
            self._call("PATCH", f"{self._issues}/comments/{int(existing['id'])}", {"body": body})
            notify("Updated the comment on the pull request.")
        elif create:
            self._call("POST", self._comments, {"body": body})
            notify("Commented on the pull request.")

    def _all_comments(self) -> Iterator[dict[str, Any]]:
        address: str | None = f"{self._comments}?per_page=100"
        while address is not None:
            if not address.startswith(f"{self._api}/"):
                raise EvalkitError("the next page of comments is on another host, where the token will not be sent.")
            page, link = self._call("GET", address)
            yield from page
            next_page = _NEXT.search(link)
            address = next_page[1] if next_page else None

    def _written_by_us(self, comment: dict[str, Any]) -> bool:
        """Anyone can paste the marker into a comment of their own."""
        user = comment.get("user") or {}
        login = user.get("login", "")
        return bool(user.get("type") == "Bot" or login.endswith("[bot]") or login == self._login)

    @cached_property
    def _login(self) -> str | None:
        try:
            return str(self._call("GET", f"{self._api}/user")[0]["login"])
        except _Refused:  # A job's own token is not a user.
            return None

    def _call(self, method: str, address: str, body: Any = None, tries: int = _TRIES) -> tuple[Any, str]:
        """The reply and its Link header. A POST is never repeated, as that could leave two comments."""
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json", "User-Agent": "evalkit"}
        request = Request(address, body and json.dumps(body).encode(), headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urlopen(request, timeout=30) as reply:
                return json.load(reply), reply.headers.get("Link", "")
        except HTTPError as error:
            with error:
                message = error.read().decode(errors="replace").replace(self._token, "***")
            if error.code < 500 or method == "POST" or tries == 1:
                raise _Refused(error.code, shorten(" ".join(message.split()), 200)) from None
        except (OSError, ValueError, HTTPException) as error:
            raise EvalkitError(f"no usable reply came from {self._api}: {error}. Run the job again.") from None
        time.sleep(0.5)
        return self._call(method, address, body, tries - 1)
