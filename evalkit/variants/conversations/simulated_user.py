"""A model that plays the user. It knows its goal and what was said to it, and nothing else."""

import re
from typing import ClassVar

from pydantic import Field

from evalkit.core.case import Case
from evalkit.core.errors import Failure, NotRun
from evalkit.core.spec import OptionalPath, Spec, default
from evalkit.core.templates import render, variables
from evalkit.core.transcript import Message, content_text
from evalkit.models import Asker, Forecast, ModelRef, Reply, Request
from evalkit.models.forecast import CallCount
from evalkit.variants.conversations.columns import MOST_TURNS
from evalkit.variants.conversations.conversation import Conversation

STAGE = "simulate"
DONE = "[DONE]"
_DONE_MARK = re.compile(re.escape(DONE), re.IGNORECASE)
USUAL_TURNS = 2  # How many messages it is guessed to write, until a run has shown it.
# These words are part of the cache's keys: a change makes users pay for their conversations again.
_INSTRUCTIONS = f"""\
You play a user who is chatting with an assistant. You are never the assistant.

Your goal:
{{goal}}

Write only your next message, briefly, as a person would type it. Never quote your goal, and do not make up facts \
that it does not give you. Once your goal is met, or clearly cannot be, reply with {DONE} and nothing else."""
_GREETING = "Hello. How can I help?"


class SimulatedUser(Spec):
    """The suite's `simulated_user` key. `goal` is a template; a case for which it is empty has no simulated user.

    `max_turns` counts all of a conversation's user messages, those that the case gives included.
    """

    template_keys: ClassVar = ("goal",)
    model: ModelRef
    goal: str | None = None
    goal_file: OptionalPath = default(None)
    max_turns: int = Field(default=6, ge=1, le=MOST_TURNS)

    @property
    def template(self) -> str:
        return "{{ goal }}" if self.goal is None else self.goal

    def variables(self) -> set[str]:
        return variables(self.template)

    def goal_of(self, case: Case) -> str:
        return render(self.template, case, str(self.goal_file or "simulated_user.goal")).strip()

    def request(self, conversation: Conversation) -> Request:
        """The conversation from the user's side: the roles are swapped, and tools and instructions are left out."""
        messages: list[Message] = [
            {"role": "system", "content": _INSTRUCTIONS.format(goal=self.goal_of(conversation.case))},
            {"role": "user", "content": _GREETING},
        ]
        for message in conversation.history:
            role = {"user": "assistant", "assistant": "user"}.get(message["role"])
            text = content_text(message.get("content")).strip()
            if role is None or not text:
                continue
            if role == messages[-1]["role"]:  # Some servers insist that the roles alternate.
                text = f"{messages.pop()['content']}\n\n{text}"
            messages.append({"role": role, "content": text})
        if messages[-1]["role"] == "assistant":
            messages.append({"role": "user", "content": "(No reply.)"})
        return Request(self.model, messages)

    async def speak(self, conversation: Conversation, llm: Asker) -> None:
        """A failure here is no fault of the variant's, so it is a failed measurement."""
        try:
            text, is_last = await llm.booked_to(stage=STAGE).ask(
                self.request(conversation), parse=lambda reply: _read(reply, conversation)
            )
        except NotRun:
            raise
        except Failure as failure:
            raise Failure("simulated_user", f"the simulated user failed ({failure})") from None
        conversation.add_user_message(text, is_last)

    def forecast_rest(self, conversation: Conversation, dry_run: Forecast) -> None:
        if most := conversation.simulated_turns_left:
            count = CallCount(1, min(USUAL_TURNS + 1, most), most)
            dry_run.booked_to(stage=STAGE).expect(self.request(conversation), count)


def _read(reply: Reply, conversation: Conversation) -> tuple[str, bool]:
    """The user's next message, which is empty if it has nothing more to say, and whether it is done."""
    reply.check(whole=False)
    if not reply.text.strip():
        raise Failure("empty", "the reply has no text")
    text, is_last = _DONE_MARK.subn("", reply.text)
    text = text.strip() if not is_last or re.search(r"\w", text) else ""
    if not text and not conversation.turns:
        raise Failure("empty", f"it wrote {DONE} before it had said anything")
    return text, is_last > 0
