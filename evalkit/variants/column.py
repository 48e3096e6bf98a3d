"""Outputs that the dataset already holds."""

from typing import ClassVar

from evalkit.core.answer import Answer, failed_answer
from evalkit.core.case import Case, column_named, conversation
from evalkit.core.text import fold, to_text
from evalkit.core.transcript import as_transcript, tool_calls_in
from evalkit.models.ask import Ask
from evalkit.variants.variant import Variant, asks_models


class Column(Variant):
    """Each case's answer is its cell in `column`. A cell that holds chat messages is read as a conversation."""

    kind: ClassVar[str] = "column"
    column: str

    @asks_models
    async def generate(self, case: Case, ask: Ask) -> Answer:
        # A log's `messages` column has been read as the input.
        is_the_input = fold(self.column) == "messages" and "messages" not in map(fold, case) and conversation(case)
        cell = case["input" if is_the_input else column_named(self.column, case)]
        if cell is None or not to_text(cell).strip():
            return Answer(failure=failed_answer("empty"))
        transcript = as_transcript(cell) or []
        return Answer(to_text(cell), transcript=transcript, tool_calls=tool_calls_in(transcript) or None)
