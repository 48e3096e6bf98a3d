"""Keeps held-out cases out of a judge's examples, through which they would steer every other score."""

from collections.abc import Sequence
from typing import TypeVar

from evalkit.core.case import Case, is_of_case
from evalkit.core.spec import Spec
from evalkit.core.text import notify, plural
from evalkit.scorers.judge import Judge

S = TypeVar("S", bound=Spec)


def without_examples_of(cases: Sequence[Case], scorer: S) -> S:
    """Judges inside the scorer, as in a cascade, lose them too."""
    changes: dict[str, object] = {
        key: without_examples_of(cases, part) for key, part in scorer if isinstance(part, Spec)
    }
    if isinstance(scorer, Judge) and isinstance(examples := scorer.examples, list):
        changes["examples"] = kept = [
            example
            for example in examples
            if not any(is_of_case(example, case["case_id"], case["input"], case["context"]) for case in cases)
        ]
        if left_out := len(examples) - len(kept):
            notify(f"Note: left out for being of held-out cases: {plural(left_out, 'example')} of the judge's.")
    return scorer.model_copy(update=changes) if changes else scorer
