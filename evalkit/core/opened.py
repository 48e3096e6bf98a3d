"""A cell that was taken out of an object, as the question is out of `{"question": "..."}`."""

from typing import Any


class Opened:
    """It is the question to a model, and still the object to code that asks for `case["input"]["question"]`."""

    whole: dict[str, Any]

    def __getitem__(self, key: Any) -> Any:
        return self.whole[key] if isinstance(key, str) else super().__getitem__(key)  # type: ignore[misc]

    def __eq__(self, other: object) -> bool:
        return self.whole == other if isinstance(other, dict) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        if name not in ("items", "keys", "values", "get"):
            raise AttributeError(name)
        return getattr(self.whole, name)


class _Text(Opened, str):
    __hash__ = str.__hash__


class _List(Opened, list[Any]):
    pass


def opened(member: Any, whole: Any) -> Any:
    """The member, which remembers the object that it came from if it is text or a list."""
    if not isinstance(whole, dict) or not isinstance(member, str | list):
        return member
    cell: Opened = _Text(member) if isinstance(member, str) else _List(member)
    cell.whole = whole
    return cell


def as_written(cell: Any) -> Any:
    """The object that the cell was taken out of; else the cell."""
    return cell.whole if isinstance(cell, Opened) else cell
