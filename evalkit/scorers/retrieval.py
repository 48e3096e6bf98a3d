"""Did the variant retrieve the passages that the case needs?"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from evalkit.core.answer import Answer
from evalkit.core.case import require, texts
from evalkit.core.errors import Failure
from evalkit.core.text import fold, nfc, plural, some, to_text
from evalkit.data.nested import split_at_bars, structured
from evalkit.models.ask import as_case
from evalkit.scorers.scorer import Score, Scorer, as_answer

_COLUMN = "expected_context"
_ID_KEYS = ("id", "doc_id", "document_id", "chunk_id", "passage_id")
_TEXT_KEYS = ("text", "content", "page_content")
_SHORTEST_QUOTE = 30  # A shorter text may be an id, and `doc-1` must not be found inside `doc-12`.


class Retrieval(Scorer):
    """Compares the first `k` passages that a variant returned, or their ids, with the case's `expected_context`.

    The score is recall. `NAME.precision`, `NAME.mrr` and `NAME.ndcg` stand beside it. In a conversation, the first `k`
    of every turn count. The case's own `context` stands in for a logged answer only.
    """

    kind: ClassVar[str] = "retrieval"
    k: int | None = Field(default=None, ge=1)

    def part_names(self) -> list[str]:
        return ["", "precision", "mrr", "ndcg"]

    def columns_read(self) -> list[str]:
        return [*super().columns_read(), _COLUMN]

    def score(self, case: Mapping[str, Any], answer: Answer | str) -> dict[str, Score] | None:
        case, answer = as_case(case), as_answer(answer)
        if _COLUMN not in map(fold, case):
            require(case, _COLUMN)
        wanted = {_plain(text): text for text in texts(split_at_bars(structured(case[_COLUMN]))) if text.strip()}
        if not wanted:
            return None
        context = case["context"] if answer.context is None and answer.is_logged else answer.context
        if context is None:
            raise Failure("no_context", "the variant returned no `context`; return [] where it retrieves nothing")
        turns = answer.context_by_turn or [texts(structured(context))]
        retrieved = [(rank, passage) for turn in turns for rank, passage in enumerate(turn[: self.k], 1)]
        missing, ranks = dict(wanted), []  # A passage that brings nothing new is no hit.
        for rank, passage in sorted(retrieved):
            if found := [key for key, text in missing.items() if _is_match(text, passage)]:
                ranks.append(rank)
                missing = {key: text for key, text in missing.items() if key not in found}
        hits = len(wanted) - len(missing)
        reason = f"Found {hits} of {len(wanted)} among {plural(len(retrieved), 'passage')}."
        if missing:
            reason += f" Missing: {some(list(missing.values()), 3)}."
        places = self.k * len(turns) if self.k else len(retrieved)
        best_ranks = [rank for rank in range(1, (self.k or len(wanted)) + 1) for _ in turns][: len(wanted)]
        return {
            "": Score(hits / len(wanted), reason),
            "precision": Score(len(ranks) / max(places, 1)),
            "mrr": Score(1 / ranks[0] if ranks else 0.0),
            "ndcg": Score(sum(map(_gain, ranks)) / sum(map(_gain, best_ranks))),
        }


def _gain(rank: int) -> float:
    return 1 / math.log2(rank + 1)


def _plain(text: str) -> str:
    return " ".join(nfc(text).casefold().split())


def _names(passage: str) -> list[str]:
    """What a passage is known by: its text or, where it is an object, its id and its text."""
    members = structured(passage)
    if not isinstance(members, dict):
        return [_plain(passage)]
    named = [value for key, value in members.items() if key in (*_ID_KEYS, *_TEXT_KEYS) and value is not None]
    return [_plain(to_text(value)) for value in named or [passage]]


def _is_match(wanted: str, passage: str) -> bool:
    """The same id or text, or a passage that holds the wanted text."""
    return any(
        name == other or (len(name) >= _SHORTEST_QUOTE and name in other)
        for name in _names(wanted)
        for other in _names(passage)
    )
