"""A model's settings, and the scope in which a suite's names and paths are looked up."""

import functools
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from evalkit.core.errors import EvalkitError
from evalkit.core.secrets import has_mask, masked_address, masked_settings, protect_environment, unmasked
from evalkit.core.spec import Spec, default
from evalkit.data.files import read_text
from evalkit.models.providers import OTHER_NAMES, TESTED, provider_named
from evalkit.models.user_code import load, read_prompt

if TYPE_CHECKING:
    from evalkit.core.spec import Converted

_SENT_AS_SET = ("temperature", "top_p", "seed", "stop", "reasoning_effort", "max_tokens")
_RESERVED_FIELDS = (*_SENT_AS_SET, "max_completion_tokens", "model", "messages", "stream", "n")
S = TypeVar("S", bound=Spec)


class Price(Spec):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


if TYPE_CHECKING:
    OptionalPrice = Converted[Price | Mapping[str, float] | None, Price | None]
else:
    OptionalPrice = Price | None


class Model(Spec):
    """A model, where it is, and the parameters to send. Only parameters that are set are sent."""

    model: str = Field(min_length=1, kw_only=False)
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    reasoning_effort: str | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    params: dict[str, Any] = Field(default_factory=dict)
    provider: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    headers_env: dict[str, str] = Field(default_factory=dict)
    price: OptionalPrice = default(None)
    what_if: str | None = None
    backend: Literal["live", "batch", "local"] = "live"
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=4, ge=0)
    client: Any = Field(default=None, exclude=True, repr=False)  # The user's own client of the openai SDK.

    if not TYPE_CHECKING:  # Pydantic takes no positional argument. Type checkers read the keys above.

        def __init__(self, model: str | None = None, **keys: Any) -> None:
            if model is not None:
                keys["model"] = model
            super().__init__(**keys)

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("give the name of an environment variable, not the key itself")
        return name

    @field_validator("headers_env")
    @classmethod
    def _names_headers_and_variables(cls, headers: dict[str, str]) -> dict[str, str]:
        for header, variable in headers.items():
            if not re.fullmatch(r"[\w.-]+", header, re.ASCII):
                raise ValueError("write each header as NAME: VARIABLE, such as api-key: AZURE_KEY")
            cls._is_a_name(variable)
        return headers

    @field_validator("client")
    @classmethod
    def _is_a_client(cls, client: Any) -> Any:
        if client is not None:
            import openai

            if not isinstance(client, openai.AsyncOpenAI | openai.OpenAI):
                raise ValueError("give a client of the openai SDK, such as AsyncOpenAI(...) or AsyncAzureOpenAI(...)")
        return client

    @field_validator("provider")
    @classmethod
    def _usual_name(cls, provider: str | None) -> str | None:
        name = (provider or "").strip().lower().replace("_", "-")
        return OTHER_NAMES.get(name, name or None)

    @field_validator("params")
    @classmethod
    def _has_no_reserved_field(cls, params: dict[str, Any]) -> dict[str, Any]:
        for name in params:
            if name in _RESERVED_FIELDS:
                raise ValueError(f"'{name}' cannot be set here; use the model's own keys")
        return params

    @field_validator("base_url", "params")
    @classmethod
    def _with_secrets(cls, value: Any, info: ValidationInfo) -> Any:
        """A model that is made from a stored run, such as an earlier try's, has masks where its secrets were."""
        value = unmasked(value)
        if has_mask(value):
            raise ValueError("a secret in it was not stored with the run. Give it in full again")
        masked_settings({info.field_name: value})  # Its secrets are now known, before any message can quote them.
        return value

    def describe(self) -> dict[str, Any]:
        settings = super().describe()
        settings.pop("client", None)
        settings |= masked_settings({key: settings[key] for key in ("base_url", "params") if key in settings})
        return settings

    def parameters(self) -> dict[str, Any]:
        """The fields that go into each request."""
        values = {name: getattr(self, name) for name in _SENT_AS_SET}
        return {name: value for name, value in values.items() if value is not None} | self.params


class ModelList(Model):
    """`model: [a, b]` in a variant, until the suite makes one variant for each."""

    choices: list[Model]


def _as_model(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return Model(value) if isinstance(value, str) else value
    if not value:
        raise ValueError("the list is empty")
    choices = [_as_model(choice) for choice in value]
    return ModelList(model="list", choices=choices)


# The type of a key that takes a model: a name, a Model, or its keys.
ModelLike = str | Model | Mapping[str, Any]
if TYPE_CHECKING:
    ModelRef = Converted[ModelLike | Sequence[ModelLike], Model]
    OptionalModelRef = Converted[ModelLike | None, Model | None]
else:
    ModelRef = Annotated[Model, BeforeValidator(_as_model)]
    OptionalModelRef = ModelRef | None


def _is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:  # The port is no number, or a bracket is not closed.
        return False
    is_plain = text.isprintable() and not (parts.username or parts.password or parts.fragment)
    return parts.scheme in ("http", "https") and has_host and is_plain


def _at_its_clients_address(model: Model) -> Model:
    """The address is part of the cache key, so a client shares its replies with a `base_url` that is the same."""
    address = str(model.client.base_url).rstrip("/")
    others = [key for key in ("provider", "api_key_env", "headers_env") if getattr(model, key)]
    if others or model.base_url not in (None, address):
        raise EvalkitError(
            f"'{model.model}' has a client, which speaks Chat Completions with its own address and key. "
            f"Remove {others[0] if others else 'base_url'}."
        )
    masked_address(address)
    return model.model_copy(update={"base_url": address})


@dataclass
class Scope:
    """What a suite's parts may refer to: files beside it, its models, and its other parts."""

    root: Path
    models: Mapping[str, Model] = field(default_factory=dict)
    variants: Mapping[str, Any] = field(default_factory=dict)
    scorers: Mapping[str, Any] = field(default_factory=dict)
    read: Callable[[Path], str] = read_prompt

    @functools.cached_property
    def environment(self) -> dict[str, str]:
        """The process's variables, over .env beside the suite, over .env in the working directory."""
        files = [path for path in (Path(".env"), self.root / ".env") if path.is_file()]
        layers: list[Mapping[str, str | None]] = [
            *(dotenv_values(stream=io.StringIO(read_text(path))) for path in files),
            os.environ,
        ]
        environment = {name: value for layer in layers for name, value in layer.items() if value}
        protect_environment(environment)
        return environment

    def model(self, model: Model) -> Model:
        """The suite's model of that name, if there is one, with its address filled in."""
        if isinstance(model, ModelList):
            raise EvalkitError("model: give one model here. Only a variant's own model can be a list.")
        if model.model in self.models:
            changes = {key: getattr(model, key) for key in model.model_fields_set - {"model"}}
            model = self.models[model.model].model_copy(update=changes)
        if model.provider is not None and model.backend == "local":
            raise EvalkitError(
                f"'{model.model}' has provider: {model.provider}, and backend: local runs a model on this machine. "
                "Remove one."
            )
        if model.provider not in TESTED and model.backend == "batch":
            raise EvalkitError(f"'{model.model}': evalkit knows no Batch API of {model.provider}. Use backend: live.")
        if model.client is not None:
            return _at_its_clients_address(model)
        provider = provider_named(model.provider)
        address = model.base_url or self.environment.get(provider.address_variable, provider.address)
        if model.backend == "local" or address is None:
            return model
        address = address.strip()
        if not _is_address(address):
            raise EvalkitError(
                f"the address of '{model.model}' must look like https://host/v1, with no password. "
                "A key goes in the variable that api_key_env names."
            )
        masked_address(address)  # One from the environment may hold a secret too.
        return model.model_copy(update={"base_url": address.rstrip("/")})

    def function(self, function: str | Callable[..., Any]) -> Callable[..., Any]:
        """A function or class, or the one that `package.module:name` names, looked for beside the suite first."""
        if not isinstance(function, str):
            return function
        if not function.partition(":")[2]:
            raise EvalkitError(f"function: write '{function}' as package.module:name.")
        try:
            loaded = load(str(self.root.resolve()), function)
        except SystemExit:
            raise EvalkitError(
                f"cannot load '{function}': its module calls sys.exit() when it is imported. "
                'Put that code under `if __name__ == "__main__":`.'
            ) from None
        except Exception as error:  # Importing runs the user's code.
            raise EvalkitError(f"cannot load '{function}': {type(error).__name__}: {error}") from None
        if not callable(loaded):
            raise EvalkitError(f"'{function}' is not a function.")
        return loaded  # type: ignore[no-any-return]

    def bind(self, spec: S) -> S:
        """A copy of `spec` with its models looked up and each `x_file` read into `x`."""
        changes: dict[str, Any] = {}
        for key, value in spec:
            if isinstance(value, Model):
                changes[key] = self.model(value)
            elif key.endswith("_file") and value is not None:
                target = key.removesuffix("_file")
                if getattr(spec, target) is not None:
                    raise EvalkitError(f"give {target} or {key}, not both.")
                changes[target] = self.read(self.root / value).replace("\r\n", "\n")
        return spec.model_copy(update=changes)
