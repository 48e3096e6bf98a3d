"""Checks that a run is sound enough for any decision, whatever its rules are."""

import math
from collections.abc import Collection, Iterator

import pandas as pd

from evalkit.analysis.calibration.health import length_effect
from evalkit.analysis.cascade_audit import audits
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check, Status, count_errors
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.judges import judges
from evalkit.analysis.stats.intervals import paired_test
from evalkit.core.text import plural, some
from evalkit.data.storage import error_kinds

FEWEST_CASES = 6  # With fewer, even a change in every case could be chance.
_CUT_SHORT = ("waiting", "failed", "interrupted")  # No rule is applied to a run with such a status.
_FEWEST_FAILURES = 3
_FLAT_SHARE = 0.9
_FEWEST_FOR_FLAT = 20
_EMPTY_KINDS = ("empty", "truncated")


def unfinished_run(paired: Paired) -> Check | None:
    info = paired.data.info
    if info.status not in _CUT_SHORT:
        return None
    unfinished = f"run is not finished ({info.status})"
    message = f"The {unfinished}: {str(info.message).rstrip('.')}."
    return Check("run", "", "", "undecided", message, clause=f"the {unfinished}")


def _failed_answers(paired: Paired, variant: str) -> "pd.Series[str]":
    """For each answer that the variant gave, the kind of its failure, or null."""
    outputs = paired.data["outputs"]
    return outputs["failure"][(outputs["variant"] == variant) & outputs["error"].isna()]


def empty_setup(paired: Paired, variant: str) -> Check | None:
    """When most answers of both sides are empty, the set-up is at fault and not the edit."""
    sides = [_failed_answers(paired, name) for name in dict.fromkeys((paired.baseline, variant))]
    if not all(2 * side.isin(_EMPTY_KINDS).sum() > len(side) for side in sides):
        return None
    failures = pd.concat(sides)
    if (failures == "truncated").any():
        cure = "The token limit ran out before any text came, as when a model thinks first: raise max_tokens"
    else:
        cure = "Check the model's token limit and settings, or that the function or column gives text"
    count = f"{failures.isin(_EMPTY_KINDS).sum():,} of {plural(len(failures), 'answer')}"
    message = f"{count} are empty, the baseline's too, so the set-up is at fault. {cure}."
    clause = "most answers are empty, the baseline's too, so the set-up is at fault"
    return Check("empty_answers", variant, "", "undecided", message, clause=clause)


def odd_replies(gated: GatedRun, _variant: str) -> Iterator[Check]:
    """With a trimmed prompt, or another snapshot for each side, the run did not measure the edit."""
    for warning in gated.paired.data.info.warnings:
        yield Check("setup", "", "", "undecided", warning, clause="the models' replies may not be what they seem")


def cut_off_answers(gated: GatedRun, variant: str) -> Iterator[Check]:
    """A judge may like the start of an answer whose end never came. A rule, such as `equals`, is not fooled."""
    paired, outputs = gated.paired, gated.paired.data["outputs"]
    answers = outputs[outputs["error"].isna() & outputs["failure"].isna()]
    is_cut = answers["finish_reason"].isin(["length"])
    if not paired.variants or not is_cut.any():
        return
    if rise := _proven_rise(paired, variant, answers, is_cut):
        before, after = rise
        clause = f"{after:.0%} of its answers are cut off at the token limit"
        message = (
            f"{after:.0%} of the answers of {variant} are cut off at the token limit, and {before:.0%} of those of "
            f"{paired.baseline}. Raise max_tokens, or ask for shorter answers."
        )
        is_judged = any(scorer in gated.scorers for scorer in judges(paired.data))
        yield Check("cut_off", variant, "", "undecided", message, clause=clause, advisory=not is_judged)


def outvoted_failures(gated: GatedRun, variant: str) -> Iterator[Check]:
    """A lost pair is never a break. So where pairwise scores stand alone, wins could hide answers that now fail."""
    paired, outputs = gated.paired, gated.paired.data["outputs"]
    if not (case_ids := gated.only_in_pairs(variant)):
        return
    answers = outputs[outputs["error"].isna() & outputs["case_id"].isin(case_ids)]
    if rise := _proven_rise(paired, variant, answers, answers["failure"].notna()):
        before, after = rise
        shares = f"{after:.0%} of its answers are empty or blocked, and {before:.0%} of those of {paired.baseline}"
        clause = f"where only pairs are judged, {shares}"
        message = f"Read the failed answers of {variant}, and `accept` them if they are right: {clause}."
        yield Check("failures", variant, "", "undecided", message, clause=clause)
    rechecks = paired.data["rechecks"]
    answered = rechecks["case_id"][(rechecks["variant"] == variant) & rechecks["error"].isna()]
    rows = unanswered_pairs(gated, variant).drop_duplicates("case_id").loc[lambda rows: ~rows["case_id"].isin(answered)]
    if len(rows) > min(map(gated.breaks_allowed, gated.scorers)):
        cases = tuple(rows["case_id"])
        clause = f"it has no answer to {plural(len(cases), 'case')} that {paired.baseline} answered"
        message = f"Fix {variant}, or `accept` the cases: {clause} ({count_errors(rows['error'])}): {some(cases)}."
        yield Check("failures", variant, "", "undecided", message, cases, clause=clause)


def unanswered_pairs(gated: GatedRun, variant: str) -> pd.DataFrame:
    """The scores that are missing because the variant gave no answer, where no rule about breaks sees to that."""
    rows = gated.unanswered(variant, gated.paired.baseline)
    return rows[rows["case_id"].isin(gated.only_in_pairs(variant))]


def _proven_rise(paired: Paired, variant: str, answers: pd.DataFrame, has_fault: "pd.Series[bool]") -> list[float]:
    """The baseline's and the variant's share of answers with a fault. Empty unless the variant's is proven higher."""
    shares = has_fault.groupby([answers["case_id"], answers["variant"]]).mean().unstack()
    shares = shares.reindex(columns=[paired.baseline, variant]).dropna()
    rise = shares[variant] - shares[paired.baseline]
    return shares.mean().tolist() if paired.independence.test(rise, 1, len(paired.variants)).low > 0 else []


def dodged_criteria(gated: GatedRun, variant: str) -> Iterator[Check]:
    """An answer that evades the question can leave a judge nothing to score. Such cases must not just drop out."""
    paired = gated.paired
    for scorer in paired.scales if paired.variants else []:
        lost = gated.one_sided(scorer, paired.baseline, variant).drop(list(gated.accepted(scorer)), errors="ignore")
        if len(lost) < FEWEST_CASES:
            continue
        gained = gated.one_sided(scorer, variant, paired.baseline)
        changes = pd.Series([-1] * len(lost) + [1] * len(gained))
        if paired_test(changes, 1, len(paired.variants) * len(paired.scales)).verdict == "worse":
            cases = tuple(sorted(lost.index))
            clause = f"the judge of {scorer} finds nothing to score in {plural(len(cases), 'case')} where it did before"
            message = f"In {variant}, {clause}: {some(cases)}. Read those answers, and `accept` them if they are right."
            is_advisory = scorer not in gated.scorers
            yield Check("scored", variant, scorer, "undecided", message, cases, clause=clause, advisory=is_advisory)


def flat_headline(gated: GatedRun, variant: str) -> Iterator[Check]:
    """One score for every answer may be right, so it is only said. The lowest score, though, can show no fall."""
    paired = gated.paired
    scorer = paired.headline
    if not paired.variants or scorer not in _model_judges(paired):
        return
    scores = paired.pairs(scorer, variant)[["before", "after"]].to_numpy()
    if scores.size < _FEWEST_FOR_FLAT or scores.min() != scores.max():
        return
    is_lowest = bool(scores.max() == paired.scales[scorer].low)
    is_flat_everywhere = paired.data["scores"].groupby("scorer")["score"].nunique()[scorer] == 1
    if is_flat_everywhere or is_lowest:
        given = f"{scores.max():g}" if is_flat_everywhere else f"of {paired.baseline} and {variant} the lowest score"
        clause = f"the judge of {scorer} gave every answer {given}, so it may not notice a change"
        message = f"Read a few answers, as {clause}."
        status: Status = "undecided" if is_lowest else "passed"
        is_advisory = is_lowest and scorer not in gated.scorers
        yield Check("judge", variant, scorer, status, message, clause=clause, advisory=is_advisory)


def unfit_judges(gated: GatedRun, variant: str) -> Iterator[Check]:
    """Scores that the run itself shows to be no measure of the edit."""
    faults = []
    for audit in audits(gated.paired):
        if audit.fitness == "unfit" and audit.escalated < audit.cases:
            clause = f"the cheap judge of {audit.scorer} disagrees too often with the strong one"
            message = f"The audit shows that {clause}. Score {audit.scorer} with the strong judge alone."
            faults.append((audit.scorer, clause, message))
    for scorer in gated.paired.data.info.changed_judges:
        clause = f"the judge of {scorer} differs between the runs"
        faults.append((scorer, clause, f"Rescore one run with the other's scorers, as {clause}."))
    for scorer, clause, message in faults:
        yield Check("judge", variant, scorer, "undecided", message, clause=clause, advisory=scorer not in gated.scorers)


def longer_answers(gated: GatedRun, variant: str) -> Iterator[Check]:
    """Judges favour long answers, but a fuller answer is often better too. So this is said, and holds nothing."""
    paired = gated.paired
    for scorer in judges(paired.data) if paired.variants else []:
        if paired.test(scorer, variant).verdict == "better" and length_effect(paired, scorer, variant).length_explains:
            message = f"Read a few answers of {variant}: the judge of {scorer} may only like that they are longer."
            yield Check("length", variant, scorer, "passed", message, clause="length may explain the gain")


def cases_not_run(gated: GatedRun, variant: str, is_gate: bool) -> Iterator[Check]:
    """A gate that looks for breaks cannot pass while a budget, or an early stop, has left cases unseen."""
    scores = gated.paired.data["scores"]
    scorers = [name for name in gated.scorers if gated.can_break(name) and gated.breaks_allowed(name) < math.inf]
    rows = scores[scores["status"] == "not_run"]
    rows = rows[(rows["variant"] == variant) & rows["scorer"].isin(scorers)]
    if rows.empty:
        return
    count = rows["case_id"].nunique()
    clause = f"{plural(count, 'case')} {'was' if count == 1 else 'were'} not run"
    was_stopped = set(error_kinds(rows["error"])) == {"stopped_early"}
    cure = "Put these rules in the suite's gate, or set `gate: true`, and run it" if was_stopped else "Run again"
    message = f"{clause} ({count_errors(rows.drop_duplicates('case_id')['error'])}), and may hide a break. {cure}."
    yield Check("not_run", variant, "", "undecided", message, not_rechecked=was_stopped and not is_gate, clause=clause)


def lopsided_failures(
    gated: GatedRun, variant: str, other: str, scorers: list[str], accepted: Collection[str] = ()
) -> Iterator[Check]:
    """Flags cases that have no score on `variant` but have one on `other`. Many of those may hide breaks."""
    paired, scores = gated.paired, gated.missing
    if scores.empty:
        return
    failed = scores[(scores["status"] == "error") & scores["scorer"].isin(scorers) & ~scores["case_id"].isin(accepted)]

    def cases_without_score(name: str) -> set[str]:
        rows = failed[failed["variant"] == name]
        cases: set[str] = set()
        for scorer, ids in rows.groupby("scorer")["case_id"]:
            means = paired.means[str(scorer)][name]
            cases.update(ids[ids.map(means).isna()])
        return cases

    here, there = cases_without_score(variant), cases_without_score(other)
    only_here, only_there = sorted(here - there), there - here
    if len(only_here) < _FEWEST_FAILURES * (len(only_there) + 1):
        return
    rows = failed[(failed["variant"] == variant) & failed["case_id"].isin(only_here)].drop_duplicates("case_id")
    message = (
        f"{variant} has no score on {plural(len(only_here), 'case')} where {other} has one "
        f"({count_errors(rows['error'])}): {some(only_here)}. Fix the cause, which is in those rows' `error`, "
        "and run again."
    )
    clause = f"measurements keep failing on {variant} ({plural(len(only_here), 'case')})"
    yield Check("failures", variant, "", "undecided", message, tuple(only_here), clause=clause)


def too_few_cases(paired: Paired, variant: str) -> Check | None:
    """Under FEWEST_CASES no change can be proven. The rules still decide the exit code, unless there is one case."""
    if paired.variants:
        count = max(paired.independent_cases(scorer, variant) for scorer in paired.scales)
    else:
        count = max(int(means[variant].count()) for means in paired.means.values())
    if not 0 < count < FEWEST_CASES:
        return None
    size = plural(count, paired.independence.unit if paired.variants else "case")
    message = f"{size} cannot show whether {variant} is any good. Bring 30 or more."
    clause = "there are too few cases to say anything"
    return Check("cases", variant, "", "undecided", message, clause=clause, advisory=count > 1)


def _model_judges(paired: Paired) -> Iterator[str]:
    """The scores that a model gives to single answers, and that ought to vary."""
    for scorer in judges(paired.data):
        description = paired.data.info.suite.scorers.get(paired.scales[scorer].scorer, {})
        uses_a_model = bool(description.keys() & {"model", "strong"})
        is_a_checklist = description.get("type") == "instructions"  # Most answers do follow their prompt.
        if uses_a_model and not is_a_checklist and paired.scales[scorer].unit == "answer":
            yield scorer


def flat_judges(paired: Paired) -> list[str]:
    """Warnings about judges that give nearly every answer one score, and so cannot tell variants apart."""
    scores, warnings = paired.data["scores"], []
    for scorer in _model_judges(paired):
        counts = scores["score"][scores["scorer"] == scorer].value_counts()
        total = int(counts.sum())
        if total >= _FEWEST_FOR_FLAT and counts.iloc[0] >= _FLAT_SHARE * total:
            warnings.append(
                f"The judge of {scorer} gives nearly every answer the same score ({counts.index[0]:g}, on "
                f"{counts.iloc[0]:,} of {total:,}), so it may not notice a change. "
                "Sharpen its rubric or add harder cases."
            )
    return warnings
