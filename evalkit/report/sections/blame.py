"""Which hunk of the edit did the damage."""

import json
import math
from typing import Any

from evalkit.analysis.compare import Paired
from evalkit.core.numbers import with_interval
from evalkit.core.text import shorten
from evalkit.data.storage import RunData
from evalkit.report.markdown_blocks import code_block, fold_out, inline
from evalkit.report.sections.parts import Section, filled

_MOST_HUNKS = 50


def hunks(data: RunData) -> list[dict[str, Any]]:
    """The likeliest rows of the blame table, each with its `place` and its `effect` in words."""
    rows: list[dict[Any, Any]] = data["blame"].head(_MOST_HUNKS).to_dict("records")
    for row in rows:
        detail = json.loads(row["detail"])
        row["place"] = f"{detail['field']}, line {detail['line']}" if detail["line"] else detail["field"]
        row["place"] += "" if row["added"] or row["removed"] else " (white space)"
        measured = not math.isnan(row["recovery"])
        recovery, low, high = (round(row[key], 3) + 0.0 for key in ("recovery", "ci_low", "ci_high"))  # No "-0".
        row["effect"] = with_interval(recovery, low, high, "+.3g") if measured else "not measured alone"
        row["added"], row["removed"] = shorten(row["added"], 2000), shorten(row["removed"], 2000)
    return rows


def listing(data: RunData) -> str:
    """The hunks as a diff, in which every line of the prompt starts with + or -."""
    lines = []
    for row in hunks(data):
        lines.append(f"{'! BLAMED' if row['blamed'] else '#'} {row['place']}: recovery {row['effect']}")
        for sign, text in (("-", row["removed"]), ("+", row["added"])):
            lines += [f"{sign} {line}" for line in text.splitlines()]
    cut = len(data["blame"]) - _MOST_HUNKS
    if cut > 0:
        lines.append(f"# {cut:,} more hunks are in blame.parquet")
    return "\n".join(lines)


def reverted_texts(data: RunData) -> dict[str, str]:
    """By key, the prompt without the blamed hunks. Where all are blamed, that is only the baseline again."""
    return data.info.blame.prompt if data.info.blame and not data["blame"]["blamed"].all() else {}


def section(paired: Paired) -> Section | None:
    data = paired.data
    record = data.info.blame
    if not record or record.variant not in paired.variants:
        return None
    cut = len(data["blame"]) - _MOST_HUNKS
    return filled(
        "blame", "What did the damage", record=record, hunks=hunks(data), cut=cut, reverted=reverted_texts(data)
    )


def comment(paired: Paired) -> list[str]:
    record = paired.data.info.blame
    if record is None:
        return []
    blocks = [f"**Blame.** {inline(record.summary, 1000)}"]
    if diff := listing(paired.data):
        blocks.append(code_block(diff, "diff"))
    for key, text in reverted_texts(paired.data).items():
        blocks.append(fold_out(f"The {key} prompt with that reverted", code_block(text, "text")))
    return blocks
