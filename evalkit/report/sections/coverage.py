"""The prompt coloured by coverage, and the count of cases that a model wrote."""

import json
from collections import Counter
from typing import Any

from evalkit.analysis.compare import Paired
from evalkit.core.frames import records
from evalkit.core.text import fold, plural, shorten, to_text
from evalkit.data.nested import structured
from evalkit.data.storage import RunData
from evalkit.report.sections.parts import Section, cases_link, filled

MODEL_WRITTEN = "model-written"  # How the `source` cell of such a case begins.
_INPUT_CHARACTERS = 60


def line_rows(data: RunData) -> list[dict[str, Any]]:
    return [row | {"cases": json.loads(row["cases"])} for row in records(data["coverage"])]


def template_values(data: RunData, linked: bool) -> dict[str, Any]:
    """With `linked`, each line's cases lead to the report's case list."""
    record, lines = data.info.coverage, line_rows(data)
    for line in lines:
        line["link"] = cases_link(line["cases"], f"the cases behind line {line['line']}") if linked else None
    untested = [line for line in lines if line["status"] == "untested"]
    prices = [line["usd_per_1000_calls"] for line in untested]
    return {
        "summary": (record and record.summary) or _status_counts(data),
        "lines": lines,
        "inputs": {case["case_id"]: _last_words(case["input"]) for case in records(data["cases"])},
        "priced": any(line["usd_per_1000_calls"] != 0 for line in lines),
        "untested_tokens": sum(line["tokens"] for line in untested),
        "untested_usd": None if None in prices else sum(prices),
    }


def _last_words(cell: str | None) -> str:
    """Enough of a case's input to recognise it by, as a collected case's id is only a hash."""
    messages = structured(cell)
    if isinstance(messages, list) and messages and isinstance(messages[-1], dict):
        cell = to_text(messages[-1].get("content") or "")
    return shorten(cell or "", _INPUT_CHARACTERS)


def _status_counts(data: RunData) -> str:
    statuses = Counter(line["status"] or "unknown" for line in records(data["coverage"]))
    return f"The prompt's lines: {', '.join(f'{count} {status}' for status, count in sorted(statuses.items()))}."


def section(paired: Paired) -> Section | None:
    data = paired.data
    if data.info.coverage is None:
        return None
    values = template_values(data, linked=True)
    return filled("coverage", "Which lines the cases test", **values)


def notes(paired: Paired) -> list[str]:
    coverage = [] if paired.data.info.coverage is None else [_status_counts(paired.data)]
    return [*coverage, *_model_written(paired.data)]


def _model_written(data: RunData) -> list[str]:
    cases = data["cases"]
    sources = [cell for column in cases if fold(str(column)) == "source" for cell in cases[column].dropna()]
    written = sum(str(source).strip().lower().startswith(MODEL_WRITTEN) for source in sources)
    if not written:
        return []
    verb = "is" if written == 1 else "are"
    return [f"{written:,} of the {plural(len(cases), 'case')} {verb} model-written, and may not be like real requests."]
