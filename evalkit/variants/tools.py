"""A prompt's tools. Once bound, each is a schema; one that Python answers also has its function, under `run`."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from evalkit.core.errors import EvalkitError
from evalkit.core.text import shorten
from evalkit.models import Scope
from evalkit.scorers.json_schema import schema_fault

Tool = dict[str, Any]
ToolLike = Tool | str | Callable[..., Any]  # Text names a function, as package.module:name.


def bind_tool(tool: ToolLike, scope: Scope) -> Tool:
    """A function's signature and docstring give whatever the tool's own keys leave out."""
    keys = tool if isinstance(tool, dict) else {"run": tool}
    _check_schema(keys)
    if "run" not in keys:
        return keys
    function = scope.function(keys["run"])
    if "function" in keys:
        return keys | {"run": function}
    named = function.func if isinstance(function, functools.partial) else function
    schema = {"name": getattr(named, "__name__", type(named).__name__)}
    if schema["name"] == "<lambda>" and "name" not in keys:
        raise EvalkitError('a lambda has no name for the model to call. Use def, or {"name": ..., "run": the lambda}.')
    try:
        parameters = arguments_model(function).model_json_schema()
    except Exception as error:  # Reading annotations runs the user's code.
        cause = shorten(" ".join(str(error).split()), 200)
        raise EvalkitError(
            f"the signature of '{schema['name']}' gives no JSON Schema ({cause}). "
            "Annotate its parameters with types that JSON can hold."
        ) from None
    for part in (parameters, *parameters["properties"].values()):
        part.pop("title", None)
    if description := inspect.getdoc(named):
        schema["description"] = description
    return schema | {"parameters": parameters} | keys | {"run": function}


def _check_schema(tool: Tool) -> None:
    """A provider would refuse every request that holds a bad one."""
    schema = tool.get("function", tool)
    if tool.get("type", "function") != "function":
        return
    name = schema.get("name", "" if "run" not in tool else "function") if isinstance(schema, dict) else ""
    if not (isinstance(name, str) and re.fullmatch(r"[\w.:-]{1,128}", name, re.ASCII)):
        raise EvalkitError(f"a tool needs a name of letters, digits, _ and -, not '{shorten(str(name), 80)}'.")
    if (parameters := schema.get("parameters")) is None:
        return
    if fault := schema_fault(parameters):
        raise EvalkitError(f"{name}: parameters is {fault}.")
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise EvalkitError(f"{name}: parameters must be the JSON Schema of an object, with type: object.")


def _open_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """What a `partial` has filled in, such as a key or a connection, is not for the model to see or change."""
    filled = function.keywords if isinstance(function, functools.partial) else {}
    parameters = inspect.signature(function, eval_str=True).parameters
    return {name: parameter for name, parameter in parameters.items() if name not in filled}


def takes_case(function: Callable[..., Any]) -> bool:
    """Whether the parameter `case` is for evalkit to fill. With a type such as `int`, it is the model's."""
    parameter = _open_parameters(function).get("case")
    return parameter is not None and _can_hold_a_case(parameter.annotation)


def _can_hold_a_case(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if kind in (Union, UnionType):
        return any(map(_can_hold_a_case, get_args(annotation)))
    return kind in (inspect.Parameter.empty, Any) or (isinstance(kind, type) and issubclass(kind, Mapping))


def arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """Checks and converts the arguments that a model gives. Each field's alias is the parameter's name."""
    parameters = _open_parameters(function)
    if takes_case(function):
        del parameters["case"]
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters.values()):
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            default = ... if parameter.default is parameter.empty else parameter.default
            given = default if isinstance(default, FieldInfo) else Field(default)
            fields[f"argument_{index}"] = (Annotated[annotation, Field(alias=parameter.name)], given)
    takes_any_name = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    config = ConfigDict(extra="allow" if takes_any_name else "forbid", coerce_numbers_to_str=True)
    return create_model("Arguments", __config__=config, **fields)


def tool_definition(tool: Tool) -> Tool:
    """As it is sent. A tool may be given whole, or as just its function."""
    schema = {key: value for key, value in tool.items() if key != "run"}
    return schema if "type" in schema else {"type": "function", "function": schema}


def tool_schema(tool: Tool) -> Tool:
    """The part of a tool that has its name, description and parameters."""
    schema: Tool = tool.get("function", tool)
    return schema
