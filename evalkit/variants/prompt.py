"""A prompt: templates, a model and its parameters."""

import functools
import itertools
import re
from typing import Any, ClassVar, Self, cast

from pydantic import Field, field_validator

from evalkit.core.answer import Answer
from evalkit.core.case import Case, conversation, require, texts
from evalkit.core.content import as_parts, map_texts, texts_in, with_attachments
from evalkit.core.errors import EvalkitError, located
from evalkit.core.spec import Description, OptionalPath, default
from evalkit.core.templates import case_for, render, variables
from evalkit.core.text import notify, to_text
from evalkit.data.prompt_files import parse_prompt_file
from evalkit.data.python_strings import split_name
from evalkit.models import Message, Model, ModelRef, Reply, Request, Scope
from evalkit.models.ask import Ask
from evalkit.scorers.json_schema import Schema
from evalkit.variants.tools import Tool, ToolLike, bind_tool, tool_definition
from evalkit.variants.variant import Variant, asks_models

MOST_STEPS = 200


class Prompt(Variant):
    """`system`, `user` and the few-shot `messages` between them are Jinja templates over a case's columns.

    The default `user` is the context, if any, then the input. A case that is a conversation is sent as it
    is, with `system` in place of its own system message. The case's `files` join the last user turn.

    A tool is a schema or a Python function. With `max_steps` above 1, the model's tool calls are answered and it is
    asked again, up to that many calls for each user message.
    """

    kind: ClassVar[str] = "prompt"
    template_keys: ClassVar = ("system", "user", "messages")
    model: ModelRef
    system: str | None = None
    system_file: OptionalPath = default(None)
    user: str | None = None
    user_file: OptionalPath = default(None)
    messages: list[Message] = Field(default_factory=list)
    tools: list[ToolLike] = Field(default_factory=list)
    max_steps: int = Field(default=1, ge=1, le=MOST_STEPS)
    response_schema: Schema | None = None

    @field_validator("messages")
    @classmethod
    def _have_roles(cls, messages: list[Message]) -> list[Message]:
        if not all("role" in message for message in messages):
            raise ValueError("each message needs a role and a content")
        return messages

    @classmethod
    def _explain_unknown_key(cls, key: str) -> str:
        if key in Model.model_fields:
            return (
                f"'{key}' belongs on the Model, not on the Prompt. Write model=ek.Model(..., {key}=...), "
                f"or in a suite file model: {{model: ..., {key}: ...}}."
            )
        return super()._explain_unknown_key(key)

    def bind(self, scope: Scope) -> Self:
        for key, text in (("system", self.system), ("user", self.user)):
            named = re.fullmatch(r"([\w./-]{1,200}\.\w+)(:\w+)?", text or "")
            if named and (scope.root / named[1]).is_file():
                raise EvalkitError(f"{key} would send the words '{text}'. To send that file, write {key}_file.")
        with located("tools"):
            tools = [bind_tool(tool, scope) for tool in self.tools]
        return scope.bind(self)._without_front_matter().model_copy(update={"tools": tools})

    def bound_tools(self) -> list[Tool]:
        return cast(list[Tool], self.tools)

    def describe(self) -> Description:
        settings = super().describe()
        if self.max_steps == 1:  # Runs stored without this key must still have the same prompt.
            del settings["max_steps"]
        return settings

    def _without_front_matter(self) -> Self:
        """A file such as a `.prompty` gives its messages, and nothing else. Keys that the suite sets take priority."""
        changes: dict[str, object] = {}
        for key, path, text in (("system", self.system_file, self.system), ("user", self.user_file, self.user)):
            parsed = parse_prompt_file(text, path) if path and text else None
            if parsed is None:
                continue
            keys = parsed.prompt_keys(key)
            overridden = [name for name in keys if name != key and getattr(self, name)]
            changes |= {key: changes.get(key)} | {name: keys[name] for name in keys if name not in overridden}
            is_named_twice = self.system_file == self.user_file
            left_out = parsed.left_out + ([] if is_named_twice else [f"its {name} text" for name in overridden])
            if left_out and not (is_named_twice and key == "user"):
                notify(f"Note: only the prompt in {path} is used. Left out: {', '.join(left_out)}.")
        return self.model_copy(update=changes)

    def variables(self) -> set[str]:
        return {name for template in self.templates() for name in variables(template)}

    def templates(self) -> list[str]:
        return list(texts_in([self.system, self.user, *(message.get("content") for message in self.messages)]))

    def sees(self, case: Case) -> Case:
        return case_for(self.templates(), case)

    def preview(self, case: Case) -> list[Message]:
        case = self.sees(case)
        turns = self._turns(case)
        opening = [turn for turn in turns if turn["role"] in ("system", "developer")]
        rest = [turn for turn in turns if turn["role"] not in ("system", "developer")]
        if self.system is not None:
            if self.system_file and split_name(self.system_file)[1]:
                _refuse_single_braces("system", self.system, case)
            system = render(self.system, case, str(self.system_file or "system"))
            opening = [{"role": "system", "content": system}] if system else []
        shots = [_filled_in(shot, case) for shot in self.messages]
        return with_attachments([*opening, *shots, *rest], case.attached_files)

    def _turns(self, case: Case) -> list[Message]:
        """What the case adds, with the `user` template applied to its last user turn."""
        given = conversation(case)
        if given is None:
            # Messages that end with the user's turn and use the case's columns are the whole prompt.
            last = self.messages[-1] if self.messages else {}
            if self.user is None and last.get("role") == "user" and any(map(variables, texts_in(last.get("content")))):
                return []
            return [{"role": "user", "content": self._user(case)}]
        turns = list(given)
        for index, turn in reversed(list(enumerate(turns))):
            if turn["role"] == "user" and isinstance(content := turn.get("content"), str | list):
                turns[index] = turn | {"content": self._user_content(content, case)}
                break
        return turns

    def _user_content(self, content: str | list[Any], case: Case) -> str | list[Any]:
        """In a turn with images, the text parts together are the input, and the images stay as they are."""
        if isinstance(content, str):
            return self._user(Case(case, input=content))
        is_text = [isinstance(part, dict) and part.get("type") == "text" for part in content]
        given = "\n\n".join(to_text(part.get("text")) for part in itertools.compress(content, is_text))
        text = self._user(Case(case, input=given), may_be_empty=True)
        if text == given:
            return content
        others = [part for part, skip in zip(content, is_text, strict=True) if not skip]
        place = is_text.index(True) if any(is_text) else 0
        return [*others[:place], *as_parts(text), *others[place:]]

    def _user(self, case: Case, may_be_empty: bool = False) -> str:
        if self.user is not None:
            _refuse_single_braces("user", self.user, case)
            return render(self.user, case, str(self.user_file or "user"))
        if not case["input"] and (may_be_empty or case.attached_files):
            return "\n\n".join(texts(case["context"]))
        return "\n\n".join([*texts(case["context"]), to_text(require(case, "input"))])

    def request(self, case: Case, sample: str) -> Request:
        """The first request for the case. A prompt that is varied for rechecks differs with the `sample`."""
        extra: dict[str, object] = {}
        if self.tools:
            extra["tools"] = [tool_definition(tool) for tool in self.bound_tools()]
        if (schema := self.response_schema) is not None:
            named = schema if "schema" in schema and "name" in schema else {"name": "answer", "schema": schema}
            extra["response_format"] = {"type": "json_schema", "json_schema": named}
        return Request(self.model, self.preview(case), extra)

    @asks_models
    async def generate(self, case: Case, ask: Ask) -> Answer:
        request = self.request(case, ask.llm.sample)
        read = functools.partial(answer_from, request)
        return await ask.send(request, read, guess=read)


def prompts_in(variant: Variant) -> list[Prompt]:
    """The variant itself if it is a prompt, or any that it wraps."""
    return [part for part in variant.walk() if isinstance(part, Prompt)]


def variables_of(variant: Variant) -> set[str]:
    """The columns that its templates use."""
    return {name for prompt in prompts_in(variant) for name in prompt.variables()}


def preview_of(variant: Variant, case: Case) -> list[Message] | None:
    """The messages that would be sent, if this variant sends any."""
    return next((prompt.preview(case) for prompt in prompts_in(variant)), None)


def _filled_in(message: Message, case: Case) -> Message:
    content = message.get("content")
    if isinstance(content, str):
        return message | {"content": render(content, case, "messages")}
    if not isinstance(content, list):
        return message
    # Only templates are rendered: a plain part would lose its last line end, and with that its place in the cache.
    parts = map_texts(content, lambda text: render(text, case, "messages") if re.search("{[{%]", text) else text)
    return message | {"content": parts}


def _refuse_single_braces(key: str, template: str, case: Case) -> None:
    """A template with no variables that holds `{column}` was probably written as a Python format string."""
    if variables(template):
        return
    for name in re.findall(r"\{(\w+)\}", template):
        if case.get(name) is not None:
            raise EvalkitError(
                f"{key} would send {{{name}}} as it stands. Write {{{{ {name} }}}}. "
                "If your own code fills it in, test that code as a `function`."
            )


def answer_from(request: Request, reply: Reply) -> Answer:
    return Answer(
        reply.text,
        messages=request.messages,
        tool_calls=reply.tool_calls,
        finish_reason=reply.finish_reason,
        latency_s=reply.latency_s,
        failure=reply.failure(),
    )
