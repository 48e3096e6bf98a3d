"""One tried version against the baseline."""

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.wording import describe_change
from evalkit.api.comparison import Comparison
from evalkit.api.run import Run
from evalkit.data.storage import RunData
from evalkit.report.notebook import render_card


class Try(Comparison):
    """Made by `Suite.try_edit` and `Suite.confirm`: one version against the baseline."""

    def __init__(self, data: RunData, previous: Paired | None = None) -> None:
        super().__init__(Paired(data))
        self._previous = None if previous is None else Comparison(previous)

    @property
    def version(self) -> str:
        """Its name, such as `v3`."""
        return self._paired.variants[0]

    @property
    def tries(self) -> int:
        """How many versions have been tried on these cases, this one included."""
        record = self._paired.data.info.tried
        assert record is not None
        return record.tries

    @property
    def previous(self) -> Comparison | None:
        """This version against the previous try, on the cases that both ran."""
        return self._previous

    @property
    def run(self) -> Run:
        return Run(self._paired.data)

    def _previous_try_notes(self) -> list[str]:
        if self._previous is None:
            return []
        decision = self._previous.decision
        changes = [describe_change(decision.baseline, self.version, change) for change in decision.leader.changes[:1]]
        return [*(f"Against the previous try, {change}" for change in changes), *self._previous.flags]

    def __repr__(self) -> str:
        return "\n\n".join([super().__repr__(), *self._previous_try_notes()])

    def _repr_html_(self) -> str:
        return render_card(self._paired, self._previous_try_notes())
