"""The outcome of one gate rule for one variant."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from evalkit.core.errors import Failure

Status = Literal["failed", "undecided", "passed"]
WORST_FIRST: tuple[Status, ...] = ("failed", "undecided", "passed")
Rule = Literal[
    # About scores.
    "regression", "margin", "min_mean", "slice", "break", "critical", "all_cases", "labels", "checks",
    # About the prompt's instructions: those that the edit kept or reworded, added, and removed.
    "instruction", "added", "removed", "new_facts",
    # About serving.
    "max_cost_rise", "max_latency_rise", "max_p95_latency_s",
    # About whether the run can be believed.
    "run", "scored", "cases", "not_run", "empty_answers", "failures", "cut_off", "judge", "setup", "silence",
    # About whether a gain can be believed.
    "gain", "length", "metric", "quick_look", "holdout",
]  # fmt: skip
MOST_NAMED = 10


class Check(NamedTuple):
    """`failed` holds the variant (exit code 1), and `undecided` makes the advice unsure (exit code 2)."""

    rule: Rule
    variant: str  # Empty for a check of the whole run.
    scorer: str  # Empty for a rule about cost, latency or the whole run.
    status: Status
    message: str
    cases: tuple[str, ...] = ()  # The cases that failed a rule about single cases, or left it undecided.
    not_rechecked: bool = False  # Undecided only because the run never took fresh samples of its breaks.
    # The finding in a few words, for the opening sentence: "it is slower than the gate allows". A check that passed
    # has one only if it let some harm through.
    clause: str = ""
    advisory: bool = False  # An undecided check that only makes the advice unsure, and changes no exit code.
    instructions: tuple[str, ...] = ()  # The texts of the instructions that are lost.


def worst_status(checks: Iterable[Check]) -> Status:
    return min((check.status for check in checks), key=WORST_FIRST.index, default="undecided")


def agreed_status(statuses: Iterable[Status]) -> Status:
    """A rule is decided only if every way of filling in the missing values gives the same status."""
    distinct = set(statuses)
    return distinct.pop() if len(distinct) == 1 else "undecided"


def count_errors(errors: Iterable[str]) -> str:
    """Stored errors by kind, such as "3 timeout, 1 api_error"."""
    counts = Counter(Failure.from_stored(error).kind for error in errors)
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
