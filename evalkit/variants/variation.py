"""Neutral variations of a prompt, for samples that must be fresh even where the model repeats itself.

At temperature 0 the chance lies in the wording: a borderline case flips with any change to the prompt. So each
sample adds a line that means nothing. That also gets it past a gateway's cache.
"""

import random
import string
from dataclasses import replace

from evalkit.core.case import Case
from evalkit.models import Message, Request
from evalkit.variants.prompt import Prompt
from evalkit.variants.variant import Variant

# No words, which could sway the reply's language, and no digits, which could be taken for an order number.
# These are part of the cache's keys: a change makes users pay for their rechecks again.
_FORMS = ("\n\n<!-- {} -->", "\n\n(ref. {})", "\n[rev {}]", "\n\n--- {} ---", "\n\n\n# v.{}")


def neutral_line(seed: int, sample: str) -> str:
    """A marker, with the line breaks that set it apart. The same seed and sample give the same one."""
    dice = random.Random(f"{seed}:{sample}")
    letters = "".join(string.ascii_lowercase[int(dice.random() * 26)] for _ in range(4))
    return _FORMS[int(dice.random() * len(_FORMS))].format(letters)


def varied(variant: Variant, seed: int) -> Variant:
    """The variant with another neutral line in its prompt for each sample. One without a prompt stays as it is."""
    if type(variant) is Prompt:
        return _VariedPrompt.model_construct(**dict(variant), variation_seed=seed)
    wrapped = {key: varied(value, seed) for key, value in variant if isinstance(value, Variant)}
    return variant.model_copy(update=wrapped) if wrapped else variant


def can_vary(variant: Variant) -> bool:
    """The user's subclass of Prompt is left as it is, as a varied copy would lose its methods."""
    return any(type(part) is Prompt for part in variant.walk())


class _VariedPrompt(Prompt):
    variation_seed: int

    def request(self, case: Case, sample: str) -> Request:
        request = super().request(case, sample)
        return replace(request, messages=self._with_line(request.messages, neutral_line(self.variation_seed, sample)))

    def _with_line(self, messages: list[Message], line: str) -> list[Message]:
        """The line goes with the instructions, and never into the case's own words."""
        first, last = messages[0], messages[-1]
        if first["role"] in ("system", "developer") and isinstance(first.get("content"), str):
            return [first | {"content": first["content"] + line}, *messages[1:]]
        if self.user is not None and last["role"] == "user" and isinstance(last.get("content"), str):
            # A template often ends where the reply must begin, so here the line comes first.
            return [*messages[:-1], last | {"content": f"{line.strip()}\n\n{last['content']}"}]
        return [{"role": "system", "content": line.strip()}, *messages]
