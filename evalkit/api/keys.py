"""Lets a method take the keys of a class without listing them again."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from evalkit.core.spec import suggests_keys

Keys = ParamSpec("Keys")
Result = TypeVar("Result")


def takes_keys_of(
    kind: Callable[Keys, object],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, Keys], Result]]:
    """Editors, type checkers and `help` show the keys of `kind` for the method, and any other key is refused."""

    def with_signature(method: Any) -> Any:
        own = inspect.signature(method)
        keys = inspect.signature(kind).parameters.values()
        method.__signature__ = own.replace(parameters=[own.parameters["self"], *keys])
        return suggests_keys(method)

    return with_signature
