"""A local judge: does the answer state the expected answer?"""

import json
from typing import ClassVar, Self

from evalkit.core.answer import Answer
from evalkit.core.case import Case, require, texts
from evalkit.core.spec import default
from evalkit.models import Model, ModelRef, Request, Scope
from evalkit.scorers.scorer import Outcome, Score, Scorer, ScorerAsk, asks_models

_WINDOW = 1200  # Characters that fit the model beside the expected answer. Windows overlap by half.
_FINDINGS = {"entailment": "States the expected answer", "contradiction": "Contradicts the expected answer"}


class Entails(Scorer):
    """An NLI model's probability, from 0 to 1, that the answer entails `expected`."""

    kind: ClassVar[str] = "entails"
    model: ModelRef = default(Model("cross-encoder/nli-deberta-v3-small"))

    def bind(self, scope: Scope) -> Self:
        return self.model_copy(update={"model": Model(scope.model(self.model).model, backend="local")})

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        text = answer.with_tool_calls()
        starts = range(0, max(len(text) - _WINDOW // 2, 1), _WINDOW // 2)
        pairs = [
            {"premise": text[start : start + _WINDOW], "hypothesis": expected}
            for expected in texts(require(case, "expected"))
            for start in starts
        ]
        windows = await ask.send(Request(self.model, pairs, task="nli"), lambda reply: json.loads(reply.text))
        best = max(windows, key=lambda labels: labels["entailment"])
        likeliest_first = sorted(best, key=best.get, reverse=True)
        finding = _FINDINGS.get(likeliest_first[0], "Says something else")
        shares = ", ".join(f"{label} {best[label]:.0%}" for label in likeliest_first)
        return Score(round(best["entailment"], 2), f"{finding}: {shares}.", best)
