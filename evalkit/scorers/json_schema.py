"""Users' JSON Schemas: whether one is valid, and whether a value fits it. Their patterns run under a time limit."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

from evalkit.core.errors import Failure
from evalkit.core.text import shorten, to_json
from evalkit.scorers.timed_regex import search

Schema = dict[str, Any]
Keyword = Callable[..., Any]  # How jsonschema checks one keyword.


def schema_fault(schema: Any) -> str | None:
    """Why this is no JSON Schema."""
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema if isinstance(schema, dict) else {}).check_schema(schema)
    except jsonschema.SchemaError as error:
        return f"not a JSON Schema: at {error.json_path}, {shorten(error.message, 200)}"
    return None


def _checked(schema: Schema) -> Schema:
    if fault := schema_fault(schema):
        raise ValueError(fault)
    if re.search(r'"\$(ref|dynamicRef|recursiveRef)": "(?!#)', to_json(schema)):
        raise ValueError("a $ref must point inside the schema")
    return schema


JsonSchema = Annotated[Schema, AfterValidator(_checked)]


def misfit(value: Any, schema: Schema | None) -> str | None:
    """The first way in which `value` does not fit the schema."""
    if schema is None:
        return None
    import jsonschema

    # Following a $ref back to a schema that names its draft would switch to the plain validator.
    unnamed = {key: setting for key, setting in schema.items() if key != "$schema"}
    try:
        validator = _limited(jsonschema.validators.validator_for(schema))(unnamed)
        error = next(validator.iter_errors(value), None)
    except Failure:
        raise
    except Exception as fault:  # A $ref that leads nowhere, or round in a circle, shows only when it is followed.
        raise Failure("scorer_invalid", f"the JSON Schema cannot be applied: {shorten(str(fault), 200)}") from None
    return None if error is None else f"At {error.json_path}: {shorten(error.message, 200)}."


def _pattern(validator: Any, pattern: str, instance: Any, _schema: Schema) -> Iterator[Any]:
    from jsonschema import ValidationError

    if validator.is_type(instance, "string") and search(pattern, instance) is None:
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, schemas: dict[str, Schema], instance: Any, _: Schema) -> Iterator[Any]:
    for pattern, schema in schemas.items() if validator.is_type(instance, "object") else ():
        for name, value in instance.items():
            if search(pattern, name) is not None:
                yield from validator.descend(value, schema, path=name, schema_path=pattern)


def _with_patterns_resolved(keyword: Keyword) -> Keyword:
    """For a keyword about the remaining properties: name those that the patterns match, so that it runs none."""

    def resolved(validator: Any, setting: Any, instance: Any, schema: Schema) -> Any:
        if validator.is_type(instance, "object") and (patterns := schema.get("patternProperties")):
            matched = [name for name in instance if any(search(pattern, name) is not None for pattern in patterns)]
            schema = {key: value for key, value in schema.items() if key != "patternProperties"}
            schema["properties"] = dict.fromkeys(matched, True) | schema.get("properties", {})
        return keyword(validator, setting, instance, schema)

    return resolved


@functools.cache
def _limited(draft: Any) -> Any:
    import jsonschema

    keywords: dict[str, Keyword] = {"pattern": _pattern, "patternProperties": _pattern_properties}
    for name in draft.VALIDATORS.keys() & {"additionalProperties", "unevaluatedProperties"}:
        keywords[name] = _with_patterns_resolved(draft.VALIDATORS[name])
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
