"""The class that a user extends to write a scorer."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from evalkit.core.answer import Answer, Rows
from evalkit.core.case import Case
from evalkit.core.extension import Extension


@dataclass
class Score:
    """One answer's score. Higher is better.

    Attributes:
        value: The number.
        reason: Why, in words. The report shows it beside the answer.
        detail: Anything else, stored as JSON in the `detail` column of the scores table.
    """

    value: float
    reason: str | None = None
    detail: dict[str, Any] | None = None
    rows: Rows = field(default_factory=dict, repr=False)


class Scorer(Extension):
    """The base of every scorer. To write your own, subclass it and define `score`.

    ```python
    class Polite(ek.Scorer):
        word: str = "please"

        def score(self, case, answer):
            return self.word in answer.output
    ```

    Each annotated attribute is a setting: an argument in Python, and a key in the suite file. An attribute named
    `scale` gives the lowest and highest score, and one named `timeout` the seconds that one call may take.

    Attributes:
        when: Limits the scorer to cases with these cell values.
        pass_at: The least acceptable score.
        failed_answers: An empty or blocked answer takes the `lowest` score, unless this is `score`.
    """

    when: dict[str, Any] | None = None
    pass_at: float | None = None
    failed_answers: Literal["lowest", "score"] = "lowest"

    @abstractmethod
    def score(self, case: Case, answer: Answer, *ask: Any, **keys: Any) -> Any:
        """Score one answer to one case. It may be `async def`.

        With a third parameter, `ask`, it calls models through the cache, the budget and the ledger:
        `await ask(model, text_or_messages, schema=None)`.

        Return a number, a bool, a `(score, reason)` pair or a `Score`; a dict of those for several scores at once; or
        None where the scorer does not apply.
        """
