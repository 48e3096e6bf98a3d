"""Cells as templates see them: each prints as its file spells it, and otherwise acts as its value."""

from collections.abc import Iterator
from typing import Any

from evalkit.core.case import texts
from evalkit.core.literals import Spelt, parse_collection
from evalkit.core.opened import Opened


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
        return self._like(other) == unwrapped(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._text)  # The keys of a JSON object are text, so `prices[size]` must look for that.

    def __lt__(self, other: Any) -> Any:
        return self._like(other) < unwrapped(other)

    def __le__(self, other: Any) -> Any:
        return self._like(other) <= unwrapped(other)

    def __gt__(self, other: Any) -> Any:
        return self._like(other) > unwrapped(other)

    def __ge__(self, other: Any) -> Any:
        return self._like(other) >= unwrapped(other)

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


def unwrapped(value: Any) -> Any:
    """The value with plain numbers and truth values in it, for writing as JSON."""
    if isinstance(value, _Scalar):
        return value._value
    if isinstance(value, dict):
        return {key: unwrapped(item) for key, item in value.items()}
    return [unwrapped(item) for item in value] if isinstance(value, list | tuple) else value
