"""Keeps keys out of files, pages and logs.

A secret is registered when a suite first meets it. From then on `scrub` removes it from every error and message.
In stored settings it is replaced by a mask that holds a short hash, so that two settings can still be told apart.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

_SHORTEST = 8  # A placeholder such as "test" or "ollama" is no secret, and may be a word of a message.
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|_(PASS|PWD|PAT|AUTH)$", re.IGNORECASE)
_SECRET_SETTING = re.compile(
    "(key|api_?keys|key_id|token|secrets?|password|passwd|passphrase|credentials?|auth|authorization|cookies?|headers)$",
    re.IGNORECASE,
)
_ADDRESS_SETTING = re.compile("(url|uri|endpoint|api_base)$", re.IGNORECASE)
_PASSWORD_IN_ADDRESS = re.compile(r"://[^:/@\s]*:([^@\s]+)@")
_PUBLIC_PATH_WORD = re.compile(
    r"deployments|inference|compatible-mode|serving-endpoints|anthropic|v\d+(alpha|beta)\d*"
    "|completions|responses|messages|embeddings"
)
_ORDINARY = re.compile(r".{,11}|[^\W\d]{,19}|.* .*")  # A short text, one word, or several.
_MASK = re.compile(r"\[hidden-[0-9a-f]{6}\]")

_BY_MASK: dict[str, str] = {}
_spellings: tuple[str, ...] = ()  # Every secret as plain text, in JSON and in an address; the longest first.


def protect(secret: str) -> str:
    """Register a secret, and return its mask. Text that is too short to be one is returned as it is."""
    global _spellings
    if len(secret) < _SHORTEST or _MASK.fullmatch(secret):
        return secret
    mask = f"[hidden-{hashlib.sha256(secret.encode(errors='replace')).hexdigest()[:6]}]"
    if _BY_MASK.get(mask) != secret:
        _BY_MASK[mask] = secret
        spellings = {secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace"), unquote(secret)}
        _spellings = tuple(sorted(spellings.union(_spellings), key=len, reverse=True))
    return mask


def protect_header(value: str) -> None:
    """A server may echo `Bearer KEY` whole, or the key alone."""
    protect(value.strip())
    protect(value.strip().rpartition(" ")[2])


def protect_environment(environment: Mapping[str, str]) -> None:
    """Register the variables whose names say that they are secret, and passwords in addresses."""
    for name, value in environment.items():
        if _SECRET_VARIABLE.search(name) and not value.isdigit():
            protect(value.strip())
        for password in _PASSWORD_IN_ADDRESS.findall(value):
            protect(password)
        if name.endswith("_CUSTOM_HEADERS"):
            for line in value.splitlines():
                protect_header(line.partition(":")[2])


def scrub(text: str, only: Iterable[str] | None = None) -> str:
    """The text without any registered secret. Call this before shortening it, as half a secret is not recognised.

    A model's reply is scrubbed `only` of that model's own keys: another secret, such as a weak password, may be an
    ordinary word of the answer.
    """
    secrets = _spellings if only is None else [secret for secret in only if len(secret) >= _SHORTEST]
    for secret in secrets:
        text = text.replace(secret, "[key]")
    return text


def unmistakable_secrets() -> list[str]:
    """The registered secrets that cannot be an ordinary word of an answer, as a weak password can."""
    return [secret for secret in _spellings if not _ORDINARY.fullmatch(secret)]


def masked_address(address: str) -> str:
    """Some gateways take their key in the path or the query, so only the parts that are known to be public stay."""
    address, question_mark, whole_query = _masked_passwords(address).partition("?")
    pieces = address.split("/")
    scheme_and_host, segments = pieces[:3], pieces[3:]
    path, previous = [], ""
    for segment in segments:
        is_public = previous == "deployments" or _PUBLIC_PATH_WORD.fullmatch(segment)
        path.append(segment if is_public else protect(segment))
        previous = segment
    query = []
    for pair in whole_query.split("&"):
        name, equals, value = pair.rpartition("=")
        query.append(pair if name == "api-version" else name + equals + protect(value))
    return "/".join([*scheme_and_host, *path]) + question_mark + "&".join(query)


def _masked_passwords(text: str) -> str:
    """The text without the password of any `scheme://user:password@host` in it."""
    return _PASSWORD_IN_ADDRESS.sub(lambda match: match[0].replace(match[1], protect(match[1])), text)


def masked_settings(value: Any, is_secret: bool = False) -> Any:
    """Settings, at any depth, without the texts that stand under a name such as `api_key` or `headers`."""
    if isinstance(value, Mapping):
        masked = {}
        for name, item in value.items():
            if isinstance(item, str) and not is_secret and _ADDRESS_SETTING.search(str(name)):
                masked[name] = masked_address(item)
            else:
                masked[name] = masked_settings(item, is_secret or bool(_SECRET_SETTING.search(str(name))))
        return masked
    if isinstance(value, list | tuple):
        return [masked_settings(item, is_secret) for item in value]
    if is_secret and isinstance(value, str):
        protect_header(value)
        return protect(value)
    return _masked_passwords(value) if isinstance(value, str) else value


def unmasked(value: Any) -> Any:
    """Stored settings with their secrets put back, as far as this process has met them."""
    if isinstance(value, Mapping):
        return {name: unmasked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [unmasked(item) for item in value]
    if isinstance(value, str):
        return _MASK.sub(lambda match: _BY_MASK.get(match[0], match[0]), value)
    return value


def secrets_in(settings: Any) -> list[str]:
    """The secrets that these settings hold."""
    return [unmasked(mask) for mask in _MASK.findall(str(masked_settings(settings)))]


def has_mask(value: Any) -> bool:
    return _MASK.search(str(value)) is not None
