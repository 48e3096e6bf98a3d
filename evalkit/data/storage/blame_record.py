"""What blame keeps in run.json."""

from evalkit.data.storage import Record, RunData

KEY = "blame"


class BlameRecord(Record):
    variant: str
    scorer: str
    outcome: str
    summary: str
    cases: list[str]
    prompt: dict[str, str]  # The texts that reverting the blamed hunks changes, by key: `system` or `user`.


def blame_record(data: RunData) -> BlameRecord | None:
    return data.info.record(KEY, BlameRecord)
