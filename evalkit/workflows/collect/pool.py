"""Reads logs of any length into a bounded pool of different requests, and counts what it could not use."""

import pickle
import random
import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import fold, nfc, notify
from evalkit.workflows.collect import exchanges
from evalkit.workflows.collect.conversation import Turn
from evalkit.workflows.collect.mask import PLACEHOLDER
from evalkit.workflows.collect.records import NumberedRecords, Unusable
from evalkit.workflows.collect.traces import outermost
from evalkit.workflows.collect.turns import gist, reply_points

_MOST_CHARACTERS = 100_000_000  # Of the conversations in the pool.
_THINNING = 0.7
_NO_USER = "has no whole message with the role user"
_THIN = 0.05  # Under this rate, only the sample is looked at, and an unusable line in it stands for many.
_FIRST_RECORDS = 100  # These show which column holds the text.
_INCIDENTAL = re.compile(rf"(?a){PLACEHOLDER.pattern}|(?<![\w.+-])[\w.+-]++@[\w.-]+|[0-9]+")
_PUNCTUATION = re.compile(r"(?:[ \t\r!-/:-@\[-`{-~\xa0¡¿‘-‟…、。！，？]|0\b)+")


def plain_form(text: str) -> str:
    """What is left of a request without its letter case, punctuation, numbers and e-mail addresses."""
    return _PUNCTUATION.sub(" ", _INCIDENTAL.sub("0", nfc(text).casefold())).strip() or text.strip()


@dataclass(slots=True)
class Candidate:
    conversation: bytes  # Pickled, which takes far less memory than its objects.
    point: int
    has_reply: bool
    count: int = 1

    def turns(self) -> list[Turn]:
        turns: list[Turn] = pickle.loads(self.conversation)
        return turns


class Pool:
    """Holds every different request until it is full. Then it holds an ever thinner random sample of the lines."""

    def __init__(self, capacity: int, each_turn: bool, column: str | None) -> None:
        self.candidates: dict[str, Candidate] = {}  # By plain form.
        self.rate = 1.0  # The share of the lines that the counts are of.
        self.lines = 0
        self.unusable: Counter[str] = Counter()  # By cause.
        self.first_places: dict[str, str] = {}  # By cause.
        self.unknown_roles: Counter[str] = Counter()
        self.had_system_messages = False
        self.had_earlier_turns = False
        self._capacity = capacity
        self._each_turn = each_turn
        self._column = column
        self._characters = 0
        self._random = random.Random(0).random
        self._dice = np.random.default_rng(0)

    def read(self, place: str, records: NumberedRecords) -> None:
        records = outermost(records)
        first = list(islice(records, _FIRST_RECORDS))
        column = self._text_column(place, [record for _, record in first if isinstance(record, dict)])
        for number, record in chain(first, records):
            self.lines += 1
            if isinstance(record, Unusable):
                self._skip(record.cause, place, number)
                continue
            is_drawn, is_thin = self._random() < self.rate, self.rate < _THIN
            if is_thin and not is_drawn:
                continue
            lines = round(1 / self.rate) if is_thin else 1
            is_object = isinstance(record, dict)
            if is_object and "call_type" in record and exchanges.is_other_call(record):
                self._skip("is a call for something other than chat", place, number, lines)
                continue
            request = exchanges.request_in(exchanges.column_named(record, column) if column and is_object else record)
            if not request:
                self._skip(_NO_USER if "role" in str(record) else "holds no request", place, number, lines)
            elif is_drawn and not self._add(request, record):
                self._skip(_NO_USER, place, number, round(1 / self.rate))

    def _text_column(self, place: str, records: list[dict[str, Any]]) -> str | None:
        """None if the records keep their requests under the usual names."""
        log = place.rpartition(", ")[0] or "the log"
        names = list(dict.fromkeys(str(name) for record in records for name in record))
        if self._column is not None:
            if records and fold(self._column) not in map(fold, names):
                raise EvalkitError(f"{log} has no column '{self._column}'. {suggest(self._column, names)}")
            return self._column
        if not records or exchanges.request_keys(tuple(names)):
            return None
        column = exchanges.text_column(records)
        if column is None:
            raise EvalkitError(
                f"{log} has no column that reads like requests. Name it with --column. Found: {', '.join(names[:30])}."
            )
        notify(f"Note: the requests of {log} are taken from its column '{column}'. --column names another.")
        return column

    def _skip(self, cause: str, place: str, number: int, lines: int = 1) -> None:
        if cause not in self.unusable:
            self.first_places[cause] = f"{place} {number}"
        self.unusable[cause] += lines

    def _add(self, request: exchanges.Request, record: Any) -> bool:
        """False if it turns out to hold no request."""
        if isinstance(request, str) and (known := self.candidates.get(plain_form(request))) and known.has_reply:
            known.count += 1
            return True
        logged = exchanges.conversation_of(request, exchanges.reply_in(record))
        turns = [turn for turn in logged if turn.role not in ("system", "unknown")]
        self.unknown_roles.update(turn.name for turn in logged if turn.role == "unknown")
        self.had_system_messages |= any(turn.role == "system" for turn in logged)
        self.had_earlier_turns |= len(turns) > 2
        conversation = b""  # Written once, and shared by the candidates that it gives.
        points = reply_points(turns, self._each_turn)
        for point in points:
            key, has_reply = plain_form(gist(turns, point)), point < len(turns)
            known = self.candidates.get(key)
            if known is None or (has_reply and not known.has_reply):
                if not conversation:
                    conversation = pickle.dumps(turns)
                    self._characters += len(conversation)
                self.candidates[key] = Candidate(conversation, point, has_reply, known.count + 1 if known else 1)
            else:
                known.count += 1
        while len(self.candidates) > self._capacity or self._characters > _MOST_CHARACTERS:
            self._thin()
        return bool(points)

    def _thin(self) -> None:
        """Each line that has been counted stays with the same chance, so the pool is still a fair sample."""
        self.rate *= _THINNING
        counts = self._dice.binomial([candidate.count for candidate in self.candidates.values()], _THINNING)
        for (key, candidate), count in zip(list(self.candidates.items()), counts.tolist(), strict=True):
            candidate.count = count
            if not count:
                del self.candidates[key]
        self._characters = sum(map(len, {candidate.conversation for candidate in self.candidates.values()}))
