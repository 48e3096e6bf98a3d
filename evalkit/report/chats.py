"""Conversations as chats, for the report's list of cases and for a notebook."""

import json
from itertools import zip_longest
from typing import Any

from evalkit.core.text import to_json
from evalkit.core.transcript import Step, as_messages, as_script, as_transcript, steps_of

_LONGEST_ONE_LINE = 120  # Longer JSON is shown indented.


def answer_chat(transcript: Any, output: Any) -> list[Step]:
    """The steps of a row of the outputs table, or none for a single answer. Logged ones may be its `output`."""
    return _readable(as_messages(transcript) or as_transcript(output) or [])


def input_chat(cell: Any) -> list[Step]:
    """The steps of a case whose input is a conversation."""
    return _readable(as_messages(cell) or [])


def opening_words(chat: list[Step]) -> str:
    return next((step.text for step in chat if step.kind == "user"), "")


def _readable(messages: list[dict[str, Any]]) -> list[Step]:
    return [step._replace(text=_as_json(step)) if step.is_about_a_tool else step for step in steps_of(messages)]


def _as_json(step: Step) -> str:
    """In one spelling, so that two calls with the same arguments are the same text."""
    try:
        value = json.loads(step.text)
    except (ValueError, RecursionError):
        return step.text
    if not isinstance(value, dict | list):
        return step.text
    if step.kind == "call" and isinstance(value, dict):
        value = dict(sorted(value.items()))
    line = to_json(value)
    return line if len(line) <= _LONGEST_ONE_LINE else to_json(value, indent=1)


def difference_marks(chat: list[Step], other: list[Step]) -> dict[int, str]:
    """By position in `chat`, where it first differs from `other`. A position past its end says that it stops first.

    Two prompts rarely give the same words, so the first tool call that differs is marked as well.
    chat.js does the same for whichever repeats the reader picks.
    """
    marks: dict[int, str] = {}
    for label, counts in (("First difference", _is_not_instruction), ("First different tool call", _is_call)):
        ours = [(position, step) for position, step in enumerate(chat) if counts(step)]
        for entry, their_step in zip_longest(ours, filter(counts, other)):
            if entry is None:
                ending = "the other goes on" if counts is _is_not_instruction else "the other calls another tool"
                marks.setdefault(len(chat), f"Ends here; {ending}")
                break
            if entry[1] != their_step:
                marks.setdefault(entry[0], label)
                break
    return marks


def _is_not_instruction(step: Step) -> bool:
    return not step.is_instruction


def _is_call(step: Step) -> bool:
    return step.kind == "call"


def as_lines(chat: list[Step], marks: dict[int, str]) -> list[str]:
    """For a terminal. The instructions are left out, as they are the same in every case."""
    lines = []
    for position in range(len(chat) + 1):
        if position in marks:
            lines.append(f"  --- {marks[position]} ---")
        if position < len(chat) and not chat[position].is_instruction:
            lines.append(f"  {as_script([chat[position]])}")
    return lines
