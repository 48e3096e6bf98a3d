"""The user's plain function as a scorer."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.models import Scope
from evalkit.scorers.scorer import Limits, Outcome, Scorer, ScorerAsk, asks_models
from evalkit.scorers.scoring import score_answer


class FunctionScorer(Limits, Scorer):
    """`function(case, output)` returns a number, a bool, a `(score, reason)` pair, or None for "does not apply".

    It may return a dict of those, for several scores at once. With a parameter named `answer`, it also gets the
    whole `Answer`, and with one named `ask` it can call models. Without `scale`, the bounds are the smallest
    usual ones that hold the scores.
    """

    kind: ClassVar[str] = "function"
    function: str | Callable[..., Any]

    def bind(self, scope: Scope) -> Self:
        return self.model_copy(update={"function": scope.function(self.function)})

    def own_code(self) -> Any:
        return self.function

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        return await score_answer(self, ask.item, ask.llm)
