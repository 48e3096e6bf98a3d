"""A model's settings."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from evalkit.core.secrets import has_mask, masked_settings, unmasked
from evalkit.core.spec import Spec, default
from evalkit.models.providers import OTHER_NAMES

if TYPE_CHECKING:
    from evalkit.core.spec import Converted

_SENT_AS_SET = ("temperature", "top_p", "seed", "stop", "reasoning_effort", "max_tokens")
_RESERVED_FIELDS = (*_SENT_AS_SET, "max_completion_tokens", "model", "messages", "stream", "n")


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
        return {name: value for name in _SENT_AS_SET if (value := getattr(self, name)) is not None} | self.params


class ModelList(Model):
    """`model: [a, b]` in a variant, until the suite makes one variant for each."""

    choices: list[Model]


def model_from(given: "ModelLike") -> Model:
    if isinstance(given, Mapping):
        return Model(**{str(key): setting for key, setting in given.items()})
    return given if isinstance(given, Model) else Model(given)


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
