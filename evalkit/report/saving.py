"""Writing the report or the brief to a file."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify
from evalkit.data import storage
from evalkit.report.brief import render_brief
from evalkit.report.page import render_page
from evalkit.report.redaction import kept_columns, redacted
from evalkit.report.sections.cost import ANSWERS_PER_DAY


def save_report(
    paired: Paired,
    path: str | os.PathLike[str] | None,
    default_folder: Path,
    *,
    title: str | None,
    note: str | None,
    redact: bool,
    keep: str | Sequence[str],
    answers_per_day: float | None,
    brief: bool,
) -> Path:
    """Each kind of page has a default name of its own, so that none replaces the whole report."""
    traffic = ANSWERS_PER_DAY if answers_per_day is None else answers_per_day
    if not 0 < traffic < math.inf:
        raise EvalkitError(f"answers_per_day must be more than 0, not {traffic:g}.")
    if keep and not redact:
        raise EvalkitError("keep names the columns of a redacted page. Add --redact (in Python, redact=True).")
    if redact:
        kept = kept_columns(paired.data["cases"], [keep] if isinstance(keep, str) else keep)
        paired = redacted(paired, kept)
        notify(f"{paired.data.redaction} --keep COLUMN shows a column." if not kept else paired.data.redaction)
    page = (render_brief if brief else render_page)(paired, title, note, traffic)
    name = ("brief" if brief else "report") + ("-redacted" if redact else "")
    return storage.write_file(default_folder / f"{name}.html" if path is None else Path(path), page)
