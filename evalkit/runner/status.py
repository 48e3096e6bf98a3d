"""How a run ended, from the failures of its units and its models."""

from typing import Literal, NamedTuple

from evalkit.core.errors import Failure, NotRun
from evalkit.core.text import plural
from evalkit.models.user_code import FUNCTION_EXIT
from evalkit.runner.plan import Plan
from evalkit.runner.session import Session
from evalkit.runner.units import Unit

Status = Literal["complete", "incomplete", "partial", "waiting", "failed", "interrupted"]
_CUTS_SHORT: dict[str, Status] = {FUNCTION_EXIT: "failed", "batch_pending": "waiting", "budget_exhausted": "partial"}
_USERS_OWN_ERRORS = ("function_error", "scorer_invalid", "pattern_timeout")  # They are results, not failed calls.
_NOT_SERVED = "model_not_found"


class Ending(NamedTuple):
    status: Status
    message: str | None = None  # Why the run is not complete.


def ending(plan: Plan, units: list[Unit], session: Session, scores: int, missing: int) -> Ending:
    """`missing` of the run's `scores` were tried and failed."""
    is_retired = _baseline_is_retired(plan, units, session)
    if session.client.stop_errors and not is_retired:
        return Ending("failed", " ".join(dict.fromkeys(f"{error}." for error in session.client.stop_errors)))
    met: list[Failure] = [] if all(unit.done for unit in units) else [session.unfinished]
    met += [failure for unit in units for failure in unit.failures]
    messages = {failure.kind: failure.message for failure in met}
    for kind, status in _CUTS_SHORT.items():
        if kind in messages:
            return Ending(status, messages[kind])
    if not missing or all(isinstance(failure, NotRun) or failure.kind in _USERS_OWN_ERRORS for failure in met):
        return Ending("complete")
    count = f"{missing:,} of {plural(scores, 'score')} {'is' if missing == 1 else 'are'} missing"
    if is_retired:
        return Ending("incomplete", f"{count}. The baseline's model is retired, so only its cached answers count")
    return Ending("incomplete", f"{count}. With the cache on, the same command asks again for only what failed")


def _baseline_is_retired(plan: Plan, units: list[Unit], session: Session) -> bool:
    """Whether only the baseline's model is gone, and the cache has answers of it to compare with."""
    baseline, *others = plan.variants
    answers = [unit.answers[baseline] for unit in units if baseline in unit.answers]
    errors = [*session.client.stop_errors, *(answer.error for answer in answers if answer.error)]
    if not others or not any(error.kind == _NOT_SERVED for error in errors):
        return False
    rest = [*(plan.variants[name] for name in others), *plan.scorers.values(), plan.host]
    if any(map(session.has_stopped, rest)) or any(error.kind != _NOT_SERVED for error in session.client.stop_errors):
        return False
    return any(answer.error is None for answer in answers)
