"""The scope in which a suite's names and paths are looked up."""

import functools
import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from dotenv import dotenv_values

from evalkit.core.errors import EvalkitError
from evalkit.core.secrets import masked_address, protect_environment
from evalkit.core.spec import Spec
from evalkit.data.files import read_text
from evalkit.models.model import Model, ModelList
from evalkit.models.providers import TESTED, provider_named
from evalkit.models.user_code import load, read_prompt

S = TypeVar("S", bound=Spec)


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
