"""run.json as a typed model, and a whole run in memory."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

from evalkit.core.scale import Scale
from evalkit.core.spec import Description
from evalkit.data.run_tables import empty_table
from evalkit.data.storage import records
from evalkit.data.storage.label_file import Label
from evalkit.data.storage.records import Record

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
FINISHED = "complete"
INCOMPLETE = "incomplete"  # Every case was tried, and failed calls left some scores missing.
ALL_TRIED = (FINISHED, INCOMPLETE)
# The other keys of run.json are written only when they have a value.
_ALWAYS_WRITTEN = ("format", "status", "message", "created", "suite", "scales", "git_commit", "versions", "lengths")


class SuiteInfo(Record):
    """The suite as it was run, with its prompt files read in."""

    name: str
    task: str | None = None
    variants: dict[str, Description]  # The baseline first.
    scorers: dict[str, Description] = Field(default_factory=dict)
    run: Description = Field(default_factory=dict)
    gate: list[Description] = Field(default_factory=list)
    cluster: str | None = None  # The column whose cases go together.
    simulated_user: Description | None = None
    code: dict[str, dict[str, tuple[str, str]]] = Field(default_factory=dict)  # By variant and file: before, after.


def _known_keys(scale: Any) -> Any:
    """A later release may store more about a scale."""
    return {key: scale[key] for key in Scale._fields if key in scale} if isinstance(scale, dict) else scale


_StoredScale = Annotated[Scale, BeforeValidator(_known_keys), PlainSerializer(lambda scale: scale._asdict())]


class RunInfo(Record):
    """run.json."""

    format: int = FORMAT
    status: str = FINISHED
    message: str | None = None  # Why the run is not complete.
    created: str = ""  # In ISO form. Empty for a bare table of scores, and for several runs merged.
    suite: SuiteInfo
    scales: dict[str, _StoredScale]  # By the names in the scores table, the headline first.
    git_commit: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    lengths: dict[str, dict[str, int]] = Field(default_factory=dict)  # Of the replies, for later estimates.
    warnings: list[str] = Field(default_factory=list)  # About the replies, such as a prompt that was trimmed.
    early_stop: records.EarlyStopInfo | None = None
    baseline: records.GitBaseline | None = None
    rescored_from: records.RescoredFrom | None = None
    sources: list[str] = Field(default_factory=list)  # The labels of the runs that were merged into this one.
    flags: list[str] = Field(default_factory=list)  # What differs between those runs, other than the variants.
    changed_judges: list[str] = Field(default_factory=list)  # The scores that those runs judged in different ways.
    held_out: list[str] = Field(default_factory=list)  # The ids of this run's cases that the suite holds out.
    decided_on_held_out: bool = False  # In a confirmation, means and verdicts are those of the held-out cases.
    is_quick_look: bool = False  # Only some of the suite's cases were run, which is no ground for shipping.
    edited_scorers: list[str] = Field(default_factory=list)  # Those that a branch changes together with a variant.
    # In a rescored run, by variant: the scorers and rules that held it before, and that this run lacks.
    unchecked_holds: dict[str, list[str]] = Field(default_factory=dict)
    tried: records.TryRecord | None = Field(default=None, alias="try")
    blame: records.BlameRecord | None = None
    proposal: records.ProposalRecord | None = None
    advice: dict[str, str] = Field(default_factory=dict)  # By variant, when it was stored. A history reads this.
    coverage: records.CoverageRecord | None = None
    what_if: dict[str, str] = Field(default_factory=dict)  # By a model of the run, the model to price its calls as.

    def to_dict(self) -> dict[str, Any]:
        always = {*_ALWAYS_WRITTEN, *(self.model_extra or ())}
        stored = {key: value for key, value in self.model_dump(by_alias=True).items() if value or key in always}
        for key in ("gate", "cluster", "code"):
            if not stored["suite"][key]:
                del stored["suite"][key]
        return stored


@dataclass
class RunData:
    """All that a run folder holds: `info` is run.json, and `data[name]` a table, empty if there is none."""

    info: RunInfo
    tables: dict[str, "pd.DataFrame"] = field(default_factory=dict)
    folder: Path | None = None
    file_sources: dict[str, Path] = field(default_factory=dict)  # By hash, the cases' files that are not yet stored.
    labels: list[Label] = field(default_factory=list)  # Some may be of answers that have changed since.
    labels_fault: str | None = None  # Why the folder's labels could not be read.
    redaction: str = ""  # In a redacted copy, a sentence on what it kept.

    def __getitem__(self, name: str) -> "pd.DataFrame":
        return self.tables[name] if name in self.tables else empty_table(name).copy(deep=False)

    def visible(self) -> "RunData":
        """The run without its held-out cases. Every feature that helps to edit the prompt must start from this."""
        if not self.info.held_out:
            return self
        tables = {
            name: rows[~rows["case_id"].isin(self.info.held_out)].reset_index(drop=True) if "case_id" in rows else rows
            for name, rows in self.tables.items()
        }
        changes: dict[str, Any] = {"held_out": [], "decided_on_held_out": False, "early_stop": None}
        labels = [label for label in self.labels if label.case_id not in self.info.held_out]
        return replace(self, info=self.info.model_copy(update=changes), tables=tables, labels=labels)

    @property
    def has_answers(self) -> bool:
        """A table of scores has none, and nor has a redacted copy."""
        return bool(self["outputs"]["output"].notna().any())

    @property
    def variants(self) -> list[str]:
        """The baseline first."""
        return list(self.info.suite.variants)

    @property
    def scales(self) -> dict[str, Scale]:
        return self.info.scales

    def settings_of(self, score: str) -> Description:
        """Those of the scorer that gave this score."""
        return self.info.suite.scorers.get(self.scales[score].scorer, {})
