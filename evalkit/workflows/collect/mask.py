"""Replaces the secrets and personal numbers of a conversation with placeholders."""

import re
from collections import Counter
from typing import Any

from evalkit.core.text import digest, to_json
from evalkit.data.nested import structured
from evalkit.workflows.collect.conversation import Turn, first_of
from evalkit.workflows.collect.private_values import (
    Found,
    Kind,
    is_order_number,
    kind_asked_for,
    kind_of_field,
    private_values,
)

PLACEHOLDER = re.compile(r"\[(email|phone|card|id|ip|key|password|birth)-[0-9a-f]{1,5}\]")
_WORDS = {
    "key": "keys and tokens",
    "password": "passwords and codes",
    "email": "e-mail addresses",
    "phone": "phone numbers",
    "card": "card numbers",
    "id": "identity and account numbers",
    "ip": "IP addresses",
    "birth": "dates of birth",
}
_GUESSABLE = 20  # A shorter secret could be found by trying guesses against its hash, so it is numbered instead.
_SHORTEST_ECHO = 6  # A shorter value may stand elsewhere by chance.
_LAST_DIGITS = 4  # So many of a number are often shown on purpose.
_BARE_CODE = re.compile(r"(?=\S*\d)\S{4,64}")
_FILE = re.compile(r"data:[\w.+/-]+;base64,[\w+/=]*")


class Masker:
    """The same value gets the same placeholder, however it is spaced."""

    def __init__(self) -> None:
        self._numbered: dict[str, int] = {}
        self._seen: dict[str, Kind] = {}  # The values of the conversation in hand.
        self._echoes: re.Pattern[str] | None = None

    def conversation(self, turns: list[Turn]) -> list[Turn]:
        """A value that a name gave away in one place, as a password is, is also masked where it stands bare."""
        self._seen, self._echoes = {}, None
        before = [Turn("system"), *turns]
        masked = list(map(self._turn, turns, before))
        values = sorted((value for value in self._seen if len(value) >= _SHORTEST_ECHO), key=len, reverse=True)
        if not values:
            return masked
        self._echoes = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, values))})(?!\w)", re.ASCII)
        return list(map(self._turn, turns, before))

    def _turn(self, turn: Turn, before: Turn) -> Turn:
        """A bare code is known by the question before it."""
        is_bare = turn.role == "user" and isinstance(turn.content, str) and _BARE_CODE.fullmatch(turn.content.strip())
        kind = kind_asked_for(before.words) if is_bare and before.role == "assistant" else None
        calls = tuple(call._replace(arguments=self._value(call.arguments)) for call in turn.calls)
        return turn._replace(content=self._value(turn.content, kind), calls=calls, name=self.text(turn.name))

    def text(self, text: str) -> str:
        echoes = self._echoes.finditer(text) if self._echoes else ()
        pieces, end = [], 0
        for value in private_values(text, [Found(*echo.span(), self._seen[echo[0]]) for echo in echoes]):
            pieces += [text[end : value.start], self._placeholder(value.kind, text[value.start : value.end])]
            end = value.end
        return "".join(pieces) + text[end:]

    def _value(self, value: Any, kind: Kind | None = None) -> Any:
        """`kind` is what the name of a field above the value says that it is. JSON stays valid, and images whole."""
        if isinstance(value, dict):
            if value.get("type") == "input_audio":
                return value
            return {self.text(key): self._member(value, key, kind) for key in value}
        if isinstance(value, list):
            return [self._value(item, kind) for item in value]
        text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        is_figure = isinstance(value, bool) or (isinstance(value, float) and kind is None)
        if value is None or is_figure or _FILE.fullmatch(text) or PLACEHOLDER.fullmatch(text):
            return value
        if (parsed := structured(value)) is not value:
            masked = self._value(parsed, kind)
            return value if masked == parsed else to_json(masked)
        masked = self.text(text)
        rest = PLACEHOLDER.sub("", masked).removeprefix("Bearer").strip()
        is_bare_number = text.isdigit() and len(text) > _LAST_DIGITS
        if kind and (rest if kind == "key" else is_bare_number or sum(map(str.isdigit, rest)) > _LAST_DIGITS):
            return self._placeholder(kind, text)
        return value if masked == text else masked

    def _member(self, fields: dict[str, Any], key: str, kind: Kind | None) -> Any:
        # A form or a list of headers has pairs, such as {"name": "password", "value": "..."}.
        name = str(first_of(fields, "name", "key", "field")) if key == "value" else key
        cell = fields[key]
        text = str(cell) if isinstance(cell, str | int) else ""
        if is_order_number(name, text):
            return cell
        inherited = kind if kind == "key" or key == "number" else None  # A card's object also holds its brand.
        return self._value(cell, kind_of_field(name, text) or inherited)

    def _placeholder(self, kind: Kind, value: str) -> str:
        """The hash is short, so that many values share it and it does not give the value away."""
        self._seen.setdefault(value, kind)
        if kind == "birth" or (kind == "key" and len(value) < _GUESSABLE):
            number = self._numbered.setdefault(value, len(self._numbered) + 1)
            return f"[{'password' if kind == 'key' else kind}-{number}]"
        if kind == "email":
            value = re.sub(r" ?[\[(]at[\])] ?|%40|＠| @ ", "@", re.sub(r" ?[\[(]dot[\])] ?", ".", value))
            value = value.replace("\\", "").lower()  # Markdown escapes an underscore.
        elif kind in ("phone", "card", "id"):
            value = "".join(str(int(sign)) if sign.isdecimal() else sign for sign in re.sub(r"\W", "", value).upper())
        return f"[{kind}-{digest(value[-9:] if kind == 'phone' else value)[:5]}]"  # Without a country code.


def what_was_masked(cases: Any) -> str:
    counts = Counter(kind for _, kind in {(match[0], match[1]) for match in PLACEHOLDER.finditer(to_json(cases))})
    kinds = ", ".join(f"{words} ({counts[kind]:,})" for kind, words in _WORDS.items() if counts[kind])
    return f"Masked {kinds}." if kinds else "Masked nothing: no secret or personal number was found."
