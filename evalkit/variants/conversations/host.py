"""Holds a conversation wherever a case or a variant asks for more than one answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure, located, suggest
from evalkit.core.spec import Spec
from evalkit.core.text import digest, fold, notify, plural, shorten, to_text
from evalkit.models import Asker, Forecast, Message, Scope
from evalkit.models.ask import Ask
from evalkit.models.forecast import UNWRITTEN, Unwritten, filler
from evalkit.variants.column import Column
from evalkit.variants.conversations.assistants import UNWRITTEN_OPENING, ApplicationAssistant, PromptAssistant
from evalkit.variants.conversations.columns import fixed_turns, scripted_results
from evalkit.variants.conversations.conversation import Conversation
from evalkit.variants.conversations.simulated_user import SimulatedUser
from evalkit.variants.prompt import Prompt, preview_of, prompts_in, variables_of
from evalkit.variants.tools import tool_schema
from evalkit.variants.variant import Variant

Assistant = PromptAssistant | ApplicationAssistant
_CHARACTERS_PER_STEP = 500  # A guess, for pricing the judge of a conversation that is yet to be held.


class Host(Spec):
    simulated_user: SimulatedUser | None = None

    def bind(self, scope: Scope, variants: Mapping[str, Variant], cases: Sequence[Case]) -> Self:
        if not all(isinstance(variant, Column) for variant in variants.values()):
            _warn_of_unsent_turns(cases)
        _warn_of_unmatched_tools([variant for variant in variants.values() if isinstance(variant, Prompt)], cases)
        _warn_of_local_tools(variants)
        if self.simulated_user is None:
            return self
        with located("simulated_user"):
            return self.model_copy(update={"simulated_user": scope.bind(self.simulated_user)})

    def variables(self) -> set[str]:
        return self.simulated_user.variables() if self.simulated_user else set()

    def preview(self, variant: Variant, case: Case) -> list[Message] | None:
        if self.simulated_user and not case["input"]:
            case = Case(case, input=UNWRITTEN_OPENING)
        return preview_of(variant, case)

    def _start(self, variant: Variant, case: Case, name: str, sample: str) -> tuple[Conversation, Assistant] | None:
        """None where one answer is all that is asked for."""
        if isinstance(variant, Column):
            return None
        turns = fixed_turns(case) or []
        if turns and "turns" in map(fold, variables_of(variant)):  # The prompt already sends that column.
            turns = []
        user = self.simulated_user
        max_turns = user.max_turns if user and user.goal_of(case) else 0
        if isinstance(variant, Prompt):
            if not (turns or max_turns or variant.max_steps > 1):
                return None
            conversation = Conversation(case, turns, max_turns, variant.max_steps, runs_tools=True)
            return conversation, PromptAssistant(variant, conversation, sample)
        if any(prompt.max_steps > 1 for prompt in prompts_in(variant)):
            raise EvalkitError(f"a {variant.kind} variant takes single answers, so it cannot wrap one with max_steps.")
        if not (turns or max_turns):
            return None
        conversation = Conversation(case, turns, max_turns, max_steps=1, runs_tools=False)
        return conversation, ApplicationAssistant(variant, conversation, self._hidden(case), f"{name}|{sample}")

    def _hidden(self, case: Case) -> set[str]:
        """The columns that tell what the user wants or will say, which an application must not see."""
        names = {"goal", "turns", *map(fold, self.variables())} - {"case_id", "input", "context", "expected"}
        return {column for column in case if fold(column) in names}

    async def generate_answer(self, variant: Variant, case: Case, llm: Asker) -> Answer:
        started = self._start(variant, case, llm.variant, llm.sample)
        if started is None:
            answer: Answer = await variant.generate(case, Ask(llm))
            return answer
        conversation, assistant = started
        try:
            while conversation.speaker is not None:
                if self.simulated_user and conversation.speaker == "user":
                    await self.simulated_user.speak(conversation, llm)
                else:
                    await assistant.speak(llm)
        except Failure as failure:
            if isinstance(failure, Unwritten) and isinstance(llm, Forecast):
                return self._guess_the_rest(conversation, assistant, llm)
            # What was said up to here is kept, to show where it stopped.
            return replace(assistant.answer(), error=failure)
        return assistant.answer()

    def _guess_the_rest(self, conversation: Conversation, assistant: Assistant, dry_run: Forecast) -> Answer:
        """A rehearsal follows the conversation as far as the cache knows it, and gives a range for the rest."""
        answer = assistant.answer()
        steps = assistant.forecast_rest(dry_run).usual
        if self.simulated_user:
            self.simulated_user.forecast_rest(conversation, dry_run)
        mark = digest([answer.transcript, conversation.case["case_id"], dry_run.sample])
        rest = {"role": "assistant", "content": filler(steps * _CHARACTERS_PER_STEP, mark)}
        output = filler(_CHARACTERS_PER_STEP, mark)
        transcript = [*answer.transcript, rest, {"role": "assistant", "content": output}]
        return replace(answer, output=output, transcript=transcript, finish_reason=UNWRITTEN)


def _warn_of_unsent_turns(cases: Sequence[Case]) -> None:
    """A dataset may have long had a column of that name, such as a count, so this is no error."""
    unsent = [case for case in cases if fixed_turns(case) is None and not to_text(case["turns"]).strip().isdigit()]
    if unsent:
        notify(
            f"Warning: {unsent[0].place}: turns is not a list of user messages, so it is not sent "
            f"({plural(len(unsent), 'such case')}): {shorten(to_text(unsent[0]['turns']), 60)}. "
            'To send it, write ["First message", "Second message"].'
        )


def _warn_of_unmatched_tools(prompts: list[Prompt], cases: Sequence[Case]) -> None:
    """Say which results no tool will give, and which tools have nothing to give."""
    agents = [prompt for prompt in prompts if prompt.max_steps > 1]
    if not agents:
        if any(prompt.tools for prompt in prompts) and any(case.get("tool_results") for case in cases):
            notify("Warning: tool_results is not used, as no prompt has max_steps above 1.")
        return
    tools = [tool for agent in agents for tool in agent.bound_tools() if "name" in tool_schema(tool)]
    schemas = {tool_schema(tool)["name"] for tool in tools if "run" not in tool}
    functions = {tool_schema(tool)["name"] for tool in tools if "run" in tool}
    scripted = {name for case in cases for name in scripted_results(case)}
    for name in sorted(scripted - schemas):
        cause = "that tool is a Python function." if name in functions else f"no such tool. {suggest(name, schemas)}"
        notify(f"Warning: tool_results.{name} is not used: {cause}")
    for name in sorted(schemas - scripted):
        notify(f"Warning: no case's tool_results has '{name}', so every call to that tool gets an error.")


def _warn_of_local_tools(variants: Mapping[str, Variant]) -> None:
    for name, variant in variants.items():
        if isinstance(variant, Prompt) and variant.tools and variant.model.backend == "local":
            notify(
                f"Warning: variants.{name}: `backend: local` gives only text, so no tool call is seen or run. "
                "Serve the model with Ollama, vLLM or llama.cpp, and give its base_url."
            )
