"""The variant's side of a conversation: a prompt whose tools are run here, or an application that runs its own."""

import uuid
from dataclasses import replace

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.text import digest
from evalkit.core.transcript import Call, Message, tool_calls_in
from evalkit.models import Asker, Forecast, Request
from evalkit.models.ask import Ask
from evalkit.models.forecast import CallCount
from evalkit.variants.conversations.conversation import Conversation
from evalkit.variants.conversations.simulated_user import USUAL_TURNS
from evalkit.variants.conversations.toolbox import Toolbox
from evalkit.variants.prompt import Prompt, answer_from
from evalkit.variants.variant import Variant

UNWRITTEN_OPENING = "(The simulated user's first message.)"
_USUAL_STEPS = 2  # A tool call and a reply, until a run has shown better.


class PromptAssistant:
    """Each step is one request: the prompt as it is sent for a single answer, then all that has happened since."""

    def __init__(self, prompt: Prompt, conversation: Conversation, sample: str) -> None:
        self._prompt = prompt
        self._conversation = conversation
        self._sample = sample
        self._toolbox = Toolbox(prompt.bound_tools(), conversation.case)
        self._opening = prompt.request(conversation.case, sample) if conversation.opened_by_case else None

    def _request(self) -> Request:
        messages = self._conversation.messages
        if self._opening is not None:
            return replace(self._opening, messages=[*self._opening.messages, *messages])
        first_message = messages[0]["content"] if messages else UNWRITTEN_OPENING
        opening = self._prompt.request(Case(self._conversation.case, input=first_message), self._sample)
        return replace(opening, messages=[*opening.messages, *messages[1:]])

    async def speak(self, llm: Asker) -> None:
        conversation = self._conversation
        if conversation.speaker == "tools":
            # One after the other, as a call may change what the next one finds.
            conversation.add_results([await self._toolbox.run(call, llm) for call in conversation.waiting_calls])
            return
        request = self._request()
        reply = await llm.ask(request, parse=lambda reply: reply)
        message = reply.as_message()
        if "tool_calls" in message:
            message["tool_calls"] = _with_distinct_ids(message["tool_calls"], len(conversation.messages))
        conversation.add_reply(answer_from(request, reply), [message])

    def forecast_rest(self, dry_run: Forecast) -> CallCount:
        """Tell `dry_run` of the steps that are still to come."""
        conversation = self._conversation
        limit = conversation.max_steps
        usual = min(_USUAL_STEPS, limit) if self._prompt.tools else 1
        fixed, simulated = len(conversation.fixed_turns), conversation.simulated_turns_left
        left_in_turn = 0 if conversation.speaker == "user" else limit - conversation.steps
        certain_turns = fixed + (left_in_turn > 0 or not conversation.turns)
        count = CallCount(
            fewest=certain_turns,
            usual=min(usual, left_in_turn) + usual * (fixed + min(USUAL_TURNS, simulated)),
            most=left_in_turn + limit * (fixed + simulated),
        )
        dry_run.expect(self._request(), count)
        return count

    def answer(self) -> Answer:
        transcript = self._request().messages
        # A first message that the simulated user wrote belongs to the conversation, and not to the prompt.
        prompt_length = len(transcript) - len(self._conversation.messages)
        return self._conversation.answer(transcript, transcript[:prompt_length])


def _with_distinct_ids(calls: list[Call], step: int) -> list[Call]:
    """A result must name its call, and some servers give their calls no id, or all the same one."""
    ids = [call.get("id") for call in calls]
    return [
        call if ids[index] and ids[index] not in ids[:index] else call | {"id": f"call_{step}_{index}"}
        for index, call in enumerate(calls)
    ]


class ApplicationAssistant:
    """Each turn is one answer of the variant, to a case whose input is the conversation so far."""

    def __init__(self, variant: Variant, conversation: Conversation, hidden: set[str], identity: str) -> None:
        self._variant = variant
        self._conversation = conversation
        self._hidden = hidden
        # An application that keeps sessions needs a new one each time. One whose answers are cached needs a stable id.
        is_cached = getattr(variant, "version", None) is not None
        self._id = digest([conversation.case["case_id"], identity])[:32] if is_cached else uuid.uuid4().hex

    def _case(self) -> Case:
        case = Case(self._conversation.case, input=self._conversation.history, conversation_id=self._id)
        for column in self._hidden:
            del case[column]
        return case

    async def speak(self, llm: Asker) -> None:
        reply = await self._variant.generate(self._case(), Ask(llm))
        if reply.error is not None:
            raise reply.error
        self._conversation.add_reply(reply, _new_messages(reply, self._conversation.history))

    def forecast_rest(self, dry_run: Forecast) -> CallCount:
        """The calls that an application makes are its own, so this only says how many turns are to come."""
        turns = self._conversation.simulated_turns_left
        return CallCount(0, min(USUAL_TURNS, turns), turns)

    def answer(self) -> Answer:
        history = self._conversation.history
        return self._conversation.answer(history, history[: len(history) - len(self._conversation.messages)])


def _new_messages(reply: Answer, history: list[Message]) -> list[Message]:
    """What one turn added, ending with what the user was told. The application's transcript may hold earlier turns."""
    transcript = reply.transcript
    user_places = [place for place, message in enumerate(transcript) if message["role"] == "user"]
    # An application may write user messages of its own, such as a tool's result. Those start no turn.
    sent_places = [place for place in user_places if transcript[place] in history[-1:]]
    start = (sent_places or user_places or [-1])[-1] + 1
    messages = [message for message in transcript[start:] if message["role"] not in ("user", "system", "developer")]
    last = messages.pop() if messages and messages[-1]["role"] == "assistant" else {"role": "assistant", "content": ""}
    if reply.output:
        last = last | {"content": reply.output}
    gave_calls_apart = reply.tool_calls and reply.tool_calls != tool_calls_in(transcript)
    if gave_calls_apart and not tool_calls_in(transcript[start:]):
        last = last | {"tool_calls": reply.tool_calls}
    return [*messages, last]
