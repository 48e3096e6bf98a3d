"""The cosine similarity of two embeddings."""

import asyncio
import json
import math
from typing import ClassVar, Self

from evalkit.core.case import Case, require, texts
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.spec import default
from evalkit.core.templates import render
from evalkit.core.text import shorten, to_json
from evalkit.models import BoundClient, Forecast, Model, ModelRef, Request, Scope
from evalkit.models.request import Reply
from evalkit.scorers import BuiltInScorer, Item, Outcome, Score

LOCAL_MODEL = Model("sentence-transformers/all-MiniLM-L6-v2", backend="local")
_ONE_SAMPLE = "0"  # A text always has the same embedding, so repeats and rechecks share one call.


class Similar(BuiltInScorer):
    """The cosine similarity, from 0 to 1, between the embeddings of the answer and of the expected answer.

    Args:
        model: An embedding model at an OpenAI-compatible API, or `local` for a small one that runs here.
        value: A template for the text to compare with, or a list of which the closest counts. By default `expected`.
    """

    kind: ClassVar[str] = "similar"
    model: ModelRef = default(LOCAL_MODEL)
    value: str | list[str] | None = None

    def bind(self, scope: Scope) -> Self:
        if self.model.model == "local" and "local" not in scope.models:
            return self.model_copy(update={"model": LOCAL_MODEL})
        model = scope.model(self.model)
        if model.backend == "batch" or model.provider is not None:
            raise EvalkitError(
                "embeddings come live from an OpenAI-compatible address, or from a local model. "
                "Give this model a base_url in place of `provider` or `backend: batch`."
            )
        if model.backend == "live":  # An embedding has no output tokens, so a budget need reserve none.
            model = model.model_copy(update={"max_tokens": 1})
        return self.model_copy(update={"model": model})

    def _references(self, case: Case) -> list[str]:
        if self.value is None:
            return [text for text in texts(require(case, "expected")) if text.strip()]
        references = [render(template, case, "value") for template in texts(self.value)]
        if not references or not all(text.strip() for text in references):
            raise EvalkitError(f"{case.place}: the value to compare with is empty.")
        return references

    def _requests(self, item: Item) -> list[Request]:
        """One for each text, so that all the variants share the references' calls. The answer's comes first."""
        contents = [item.answer.with_tool_calls(), *self._references(item.case)]
        return [Request(self.model, [{"role": "user", "content": text}], task="embedding") for text in contents]

    def forecast(self, item: Item, dry_run: Forecast) -> None:
        for request in self._requests(item):
            dry_run.booked_to(sample=_ONE_SAMPLE).call(request)

    async def score_item(self, item: Item, llm: BoundClient) -> Outcome:
        llm = llm.booked_to(sample=_ONE_SAMPLE)
        calls = [llm.ask(request, parse=_unit_vector) for request in self._requests(item)]
        vectors = []
        for outcome in await asyncio.gather(*calls, return_exceptions=True):  # Every call ends, and is booked.
            if isinstance(outcome, BaseException):
                raise outcome
            vectors.append(outcome)
        answer, *references = vectors
        if any(len(reference) != len(answer) for reference in references):
            raise Failure("api_error", "the embeddings differ in length; if the model changed, use --no-cache")
        cosines = [math.fsum(a * b for a, b in zip(answer, reference, strict=True)) for reference in references]
        cosine, closest = max(zip(cosines, self._references(item.case), strict=True))
        reason = f"Cosine similarity {cosine:.2f} to {shorten(to_json(closest), 200)}."
        return Score(round(max(cosine, 0.0), 4), reason)


def _unit_vector(reply: Reply) -> list[float]:
    try:
        vector = json.loads(reply.text)
        length = math.hypot(*vector)
    except (ValueError, TypeError):
        length = math.nan
    if not 0 < length < math.inf:
        raise Failure("api_error", "the reply holds no usable embedding")
    return [number / length for number in vector]
