"""The cosine similarity of two embeddings."""

import json
import math
from typing import ClassVar, Self

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.spec import default
from evalkit.core.text import shorten, to_json
from evalkit.models import Model, ModelRef, Request, Scope
from evalkit.models.request import Reply
from evalkit.scorers.rules import references
from evalkit.scorers.scorer import Outcome, Score, Scorer, ScorerAsk, asks_models
from evalkit.scorers.scoring import all_of

LOCAL_MODEL = Model("sentence-transformers/all-MiniLM-L6-v2", backend="local")
_ONE_SAMPLE = "0"  # A text always has the same embedding, so repeats and rechecks share one call.


class Similar(Scorer):
    """The cosine similarity, from 0 to 1, between the embeddings of the answer and of the expected answer.

    Args:
        model: An embedding model at an OpenAI-compatible API, or `local` for a small one that runs here.
        value: A template for the text to compare with, or a list of which the closest counts. By default `expected`.
    """

    kind: ClassVar[str] = "similar"
    template_keys = ("value",)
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

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        """Each text has a call of its own, so that all the variants share the references' calls."""

        async def embed(text: str) -> list[float]:
            request = Request(self.model, [{"role": "user", "content": text}], task="embedding")
            return await ask.send(request, _unit_vector, sample=_ONE_SAMPLE)

        wanted = references(self.value, case)
        given, *vectors = await all_of(map(embed, [answer.with_tool_calls(), *wanted]), ask.llm)
        if any(len(vector) != len(given) for vector in vectors):
            raise Failure("api_error", "the embeddings differ in length; if the model changed, use --no-cache")
        cosines = [math.fsum(a * b for a, b in zip(given, vector, strict=True)) for vector in vectors]
        cosine, closest = max(zip(cosines, wanted, strict=True))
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
