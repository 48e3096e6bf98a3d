"""What a try keeps in run.json."""

from evalkit.data.storage import Record, RunInfo

KEY = "try"


class TryRecord(Record):
    version: str
    note: str | None = None
    tries: int  # How many versions these cases have seen, this one included.
    confirmation: int = 0  # Its number among the suite's confirmations; 0 for a plain try.
    picked: bool = False  # Whether its cases were picked for failing or falling.
    held_out: int | None = None  # How many cases the suite holds out. None where it has no holdout.
    holdout_uses: int = 0  # How many confirmations have seen held-out cases, this one included.
    held_out_tried: int = 0  # In a confirmation, how many held-out cases a try ran before they were held out.
    started_from: dict[str, str] | None = None  # A hash of each setting of the prompt that was edited.


def try_record(info: RunInfo) -> TryRecord | None:
    return info.record(KEY, TryRecord)
