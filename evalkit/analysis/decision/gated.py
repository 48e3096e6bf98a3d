"""A run together with its gate's rules: what every check starts from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from evalkit.analysis.compare import Paired, missing
from evalkit.analysis.decision.rechecks import (
    CRASHED,
    RETIRED,
    ROUNDING,
    SAMPLES,
    Rechecked,
    RecheckSamples,
    Suspect,
    fell_far,
)
from evalkit.analysis.decision.rules import Gate, breaks_allowed, covered_scores, critical_ids, margin_of
from evalkit.analysis.judges import kind
from evalkit.analysis.slices import cases_in, is_slice
from evalkit.core.case import Case
from evalkit.core.frames import records, tuples
from evalkit.core.text import fold


class GatedRun:
    """The rules apply to the baseline only when it is the only variant."""

    def __init__(self, paired: Paired, rules: Sequence[Gate]) -> None:
        self.paired = paired
        self.rules = rules
        self.variants = paired.variants or [paired.baseline]
        self.parents = {name: scale.scorer for name, scale in paired.compared.items()}
        self.scorers = [name for name in paired.scales if self.rules_for(name)]
        self.metrics = [name for name in paired.metrics if self.rules_for(name)]
        self.rechecked: list[Rechecked] = []  # The checks of single cases fill it with their suspects.
        self.fresh = RecheckSamples(paired.data["rechecks"], paired.baseline)
        baselines = [paired.baseline] if paired.variants else []
        failed = missing(paired.data["scores"])
        is_retired = (failed["kind"] == RETIRED) & failed["variant"].isin(baselines)
        self.missing = failed[~is_retired]  # The rows of scores that another run could fill in.
        rechecks = missing(paired.data["rechecks"]).loc[lambda rows: rows["variant"].isin(baselines)]
        self.baseline_is_retired = bool(is_retired.any() or (rechecks["kind"] == RETIRED).any())

    def rules_for(self, scorer: str, threshold: bool = False) -> list[Gate]:
        return [rule for rule in self.rules if scorer in covered_scores(rule, self.parents, threshold)]

    def margin(self, scorer: str) -> float | None:
        return margin_of(self.rules, self.parents, scorer)

    def breaks_allowed(self, scorer: str) -> float:
        return breaks_allowed(self.rules, self.parents, scorer)

    def accepted(self, scorer: str) -> dict[str, str]:
        """By case id, the reason why the case may break. A slice stands for all its cases."""
        cases = self.paired.data["cases"]
        reasons: dict[str, str] = {}
        for rule in self.rules_for(scorer):
            for name, reason in rule.accept.items():
                reasons |= dict.fromkeys([name, *(cases_in(cases, name) if is_slice(cases, name) else [])], reason)
        return reasons

    def missing_scores(self, name: str, *variants: str) -> pd.DataFrame:
        rows = self.missing
        return rows[(rows["scorer"] == self.paired.score_behind(name)) & rows["variant"].isin(variants)]

    def unanswered(self, side: str, other: str) -> pd.DataFrame:
        """The gated scores that are missing because `side` could not answer a case that `other` answered."""
        outputs = self.paired.data["outputs"]
        rows = self.missing[(self.missing["status"] == "error") & (self.missing["variant"] == side)]
        answers = outputs[outputs["case_id"].isin(rows["case_id"]) & outputs["error"].isna()]
        here, there = (set(answers["case_id"][answers["variant"] == name]) for name in (side, other))
        return rows[rows["case_id"].isin(there - here) & rows["scorer"].isin(self.scorers)]

    @cached_property
    def baseline_crashes(self) -> set[str]:
        """The cases on which the baseline's own code raised in every recheck, so that no run will fill them in."""
        rows = missing(self.paired.data["rechecks"])
        rows = rows[(rows["variant"] == self.paired.baseline) & (rows["kind"] == CRASHED)]
        samples = rows.groupby("case_id")["repeat"].nunique()
        unanswered = pd.concat([self.unanswered(self.paired.baseline, variant) for variant in self.variants])
        return set(samples.index[samples >= SAMPLES]) & set(unanswered["case_id"])

    def only_in_pairs(self, variant: str) -> set[str]:
        """The cases, less the accepted ones, that a gated pairwise score covers and no gated score that can break."""
        if not self.paired.variants or all(map(self.can_break, self.scorers)):
            return set()
        rows = pd.concat([self.paired.score_rows(scorer, variant) for scorer in self.scorers])
        rows = rows[rows["status"] != "not_applicable"]
        can_break = rows["case_id"][rows["scorer"].map(self.can_break).astype(bool)]
        return set(rows["case_id"]).difference(can_break, *map(self.accepted, self.scorers))

    @cached_property
    def at_worst(self) -> Paired:
        """The run with the variants' missing scores at the bottom of the scale, and the baseline's at the top.

        Where the baseline always crashes it gets the pass mark, so that only a poor answer there can count as a loss.
        """
        return self._filled(favour_variants=False)

    @cached_property
    def at_best(self) -> Paired:
        return self._filled(favour_variants=True)

    def _filled(self, favour_variants: bool) -> Paired:
        if self.missing.empty:
            return self.paired
        scores, scales = self.paired.data["scores"], self.paired.scales
        low = scores["scorer"].map({name: scale.low for name, scale in scales.items()})
        high = scores["scorer"].map({name: scale.high for name, scale in scales.items()})
        is_baseline = ~scores["variant"].isin(self.variants)
        pass_mark = scores["scorer"].map({name: scale.pass_at for name, scale in scales.items()})
        crashed = scores["case_id"].isin(self.baseline_crashes)
        baseline_best = high.mask(crashed, pass_mark)
        fill = high.mask(is_baseline, low) if favour_variants else low.mask(is_baseline, baseline_best)
        # On a pairwise score the baseline ties with itself, whatever went wrong. Its crash counts as a tie too.
        fixed_score = scores["scorer"].map({name: scale.baseline_score for name, scale in scales.items()})
        fill = fill.mask((is_baseline | crashed) & fixed_score.notna(), fixed_score.astype(float))
        filled = scores.assign(score=scores["score"].mask(scores.index.isin(self.missing.index), fill))
        data = replace(self.paired.data, tables=self.paired.data.tables | {"scores": filled})
        return Paired(data, self.paired.baseline, self.paired.variants)

    def with_scores(self, scores: pd.DataFrame, rechecks: pd.DataFrame) -> "GatedRun":
        """All the run's cases under the same rules, but with these tables in place of its own."""
        paired = self.paired.on_all_cases
        tables = paired.data.tables | {"scores": scores, "rechecks": rechecks}
        data = replace(paired.data, tables=tables, info=paired.data.info.model_copy(update={"early_stop": None}))
        return GatedRun(Paired(data, paired.baseline, paired.variants), self.rules)

    @cached_property
    def _cases(self) -> list[Case]:
        """The cases, if a rule needs their cells. Otherwise none, as a table of scores can have a million of them."""
        cases = self.paired.data["cases"]
        has_column = any(fold(str(name)) == "critical" for name in cases)
        if not (has_column or any(isinstance(rule.critical, dict) for rule in self.rules)):
            return []
        return [Case(row) for row in records(cases)]

    def critical(self, scorer: str, variant: str) -> pd.DataFrame:
        """The score rows of the critical cases that this scorer applies to."""
        rules = self.rules_for(scorer)
        # Few answers follow every sentence of a long prompt, so a critical case must do that only where a rule says so.
        if kind(self.paired.data, scorer) == "instructions" and len(self.scorers) > 1:
            rules = [rule for rule in rules if rule.scorer]
        ids = set().union(*(critical_ids(rule, self._cases) for rule in rules))
        rows = self.paired.score_rows(scorer, variant)
        return rows[rows["case_id"].isin(ids) & (rows["status"] != "not_applicable")] if ids else rows.iloc[:0]

    def can_break(self, scorer: str) -> bool:
        """Whether the break rule applies. It does not on a pairwise score, where any loss is the largest fall."""
        return bool(self.paired.variants) and self.paired.scales[scorer].unit == "answer"

    def one_sided(self, scorer: str, side: str, other: str) -> "pd.Series[float]":
        """By case, the scores of `side` where a judge found that nothing applies to the answer of `other`."""
        rows, means = self.paired.score_rows(scorer, other), self.paired.means[scorer]
        if kind(self.paired.data, scorer) not in ("judge", "instructions") or means[other].notna().all():
            return means[side].iloc[:0]
        does_not_apply = means.index.isin(rows["case_id"][rows["status"] == "not_applicable"]) & means[other].isna()
        return means[side][does_not_apply].dropna()

    def suspects(self, scorer: str, variant: str) -> Iterator[Suspect]:
        """The cases that need fresh samples: critical ones first, then possible breaks, the worst first."""
        paired, scale = self.paired, self.paired.scales[scorer]
        after = paired.means[scorer][variant]
        before = paired.means[scorer][paired.baseline] if paired.variants else after * math.nan
        if len(critical := self.critical(scorer, variant)):
            worst = critical["score"].fillna(scale.low).groupby(critical["case_id"], sort=False).mean()
            for case_id in worst.index[worst < scale.pass_at - ROUNDING]:
                yield Suspect("critical", variant, scorer, case_id, float(before[case_id]), float(after[case_id]))
        if not self.can_break(scorer):
            return
        scores = pd.DataFrame({"before": before, "after": after, "diff": after - before})
        is_far = fell_far(scores["diff"].to_numpy(), scale)  # With a Series as the mask, pandas would hash every id.
        fell = scores[is_far].sort_index().sort_values("diff", kind="stable")
        hidden = [case_id for case_id in self._hidden_breaks(scorer, variant) if case_id not in fell.index]
        # Where a criterion applies on one side only, the other side did not break it.
        alone = self.one_sided(scorer, variant, paired.baseline).drop(hidden, errors="ignore").sort_index()
        one_sided = pd.DataFrame({"before": scale.high, "after": alone[fell_far(alone - scale.high, scale)]})
        accepted = self.accepted(scorer)
        for rows in (one_sided, fell, scores.loc[hidden]):
            for case_id, (old, new) in zip(rows.index.tolist(), tuples(rows, "before", "after"), strict=True):
                yield Suspect("break", variant, scorer, case_id, old, new, accepted.get(case_id))

    def _hidden_breaks(self, scorer: str, variant: str) -> list[str]:
        """The cases that would be breaks, if a score that failed were at its worst. Those of the variant come first.

        A case that fails alike on both sides is no suspect: the edit is not the cause.
        """
        if self.missing.empty:
            return []
        scale, baseline = self.paired.scales[scorer], self.paired.baseline
        failed = self.missing_scores(scorer, baseline, variant).loc[lambda rows: rows["status"] == "error"]
        failed = failed[~failed.duplicated(["case_id", "repeat", "kind"], keep=False)]

        def means(side: str, fill: float) -> "pd.Series[float]":
            own = self.paired.score_rows(scorer, side).loc[lambda rows: rows["case_id"].isin(failed["case_id"])]
            return own["score"].mask(own.index.isin(failed.index), fill).groupby(own["case_id"]).mean()

        at_worst = means(variant, scale.low) - means(baseline, scale.high)
        on_variant = set(failed["case_id"][failed["variant"] == variant])
        return sorted(at_worst.index[fell_far(at_worst, scale)], key=lambda case_id: case_id not in on_variant)
