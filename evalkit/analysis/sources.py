"""Opening what can be compared: runs, run folders and tables of scores."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from evalkit.analysis.compare import Paired
from evalkit.analysis.independence import cluster_column
from evalkit.analysis.merge import merge
from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, some
from evalkit.data import storage
from evalkit.data.files import Source
from evalkit.data.storage import RunData
from evalkit.data.storage.score_table import read_scores


class Scored:
    """Results that are already open: a run, or a comparison."""

    _paired: Paired


ScoreSource: TypeAlias = "Scored | Source"


def _open(source: ScoreSource, scale: tuple[float, float] | None) -> tuple[str, RunData]:
    if isinstance(source, Scored):
        data = source._paired.data
        return data.folder.resolve().name if data.folder else "table", data
    if not isinstance(source, str | os.PathLike):
        return "table", read_scores(source, scale)
    path = Path(source)
    return (path.resolve().name, storage.read(path)) if path.is_dir() else (path.stem, read_scores(source, scale))


def open_sources(
    sources: Sequence[ScoreSource], scale: tuple[float, float] | None = None, cluster: str | None = None
) -> RunData:
    """All the sources as one run. `scale` is the bounds of those that are bare tables.

    `cluster` is by default that of the latest run that names one.
    """
    if not sources:
        raise EvalkitError("give a run, a run folder, or a table with case_id, variant and score.")
    runs: dict[str, RunData] = {}
    for place, source in enumerate(sources, 1):
        label, data = _open(source, scale)
        runs[f"{label}-{place}" if label in runs else label] = data
    named = [data.info.suite.cluster for data in runs.values() if data.info.suite.cluster]
    if cluster is not None:
        named.append(cluster)
    return _clustered(merge(runs), named[-1]) if named else merge(runs)


def baseline_of(path: Path) -> ScoreSource:
    """A run as the yardstick for later ones. Its own edits are not on trial again."""
    if not path.is_dir():
        return path
    data, yardstick = storage.read(path), Scored()
    baseline, *edits = data.variants
    if edits:
        notify(f"Note: of {path}, only the baseline '{baseline}' is compared. Left out: {some(edits)}.")
    data.info.suite.variants = {baseline: data.info.suite.variants[baseline]}
    yardstick._paired = Paired(data)
    return yardstick


def _clustered(data: RunData, cluster: str) -> RunData:
    column = cluster_column(cluster, data["cases"].columns)
    if column == data.info.suite.cluster:
        return data
    # The interval of an early stop was made for other clusters, or none.
    changes = {"suite": data.info.suite.model_copy(update={"cluster": column}), "early_stop": None}
    info = data.info.model_copy(update=changes)
    if data.info.early_stop and data.info.early_stop.stopped:
        info.flags = [*info.flags, "The run stopped early on a clear result, which tends to overstate that result."]
    return replace(data, info=info)
