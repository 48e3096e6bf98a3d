"""The cases, as the data that the page's list is drawn from, within a budget of bytes.

Tables are stored by column. A text is stored once, and cells hold its place in `texts`, or -1.
"""

import json
import math
from bisect import bisect_right
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.rechecks import cleared_breaks
from evalkit.analysis.moves import beyond_noise
from evalkit.analysis.slices import groups
from evalkit.core.text import clean, fold, to_text
from evalkit.core.transcript import Step
from evalkit.data.storage.answers import passages
from evalkit.report import chats
from evalkit.report.summary import Summary
from evalkit.report.thumbnails import thumbnails, without_base64

_MOST_SCORES = 250_000
_FAVOURED_CASES = 100  # When texts must be cut, the worst cases keep more of theirs.
_FAVOURED_WEIGHT = 30  # This many times more.
_MARK = 0xE000  # In a message, this character stands for the case's input, and the next ones for its passages.
_MOST_PASSAGES = 200
_SHARE_FOR_PICTURES = 0.6


def script_json(value: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return clean(text).replace("<", "\\u003c")


class _Texts:
    """Every distinct text of the page, each stored once."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self.favoured: set[int] = set()

    def add(self, text: Any, favoured: bool = False) -> int:
        if not isinstance(text, str):
            return -1
        place = self.places.setdefault(without_base64(text), len(self.places))
        if favoured:
            self.favoured.add(place)
        return place

    def column(self, cells: "pd.Series[Any]", favoured: NDArray[np.bool_]) -> list[int] | None:
        if cells.isna().all():
            return None
        return list(map(self.add, cells.tolist(), favoured.tolist()))

    def chats(self, cells: list[list[Step]], favoured: NDArray[np.bool_]) -> list[list[int]] | None:
        """Three numbers for each step: the places of its kind, its label and its text."""
        column: list[list[int]] = [[] for _ in cells]
        for places, chat, is_favoured in zip(column, cells, favoured, strict=True):
            for step in chat:
                places += [self.add(step.kind, True), self.add(step.label, True), self.add(step.text, is_favoured)]
        return column if any(column) else None

    def fit(self, budget: int) -> tuple[str, bool]:
        """The texts as JSON, the longest cut to one length. A cut text is [its start, its whole length]."""
        lengths = np.fromiter(map(len, self.places), float, len(self.places))
        weights = np.ones(len(lengths))
        weights[list(self.favoured)] = _FAVOURED_WEIGHT
        room = float(budget - 3 * len(lengths))
        while True:
            limit = _length_limit(lengths, weights, room)
            # A text that is barely over the limit is kept whole, because the mark of a cut takes room too.
            keep_whole = (lengths.sum() <= room) | (lengths <= weights * limit + 12)
            caps = np.where(keep_whole, lengths, weights * limit)
            texts = zip(self.places, caps.astype(int).tolist(), strict=True)
            encoded = script_json([text if len(text) <= cap else [text[:cap], len(text)] for text, cap in texts])
            size = len(encoded) if encoded.isascii() else len(encoded.encode())
            if size <= budget or not limit:
                return encoded, bool((caps < lengths).any())
            room = min(room, float(caps.sum())) * 0.97 * budget / size


def _length_limit(lengths: NDArray[np.float64], weights: NDArray[np.float64], room: float) -> int:
    """The largest limit at which the texts fit, each cut to its weight times the limit."""
    limits = range(1, int(lengths.max(initial=0)) + 1)
    return bisect_right(limits, room, key=lambda limit: np.minimum(lengths, weights * limit).sum())


def turns(messages: Any) -> list[tuple[str, str]]:
    """Stored messages as role and text."""
    return [
        (str(turn.get("role")), _content_text(turn["content"] if turn.keys() == {"role", "content"} else turn))
        for turn in (json.loads(messages) if isinstance(messages, str) else [])
    ]


def _content_text(content: Any) -> str:
    """Of several parts, a text is shown as text, and a case's file by its type."""
    if isinstance(content, list):
        return "\n".join(map(_content_text, content))
    if isinstance(content, dict) and content.get("type") == "attachment":
        return f"[file: {content.get('media_type')}]"
    is_text_part = isinstance(content, dict) and content.keys() == {"type", "text"}
    return without_base64(to_text(content["text"] if is_text_part else content))


def _messages(messages: Any, parts: list[Any], texts: _Texts, favoured: bool) -> list[int]:
    """Three numbers for each turn: its role, its text, and whether that text may hold marks.

    A mark replaces the case's input or a passage. Most messages are then the same, and are stored once.
    """
    encoded = []
    for role, text in turns(messages):
        markable = text.isascii() or not any(
            _MARK <= ord(character) <= _MARK + _MOST_PASSAGES for character in set(text)
        )
        replaceable = list(enumerate(parts)) if markable else []
        for index, part in reversed(replaceable):
            if isinstance(part, str) and len(part) > 8 and part in text and chr(_MARK + index) not in text:
                text = text.replace(part, chr(_MARK + index))
        encoded += [texts.add(role, True), texts.add(text, favoured), int(markable)]
    return encoded


def _worst_first(paired: Paired, scorer: str) -> "pd.Index[str]":
    """The case ids, worst first."""
    means = paired.means[scorer]
    change = means[paired.variants].min(axis=1) - means[paired.baseline] if paired.variants else means[paired.baseline]
    return change.reindex(paired.data["cases"]["case_id"]).sort_values(kind="stable").index


def _keys_as_positions(frame: pd.DataFrame, **names: "pd.Index[str]") -> pd.DataFrame:
    """Keep the rows whose keys are all in the given indexes, and replace each key with its position there."""
    places = {key: index.get_indexer(pd.Index(frame[key])) for key, index in names.items()}
    is_known: NDArray[np.bool_] = np.min(list(places.values()), axis=0) >= 0
    return frame[is_known].assign(**{key: positions[is_known] for key, positions in places.items()})


def _noise_marks(paired: Paired, scorer: str, variant: str, ids: "pd.Index[str]") -> str:
    """A letter for each case: r for a real change, n for noise, ? for unknown."""
    return "".join(beyond_noise(paired, scorer, variant).reindex(ids).map({True: "r", False: "n"}).fillna("?"))


def payload(paired: Paired, summary: Summary, budget: int) -> str:
    data, texts = paired.data, _Texts()
    order = _worst_first(paired, summary.scorer)
    listed = order[: max(1, len(order) * _MOST_SCORES // max(len(data["scores"]), 1))]
    cases = data["cases"][data["cases"]["case_id"].isin(listed)]
    ids, variants = pd.Index(cases["case_id"]), pd.Index(paired.all_variants)
    favoured = ids.isin(order[:_FAVOURED_CASES])
    outputs = _keys_as_positions(data["outputs"], case_id=ids, variant=variants)
    answer_chats = list(map(chats.answer_chat, outputs["transcript"], outputs["output"]))
    if any(answer_chats):  # A chat holds its answer's prompt, calls and text, so the page does not store those again.
        outputs.loc[list(map(bool, answer_chats)), ["messages", "tool_calls", "output"]] = None
    scores = _keys_as_positions(data["scores"], case_id=ids, variant=variants, scorer=pd.Index(list(paired.scales)))

    def table(frame: pd.DataFrame, keys: list[str], text_columns: list[str]) -> dict[str, Any]:
        favoured_rows = favoured[frame["case_id"].to_numpy()]
        columns: dict[str, Any] = {key: frame[key].tolist() for key in keys}
        return columns | {name: texts.column(frame[name], favoured_rows) for name in ("error", *text_columns)}

    page_data: dict[str, Any] = {
        "total": len(order),
        "has_answers": data.has_answers,
        "featured": summary.leader.variant,
        "featured_scorer": summary.scorer,
        "variants": variants.tolist(),
        "scorers": [{"name": name} | scale._asdict() for name, scale in paired.scales.items()],
        "cases": {"id": ids.tolist()},
        "groups": [
            {"name": name, "values": list(values.cat.categories), "codes": values.reindex(ids).cat.codes.tolist()}
            for name, values in groups(paired).items()
        ],
        "outputs": table(outputs, ["case_id", "variant", "repeat"], ["output", "tool_calls", "context"]),
        "scores": table(scores, ["case_id", "variant", "repeat", "scorer"], ["reason"]),
        "noisy": {},
        "cleared": {},
    }
    page_data["outputs"]["cut"] = np.flatnonzero(outputs["finish_reason"] == "length").tolist()
    page_data["scores"]["score"] = [None if math.isnan(score) else score for score in scores["score"].tolist()]
    for scorer_index, scorer in enumerate(paired.scales):
        for variant_index, variant in enumerate(paired.variants, 1):
            key = f"{scorer_index},{variant_index}"
            if cleared := cleared_breaks(summary.decision.rechecked, scorer, variant):
                page_data["cleared"][key] = cleared
            if scores["repeat"].any():
                page_data["noisy"][key] = _noise_marks(paired, scorer, variant, ids)
    standard = cases.reindex(columns=["input", "context", "expected"])
    contexts = [passages(cell) for cell in standard["context"].tolist()]
    input_chats = list(map(chats.input_chat, standard["input"]))
    # A conversation is listed under its first message.
    captions = [
        chats.opening_words(chat) if chat else text for chat, text in zip(input_chats, standard["input"], strict=True)
    ]
    page_data["cases"]["input"] = texts.column(pd.Series(captions), favoured)
    page_data["cases"]["expected"] = texts.column(standard["expected"], favoured)
    page_data["cases"]["chat"] = texts.chats(input_chats, favoured)
    page_data["outputs"]["chat"] = texts.chats(answer_chats, favoured[outputs["case_id"].to_numpy()])
    page_data["cases"]["context"] = [
        [texts.add(passage, favoured[case]) for passage in context] for case, context in enumerate(contexts)
    ]
    answer_columns = {variant.get("column") for variant in data.info.suite.variants.values()}
    others = [name for name in cases if name not in ("case_id", *standard, *answer_columns)]
    others = [name for name in others if not any(cases[name].equals(standard[role]) for role in standard)]
    if "files" in data.tables:  # Their names stand under the thumbnails.
        others = [name for name in others if fold(str(name)) != "files"]
    page_data["files"] = thumbnails(data, listed, int(budget * _SHARE_FOR_PICTURES))
    page_data["columns"] = [[name, texts.column(cases[name], favoured)] for name in others]
    parts = [[text, *context[:_MOST_PASSAGES]] for text, context in zip(captions, contexts, strict=True)]
    sent = zip(outputs["messages"].tolist(), outputs["case_id"].tolist(), strict=True)
    page_data["outputs"]["messages"] = [
        _messages(messages, parts[case], texts, favoured[case]) for messages, case in sent
    ]
    tables = script_json(page_data)
    fitted, cut = texts.fit(budget - len(tables.encode()))
    return f'{tables[:-1]},"cut":{json.dumps(cut)},"texts":{fitted}}}'
