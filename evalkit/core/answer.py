"""What a variant makes and a scorer reads."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from evalkit.core.errors import Failure
from evalkit.core.text import to_json
from evalkit.core.transcript import Call, Message, Step, as_script, as_transcript, steps_of

Rows = dict[str, list[dict[str, Any]]]  # By table name. The runner adds case_id, variant, repeat and scorer.

# The kinds of failed answer, as `outputs.failure` stores them, and what each one means.
FAILED_ANSWERS = {
    "empty": "the answer is empty",
    "truncated": "the reply was cut at the token limit before it had any text; raise max_tokens",
    "refused": "the answer was refused, or blocked by a content filter",
    "malformed": "the model wrote a tool call or structured output that the provider could not read",
    "max_steps": "the agent was still calling tools when it ran out of steps; if it needs more, raise max_steps",
}


def failed_answer(kind: str, cause: str | None = None) -> Failure:
    """The value for `Answer.failure`. `cause` is what the provider said, if anything."""
    meaning = FAILED_ANSWERS.get(kind, "the variant gave no usable answer")
    return Failure(kind, f"{meaning} ({cause})" if cause else meaning)


@dataclass
class Answer:
    """One variant's answer to one case.

    Attributes:
        output: The text of the answer. In a conversation, that is the last one.
        tool_calls: The tools that it called, in all its steps, in Chat Completions form, or None.
        transcript: The whole conversation as Chat Completions messages, ending with this answer.
        context: What the variant retrieved. A scorer gets the case's `context` where it retrieved nothing.
    """

    output: str = ""
    _: KW_ONLY
    tool_calls: list[Call] | None = None
    transcript: list[Message] = field(default_factory=list)
    context: str | list[str] | None = None
    context_by_turn: list[list[str]] | None = None  # In a conversation, what each turn retrieved, in its order.
    messages: list[Message] | None = None  # What was sent to the model. In a conversation, at its start.
    finish_reason: str | None = None
    latency_s: float | None = None
    error: Failure | None = None  # No answer could be had, so its scores are null.
    failure: Failure | None = None  # The variant did answer, with nothing usable, which counts against it.
    rows: Rows = field(default_factory=dict)

    @property
    def is_logged(self) -> bool:
        """Whether it came with the case. A prompt's answer has its messages, and a function's has its time."""
        return self.messages is None and self.latency_s is None

    def for_judge(self) -> str:
        """All that followed the case's input. The variant's own prompt is left out."""
        steps = [step for step in steps_of(self.transcript[len(self.messages or ()) :]) if not step.is_instruction]
        if len(steps) < 2 or as_transcript(self.output):  # A logged conversation is already whole.
            return self.with_tool_calls()
        if self.output.strip() and (last := Step("assistant", "", self.output)) not in steps:
            steps.append(last)
        ending = f"\n[No answer: {failed_answer(self.failure.kind).message}.]" if self.failure else ""
        return f"The answer is the assistant's part of this conversation.\n{as_script(steps)}{ending}"

    def with_tool_calls(self) -> str:
        """The text, then the tool calls, unless those were only steps on the way to it."""
        if self.failure is not None and not self.output.strip():
            return f"[No answer: {failed_answer(self.failure.kind).message}.]"
        if not self.tool_calls or (self.transcript and self.output.strip()):
            return self.output
        calls = [call.get("function", call) for call in self.tool_calls]
        return f"{self.output}\n\nTool calls: {to_json(calls)}".lstrip()
