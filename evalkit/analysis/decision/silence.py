"""The harm that a grounded scorer's numbers hide: answers that pass it only because it had nothing to hold them to."""

from collections.abc import Iterator

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.standing import Standing
from evalkit.analysis.hallucinations import grounded, silenced
from evalkit.core.text import plural, some

_SILENCE = "it declines, or gives no claim to check, where {baseline} gave sound answers"
_NO_SOURCE = "its claims were checked against no source, where those of {baseline} had one"


def unchecked_answers(gated: GatedRun, variant: str) -> Iterator[Check]:
    """Like breaks, such answers keep the gate shut until they are accepted. A gain that survives silence excuses it."""
    paired = gated.paired
    for scorer in grounded(paired.data) if paired.variants else []:
        before, after = _both_sides(paired, scorer, variant)
        losses = {_NO_SOURCE: after["from_memory"] * before["sourced"] - before["from_memory"] * after["sourced"]}
        if paired.test(scorer, variant).verdict != "better":
            losses[_SILENCE] = silenced(before, after) - silenced(after, before)
        for finding, lost in losses.items():
            lost = lost.mask(lost.index.isin(list(gated.accepted(scorer))), 0)
            if _is_beyond_chance(paired, scorer, lost):
                cases, clause = tuple(sorted(lost.index[lost > 0])), finding.format(baseline=paired.baseline)
                message = (
                    f"{variant} passes {scorer} on {plural(len(cases), 'case')}, but {clause}: {some(cases)}. "
                    "Read those answers, and `accept` them if they are right."
                )
                is_advisory = scorer not in gated.scorers
                yield Check(
                    "silence", variant, scorer, "undecided", message, cases, clause=clause, advisory=is_advisory
                )


def _both_sides(paired: Paired, scorer: str, variant: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    before, after = paired.answer_kinds(scorer, paired.baseline), paired.answer_kinds(scorer, variant)
    return before.align(after, join="inner", axis=0)


def _is_beyond_chance(paired: Paired, scorer: str, lost: "pd.Series[float]") -> bool:
    if not lost.any():
        return False
    distinct = paired.independence.count_once(lost.to_frame("share"))["share"]
    return paired.independence.test(-distinct, 1, paired.comparisons(scorer)).verdict == "worse"


def hollow_gains(paired: Paired, standing: Standing) -> Iterator[Check]:
    """A gain that does not survive counting silence as a loss, though too few answers fell silent to prove harm."""
    variant = standing.variant
    is_told = any(check.rule == "silence" for check in (*standing.checks, *standing.doubts))
    for scorer in [] if standing.gains or is_told else grounded(paired.data):
        unguarded = paired.head_to_head(scorer, variant, paired.baseline, paired.comparisons(scorer))
        if unguarded.verdict == "better" and paired.with_silence_as_a_loss(scorer, variant):
            message = (
                f"{variant} has no gain on {scorer} once each sound answer that became silence counts as a loss. "
                "Add a scorer that checks whether the question was answered."
            )
            clause = _SILENCE.format(baseline=paired.baseline)
            yield Check("gain", variant, scorer, "undecided", message, clause=clause, advisory=True)


def both_rates(paired: Paired, scorer: str, variant: str) -> str:
    """How often each side invents, and how often it is silent, on the cases that both have. Empty if neither is."""
    was, now = (side.mean() for side in _both_sides(paired, scorer, variant))
    if not (was["silent"] > 0 or now["silent"] > 0):
        return ""
    return (
        f"{now['invented']:.0%} of the answers of {variant} have a failed claim and {now['silent']:.0%} decline or "
        f"assert nothing, against {was['invented']:.0%} and {was['silent']:.0%} of those of {paired.baseline}."
    )
