"""A model's key and secret headers, read from the environment, and where they may go."""

import functools
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from evalkit.core.errors import EvalkitError
from evalkit.core.secrets import protect_header, scrub
from evalkit.models.model import Model
from evalkit.models.providers import OPENAI_ADDRESS, provider_named

NO_KEY = "none"  # The SDKs insist on a key, and a server of one's own often needs none.
_KEY_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
_ACCOUNT_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_PLACEHOLDER = re.compile("[A-Za-z][a-z_-]{,13}|[A-Z_-]{,14}")  # Such as `anything`, which a reply may well say.


@dataclass(frozen=True)
class Credentials:
    key: str  # Empty where the server needs none, or one of the headers holds it.
    headers: dict[str, str] = field(default_factory=dict)  # By their names in lower case.
    secrets: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()  # Headers that the SDK would add from the environment, for another address.

    @functools.cached_property
    def _spellings(self) -> list[str]:
        """A server may echo the token of `Bearer TOKEN` by itself."""
        tokens = [secret.rpartition(" ")[2] for secret in self.secrets if " " in secret]
        return [secret for secret in (*self.secrets, *tokens) if not _PLACEHOLDER.fullmatch(secret)]

    def scrub(self, reply: str) -> str:
        return scrub(reply, self._spellings)


def key_variables(model: Model) -> list[str]:
    """The variables that may hold the model's key."""
    in_headers = [name for header, name in model.headers_env.items() if header.lower() in _KEY_HEADERS]
    return [model.api_key_env] if model.api_key_env else in_headers or [*provider_named(model.provider).key_variables]


def has_key_header(headers: Mapping[str, str]) -> bool:
    return any(header.lower() in _KEY_HEADERS for header in headers)


def key_advice(model: Model, environment: Mapping[str, str]) -> str:
    """What to do when the server refuses the key."""
    if model.client is not None:
        return "Check the key of the model's client"
    variables = " or ".join(key_variables(model))
    if model.api_key_env or has_key_header(model.headers_env) or _is_trusted(model, environment):
        return f"Check the key in {variables}"
    return (
        f"{variables} is not sent to {urlsplit(model.base_url or '').hostname} unless the model names it. Give the "
        f"model `api_key_env: {key_variables(model)[0]}`, or the name of the variable that holds this server's key"
    )


def _is_trusted(model: Model, environment: Mapping[str, str]) -> bool:
    """Whether the provider's usual key is meant for this address: its own, the environment's, or this machine."""
    provider = provider_named(model.provider)
    if provider.address is None or model.base_url is None:
        return True
    address, usual = urlsplit(model.base_url), urlsplit(provider.address)
    host = address.hostname or ""
    if address.scheme == "https" and f".{host}".endswith(f".{usual.hostname}"):  # OpenAI has one for each region.
        return True
    named = environment.get(provider.address_variable, "").strip()
    if f"{named}/".lower().startswith(f"{address.scheme}://{address.netloc}/".lower()):
        return True
    try:
        is_loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
    return is_loopback and not _goes_to_proxy(address)


def _goes_to_proxy(address: SplitResult) -> bool:
    """Unless NO_PROXY lists it, even a call to this machine does, and its key with it."""
    from urllib.request import getproxies, proxy_bypass

    return bool(getproxies().keys() & {address.scheme, "all"}) and not proxy_bypass(address.netloc)


def read_credentials(model: Model, environment: Mapping[str, str]) -> Credentials:
    if model.client is not None:
        protect_header(key := model.client.api_key or "")
        return Credentials(key, secrets=(key,))
    headers = {}
    for header, variable in model.headers_env.items():
        headers[header.lower()] = _read(variable, environment)
        if not headers[header.lower()]:
            raise EvalkitError(
                f"'{model.model}' needs its {header} header. Set {variable} in the environment or in a .env file."
            )
    is_trusted = _is_trusted(model, environment)
    key = _key(model, environment) if model.api_key_env or (is_trusted and not has_key_header(headers)) else ""
    secrets = (key, *headers.values())
    account = _account_headers(environment) if provider_named(model.provider).address == OPENAI_ADDRESS else {}
    if is_trusted or model.api_key_env == "OPENAI_API_KEY":
        return Credentials(key, account | headers, secrets)
    return Credentials(key, headers, secrets, withheld=tuple(account))


def _key(model: Model, environment: Mapping[str, str]) -> str:
    variables = key_variables(model)
    key = next(filter(None, (_read(variable, environment) for variable in variables)), "")
    usual_address = provider_named(model.provider).address
    if not key and (model.api_key_env or (usual_address and model.base_url == usual_address)):
        raise EvalkitError(
            f"'{model.model}' needs a key. Set {' or '.join(variables)} in the environment or in a .env file."
        )
    return key


def _account_headers(environment: Mapping[str, str]) -> dict[str, str]:
    """What the openai SDK reads from the process's variables. Here they may also come from a .env file."""
    lines = (line.partition(":") for line in environment.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    headers = {header: environment[name].strip() for header, name in _ACCOUNT_HEADERS.items() if name in environment}
    return headers | {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


def _read(variable: str, environment: Mapping[str, str]) -> str:
    value = environment.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise EvalkitError(f"{variable} holds characters that a key cannot have. Copy the key again.")
    protect_header(value)
    return value
