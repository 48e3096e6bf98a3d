"""One tried or proposed version against the baseline."""

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.wording import describe_change
from evalkit.api.comparison import Comparison
from evalkit.api.run import Run
from evalkit.core.errors import EvalkitError
from evalkit.core.text import printable
from evalkit.data.storage import RunData
from evalkit.report.notebook import card, render_card
from evalkit.report.sections.proposal import sentences
from evalkit.workflows.editing.prompts import Which


class Try(Comparison):
    """Made by `Suite.try_edit` and `Suite.confirm`: one version against the baseline.

    Attributes:
        previous: This version against the previous try, on the cases that both ran.
    """

    def __init__(self, paired: Paired, previous: Paired | None = None) -> None:
        super().__init__(paired)
        self.previous = None if previous is None else Comparison(previous)

    @property
    def version(self) -> str:
        """Its name, such as `v3`."""
        return self._paired.variants[0]

    @property
    def tries(self) -> int:
        """How many versions have been tried on these cases, this one included."""
        record = self._paired.data.info.tried
        return record.tries if record else 0

    @property
    def run(self) -> Run:
        return Run(self._paired)

    def _previous_try_notes(self) -> list[str]:
        if self.previous is None:
            return []
        decision = self.previous.decision
        changes = [describe_change(decision.baseline, self.version, change) for change in decision.leader.changes[:1]]
        return [*(f"Against the previous try, {change}" for change in changes), *self.previous.flags]

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), *self._previous_try_notes()])

    def _repr_html_(self) -> str:
        return render_card(self._paired, self._previous_try_notes())


class Proposal(Try):
    """Made by `Suite.propose`. Its decision and tables are the confirmation's or, if none was needed, the search's.

    Attributes:
        outcome: `repaired`, `improved`, `undone` (it gives up what the edit was for), `nothing` or `unfinished`.
        diff: From the variant that was worked on to the proposal, as a unified diff.
        reason: Why that helps.
        candidates: How many were tested.
        cost_usd: What was paid for the run, the search and the confirmation. None if a price is unknown.
        search: The suite's run, with the search's calls. Its report and comment show the proposal.
        exit_code: That of `evalkit propose`: 0, or 2 if the budget or failed calls cut it short.
    """

    def __init__(self, search: RunData, confirmation: RunData | None) -> None:
        assert search.info.proposal is not None
        self._record = record = search.info.proposal
        self._paired, self.previous = Paired(confirmation or search), None
        self.outcome, self.diff, self.reason = record.outcome, record.diff, record.reason
        self.candidates, self.cost_usd = record.candidates, record.cost_usd
        self.search = Run(search)
        self.exit_code = 2 if record.outcome == "unfinished" else 0

    @property
    def version(self) -> str | None:  # type: ignore[override]
        """The name that `promote` takes. None if there is nothing to promote."""
        return self._record.version

    @property
    def prompt(self) -> dict[str, str]:
        """The proposal's `system` and `user` texts."""
        keys = self._paired.data.info.suite.variants[self.version] if self.version else {}
        return {key: keys[key] for key in ("system", "user") if keys.get(key)}

    def __repr__(self) -> str:
        blocks = [self._record.summary, self.diff.rstrip("\n"), " ".join(sentences(self._record))]
        blocks += [super().__repr__()] if self.version else []
        return printable("\n\n".join(filter(None, blocks)))

    def _repr_html_(self) -> str:
        opening = card("sections/proposal", record=self._record, sentences=sentences(self._record))
        return opening + super()._repr_html_() if self.version else opening


def which_version(version: str | int | Try | None) -> Which:
    if isinstance(version, Proposal) and version.version is None:
        raise EvalkitError(f"this proposal has no version. {version._record.summary}")
    return version._paired.data.info if isinstance(version, Try) else version
