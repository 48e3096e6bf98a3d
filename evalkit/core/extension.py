"""What the two classes that users extend, Scorer and Variant, have in common."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict

from evalkit.core.errors import EvalkitError
from evalkit.core.secrets import masked_settings
from evalkit.core.spec import Description, Spec, import_name

_CONSTANT_TYPES = (str, bytes, int, float, tuple, list, dict, set, frozenset, re.Pattern, PurePath, type(None))


class Extension(Spec):
    """A Spec that a user can subclass like any plain class: with constants, attributes or an `__init__`."""

    model_config = ConfigDict(ignored_types=_CONSTANT_TYPES)

    if not TYPE_CHECKING:  # Type checkers must take the arguments from the keys.

        def __new__(cls, /, *_arguments: Any, **_keys: Any) -> Self:
            if cls.__abstractmethods__:
                method = min(cls.__abstractmethods__)
                parameters = ", ".join(inspect.getfullargspec(getattr(cls, method)).args)
                raise EvalkitError(f"{cls.__name__} needs a method {method}({parameters}).")
            instance = super().__new__(cls)
            if cls.__init__ is not Extension.__init__:
                # The user's __init__ need not call ours, so the defaults are set first.
                fields = {key: field for key, field in cls.model_fields.items() if not field.is_required()}
                defaults = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
                instance.__setstate__({"__dict__": defaults, "__pydantic_fields_set__": set()})
                instance.model_post_init(None)
            return instance

        def __init__(self, /, **keys: Any) -> None:
            # Pydantic resets the instance, which would lose what the user's __init__ has set before calling this one.
            attributes = {name: value for name, value in vars(self).items() if name not in keys}
            super().__init__(**keys)
            vars(self).update(attributes)

        def __setattr__(self, name: str, value: Any) -> None:
            if is_built_in(type(self)) or name in self.__private_attributes__:
                super().__setattr__(name, value)
            else:
                self.__dict__[name] = value


def instantiate(subclass: Any, base: type[Extension], keys: Mapping[str, Any]) -> Any:
    """An instance of the user's class, which must extend `base`."""
    if not (isinstance(subclass, type) and issubclass(subclass, base)):
        raise EvalkitError(f"'{import_name(subclass)}' is not a subclass of evalkit.{base.__name__}.")
    try:
        return subclass(**keys)
    except EvalkitError:
        raise
    except (Exception, SystemExit) as error:  # The user's __init__ can raise anything.
        raise EvalkitError(f"cannot create {subclass.__name__}: {type(error).__name__}: {error}") from None


def extension_of(function: object) -> Extension | None:
    """The user's Scorer or Variant, if `function` is its method."""
    instance = getattr(function, "__self__", None)
    return instance if isinstance(instance, Extension) else None


def describe_extension(function: object) -> Description:
    """For run.json: the class and the settings behind such a method. Empty for a plain function."""
    instance = extension_of(function)
    if instance is None:
        return {}
    return {"function": import_name(type(instance)), "settings": masked_settings(instance.describe())}


def is_built_in(code: Callable[..., Any]) -> bool:
    """False for a class or method that the user wrote, also where it extends a built-in."""
    return (code.__module__ or "").startswith("evalkit.")  # Code that `exec` made may have no module.


def takes_ask(function: Callable[..., Any]) -> bool:
    """Whether the user's function has the parameter `ask`, through which it calls models."""
    try:
        if "ask" not in inspect.signature(function).parameters:
            return False
    except ValueError:  # Some functions that are written in C have no signature.
        return False
    if not any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function), type(function).__call__))):
        raise EvalkitError(f"'{import_name(function)}' takes ask, so write it with `async def`, and `await ask(...)`.")
    return True


def accepts(function: Callable[..., Any], *arguments: Any, **keys: Any) -> bool:
    """Whether `function` can be called like this. One that has no signature to inspect is trusted."""
    try:
        inspect.signature(function).bind(*arguments, **keys)
    except TypeError:
        return False
    except ValueError:
        return True
    return True
