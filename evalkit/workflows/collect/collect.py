"""`collect`: a varied set of cases from logs."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evalkit.core.case import Case, conversation
from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, plural, some, to_json
from evalkit.data.case_file import CaseFile, with_ids
from evalkit.data.files import Cells
from evalkit.workflows.collect.choose import kinds_of
from evalkit.workflows.collect.conversation import Turn
from evalkit.workflows.collect.exchanges import CUT_SHORT, conversation_of
from evalkit.workflows.collect.mask import Masker, what_was_masked
from evalkit.workflows.collect.pool import Pool, plain_form
from evalkit.workflows.collect.records import sources
from evalkit.workflows.collect.turns import case_at, gist

_POOL = 5000  # Different requests. Grouping them takes about as long as parsing a million short lines.
_MOST_CASES = 10_000
_ALWAYS = ["case_id", "input", "logged_output", "count"]


def collect(
    logs: Any,
    size: int = 50,
    *,
    each_turn: bool = False,
    mask: bool = True,
    column: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Cases that cover the kinds of request in logs, rare ones too. It calls no model.

    Each has `input`, `logged_output`, and `count`, the number of logged requests that it stands for.

    Args:
        logs: A path or a list of paths, a DataFrame, or the records themselves.
        size: The most cases to pick.
        each_turn: Take every point where the assistant spoke in a conversation, with the `tool_results` after it.
        mask: Replace secrets, e-mail addresses and personal numbers. Names and postal addresses are not found.
        column: The column that holds the requests, where it has no usual name.
        out: A dataset file to write or add to. Kinds of request that it already covers are skipped.
    """
    if not 1 <= size <= _MOST_CASES:
        raise EvalkitError(f"size must be from 1 to {_MOST_CASES:,}.")
    file = None if out is None else CaseFile(Path(out))
    if file and file.cases and not any(case["input"] for case in file.cases):
        raise EvalkitError(f"{out} has no input column to add requests to. Name one `input`, or write to a new file.")
    pool = Pool(max(_POOL, 2 * size), each_turn, column)
    for place, records in sources(logs):
        pool.read(place, records)
    if not pool.candidates:
        raise EvalkitError(f"there is no request in the logs. {_unusable(pool) or 'They are empty.'}")
    candidates = list(pool.candidates.values())
    texts = [_comparable(candidate.turns(), candidate.point) for candidate in candidates]
    existing = [_existing_text(case) for case in file.cases if case["input"]] if file else []
    kinds = kinds_of(texts, [candidate.count for candidate in candidates], existing, size)
    cases = []
    left_out: Counter[str] = Counter()
    masker = Masker()
    prepared: dict[bytes, list[Turn]] = {}  # A conversation may give many cases, and is masked once.
    for kind, count in zip(kinds, _counts([kind.requests for kind in kinds], pool, each_turn), strict=True):
        if kind.covered:
            continue
        pick = candidates[kind.pick]
        if pick.conversation not in prepared:
            prepared[pick.conversation] = masker.conversation(pick.turns()) if mask else pick.turns()
        case, lacks = case_at(prepared[pick.conversation], pick.point)
        left_out += lacks
        if case["input"]:
            cases.append(case | {"count": count})
    columns = _ALWAYS + [name for name in ("logged_tool_calls", "tool_results") if any(case[name] for case in cases)]
    cases = [{name: case[name] for name in columns} for case in with_ids(cases)]
    if file is not None:
        file.add(cases)
    _tell(pool, cases, sum(kind.covered for kind in kinds), left_out, each_turn, mask)
    return pd.DataFrame(cases, columns=columns)


def _comparable(turns: list[Turn], point: int) -> str:
    """The same for a logged request and for the masked case that was made of it."""
    return plain_form(Masker().text(gist(turns, point)))


def _existing_text(case: Case) -> str:
    logged = conversation_of(conversation(case) or str(case["input"]), None)
    turns = [turn for turn in logged if turn.role != "system"] or logged or [Turn("user")]
    return _comparable(turns, len(turns))


def _counts(sampled: list[int], pool: Pool, each_turn: bool) -> list[int]:
    """Counts in a sample are scaled up, and rounded so that they add up to the whole."""
    if pool.rate == 1:
        return sampled
    total = sum(sampled) / pool.rate if each_turn else pool.lines - pool.unusable.total()
    edges = np.rint(np.cumsum([0, *sampled]) * total / sum(sampled))
    return [int(count) for count in np.diff(edges)]


def _unusable(pool: Pool) -> str:
    causes = [f"{count:,} like {pool.first_places[cause]}, which {cause}" for cause, count in pool.unusable.items()]
    return f"{plural(pool.unusable.total(), 'line')} could not be used: {'; '.join(causes)}." if causes else ""


def _tell(pool: Pool, cases: list[Cells], skipped: int, left_out: Counter[str], each_turn: bool, masked: bool) -> None:
    lines = [f"Collected {plural(len(cases), 'case')} from {plural(pool.lines, 'line')}.", _unusable(pool)]
    if skipped:
        lines.append(f"Skipped {plural(skipped, 'kind')} of request that the file already covers.")
    if pool.rate < 1:
        lines.append(
            f"They were picked from a random {pool.rate * 100:.2g}% of the lines, so the counts are estimates."
        )
    if cut := [case["case_id"] for case in cases if CUT_SHORT in to_json(case)]:
        lines.append(f"Warning: LiteLLM cut text out of {some(cut)} when it logged them. Look for '{CUT_SHORT}'.")
    if left_out:
        lacks = "; ".join(f"{what} ({count:,})" for what, count in left_out.items())
        lines.append(f"Warning: so that an API accepts the cases, these were left out of them: {lacks}.")
    if roles := pool.unknown_roles:
        lines.append(
            f"Warning: left out {plural(roles.total(), 'message')} with an unknown role: "
            f"{some(list(map(repr, roles)))}. To keep one, name its role user, assistant or tool."
        )
    if pool.had_system_messages:
        lines.append("System messages were left out, as a suite sends its own prompt.")
    if pool.had_earlier_turns and not each_turn:
        lines.append("A conversation gave one case, at its end. --each-turn makes a case of each of its replies.")
    if masked:
        lines.append(what_was_masked(cases))
        lines.append("Names and postal addresses are not masked, as they are not found. Read the cases before sharing.")
    notify("\n".join(filter(None, lines)))
