"""The gate's rule about the prompt's own instructions, and what became of those that an edit added or removed.

An instruction is lost if the run's own cases prove it, or else if fresh samples of the cases where it fell do. Each
way has one error rate for all the instructions.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import pandas as pd

from evalkit.analysis.decision.check import MOST_NAMED, Check, count_errors
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.rechecks import POOLED, RETIRED
from evalkit.analysis.decision.soundness import FEWEST_CASES
from evalkit.analysis.instructions import (
    Tally,
    as_reported,
    count_followed,
    instruction_scorers,
    scorecard,
    stored_verdicts,
)
from evalkit.analysis.stats.intervals import ALPHA
from evalkit.core.frames import records
from evalkit.core.instructions import NEW_SENTENCES
from evalkit.core.text import digest, plural, shorten, some

# After so many fresh samples of each case and side, a suspect is cleared unless its p-value is at most this. One
# sample clears most of a judge's slips, and clearing early can never cause a false alarm.
LOOKS = {1: 0.5, 2: 0.4, 5: 0.15, len(POOLED): 0.0}
_MOST_CASES = 20  # That are rechecked for one instruction. A wider loss shows in the run itself.
_SHARE_OF_ALPHA = 4  # Each of the two ways may block a quarter of 5% of harmless edits.
_LONGEST_QUOTE = 160
_HOW_TO_RECHECK = "To recheck that, run all the cases with `gate: true`"


class Loss(NamedTuple):
    """A gated instruction that fell in some cases."""

    tally: Tally
    cases: list[str]
    state: Literal["confirmed", "cleared", "open"]
    samples: int = 0  # Of each case and side: those that settled it or, while it is open, those that are due.
    errors: tuple[str, ...] = ()  # Of its fresh samples.

    @property
    def rechecked_cases(self) -> list[str]:
        return sorted(self.cases, key=digest)[:_MOST_CASES]


class _Sample(NamedTuple):
    broken: set[str]  # The instructions that it does not follow.
    is_failed_answer: bool  # An empty or blocked answer follows none.
    error: str | None


_Samples = dict[tuple[str, int], _Sample]  # One side's, by case and repeat.


def more_often_p(first: int, second: int, tries: int) -> float:
    """Fisher's exact test, one-sided, that an event is more common on the first side. Each had so many `tries`."""
    events = first + second
    ways = sum(math.comb(tries, count) * math.comb(tries, events - count) for count in range(first, events + 1))
    return ways / math.comb(2 * tries, events)


def losses(gated: GatedRun, scorer: str, variant: str, rechecks: pd.DataFrame) -> list[Loss]:
    """The largest first."""
    paired, accepted = gated.paired, gated.accepted(scorer)
    tallies = [tally for tally in scorecard(paired, scorer, variant) if tally.is_gated and tally.pairs]
    families = _SHARE_OF_ALPHA * len(paired.variants) * len(instruction_scorers(paired.data))
    proven, suspects = [], []
    for tally in tallies:
        changes = {case: after - before for case, (before, after) in tally.pairs.items() if case not in accepted}
        if not (cases := [case_id for case_id, change in changes.items() if change < 0]):
            continue
        if len(cases) >= FEWEST_CASES and _is_proven(gated, changes, families * len(tallies)):
            proven.append(Loss(tally, cases, "confirmed"))
        elif len(cases) > gated.breaks_allowed(scorer):
            suspects.append(Loss(tally, cases, "open"))
    rows = records(rechecks[(rechecks["scorer"] == scorer) & rechecks["repeat"].isin(POOLED)])
    sides = [_samples(rows, name) for name in (paired.baseline, variant)]
    alpha = ALPHA / (families * max(len(suspects), 1) * (len(LOOKS) - 1))
    found = [*proven, *(_rechecked(suspect, sides[0], sides[1], alpha) for suspect in suspects)]
    return sorted(found, key=lambda loss: len(loss.tally.rose) - len(loss.cases))


def _is_proven(gated: GatedRun, changes: dict[str, float], one_sided_tests: int) -> bool:
    independence = gated.paired.independence
    once = independence.count_once(pd.DataFrame({"diff": changes}))["diff"]
    return independence.test(once, 1, one_sided_tests // 2).verdict == "worse"


def _samples(rows: list[dict[str, Any]], variant: str) -> _Samples:
    def sample(row: dict[str, Any]) -> _Sample:
        broken = {each["instruction"] for each in stored_verdicts(row["detail"]) if not each["followed"]}
        return _Sample(broken, row["status"] == "ok" and not row["detail"], row["error"])

    return {(row["case_id"], row["repeat"]): sample(row) for row in rows if row["variant"] == variant}


def _rechecked(suspect: Loss, before: _Samples, after: _Samples, alpha: float) -> Loss:
    """What the fresh samples say, pooled over its cases. It stays open while missing ones could change that."""
    instruction = suspect.tally.instruction
    for look, most_p in LOOKS.items():
        keys = list(itertools.product(suspect.rechecked_cases, POOLED[:look]))
        if not all(key in before and key in after for key in keys):
            return suspect._replace(samples=look)
        old, new = [before[key] for key in keys], [after[key] for key in keys]
        broke_before = sum(each.is_failed_answer or instruction.old_text in each.broken for each in old)
        broke_after = sum(each.is_failed_answer or instruction.text in each.broken for each in new)
        # A retired model will never answer again, so its cached answer, which followed, stands for the fresh ones.
        old_errors = [each.error for each in old if each.error and not each.error.startswith(RETIRED)]
        new_errors = [each.error for each in new if each.error]
        suspect = suspect._replace(samples=look, errors=(*old_errors, *new_errors))
        if look > 1 and more_often_p(broke_after, broke_before + len(old_errors), len(keys)) <= alpha:
            return suspect._replace(state="confirmed")
        if more_often_p(broke_after + len(new_errors), broke_before, len(keys)) > max(most_p, alpha):
            return suspect._replace(state="cleared")
    return suspect


def instruction_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    paired = gated.paired
    for scorer in instruction_scorers(paired.data) if paired.variants else []:
        tallies = scorecard(paired, scorer, variant)
        if scorer in gated.scorers and any(tally.is_gated and tally.pairs for tally in tallies):
            yield _kept(gated, scorer, variant, tallies)
        elif scorer in gated.scorers and paired.test(scorer, variant).n and not _is_tested(gated, variant):
            clause = f"it keeps none of the instructions that {scorer} could check, so nothing was tested"
            message = f"Nothing tests {variant}. Add a judge to the gate, or give {scorer} its own `instructions`."
            yield Check("scored", variant, scorer, "undecided", message, clause=clause)
        if added := [tally for tally in tallies if tally.instruction.status == "added" and tally.judged]:
            yield _added(scorer, variant, added)
        if removed := [each for each in as_reported(tallies) if each.instruction.status == "removed" and each.judged]:
            yield _removed(scorer, variant, removed)


def _is_tested(gated: GatedRun, variant: str) -> bool:
    """Whether any gated score could show harm. One of instructions cannot, unless the edit kept one that applies."""
    paired, checklists = gated.paired, instruction_scorers(gated.paired.data)
    tallies = [tally for name in checklists if name in gated.scorers for tally in scorecard(paired, name, variant)]
    is_scored = any(paired.test(scorer, variant).n for scorer in gated.scorers if scorer not in checklists)
    return is_scored or any(tally.is_gated and tally.is_reached for tally in tallies)


def _quoted(tally: Tally) -> str:
    return f"'{shorten(tally.instruction.whole_text.rstrip('.。'), _LONGEST_QUOTE)}'"


def _named(tallies: list[Tally], most: int = MOST_NAMED) -> str:
    return _listed([f"{_quoted(tally)} ({tally.from_to})" for tally in tallies], most, " or ")


def _listed(texts: list[str], most: int = MOST_NAMED, between: str = "; ") -> str:
    return between.join([*texts[:most], *([f"{len(texts) - most:,} more"] if texts[most:] else [])])


def _kept(gated: GatedRun, scorer: str, variant: str, tallies: list[Tally]) -> Check:
    found = losses(gated, scorer, variant, gated.paired.data["rechecks"])
    if lost := [loss for loss in found if loss.state == "confirmed"]:
        cases = tuple(dict.fromkeys(case_id for loss in lost for case_id in loss.cases))
        proof = "Fresh samples confirm it." if any(loss.samples for loss in lost) else "That is beyond chance."
        message = (
            f"{variant} no longer follows {_named([loss.tally for loss in lost])}, as on {some(cases)}. {proof} "
            "If that is meant, take the instruction out of the prompt, or `accept` the cases."
        )
        clause = f"it no longer follows {_named([loss.tally for loss in lost], 2)}"
        texts = tuple(loss.tally.instruction.text for loss in lost)
        return Check("instruction", variant, scorer, "failed", message, cases, clause=clause, instructions=texts)

    unsettled = [loss for loss in found if loss.state == "open"]
    errors = [error for loss in unsettled for error in loss.errors]
    if not errors:  # Nothing was rechecked. Where verdicts also rise, a net fall in one case is a judge's slip.
        slip = int(any(tally.rose for tally in tallies if tally.is_gated))
        unsettled = [loss for loss in unsettled if len(loss.cases) - len(loss.tally.rose) > slip]
    if unsettled:
        cases = tuple(dict.fromkeys(case_id for loss in unsettled for case_id in loss.cases))
        cure = f"Rechecks are missing ({count_errors(errors)}): run again" if errors else _HOW_TO_RECHECK
        message = f"{variant} may no longer follow {_named([loss.tally for loss in unsettled])}. {cure}."
        cause = "but rechecks could not settle it" if errors else "with no recheck"
        clause = f"it may no longer follow {_named([unsettled[0].tally])}, {cause}"
        return Check("instruction", variant, scorer, "undecided", message, cases, not errors, clause)

    reached = [tally for tally in tallies if tally.is_gated and tally.pairs]
    message = f"{variant} has no confirmed loss on the {plural(len(reached), 'instruction')} that the cases reach"
    if cleared := sum(loss.state == "cleared" for loss in found):
        message += f"; falls on {cleared:,} did not hold on fresh samples"
    accepted, allowed = gated.accepted(scorer), gated.breaks_allowed(scorer)
    excused = [tally for tally in reached if 0 < len(set(tally.fell) - accepted.keys()) <= allowed]
    excused = [tally for tally in excused if len(tally.fell) > len(tally.rose)]
    clause = f"it may no longer follow {_named(excused, 1)}, which max_breaks allows" if excused else ""
    return Check("instruction", variant, scorer, "passed", f"{message}.", clause=clause)


def _added(scorer: str, variant: str, tallies: list[Tally]) -> Check:
    def is_ignored(tally: Tally) -> bool:
        return 2 * count_followed(tally.after) < len(tally.after)

    def effect(tally: Tally) -> str:
        if not tally.after:
            return f"{_quoted(tally)} is untested, as it applied to no case"
        outcome = "took effect" if len(tally.rose) > len(tally.fell) or not tally.before else "was already followed"
        counts = f"followed in {count_followed(tally.after):,} of {plural(len(tally.after), 'answer')}"
        before = f", and before in {count_followed(tally.before):,} of {len(tally.before):,}" if tally.before else ""
        if is_ignored(tally):
            outcome = "did not take effect"
        return f"{_quoted(tally)} {outcome} ({counts}{before})"

    message = f"Added by {variant}: {_listed([effect(tally) for tally in tallies])}."
    clause = next((f"the added {effect(tally)}" for tally in tallies if is_ignored(tally)), "")
    return Check("added", variant, scorer, "passed", message, clause=clause)


def _removed(scorer: str, variant: str, tallies: list[Tally]) -> Check:
    def fate(tally: Tally) -> str:
        if not (tally.pairs and tally.after):
            return f"{_quoted(tally)} is untested, as it applied to none of its answers"
        outcome = "is no longer followed" if tally.has_stopped else "is followed about as before"
        return f"{_quoted(tally)} {outcome} ({tally.from_to})"

    tallies = sorted(tallies, key=lambda tally: len(tally.rose) - len(tally.fell))
    message = f"Removed by {variant}: {_listed([fate(tally) for tally in tallies])}."
    stopped = [tally for tally in tallies if tally.has_stopped]
    clause = f"it no longer follows the removed {_named(stopped, 2)}" if stopped else ""
    return Check("removed", variant, scorer, "passed", message, clause=clause)


def new_facts(gated: GatedRun, variant: str) -> Iterator[Check]:
    """An edit cannot vouch for the facts that it brings. They may well be true, so this holds nothing."""
    claims = gated.paired.data["claims"]
    claims = claims[(claims["variant"] == variant) & (claims["source"] == NEW_SENTENCES)]
    for scorer, rows in claims.groupby("scorer", sort=False):
        cases = tuple(dict.fromkeys(rows["case_id"]))
        clause = f"claims in {plural(len(cases), 'case')} rest on {NEW_SENTENCES} alone"
        message = (
            f"In {variant}, {clause}: {some(cases)}. Check that those sentences are true, "
            "or put their facts in the cases' context."
        )
        yield Check("new_facts", variant, str(scorer), "undecided", message, cases, clause=clause, advisory=True)
