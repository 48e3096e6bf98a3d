"""The parts of run.json that only some runs have."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    """A part of run.json. The field names are the stored format, and keys that it does not know are kept."""

    model_config = ConfigDict(extra="allow", defer_build=True, coerce_numbers_to_str=True)


class SequentialInterval(Record):
    low: float
    high: float
    p: float


class EarlyStopInfo(Record):
    """What `stop_early` saw: `n` cases of `of`, and an interval for each variant."""

    scorer: str
    baseline: str
    stopped: bool
    n: int
    of: int
    variants: dict[str, SequentialInterval]


class GitBaseline(Record):
    """The commit that the baseline came from, and how this branch changes the test itself."""

    ref: str
    commit: str
    changes: list[str] = Field(default_factory=list)


class RescoredFrom(Record):
    run: str
    created: str | None = None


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
    kept_off: list[str] = Field(default_factory=list)  # The ids of the suite's held-out cases.
    samples: str | None = None  # Names a confirmation's samples. One that repeats another has the same.
    refuted: bool = False  # Whether this try's version has already failed its confirmation.
    was_promoted: bool = False  # Its baseline is then the prompt that it replaced.
    proposed_from: str | None = None  # Of a proposal, the content of the version that it fixes.


class BlameRecord(Record):
    variant: str
    scorer: str
    outcome: str
    summary: str
    cases: list[str]
    prompt: dict[str, str]  # The texts that reverting the blamed hunks changes, by key: `system` or `user`.


ProposalOutcome = Literal["repaired", "improved", "undone", "nothing", "unfinished"]


class ProposalRecord(Record):
    variant: str  # The one that was worked on.
    outcome: ProposalOutcome
    summary: str
    version: str | None = None
    reason: str = ""
    diff: str = ""
    candidates: int = 0
    cost_usd: float | None = None


class CoverageRecord(Record):
    summary: str
    finished: bool
