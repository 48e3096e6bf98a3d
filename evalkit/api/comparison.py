"""Variants against a baseline."""

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.moves import moved_cases
from evalkit.analysis.sources import ScoreSource, open_sources
from evalkit.analysis.tables import comparisons, headline_verdict
from evalkit.api.results import Results
from evalkit.core.errors import EvalkitError


class Comparison(Results):
    """Made by `Run.compare` or `compare`."""

    def __init__(self, paired: Paired) -> None:
        if not paired.variants:
            raise EvalkitError(f"there is nothing to compare: '{paired.baseline}' is the only variant.")
        self._paired = paired

    @property
    def summary(self) -> pd.DataFrame:
        """One row for each variant and scorer."""
        return comparisons(self._paired)

    @property
    def verdict(self) -> str:
        """`better`, `worse` or `inconclusive` on the headline scorer. Of several variants, any worse one decides."""
        return headline_verdict(self._paired)

    @property
    def regressions(self) -> pd.DataFrame:
        """The cases whose headline score fell, worst first. With repeats, `beyond_noise` tells the real ones."""
        return moved_cases(self._paired, -1, self._paired.headline)

    @property
    def improvements(self) -> pd.DataFrame:
        """The cases whose headline score rose, best first."""
        return moved_cases(self._paired, 1, self._paired.headline)

    @property
    def flags(self) -> list[str]:
        """What differs between the compared runs other than the variants, such as a case or the judge."""
        return list(self._paired.data.info.flags)


def compare(
    *sources: ScoreSource,
    baseline: str | None = None,
    scale: tuple[float, float] | None = None,
    cluster: str | None = None,
) -> Comparison:
    """Compare the variants in runs, run folders, or tables with case_id, variant and score.

    Give the oldest source first. Variants that share a name become `name@source`, but for the baseline.
    `scale` is the bounds of a bare table's scores. `cluster` names the column whose cases go together.
    """
    return Comparison(Paired(open_sources(sources, scale, cluster), baseline))
