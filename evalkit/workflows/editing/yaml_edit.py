"""Setting one key of a YAML file, with its comments and layout left as they are."""

import json
import math
from collections.abc import Sequence
from typing import Any

import yaml

from evalkit.core.errors import EvalkitError
from evalkit.data.files.documents import parse_yaml


def with_key(text: str, parents: Sequence[str], key: str, value: Any) -> str | None:
    """The text with `key` set in the mapping that `parents` lead to.

    None where that cannot be done without changing anything else, as when an anchor shares the mapping.
    """
    mapping = yaml.compose(text, yaml.SafeLoader)
    for name in parents:
        mapping = _child(mapping, name)
    if not isinstance(mapping, yaml.MappingNode) or not mapping.value:
        return None
    wanted = _replaced(parse_yaml(text, "the suite"), [*parents, key], value)
    indent = " " * mapping.value[0][0].start_mark.column
    for spelling in _spellings(value, indent):
        edited = _spliced(text, mapping, key, spelling, indent)
        try:
            if parse_yaml(edited, "the suite") == wanted:
                return edited
        except EvalkitError:
            continue
    return None


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in pairs if name.value == key), None)


def _replaced(document: dict[Any, Any], path: Sequence[str], value: Any) -> dict[Any, Any]:
    key = next((name for name in document if str(name) == path[0]), path[0])
    return document | {key: _replaced(document[key], path[1:], value) if path[1:] else value}


def _spellings(value: Any, indent: str) -> list[str]:
    """Ways to write the value, the most readable first. Not each one fits every text and place."""
    spellings = []
    if isinstance(value, str) and "\n" in value:
        lines = [f"{indent}  {line}" if line else "" for line in value.removesuffix("\n").split("\n")]
        spellings.append("\n".join(["|" if value.endswith("\n") else "|-", *lines]))
    elif isinstance(value, str):
        spellings.append(value)
    in_a_list = yaml.safe_dump([value], default_flow_style=True, width=math.inf, allow_unicode=True, sort_keys=False)
    quoted = [json.dumps(value, ensure_ascii=False)] if isinstance(value, str) else []
    return [*spellings, *quoted, in_a_list.strip()[1:-1]]


def _spliced(text: str, mapping: yaml.MappingNode, key: str, spelling: str, indent: str) -> str:
    for name, value in mapping.value:
        if name.value == key:
            return f"{text[: name.end_mark.index]}: {spelling}{text[_end(text, value) :]}"
    end = _end(text, mapping.value[-1][1])
    if mapping.flow_style:
        return f"{text[:end]}, {key}: {spelling}{text[end:]}"
    rest_of_line, newline, below = text[end:].partition("\n")
    return f"{text[:end]}{rest_of_line}\n{indent}{key}: {spelling}{newline}{below}"


def _end(text: str, node: yaml.Node) -> int:
    """Where the node's own text ends. The parser's mark for a block also takes in the comments below it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(text, last[1] if isinstance(node, yaml.MappingNode) else last)
    return len(text[: node.end_mark.index].rstrip())
