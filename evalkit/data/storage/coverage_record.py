"""What coverage keeps in run.json."""

from evalkit.data.storage import Record, RunData

KEY = "coverage"


class CoverageRecord(Record):
    summary: str
    finished: bool


def coverage_record(data: RunData) -> CoverageRecord | None:
    return data.info.record(KEY, CoverageRecord)
