"""The base of every class whose arguments are keys of the suite file.

A key is one annotated line in its class. That line checks the value, names the argument for editors and type checkers,
and puts the setting in run.json.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from evalkit.core.errors import EvalkitError, suggest

Given = TypeVar("Given")
Stored = TypeVar("Stored")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Description = dict[str, Any]  # The settings of a variant, scorer or gate rule, as run.json has them.

if TYPE_CHECKING:

    class Converted(Generic[Given, Stored]):
        """Tells type checkers that a key is given as one type and read back as another."""

        def __get__(self, instance: object, owner: type) -> Stored: ...

        def __set__(self, instance: object, value: Given) -> None: ...

else:

    class Converted:
        def __class_getitem__(cls, types: tuple[Any, Any]) -> Any:
            return types[1]


OptionalPath = Converted[str | Path | None, Path | None]


def default(value: object) -> Any:
    """The default of a `Converted` key, in a form that type checkers accept."""
    return value


class Spec(BaseModel):
    """Immutable, checked settings. A wrong or unknown key is an EvalkitError."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise EvalkitError(self._explain(error)) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # Pydantic gives a deferred class its signature on first use, which is too late for Jupyter's help.
        parameters = [_parameter(key, field) for key, field in cls.model_fields.items()]
        cls.__signature__ = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        # A misspelt key causes two errors, unknown and missing. The first is the more useful.
        problem = min(error.errors(), key=lambda candidate: candidate["type"] != "extra_forbidden")
        key = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            return cls._explain_unknown_key(key)
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            return f"{cls.__name__} needs the key '{key}'."
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{key or cls.__name__}: {message}."

    @classmethod
    def _explain_unknown_key(cls, key: str) -> str:
        return _unknown_key(key, cls.__name__, cls.model_fields)

    def __repr_args__(self) -> Any:
        return [(key, value) for key, value in super().__repr_args__() if key in self.model_fields_set]

    def describe(self) -> Description:
        """The settings that have a value, as plain JSON, for run.json."""
        settings = {key: getattr(self, key) for key in type(self).model_fields}
        return {key: _described(value) for key, value in settings.items() if value not in (None, {}, [])}

    def walk(self) -> Iterator["Spec"]:
        """This spec and all those inside it."""
        yield self
        for _, value in self:
            if isinstance(value, Spec):
                yield from value.walk()


def _parameter(key: str, field: FieldInfo) -> Parameter:
    kind = Parameter.POSITIONAL_OR_KEYWORD if field.kw_only is False else Parameter.KEYWORD_ONLY
    if field.is_required():
        return Parameter(key, kind, annotation=field.annotation)
    value = field.get_default(call_default_factory=True, validated_data={})
    return Parameter(key, kind, annotation=field.annotation, default=value)


def _described(value: Any) -> Any:
    if isinstance(value, Spec):
        return value.describe()
    if isinstance(value, dict):
        return {key: _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if callable(value):
        return import_name(value)
    return value.as_posix() if isinstance(value, Path) else value


def import_name(value: Any) -> str:
    """`package.module:name` of a function or class, or of the class of any other object."""
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def _unknown_key(key: str, owner: str, known: Iterable[str]) -> str:
    return f"unknown key '{key}' for {owner}. {suggest(key, known)}"


def suggests_keys(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a method whose arguments are suite keys: an unknown one gets the same message as in a suite file."""
    known = list(inspect.signature(method).parameters)[1:]
    owner = method.__qualname__.removesuffix(".__init__")

    @functools.wraps(method)
    def checked(*arguments: Arguments.args, **keys: Arguments.kwargs) -> Result:
        for key in keys:
            if key not in known:
                raise EvalkitError(_unknown_key(key, owner, known))
        return method(*arguments, **keys)

    return checked


def takes_keys_of(
    kind: Callable[Arguments, object],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, Arguments], Result]]:
    """Editors, type checkers and `help` show the keys of `kind` for the method, and any other key is refused."""

    def with_signature(method: Any) -> Any:
        own = inspect.signature(method)
        keys = inspect.signature(kind).parameters.values()
        method.__signature__ = own.replace(parameters=[own.parameters["self"], *keys])
        return suggests_keys(method)

    return with_signature
