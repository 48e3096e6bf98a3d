"""The confusion matrix as a figure for a notebook."""

from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError, suggest
from evalkit.report import figures
from evalkit.report.colours import BETTER

_MOST_NUMBERED = 30  # Labels. With more, a cell is too small for its count.


def confusion_figure(paired: Paired, variant: str | None, scorer: str | None) -> figures.Figure:
    """A cell's shade is its share of the row, so that a rare class shows as clearly as a common one."""
    variants = paired.all_variants
    if variant is not None and variant not in variants:
        raise EvalkitError(f"there is no variant '{variant}'. {suggest(variant, variants)}")
    variant = variant or variants[-1]
    by_score = {classes.score: classes for classes in paired.metrics.values()}
    if not by_score:
        raise EvalkitError("this run has no classification scorer. Add one: {type: classification}.")
    if scorer is not None and scorer not in by_score:
        raise EvalkitError(f"there is no classification scorer '{scorer}'. {suggest(scorer, by_score)}")
    classes = by_score[scorer or next(iter(by_score))]
    counts = classes.confusion(variant)
    shares = counts.div(counts.sum(axis=1), axis=0)
    rows = {expected: list(row.items()) for expected, row in counts.iterrows()}
    heatmap = {
        "type": "heatmap",
        "z": [figures.rounded(row) for row in shares.to_numpy()],
        "zmin": 0,
        "zmax": 1,
        "text": [[f"{count:.4g}" if count else "" for _, count in row] for row in rows.values()],
        "texttemplate": "%{text}" if len(counts) <= _MOST_NUMBERED else "",
        "hovertext": [
            [f"{figures.label(expected)} given {figures.label(given)}: {count:.4g}" for given, count in row]
            for expected, row in rows.items()
        ],
        "colorscale": [[0, "#f4f6f9"], [1, BETTER]],
        "colorbar": {"title": {"text": "share of row"}, "tickformat": ".0%"},
        "xgap": 1,
        "ygap": 1,
    }
    return figures.figure(
        f"{figures.label(classes.score)}: the labels that {figures.label(variant)} gave",
        [heatmap],
        figures.named_axis(list(counts.columns), downwards=False, title="given"),
        figures.named_axis(list(counts.index), title="expected"),
        height=max(340, 160 + 18 * len(counts)),
    )
