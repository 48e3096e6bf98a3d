"""Whole files as text, and text as YAML or JSON, within limits."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from evalkit.core.errors import EvalkitError
from evalkit.core.literals import Spelt
from evalkit.core.text import notify, shorten

MAX_BYTES = 500_000_000
MAX_YAML_CHARACTERS = 20_000_000
MAX_DEPTH = 64
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep. Flatten it."
_VALUE_SIZE = 50  # Each YAML value counts as this many characters more than it has.
_MAX_ALIASED = 1_000_000 * _VALUE_SIZE
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_TAG = "tag:yaml.org,2002:"
_AFTER_A_SIGN = re.compile(r"\A(?:[\w-]+:|-)?\xa0")  # YAML takes a no-break space there for part of the text.
_JSON_SPACE = re.compile(r"[\s\ufeff]*")


def check_file(path: Path) -> None:
    try:
        size = path.stat().st_size
    except (OSError, ValueError) as error:
        raise EvalkitError(f"cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if not path.is_file():
        raise EvalkitError(f"cannot read {path}: it is not a file.")
    if size > MAX_BYTES:
        raise EvalkitError(f"{path} has {size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB. Split it.")


def read_text(path: Path) -> str:
    from charset_normalizer import from_path

    check_file(path)
    try:
        # Accept any text that decodes. Otherwise odd but valid UTF-8 could be taken for a code page.
        valid = from_path(path, 1, 1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    except OSError as error:
        raise EvalkitError(f"cannot read {path}: {error.strerror}.") from None
    decoded = min(valid, key=lambda match: match.encoding == "cp1252", default=None)
    if decoded is None:
        raise EvalkitError(f"{path} is not text in a known encoding. Save it as UTF-8, or give it its right ending.")
    if decoded.encoding == "cp1252":
        notify(f"Warning: {path} is not UTF-8, and was read as Windows-1252. If letters look wrong, save it as UTF-8.")
    return str(decoded).lstrip("\ufeff")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Only what JSON would take for a number or a truth value is one: `no`, `0042` and `12:30` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "checked"):  # Merging adds keys that may repeat, and comes back to a node.
            node.checked = True  # type: ignore[attr-defined]
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                    if key.value in seen:
                        raise yaml.MarkedYAMLError(None, None, f"the key '{key.value}' is given twice", key.start_mark)
                    seen.add(key.value)
        super().flatten_mapping(node)


class _SpeltLoader(_Loader):
    pass


for _kind, _pattern in {
    "null": "~|null|Null|NULL|",
    "merge": "<<",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]{0,99})",
    "float": r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[1-9][eE]-[0-9]+)",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
for _kind in ("bool", "int", "float"):
    _SpeltLoader.add_constructor(_TAG + _kind, lambda _, node: Spelt(node.value))


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, name: str, spelt: bool = False) -> Any:
    """`name` is for messages. With `spelt`, numbers and truth values come as `Spelt`."""
    if len(text) > MAX_YAML_CHARACTERS:
        raise EvalkitError(f"{name} is over the {MAX_YAML_CHARACTERS / 1e6:.0f} MB limit for YAML. Use JSON Lines.")
    try:
        _check_shape(text)
        return yaml.load(text, _SpeltLoader if spelt else _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        number = mark.line if mark else 0
        line = "".join(text.splitlines()[number : number + 1])
        cause = ", ".join(filter(None, [error.context, error.problem])).rstrip(".")
        raise EvalkitError(f"{name}, line {number + 1}: not valid YAML: {cause}.{_yaml_cure(line)}") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:  # The last three come of explicit tags.
        raise EvalkitError(f"{name} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _yaml_cure(line: str) -> str:
    for pattern, cure in {
        r"^\s*```": "Remove the code fence.",
        r"^ *\t": "Indent with spaces, not tabs.",
        "\xa0": "The line has a no-break space: retype it.",
        r"[:-] +\{\{|: .*: ": "Put quotes around a value that starts with {{ or holds a colon.",
    }.items():
        if re.search(pattern, line[:1000]):
            return f" {cure}"
    return ""


def _check_shape(text: str) -> None:
    """Refuse deep nesting and aliases that multiply, from the parser's events, before anything is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = aliased = 0
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = size = _VALUE_SIZE + len(event.value)
            total += size
            if _AFTER_A_SIGN.search(event.value) and not event.style:
                problem = "a no-break space follows a colon, a comma or a dash"
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += _VALUE_SIZE
            problem = TOO_DEEP if len(opened) > MAX_DEPTH else None
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
            if any(anchor == event.anchor for anchor, _ in opened):
                problem = f"the alias *{event.anchor} is inside what it stands for"
            elif aliased > _MAX_ALIASED:
                problem = "its aliases expand past the limit of a million values or 50 MB"
        if problem:
            raise yaml.MarkedYAMLError(None, None, problem, event.start_mark)  # type: ignore[arg-type]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key '{key}' is given twice")
        members[key] = value
    return members


def json_values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each of the JSON values that follow one another in `text`, with its line. Decimals come as `Spelt`."""
    decoder = json.JSONDecoder(parse_float=Spelt, object_pairs_hook=_unique)
    line, counted, end = 1, 0, 0
    while (start := _JSON_SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = shorten(text[error.pos : error.pos + 40].partition("\n")[0], 30)
            begun = f", in the value that starts on line {line}" if error.lineno != line else ""
            cure = {"/": "JSON has no comments.", "#": "JSON has no comments.", "'": "JSON needs double quotes."}
            if text[start : error.pos].rstrip().endswith(","):
                cure["]"] = cure["}"] = "Remove the comma after the last item."
            raise EvalkitError(
                f"{name}, line {error.lineno}: not valid JSON ({error.msg.removesuffix(' at')} at "
                f"{repr(near) if near else 'the end of the line'}{begun}). {cure.get(near[:1], '')}".rstrip()
            ) from None
        except RecursionError:
            raise EvalkitError(f"{name}, line {line}: {TOO_DEEP}") from None
        except ValueError as error:
            raise EvalkitError(f"{name}, line {line}: {error}.") from None
        yield line, value
