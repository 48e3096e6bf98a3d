"""Choosing a small golden set from a large pool."""

import shlex
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.sources import ScoreSource, open_sources
from evalkit.core.case import column_named
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import text_dtype
from evalkit.core.text import fold, plural, some
from evalkit.workflows.selection import sampling


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Made by `select`."""

    cases: pd.DataFrame  # `case_id` and `weight`, with the past `mean` and the `spread` between variants.
    unanimous: pd.DataFrame  # The pool's cases that every variant passes or fails. Check their expected answers.
    scorer: str
    notes: list[str]

    @property
    def ids(self) -> list[str]:
        """For `Suite.run(only=...)`."""
        return list(self.cases["case_id"])

    def predict(self, *sources: ScoreSource) -> "pd.Series[float]":
        """By variant, the weighted mean on these cases; NaN for a variant that lacks a score for any of them."""
        paired = Paired(open_sources(sources))
        # A source with one score, such as a bare table, may give it any name.
        means = paired.means[paired.scorer_named(self.scorer if len(paired.scales) > 1 else None)]
        weighted = means.reindex(self.ids).mul(self.cases["weight"].to_numpy(), axis=0)
        return weighted.sum(skipna=False).rename("mean")

    def __repr__(self) -> str:
        head, *notes = self.notes
        table = self.cases.to_string(index=False, float_format="{:.3f}".format, na_rep="", max_rows=100)
        lines = [head, table, *notes]
        for outcome, cause in (("fails", "the expected answer may be wrong"), ("passes", "the check may be too easy")):
            if ids := list(self.unanimous["case_id"][self.unanimous["every_variant"] == outcome]):
                lines.append(f"Every variant {outcome} {plural(len(ids), 'case')}, so {cause}: {some(ids, 10)}.")
        return "\n".join([*lines, f"To run the chosen cases: evalkit run --only {shlex.quote(','.join(self.ids))}"])


def _groups(cases: pd.DataFrame, by: str | None, ids: pd.Index) -> "pd.Series[str] | None":
    if by is None and "category" not in map(fold, cases.columns):
        return None
    column = column_named(by or "category", cases)
    return cases[column].set_axis(cases["case_id"]).reindex(ids).astype(text_dtype()).str.strip().fillna("")


def select(
    *sources: ScoreSource,
    size: int = 50,
    representative: bool = False,
    scorer: str | None = None,
    by: str | None = None,
    scale: tuple[float, float] | None = None,
) -> Selection:
    """Choose `size` cases by their past scores: those that tell variants apart, or a representative sample.

    Args:
        sources: Runs, run folders, or tables with case_id, variant and score.
        representative: Choose cases and weights that predict a new variant's mean over the whole pool.
        scorer: The score to go by; by default the headline.
        by: The column whose values must all be covered; by default `category`, where there is one.
        scale: The bounds of a bare table's scores.
    """
    if not isinstance(size, Integral) or size < 1:
        raise EvalkitError("size must be a whole number, 1 or more.")
    data = open_sources(sources, scale)
    paired = Paired(data.visible())
    scorer = paired.scorer_named(scorer)
    scores = paired.means[scorer]
    # A case that was since rewritten is in the pool in its latest form only.
    outdated = scores.index.str.endswith(tuple(f"@{label}" for label in paired.data.info.sources))
    # Sorted, so that the order of the rows in a source makes no difference.
    scores = scores[~outdated].dropna(how="all").dropna(how="all", axis=1).sort_index().sort_index(axis=1)
    if scores.empty:
        raise EvalkitError(f"no case has a score for '{scorer}', so there is nothing to choose by.")
    if representative and sampling.MOST_REPRESENTATIVE < size < len(scores):
        raise EvalkitError(f"a representative set holds at most {sampling.MOST_REPRESENTATIVE:,} cases.")
    spreads = sampling.spread(paired, scorer).reindex(scores.index)
    pool = pd.DataFrame({"mean": scores.mean(axis=1), "spread": spreads**0.5})
    names = _groups(paired.data["cases"], by, scores.index)
    groups = np.zeros(len(pool), dtype=np.intp) if names is None else names.str.casefold().factorize(sort=True)[0]
    if representative:
        indices, weights = sampling.representative(scores.to_numpy(), groups, size)
    else:
        indices = sampling.most_discriminating(spreads.to_numpy(), pool["mean"].to_numpy(), groups, size)
        weights = np.full(len(indices), 1 / len(indices))
    chosen = (pool if names is None else pool.assign(category=names)).iloc[indices].reset_index()
    chosen.insert(1, "weight", weights)

    past = f"of {len(pool):,}, by the past {scorer} of {plural(scores.shape[1], 'variant')}"
    aim = "Their weighted mean predicts the pool's." if representative else "They tell the variants apart most."
    lines = [f"{plural(len(chosen), 'case')} {past}. {aim}"]
    if not representative:
        lines.append("They were picked for their differences, so their mean is not the pool's: see --representative.")
        if idle := int(chosen["spread"].eq(0).sum()):
            lines.append(f"{idle:,} of them told no variants apart, and are there as the hardest or for a category.")
    if missed := int(groups.max()) + 1 - len(set(groups[indices])):
        lines.append(f"The set is too small to cover every category: it misses {missed:,}.")
    if unscored := len(paired.data["cases"]) - len(pool) - int(outdated.sum()):
        lines.append(f"Left out for want of any score: {plural(unscored, 'case')}.")
    if data.info.held_out:
        lines.append(f"Left out for being held out: {plural(len(data.info.held_out), 'case')}.")
    unanimous = sampling.unanimous(paired, scorer).loc[lambda rows: rows["case_id"].isin(scores.index)]
    return Selection(chosen, unanimous.reset_index(drop=True), scorer, lines + paired.data.info.flags)
