"""People's labels in the decision. Where random ones prove harm, or that there is none, they outrank the judge."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import pandas as pd

from evalkit.analysis.calibration.agreement import LEAST_KAPPA
from evalkit.analysis.calibration.analysis import Calibrated, NothingLabelledError
from evalkit.analysis.calibration.corrected import Corrected, Result
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.rechecks import ROUNDING, fell_far
from evalkit.analysis.decision.standing import Change, Standing
from evalkit.analysis.judges import judges
from evalkit.analysis.merge import settings
from evalkit.analysis.slices import slice_tests
from evalkit.core.errors import EvalkitError
from evalkit.core.numbers import with_interval
from evalkit.core.text import plural, some

_RESTS_ON_LABELS = "The decision rests on people's labels, not on the judge"


def heed_labels(gated: GatedRun, candidates: list[Standing]) -> None:
    """Change each variant's checks and changes by what the run's labels show."""
    data = gated.paired.data
    try:
        if data.labels_fault:
            raise EvalkitError(data.labels_fault)
        if data.labels:
            labels = _Labels(gated)
            for standing in candidates:
                labels.heed(standing)
    except NothingLabelledError:
        return  # The labels are of earlier answers, and say nothing of these.
    except EvalkitError as error:
        message, clause = f"The run's labels cannot be used: {error}", "the run's labels cannot be used"
        for standing in candidates:
            standing.checks.append(Check("labels", "", "", "undecided", message, clause=clause))


class _Labels:
    def __init__(self, gated: GatedRun) -> None:
        self._gated, self._paired, self._data = gated, gated.paired, gated.paired.data
        self._calibrated = Calibrated(self._paired, self._data.labels)
        self._corrected = Corrected(self._calibrated)
        self._scorers = [name for name in self._calibrated.rated if self._is_labelled(name)]
        # Answers that were picked for the judge's mistakes would make any judge look bad.
        kappas = {
            name: self._calibrated.kappa(name, self._calibrated.rated[name].query("~picked")) for name in self._scorers
        }
        self._poor = {
            name: kappa for name, kappa in kappas.items() if kappa.high < LEAST_KAPPA and name in judges(self._data)
        }

    def _is_labelled(self, scorer: str) -> bool:
        """Labels speak for the scorer that they were given for, and for a judge that differs only in its model."""
        owner = self._calibrated.owners[scorer]
        described = map(self._data.settings_of, (scorer, owner))
        one, other = (settings({key: value for key, value in each.items() if key != "model"}) for each in described)
        return scorer == owner or (one == other and one.get("type") in ("judge", "pairwise"))

    def heed(self, standing: Standing) -> None:
        unsettled = []
        for scorer in self._scorers:
            found = self._corrected.difference(scorer, standing.variant) if self._paired.variants else None
            if found and found.n and (check := self._proof(standing, found)):
                standing.checks.append(check)
                standing.changes = [self._as_labelled(change, found) for change in standing.changes]
            else:
                unsettled.append((scorer, found))
        unfounded = [scorer for scorer, _ in unsettled if scorer in self._poor]
        for scorer, found in unsettled:
            standing.checks += self._on_the_judge(standing, scorer, found, unfounded)
        if self._paired.variants and not any(check.rule == "labels" for check in standing.failed):
            standing.add([*self._harmed_slices(standing.variant), *self._unseen_breaks(standing.variant)])

    @cached_property
    def _labelled(self) -> Paired:
        """The run with the random labels in place of its scores."""
        tables = []
        for scorer, variant in itertools.product(self._scorers, self._data.variants):
            labels = self._corrected.by_case(scorer, variant)["label"]
            rows = {"case_id": labels.index, "score": labels.to_numpy(float), "scorer": scorer, "variant": variant}
            tables.append(pd.DataFrame(rows))
        data = replace(self._data, tables=self._data.tables | {"scores": pd.concat(tables)})
        return Paired(data, self._paired.baseline, self._paired.variants)

    def _harmed_slices(self, variant: str) -> Iterator[Check]:
        for scorer in self._scorers:
            tests = slice_tests(self._labelled, variant)
            if losses := tests.losses(scorer, self._margin(scorer), without=self._gated.accepted(scorer)):
                clause = (
                    f"people's labels show it to be worse on {scorer} for {some([each.name for each in losses], 2)}"
                )
                sizes = [f"{each.name} ({each.diff:+.3g} on {plural(len(each.case_ids), 'case')})" for each in losses]
                message = f"{_RESTS_ON_LABELS}: {variant} is worse on {scorer} for {some(sizes)}."
                yield Check("labels", variant, scorer, "failed", message, clause=clause)

    def _unseen_breaks(self, variant: str) -> Iterator[Check]:
        """Cases that broke by the labels alone. No recheck can settle those, and a pass or fail may be chance."""
        for scorer in filter(self._gated.can_break, self._scorers):
            scale, changes = self._calibrated.label_scale(scorer), self._changes_by_case(scorer, variant)
            seen = [suspect.case_id for suspect in self._gated.suspects(scorer, variant)]
            unseen = changes.drop([*seen, *self._gated.accepted(scorer)], errors="ignore")
            cases = tuple(sorted(unseen.index[fell_far(unseen, scale)]))
            if len(cases) > max(self._gated.breaks_allowed(scorer), fell_far(-changes, scale).sum()):
                clause = f"by people's labels it broke {plural(len(cases), 'case')} on {scorer} ({some(cases, 3)})"
                message = (
                    f"People scored {some(cases)} far lower in {variant}, and the judge did not. Fix or `accept` that."
                )
                is_advisory = scorer in self._calibrated.pass_or_fail or scorer not in self._gated.scorers
                yield Check("labels", variant, scorer, "undecided", message, cases, clause=clause, advisory=is_advisory)

    def _margin(self, scorer: str) -> float:
        """The loss that the gate tolerates. It is in the judge's points, so it says nothing of a pass rate."""
        return 0.0 if scorer in self._calibrated.pass_or_fail else self._gated.margin(scorer) or 0.0

    def _describe(self, found: Result) -> str:
        measure = "pass rate" if found.scorer in self._calibrated.pass_or_fail else "mean"
        return (
            f"on {plural(found.n, 'labelled case')}, {found.variant} changes the {measure} of {found.scorer} by "
            f"{with_interval(*found.estimate, '+.2f', named=True)}, where the judge says {found.by_judge:+.2f}"
        )

    def _proof(self, standing: Standing, found: Result) -> Check | None:
        """The check by which the labels take the judge's place, if they prove enough for that."""
        scorer, variant, estimate = found.scorer, found.variant, found.estimate
        message = f"{_RESTS_ON_LABELS}: {self._describe(found)}."
        is_within_margin = estimate.low > -self._margin(scorer)
        if estimate.verdict == "worse" and not is_within_margin:
            comparisons = {("regression", scorer), ("margin", scorer)}
            standing.checks = [check for check in standing.checks if (check.rule, check.scorer) not in comparisons]
            clause = f"people's labels show it to be worse than {self._paired.baseline} on {scorer}"
            return Check("labels", variant, scorer, "failed", message, clause=clause)
        changes = self._changes_by_case(scorer, variant)
        is_all_labelled = len(changes) >= len(self._paired.pairs(scorer, variant))
        if is_all_labelled:
            is_harmless = is_within_margin or changes.mean() > -ROUNDING
        else:
            is_harmless = is_within_margin and self._is_still_random(variant)
        if not is_harmless:
            return None
        lifted = [check for check in standing.checks if check.scorer == scorer and self._disproves(check, changes)]
        if not (lifted or estimate.verdict != "inconclusive" or scorer in self._poor):
            return None
        standing.checks = [check for check in standing.checks if check not in lifted]
        if is_within_margin and any(check.rule == "margin" for check in lifted):
            within = f"By the labels, {variant} is at most {self._margin(scorer):g} worse on {scorer}."
            standing.checks.append(Check("margin", variant, scorer, "passed", within))
        return Check("labels", variant, scorer, "passed", message)

    def _is_still_random(self, variant: str) -> bool:
        """A sample is no longer random once some of its answers have changed, or cases have been added."""
        drawn_from = [label.drawn_from for label in self._calibrated.labels if label.variant == variant]
        has_grown = any(count is not None and count < len(self._data["cases"]) for count in drawn_from)
        return not has_grown and self._calibrated.outdated.isdisjoint({variant, self._paired.baseline})

    def _changes_by_case(self, scorer: str, variant: str) -> "pd.Series[float]":
        after, before = (self._corrected.by_case(scorer, name)["label"] for name in (variant, self._paired.baseline))
        return (after - before).dropna()

    def _disproves(self, check: Check, changes: "pd.Series[float]") -> bool:
        """No harm on the whole says nothing of a slice or a break. Those need labels of their own cases."""
        if check.status == "passed":
            return False
        if check.rule in ("regression", "margin"):
            return True
        own, scale = changes[changes.index.isin(check.cases)], self._calibrated.label_scale(check.scorer)
        is_all_labelled = 0 < len(own) == len(check.cases)
        if check.rule == "instruction":
            return is_all_labelled and not (own < 0).any()
        if check.rule == "break":
            return is_all_labelled and not fell_far(own, scale).any()
        test = self._paired.independence.test(own, scale.span)
        return check.rule == "slice" and (
            test.low > -self._margin(check.scorer) or (is_all_labelled and test.mean >= 0)
        )

    def _as_labelled(self, change: Change, found: Result) -> Change:
        if change.scorer != found.scorer:
            return change
        scale, changes = self._calibrated.label_scale(found.scorer), self._changes_by_case(found.scorer, found.variant)
        sides = [
            self._corrected.by_case(found.scorer, name)["label"] for name in (self._paired.baseline, found.variant)
        ]
        if len(changes) == found.n:
            sides = [side[changes.index] for side in sides]
        before, after = (int((side[: found.n] >= scale.pass_at - ROUNDING).sum()) for side in sides)
        mean, low, high = found.estimate
        own = self._paired.independence.test(changes, scale.span, len(self._paired.variants))
        return change._replace(
            scale=scale,
            test=change.test._replace(n=found.n, mean=mean, low=low, high=high, se=own.se, p=own.p),
            is_labelled=True,
            independent_cases=min(found.n, change.independent_cases),
            before=float(sides[0].mean()),
            after=float(sides[1].mean()),
            acceptable_before=before,
            acceptable_after=after,
            fell=int((changes < 0).sum()),
            rose=int((changes > 0).sum()),
        )

    def _on_the_judge(
        self, standing: Standing, scorer: str, found: Result | None, unfounded: list[str]
    ) -> Iterator[Check]:
        """The labels prove nothing by themselves, so the judge decides, unless they show it to be no good."""
        if scorer not in unfounded:
            shown = self._describe(found) if found and found.n else "the labels hold no random sample of both sides"
            if found:
                message = f"The decision rests on the judge's scores, as the labels do not settle it: {shown}."
                yield Check("labels", standing.variant, scorer, "passed", message)
            return
        fault = f"the judge of {scorer} disagrees with people's labels"
        kappa = f"kappa {with_interval(*self._poor[scorer], '.2f', named=True)}"
        if any(gain.scorer not in unfounded for gain in standing.gains) and not self._margin(scorer):
            message = f"The decision rests on the other scorers, as {fault}: {kappa}."
            yield Check("labels", standing.variant, scorer, "passed", message)
        else:
            message = (
                f"No decision can rest on its scores, as {fault}: {kappa}. Label more answers, or teach the judge."
            )
            yield Check("judge", standing.variant, scorer, "undecided", message, clause=fault)
