"""The user's own pipeline as a variant."""

import copy
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

from pydantic import Field, PrivateAttr, field_validator

from evalkit.core.answer import Answer, failed_answer
from evalkit.core.case import Case, texts
from evalkit.core.content import map_texts
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.extension import accepts, describe_extension, instantiate, is_built_in, takes_ask
from evalkit.core.project import reads
from evalkit.core.project.sources import Fingerprints, Sources
from evalkit.core.secrets import protect_environment, scrub, unmistakable_secrets
from evalkit.core.spec import Description, import_name
from evalkit.core.text import digest, to_json, to_text
from evalkit.core.transcript import as_messages, tool_calls_in
from evalkit.models import BoundClient, Forecast, Model, Reply, Scope, prices
from evalkit.models.ask import Ask
from evalkit.models.backends.bills import reported_usage
from evalkit.models.forecast import UNWRITTEN, filler
from evalkit.variants.variant import Variant, asks_models

_RESULT_KEYS = ("output", "context", "tool_calls", "transcript", "finish_reason", "usage", "error")
_GUESSED_CHARACTERS = 1000


class Function(Variant):
    """`function(case)`, sync or async, returns the answer: text, or a value that is shown as JSON.

    To say more, it returns an `Answer`, or a dict of `output` and any of `context`, `tool_calls`, `transcript`,
    `finish_reason`, `usage` and `error`. It is cached only under a `version`, and then until that changes, or one of
    the project's modules that it imports, or a file that it is seen to read. `files` names further ones that it reads.

    With a second parameter, `ask`, it can call models. Those calls are cached, and `version` is not needed.
    """

    kind: ClassVar[str] = "function"
    may_use_executor: ClassVar[bool] = True
    function: str | Callable[..., Any]
    version: str | None = None
    files: list[str] = Field(default_factory=list)
    timeout: float = Field(default=120, gt=0)
    _models: Mapping[str, Model] = PrivateAttr(default_factory=dict)
    _scope: Scope | None = PrivateAttr(default=None)  # Set if the function takes `ask`.
    _sources: Sources | None = PrivateAttr(default=None)
    _listings: dict[str, bool] = PrivateAttr(default_factory=dict)  # Whether each cached list of files still holds.

    @field_validator("files", mode="before")
    @classmethod
    def _one_or_many(cls, files: Any) -> Any:
        return [str(name) for name in (files if isinstance(files, list | tuple) else [files])]

    def model_post_init(self, _context: Any) -> None:
        if callable(self.function):  # Its modules may be edited before the first run.
            reads.watch(Path.cwd())

    def bind(self, scope: Scope) -> Self:
        function = scope.function(self.function)
        asks = takes_ask(function)
        if not accepts(function, "case", **({"ask": None} if asks else {})):
            raise EvalkitError(f"'{import_name(function)}' must take one argument, the case, and may add ask.")
        module = self.function.partition(":")[0] if isinstance(self.function, str) else ""
        sources = Sources.of(function, scope.root.resolve(), self.files, module)
        return self.model_copy(update={"function": function})._bound(scope, sources, asks)

    def _bound(self, scope: Scope, sources: Sources, asks: bool) -> Self:
        self._models = {model.model: model for model in scope.models.values()} | dict(scope.models)
        self._scope = scope if asks else None
        self._sources, self._listings = sources, {}
        return self

    @property
    def sources(self) -> Sources:
        assert self._sources is not None, "only a bound variant has them"
        return self._sources

    def describe(self) -> Description:
        code = {"code": self._sources.hash[:12]} if self._sources else {}
        return super().describe() | describe_extension(self.function) | code

    @property
    def _is_cached(self) -> bool:
        """One that takes `ask` always runs, as a cached answer would hide a change to the models that it asks."""
        return self.version is not None and self._scope is None

    def _key(self, case: Case, variant: str, sample: str) -> str:
        identity = [value for key, value in self.describe().items() if key in ("function", "settings")]
        return digest([identity, self.version, self.sources.hash, variant, case, sample])

    def files_seen(self) -> Fingerprints:
        self.sources.note_reads()
        return self.sources.seen

    def _remember(self, llm: BoundClient, key: str, reply: Reply) -> None:
        """Which files it reads is known only after a call. So an answer names their list, which is stored once."""
        files = self.files_seen() | self.sources.siblings()
        listing = digest(files)
        if not self._listings.get(listing):
            llm.remember(listing, Reply(to_json(files)))
            self._listings[listing] = self.sources.still_has(files)
        llm.remember(key, replace(reply, text=to_json(json.loads(reply.text) | {"listing": listing})))

    def _recall(self, llm: BoundClient | Forecast, key: str) -> Reply | None:
        """The cached answer, unless a file has changed that the function had read by then."""
        if not self._is_cached or (cached := llm.recall(key)) is None:
            return None
        listing = json.loads(cached.text)["listing"]
        if listing not in self._listings:
            stored = llm.recall(listing)
            files = json.loads(stored.text) if stored else {}
            self._listings[listing] = stored is not None and self.sources.still_has(files)
            self.sources.seen |= {name: files[name] for name in files if Path(name).stem != "*"}
        return cached if self._listings[listing] else None

    @asks_models
    async def generate(self, case: Case, ask: Ask) -> Answer:
        """The user's code may have costs and side effects, so a rehearsal never runs it."""
        llm = ask.llm
        key = self._key(case, llm.variant, llm.sample)
        cached = self._recall(llm, key)
        if isinstance(llm, Forecast):
            if self._scope is not None:
                llm.unforeseen.add(llm.variant)
            unwritten = Answer(filler(_GUESSED_CHARACTERS, key), finish_reason=UNWRITTEN)
            return _answer(cached) if cached else unwritten
        lent = Ask(llm, self._scope)
        try:
            reply = cached or await self._call(copy.deepcopy(case.as_written()), llm, lent)
        except Failure as failure:
            self._record(llm, None, Answer(error=failure), from_cache=False)
            raise
        answer = _answer(reply)
        self._record(llm, json.loads(reply.text).get("usage"), answer, from_cache=cached is not None)
        cut_texts = [each.text.strip() for each in lent.replies if each.finish_reason == "length"]
        if any(text and text in answer.output for text in cut_texts):
            answer.finish_reason = "length"
        if self._is_cached and cached is None and answer.error is None:
            self._remember(llm, key, reply)
        return answer

    async def _call(self, case: Case, llm: BoundClient, ask: Ask) -> Reply:
        assert callable(self.function)
        if self._scope is None:
            here = not self.may_use_executor
            value, seconds = await llm.client.user_code.call(self.function, case, timeout=self.timeout, here=here)
        else:
            value, seconds = await ask.lend_to(self.function, case, keys={}, timeout=self.timeout)
        return Reply(encode(value), latency_s=seconds)

    def _record(self, llm: BoundClient, usage: Any, answer: Answer, from_cache: bool) -> None:
        """A ledger row for each step that the function reports. With none, one of unknown cost, unless it uses ask."""
        if self._scope is not None and not usage:
            return
        steps = (usage if isinstance(usage, list) else [usage]) or [None]
        for step in steps:
            given = step if isinstance(step, dict) else {}
            name = to_text(given.get("model") or self.describe()["function"])
            reply = Reply("", latency_s=answer.latency_s if len(steps) == 1 else None)
            reply.usage = reported_usage(given)
            if type(given.get("cost_usd")) in (int, float):
                reply.cost_usd = float(given["cost_usd"])
            elif "model" in given:
                reply.cost_usd = prices.cost(self._models.get(name) or Model(name), reply.usage, batch=False)
            llm.record(name, reply, from_cache, answer.error)


class VariantReference(Variant):
    """`type: "package.module:Class"` in a suite file. The class is imported once the suite's folder is known."""

    kind: ClassVar[str] = "function"
    type: str
    settings: Description

    def bind(self, scope: Scope) -> Any:
        return runnable(instantiate(scope.function(self.type), Variant, self.settings)).bind(scope)

    def generate(self, case: Case) -> NoReturn:
        raise NotImplementedError("a plan holds the variant that this one names")


def runnable(variant: Variant) -> Variant:
    """The user's `generate` is cached and billed as a function is. That state belongs to a suite, not to them."""
    if is_built_in(variant.generate):
        return variant
    settings = {name: getattr(variant, name) for name in ("version", "timeout") if hasattr(variant, name)}
    return Function(function=variant.generate, **settings)


def _as_result(value: Any) -> dict[str, Any]:
    """What the function returned, as a dict that has `output`."""
    if isinstance(value, Answer):
        return {key: getattr(value, key) for key in _RESULT_KEYS if key != "usage"}
    if not isinstance(value, Mapping):
        return {"output": value}
    result = {key: value[key] for key in _RESULT_KEYS if key in value}
    if not as_messages(result.get("transcript")):  # Such as the words of a recording, which are part of the answer.
        result.pop("transcript", None)
    has_only_result_keys = len(result) == len(value)
    if has_only_result_keys and (result.get("error") or result.get("tool_calls")):
        result.setdefault("output", None)
    # An answer that is itself an object may have a key named `output`, beside others that we do not know.
    if "output" in result and (len(result) > 1 or has_only_result_keys):
        return result
    return {"output": value}


def encode(value: Any) -> str:
    result = _as_result(value)
    if isinstance(result["output"], Iterator | AsyncIterator):
        raise Failure("function_error", "the function returned a stream; join its parts and return the text")
    protect_environment(os.environ)
    if turns := as_messages(result.get("transcript")):  # Its own tools may have returned any secret.
        result["transcript"] = [map_texts(turn, scrub) if turn["role"] == "tool" else turn for turn in turns]
    try:
        return scrub(to_json(result), only=unmistakable_secrets())
    except (TypeError, ValueError, RecursionError) as error:
        raise Failure("function_error", f"what the function returned cannot be written as JSON: {error}") from None


def _answer(reply: Reply) -> Answer:
    result = json.loads(reply.text)
    output, context = result["output"], result.get("context")
    transcript = as_messages(result.get("transcript")) or []
    calls = result.get("tool_calls") or tool_calls_in(transcript) or None
    answer = Answer("" if output is None else to_text(output), tool_calls=calls, transcript=transcript)
    answer.latency_s = reply.latency_s
    answer.finish_reason = to_text(result["finish_reason"]) if result.get("finish_reason") else None
    answer.context = context if context is None or isinstance(context, str) else texts(context)
    if result.get("error"):
        answer.error = Failure("function_error", to_text(result["error"]))
    elif result.get("transcript") and not transcript:
        answer.error = Failure("function_error", "transcript must be a list of dicts with role and content")
    elif calls and not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
        answer.error = Failure("function_error", "tool_calls must be a list of dicts with name and arguments")
    elif not (answer.output.strip() or calls):
        answer.failure = failed_answer("empty")
    return answer
