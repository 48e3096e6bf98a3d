"""`collect`: a varied set of cases from logs."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evalkit.core.case import Case, conversation
from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, plural, some, to_json
from evalkit.data.case_file import CaseFile, with_ids
from evalkit.workflows.collect import mask as masking
from evalkit.workflows.collect.choose import kinds_of
from evalkit.workflows.collect.exchanges import CUT_SHORT, conversation_of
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
        mask: Replace e-mail addresses, phone numbers, card numbers and keys. Names are not masked.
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
    texts = [_comparable(json.loads(candidate.conversation), candidate.point) for candidate in candidates]
    existing = [_existing_text(case) for case in file.cases if case["input"]] if file else []
    kinds = kinds_of(texts, [candidate.count for candidate in candidates], existing, size)
    cases = []
    for kind, count in zip(kinds, _counts([kind.requests for kind in kinds], pool, each_turn), strict=True):
        if not kind.covered:
            case = case_at(json.loads(candidates[kind.pick].conversation), candidates[kind.pick].point)
            cases.append({name: masking.mask(cell) if mask else cell for name, cell in case.items()} | {"count": count})
    columns = _ALWAYS + [name for name in ("logged_tool_calls", "tool_results") if any(case[name] for case in cases)]
    cases = [{name: case[name] for name in columns} for case in with_ids(cases)]
    if file is not None:
        file.add(cases)
    _tell(pool, cases, len(kinds) - len(cases), each_turn, mask)
    return pd.DataFrame(cases, columns=columns)


def _comparable(messages: list[dict[str, Any]], point: int) -> str:
    """The same for a logged request and for the masked case that was made of it."""
    return plain_form(masking.mask_text(gist(messages, point)))


def _existing_text(case: Case) -> str:
    logged = conversation_of(conversation(case) or str(case["input"]), None)
    messages = [message for message in logged if message["role"] not in ("system", "developer")] or logged
    return _comparable(messages, len(messages))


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


def _tell(pool: Pool, cases: list[dict[str, Any]], skipped: int, each_turn: bool, masked: bool) -> None:
    lines = [f"Collected {plural(len(cases), 'case')} from {plural(pool.lines, 'line')}.", _unusable(pool)]
    if skipped:
        lines.append(f"Skipped {plural(skipped, 'kind')} of request that the file already covers.")
    if pool.rate < 1:
        lines.append(f"They were picked from a random {pool.rate * 100:.2g}% of the lines, so `count` is an estimate.")
    if cut := [case["case_id"] for case in cases if CUT_SHORT in to_json(case)]:
        lines.append(f"Warning: LiteLLM cut text out of {some(cut)} when it logged them. Look for '{CUT_SHORT}'.")
    if pool.had_system_messages:
        lines.append("System messages were left out, as a suite sends its own prompt.")
    if pool.had_earlier_turns and not each_turn:
        lines.append("A conversation gave one case, at its end. --each-turn makes a case of each of its replies.")
    if masked:
        values = plural(len(set(masking.PLACEHOLDER.findall(to_json(cases)))), "value")
        lines.append(
            f"Masked {values} (e-mail addresses, phone numbers, card numbers and keys). "
            "Names and postal addresses are not masked, so read the cases before you share them."
        )
    notify("\n".join(filter(None, lines)))
