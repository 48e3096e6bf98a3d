"""The class that a user extends to write a variant."""

from abc import abstractmethod
from typing import Any

from evalkit.core.case import Case
from evalkit.core.extension import Extension


class Variant(Extension):
    """The base of every variant. To write your own, subclass it and define `generate`.

    ```python
    class Search(ek.Variant):
        passages: int = 3

        def generate(self, case):
            return my_app.answer(case["input"], passages=self.passages)
    ```

    Each annotated attribute is a setting: an argument in Python, and a key in the suite file. With an attribute named
    `version`, answers are cached until it or a setting changes. One named `timeout` gives the seconds that one call
    may take.
    """

    @abstractmethod
    def generate(self, case: Case, *ask: Any, **keys: Any) -> Any:
        """Answer one case. It may be `async def`.

        With a second parameter, `ask`, it calls models through the cache, the budget and the ledger:
        `await ask(model, text_or_messages, schema=None)`.

        Return the text, an `Answer`, or anything that a `Function` may return.
        """
