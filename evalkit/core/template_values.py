"""Cells as templates see them: each prints as its file spells it, and otherwise acts as its value."""

import functools
import inspect
import json
from collections.abc import Iterator
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.filters import do_truncate
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from evalkit.core.case import texts
from evalkit.core.literals import Spelt, parse_collection
from evalkit.core.opened import Opened, as_written
from evalkit.core.template_limits import LimitedEnvironment
from evalkit.core.text import to_json, to_text


class _Passages(list[str]):
    """A context of several passages: a loop sees each one, and printing it joins them."""

    def __str__(self) -> str:
        return "\n\n".join(self)


class _Passage(str):
    """A plain context: a loop over it sees one passage, not its letters."""

    def __iter__(self) -> Iterator[str]:
        yield str(self)


class _Scalar:
    """A number or a truth value. It still works as text, as in `"No. " + order` or `member == "true"`."""

    _text: str
    _value: Any

    def __str__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> Any:
        return self._like(other) == _unwrapped(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._text)  # The keys of a JSON object are text, so `prices[size]` must look for that.

    def __lt__(self, other: Any) -> Any:
        return self._like(other) < _unwrapped(other)

    def __le__(self, other: Any) -> Any:
        return self._like(other) <= _unwrapped(other)

    def __gt__(self, other: Any) -> Any:
        return self._like(other) > _unwrapped(other)

    def __ge__(self, other: Any) -> Any:
        return self._like(other) >= _unwrapped(other)

    def __add__(self, other: Any) -> Any:
        return self._like(other) + other

    def __radd__(self, other: Any) -> Any:
        return other + self._like(other)

    def __len__(self) -> int:
        return len(self._text)

    def __getitem__(self, index: Any) -> str:
        return self._text[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._text, name)

    def _like(self, other: object) -> Any:
        return self._text if isinstance(other, str) else self._value


class _Integer(_Scalar, int):
    pass


class _Decimal(_Scalar, float):
    pass


class _Collection(str):
    """Text that spells a list or an object, as a CSV cell must. Loops, `length` and indexes see its items."""

    _items: Any

    def __iter__(self) -> Iterator[Any]:
        yield from self._items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, key: Any) -> Any:
        cuts_text = isinstance(key, slice) and isinstance(self._items, dict)
        return str(self)[key] if cuts_text else self._items[key]

    def __contains__(self, item: Any) -> bool:
        return item in (self._items if isinstance(self._items, list) else str(self))

    def __getattr__(self, name: str) -> Any:
        if name not in ("items", "keys", "values", "get"):
            raise AttributeError(name)
        return getattr(self._items, name)


def for_template(name: str, cell: Any) -> Any:
    if cell is None:
        return _Absent(name=name)
    if name == "context":
        return _Passage(cell) if isinstance(cell, str) else _Passages(texts(cell))
    if isinstance(cell, Spelt):
        value = cell.value()
        scalar = _Decimal(value) if isinstance(value, float) else _Integer(value)
        scalar._text, scalar._value = str(cell), value
        return scalar
    if isinstance(cell, str) and not isinstance(cell, Opened) and (items := parse_collection(cell)) is not None:
        collection = _Collection(cell)
        collection._items = items
        return collection
    return cell


def _unwrapped(value: Any) -> Any:
    """The value with plain numbers and truth values in it, for writing as JSON."""
    if isinstance(value, _Scalar):
        return value._value
    if isinstance(value, dict):
        return {key: _unwrapped(item) for key, item in value.items()}
    return [_unwrapped(item) for item in value] if isinstance(value, list | tuple) else value


class MissingVariable(jinja2.UndefinedError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class _Undefined(jinja2.StrictUndefined):
    """Fails with an error that holds the name, where a whole variable is missing and not a part of one."""

    __slots__ = ()

    def __init__(self, hint: str | None = None, obj: Any = missing, name: str | None = None, **options: Any) -> None:
        if hint is None and obj is missing and name is not None:
            options["exc"] = functools.partial(MissingVariable, name)
        super().__init__(hint, obj, name, **options)


class _Absent(_Undefined):
    """A cell that this row lacks: `{% if %}` may test it, and printing it is an error."""

    __slots__ = ()

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


class KeysFirst(NodeTransformer):
    """Makes `order.items` the key of that name. Only `order.items()` is the method."""

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        key = nodes.Const(node.attr, lineno=node.lineno)
        return nodes.Getitem(self.visit(node.node), key, node.ctx, lineno=node.lineno)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        callee = node.node
        self.generic_visit(node)
        if isinstance(callee, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            node.node = nodes.Getattr(node.node.node, callee.attr, callee.ctx, lineno=callee.lineno)
        return node


def _printed(value: Any) -> Any:
    if inspect.isroutine(value):
        raise ValueError(f"there is no key '{value.__name__}' to print")
    if isinstance(value, Opened):
        return to_text(value)
    return _dump(value) if type(value) in (list, dict) else value


def _dump(value: Any, indent: int | None = None) -> str:
    return to_json(None if isinstance(value, _Absent) else _unwrapped(as_written(value)), indent)


ENVIRONMENT = LimitedEnvironment(undefined=_Undefined, finalize=_printed)
ENVIRONMENT.filters["load"] = lambda cell: json.loads(str(cell)) if isinstance(cell, str) else cell
ENVIRONMENT.filters["tojson"] = ENVIRONMENT.filters["dump"] = _dump
ENVIRONMENT.filters["truncate"] = lambda cell, *limits, **keys: do_truncate(ENVIRONMENT, str(cell), *limits, **keys)
ENVIRONMENT.tests["none"] = lambda value: value is None or isinstance(value, _Absent)
ENVIRONMENT.tests["true"] = lambda value: _unwrapped(value) is True
ENVIRONMENT.tests["false"] = lambda value: _unwrapped(value) is False
ENVIRONMENT.tests["boolean"] = lambda value: isinstance(_unwrapped(value), bool)
