"""One conversation as it unfolds: what has been said, and whose move it is. It calls nothing itself."""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

from evalkit.core.answer import Answer, Rows, failed_answer
from evalkit.core.case import Case, conversation, texts
from evalkit.core.errors import Failure
from evalkit.core.text import plural, to_text
from evalkit.core.transcript import Call, Message, tool_calls_in

Speaker = Literal["assistant", "tools", "user"]


@dataclass
class Conversation:
    """A turn is one user message and all that the assistant does about it. A step is one of its model calls.

    Attributes:
        fixed_turns: The case's further user messages that are still to be sent.
        max_turns: A simulated user writes messages until there have been this many turns. 0 where there is none.
        runs_tools: Whether the assistant's tool calls are answered here. An application answers its own.
        messages: All that follows the case's input. The assistant's own prompt is no part of it.
    """

    case: Case
    fixed_turns: list[str]
    max_turns: int
    max_steps: int
    runs_tools: bool
    messages: list[Message] = field(default_factory=list)
    replies: list[Answer] = field(default_factory=list)
    speaker: Speaker | None = "assistant"  # None once it is over.
    turns: int = 1
    steps: int = 0  # In this turn.
    failure: Failure | None = None
    reached_max_turns: bool = False
    user_is_done: bool = False  # Its last message still gets an answer.

    def __post_init__(self) -> None:
        if not self.case["input"] and self.max_turns:
            self.turns = 0
            self._end_turn()

    @property
    def opened_by_case(self) -> bool:
        return bool(self.case["input"]) or not self.max_turns

    @property
    def history(self) -> list[Message]:
        """The whole conversation so far, with the case's input as it was written."""
        text = self.case["input"]
        opening = conversation(self.case) or ([{"role": "user", "content": to_text(text)}] if text else [])
        return [*opening, *self.messages]

    @property
    def waiting_calls(self) -> list[Call]:
        return tool_calls_in(self.messages[-1:])

    @property
    def simulated_turns_left(self) -> int:
        return 0 if self.user_is_done else max(self.max_turns - self.turns - len(self.fixed_turns), 0)

    def add_reply(self, reply: Answer, messages: list[Message]) -> None:
        """The assistant's move, which added these messages."""
        said_before = self.replies[-1].output if self.steps else ""
        if reply.failure and reply.failure.kind == "empty" and said_before.strip():
            # Claude often answers beside its last tool call, and then has nothing to add.
            reply, messages = replace(reply, output=said_before, failure=None), []
        self.replies.append(reply)
        self.messages += messages
        self.steps += 1
        if reply.failure is not None:
            self._fail(reply.failure)
        elif not (self.runs_tools and self.waiting_calls):
            self._end_turn()
        elif self.steps < self.max_steps:
            self.speaker = "tools"
        else:
            self._fail(failed_answer("max_steps", f"after {plural(self.steps, 'step')}"))

    def add_results(self, results: list[str]) -> None:
        """One result for each waiting call."""
        self.messages += [
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(self.waiting_calls, results, strict=True)
        ]
        self.speaker = "assistant"

    def add_user_message(self, text: str, is_last: bool = False) -> None:
        self.user_is_done = is_last
        if is_last and not text:
            self.speaker = None
            return
        self.messages.append({"role": "user", "content": text})
        self.turns += 1
        self.steps = 0
        self.speaker = "assistant"

    def _end_turn(self) -> None:
        if self.fixed_turns:
            self.add_user_message(self.fixed_turns.pop(0))
        elif self.simulated_turns_left:
            self.speaker = "user"
        else:
            self.reached_max_turns = self.max_turns > 0 and not self.user_is_done
            self.speaker = None

    def _fail(self, failure: Failure) -> None:
        self.failure = failure
        self.speaker = None

    def answer(self, transcript: list[Message], sent_first: list[Message] | None) -> Answer:
        """The conversation as one answer, whose text is the assistant's last message."""
        last = self.replies[-1] if self.replies else Answer()
        latencies = [reply.latency_s for reply in self.replies if reply.latency_s is not None]
        ended_well = last.finish_reason in ("stop", None)
        finish_reason = "max_turns" if self.reached_max_turns and ended_well else last.finish_reason
        has_context = any(reply.context is not None for reply in self.replies)
        by_turn = [texts(reply.context) for reply in self.replies]
        return Answer(
            last.output,
            tool_calls=tool_calls_in(self.messages) or None,
            transcript=transcript,
            context=list(dict.fromkeys(chain(*by_turn))) if has_context else None,
            context_by_turn=by_turn if has_context else None,
            messages=sent_first,
            finish_reason=finish_reason,
            latency_s=sum(latencies) if latencies else None,
            failure=self.failure,
            rows=_rows_of_all_turns(self.replies),
        )


def _rows_of_all_turns(replies: list[Answer]) -> Rows:
    """Such as a `correct` variant's drafts. Only an application has rows, and it gives one reply in each turn."""
    rows: Rows = {}
    for turn, reply in enumerate(replies, 1):
        for table, new_rows in reply.rows.items():
            rows.setdefault(table, []).extend(row | {"turn": turn} for row in new_rows)
    return rows
