"""Judges beside people's labels: how well they agree, and at what price."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from evalkit.analysis.calibration.agreement import LEAST_KAPPA, Clusters, Estimate, alpha, grades, kappa, spearman
from evalkit.analysis.calibration.labels import answers, cases_of_examples, main_judge, match_labels, with_draw_marked
from evalkit.analysis.compare import ROUNDING, Paired
from evalkit.analysis.judges import KEYS, is_rule, judges, kind
from evalkit.analysis.spend import Money, judging_calls
from evalkit.analysis.stats.intervals import padded_t
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.frames import tuples
from evalkit.core.scale import Scale
from evalkit.core.text import plural
from evalkit.data.storage.label_file import Label


class NothingLabelledError(EvalkitError):
    """None of the labels is of an answer that this run gave and scored."""


class Agreement(NamedTuple):
    """One judge against the labels. The fields are the columns of `Calibration.summary`."""

    scorer: str
    n: int
    spearman: Estimate
    kappa: Estimate
    bias: Estimate
    failures: int  # How many of the answers the labels fail.
    false_passes: int
    false_fails: int
    cost_per_answer_usd: float
    pass_or_fail: bool
    held_as_examples: int
    raters: int
    alpha: float  # How well the raters agree with each other.


def _joined(comments: "pd.Series[str]") -> str | None:
    return "\n".join(dict.fromkeys(text for text in comments if isinstance(text, str))) or None


class Calibrated:
    """`rated` holds, by scorer, each labelled answer with its `label` (the mean, of several) and the judge's `score`.

    Against labels of pass and fail, all is on a scale from 0 to 1, and `judged` is whether the score reaches the pass
    mark. Against other labels it is the score itself.
    """

    def __init__(self, paired: Paired, labels: list[Label], scorer: str | None = None) -> None:
        self.paired, self.data = paired, paired.data
        if scorer is not None:
            scorer = paired.scorer_named(scorer)
        labels = [label._replace(scorer=label.scorer or scorer) for label in labels]
        matched, self.notes, self.outdated = match_labels(self.data, labels)
        if not matched:
            raise NothingLabelledError(f"no label belongs to an answer of this run. {' '.join(self.notes)}")
        self.labels = with_draw_marked(self.data, matched)
        self.pass_or_fail: set[str] = set()  # The scorers whose labels are read so.
        self.owners: dict[str, str] = {}  # By scorer, the one that its labels were given for.
        self.by_rater: dict[str, pd.DataFrame] = {}  # By scorer: a row for each answer, a column for each rater.
        self.rated = {name: self._with_scores(name, assigned) for name, assigned in self._assign(scorer)}
        self.rated = {name: rows for name, rows in self.rated.items() if len(rows)}
        if not self.rated:
            raise NothingLabelledError(
                f"no labelled answer has a judge's score to compare with. {' '.join(self.notes)}"
            )
        # Whether nobody chose any of them. Labels of every answer decide as random ones do, even if someone did.
        self.random = all(label.random for label in self.labels) and all(each.random is not False for each in matched)

    def label_scale(self, scorer: str) -> Scale:
        scale = self.paired.scales[scorer]
        return Scale(0.0, 1.0, 0.5, scale.scorer) if scorer in self.pass_or_fail else scale

    def as_labels(self, scorer: str, scores: "pd.Series[float]") -> "pd.Series[float]":
        """The judge's scores on the labels' scale."""
        if scorer not in self.pass_or_fail:
            return scores
        return (scores >= self.paired.scales[scorer].pass_at - ROUNDING).astype(float).where(scores.notna())

    def clusters(self, case_ids: Any) -> Clusters:
        return self.paired.independence.clusters(pd.Index(case_ids))

    def _assign(self, only: str | None) -> Iterator[tuple[str, list[Label]]]:
        """Labels go to the scorer that they name, and to every judge of the same thing on the same scale."""
        scales, groups = self.paired.scales, defaultdict(list)
        for label in self.labels:
            groups[label.scorer].append(label)
        owners = {name: name if name in scales else only or main_judge(self.data) for name in groups}
        unknown = [str(name) for name in groups if name is not None and name not in scales]
        if len(unknown) > 1:
            raise EvalkitError(f"the labels are for '{unknown[0]}', not a scorer here. {suggest(unknown[0], scales)}")
        for name, group in groups.items():
            self._check_scale(group, owners[name])
        for scorer in [only] if only else scales:
            chosen = [name for name in groups if owners[name] == scorer]
            if not chosen and (only or scorer in judges(self.data)):
                chosen = [name for name in groups if self._rates_the_same(scorer, owners[name], name, groups[name])][:1]
                if not chosen:
                    self.notes.append(f"'{scorer}' is left out: the labels are for another scale or criterion.")
            if chosen:
                self.owners[scorer] = owners[chosen[0]]
                yield scorer, [label for name in chosen for label in groups[name]]

    def _check_scale(self, labels: list[Label], scorer: str) -> None:
        scale = self.paired.scales[scorer]
        for label in (label for label in labels if label.passed is None):
            guessed = self._has_guessed_bounds(scorer)
            other_scale = label.scale not in (None, scale.range_text) and not guessed
            if other_scale or not scale.low <= label.score <= scale.high:
                problem = f"is on the scale '{label.scale}'" if other_scale else f"{label.score:g} is off the scale"
                hint = " Its bounds were guessed from its scores; set `scale` if they are wrong." if guessed else ""
                raise EvalkitError(
                    f"{label.place}: the label {problem}, but '{scorer}' scores {scale.range_text}. Labels are "
                    f"never rescaled: give them on that scale, or name the scorer that they are for (--scorer).{hint}"
                )

    def _has_guessed_bounds(self, scorer: str) -> bool:
        return kind(self.data, scorer) in ("function", "table") and "scale" not in self.data.settings_of(scorer)

    def _rates_the_same(self, scorer: str, owner: str, named: str | None, labels: list[Label]) -> bool:
        """Whether labels that were given for `owner` can also be set beside the scores of `scorer`."""
        one, other = self.paired.scales[scorer], self.paired.scales[owner]
        if named == owner and scorer.removeprefix(one.scorer) != owner.removeprefix(other.scorer):
            return False
        fits_any_scale = one.unit == other.unit and all(label.passed is not None for label in labels)
        if one.range_text == other.range_text or fits_any_scale:
            return True
        # One stray score moves guessed bounds, say from 1-5 to 0-10, so there it is enough that the labels fit.
        guessed = self._has_guessed_bounds(scorer) or self._has_guessed_bounds(owner)
        fits = all(math.floor(one.low) <= label.score <= math.ceil(one.high) for label in labels)
        return guessed and fits and one.unit == other.unit and 1 / 3 < one.span / other.span < 3

    def _with_scores(self, scorer: str, labels: list[Label]) -> pd.DataFrame:
        scores, scale = self.data["scores"], self.paired.scales[scorer]
        given = pd.DataFrame(labels)
        is_verdict = given["passed"].notna()
        if is_verdict.any() and (scale.low, scale.high) != (0, 1):
            self.pass_or_fail.add(scorer)
            given["score"] = given["score"].where(is_verdict, self.as_labels(scorer, given["score"]))
            if numbers := int((~is_verdict).sum()):
                self.notes.append(
                    f"Among labels of pass and fail, {plural(numbers, 'number')} for '{scorer}' counted as a pass "
                    f"from {scale.pass_at:g} up."
                )
        given = given.assign(rater=given["rater"].fillna("unnamed"), picked=given["random"].eq(False))
        given["random"] = given["random"].eq(True)
        self.by_rater[scorer] = given.pivot_table("score", KEYS, "rater", sort=False)
        columns = {"comment": ("comment", _joined), "random": ("random", "any"), "picked": ("picked", "all")}
        people = given.groupby(KEYS, sort=False).agg(label=("score", "mean"), **columns).reset_index()
        people = people[people["variant"].isin(scale.judged(self.data.variants))]
        judged = scores.loc[(scores["scorer"] == scorer) & scores["score"].notna(), [*KEYS, "score", "reason"]]
        rows = people.merge(judged, on=KEYS)
        rows = rows.assign(judged=self.as_labels(scorer, rows["score"]), is_example=self._are_examples(scorer, rows))
        if unscored := len(people) - len(rows):
            self.notes.append(f"'{scorer}' has no score for {plural(unscored, 'labelled answer')}.")
        if held := int(rows["is_example"].sum()):
            self.notes.append(
                f"'{scorer}' holds examples from the cases of {held:,} of these {plural(len(rows), 'label')}, so "
                "this agreement flatters it. Label other cases for a fair figure."
            )
        if is_verdict.any():
            return rows
        if len(rows) >= 10 and rows["label"].equals(rows["score"]):
            self.notes.append(
                f"Every label equals the score of '{scorer}'. If the column 'score' is a copy of the judge's, name "
                "the people's column 'human_score'."
            )
        if len(rows) >= 10 and any(rows["label"].max() <= top < rows["score"].median() for top in (1, 5, 10)):
            self.notes.append(
                f"No label is above {rows['label'].max():g}, while '{scorer}' scores {scale.range_text}. Labels are "
                "never rescaled: check that they are on that scale, or write them as pass and fail."
            )
        return rows

    def _are_examples(self, scorer: str, rows: pd.DataFrame) -> "pd.Series[bool]":
        """For each labelled answer, whether the judge, or a tier of it, has an example from its case."""
        described = self.data.settings_of(scorer)
        parts = [described, *(part for part in described.values() if isinstance(part, dict))]
        examples = [example for part in parts if part.get("type") == "judge" for example in part.get("examples", ())]
        labelled = self.data["cases"].loc[lambda cases: cases["case_id"].isin(rows["case_id"])]
        return rows["case_id"].isin(cases_of_examples(labelled, examples))

    def _cost(self, scorer: str) -> float:
        """The price of judging one answer, cached or not. NaN for a function or a table, whose costs are not seen."""
        scale = self.paired.scales[scorer]
        calls = judging_calls(self.data, scale.scorer).loc[lambda rows: rows["error"].isna()]
        if calls.empty:
            return 0.0 if is_rule(self.data, scorer) else math.nan
        judged = sum(self.paired.score_rows(scorer, name)["score"].count() for name in scale.judged(self.data.variants))
        return Money.of(calls["cost_usd"]).total / int(judged)

    def kappa(self, scorer: str, rows: pd.DataFrame) -> Estimate:
        judge, people = (grades(rows[name].to_numpy(), self.label_scale(scorer)) for name in ("judged", "label"))
        return kappa(judge, people, self.clusters(rows["case_id"]))

    def _agreement(self, scorer: str) -> Agreement:
        rows, scale = self.rated[scorer], self.label_scale(scorer)
        judge, people, clusters = rows["judged"].to_numpy(), rows["label"].to_numpy(), self.clusters(rows["case_id"])
        bias = padded_t(judge - people, scale.low - scale.high, scale.high - scale.low, clusters=clusters)
        passed, acceptable = judge >= scale.pass_at, people >= scale.pass_at
        return Agreement(
            scorer=scorer,
            n=len(rows),
            spearman=spearman(judge, people, clusters),
            kappa=self.kappa(scorer, rows),
            bias=Estimate(bias.mean, bias.low, bias.high),
            failures=int((~acceptable).sum()),
            false_passes=int((passed & ~acceptable).sum()),
            false_fails=int((acceptable & ~passed).sum()),
            cost_per_answer_usd=self._cost(scorer),
            pass_or_fail=scorer in self.pass_or_fail,
            held_as_examples=int(rows["is_example"].sum()),
            raters=len(self.by_rater[scorer].columns),
            alpha=alpha(self.by_rater[scorer]),
        )

    @cached_property
    def agreements(self) -> list[Agreement]:
        return [self._agreement(scorer) for scorer in self.rated]

    @cached_property
    def ranking(self) -> list[Agreement]:
        """The rivals, from the one that ranks answers most like the labels."""
        known = [each for each in self.agreements if each.scorer in self.rivals and not math.isnan(each.spearman.value)]
        return sorted(known, key=lambda each: -each.spearman.value)

    @cached_property
    def best_value(self) -> Agreement | None:
        """The cheapest judge that clearly agrees with people, and that the labels cannot tell from the best."""
        agreeing = [each for each in self.ranking if each.spearman.low > 0 and not each.kappa.high < LEAST_KAPPA]
        good = [each for each in agreeing if each.spearman.value >= agreeing[0].spearman.low]
        priced = [each for each in good if not math.isnan(each.cost_per_answer_usd)]
        return min(priced, key=lambda each: each.cost_per_answer_usd, default=None)

    @cached_property
    def rivals(self) -> list[str]:
        """The judges that score the same criterion as the first, and so could replace it."""
        criteria = {name: name.removeprefix(self.paired.scales[name].scorer) for name in self.rated}
        return [name for name, criterion in criteria.items() if criterion == next(iter(criteria.values()))]

    @property
    def teachable(self) -> list[str]:
        """The labelled scores that come from a judge with a rubric."""
        return [name for name in self.rated if kind(self.data, name) == "judge"]

    def rater_disagreements(self) -> pd.DataFrame:
        """The answers on which raters differ, the widest `spread` first, with each rater's label in `labels`."""
        tables = {self.owners[scorer]: self.by_rater[scorer] for scorer in self.rated}
        rows = []
        for scorer, table in tables.items():
            spreads = table.max(axis=1) - table.min(axis=1)
            for answer, labels in table[spreads > 0].iterrows():
                rows.append((*answer, scorer, labels.max() - labels.min(), labels.dropna().to_dict()))  # type: ignore[misc]
        differing = pd.DataFrame(rows, columns=[*KEYS, "scorer", "spread", "labels"])
        return differing.sort_values("spread", ascending=False, kind="stable", ignore_index=True)

    def disagreements(self, most: int | None = None) -> pd.DataFrame:
        """The largest gaps first, at most `most` for each scorer, with the texts."""
        rows = pd.concat([rated.assign(scorer=name) for name, rated in self.rated.items()], ignore_index=True)
        rows = rows.assign(gap=rows["judged"] - rows["label"]).loc[lambda table: table["gap"].abs() > 1e-9]
        rows = rows.sort_values("gap", key=abs, ascending=False, kind="stable")
        rows = rows if most is None else rows.groupby("scorer").head(most)
        rated = answers(self.data, set(rows["case_id"]))
        matches = [rated[key] for key in tuples(rows, *KEYS)]
        rows = rows.assign(
            input=[each.input or "" for each in matches], output=pd.Series([each.text for each in matches], rows.index)
        )
        columns = [*KEYS, "scorer", "label", "score", "gap", "input", "output", "reason", "comment"]
        return rows[columns].reset_index(drop=True)
