"""From a run to a proposal: the search, the confirmation of its survivor, and what may be claimed of it."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.instructions import instruction_scorers, stored_verdicts
from evalkit.analysis.patterns.grouping import Pattern, find_patterns
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import records
from evalkit.core.numbers import with_interval
from evalkit.core.prompt_text import prompt_in
from evalkit.core.text import notify, plural, some
from evalkit.data.storage import ALL_TRIED, RunData
from evalkit.data.storage.records import ProposalOutcome, ProposalRecord
from evalkit.models import Model
from evalkit.runner.plan import Plan
from evalkit.runner.probe import HOW_TO_GO_ON, CutShort
from evalkit.runner.session import Options, Session
from evalkit.variants.prompt import Prompt
from evalkit.workflows.blame import run as blame
from evalkit.workflows.blame.measure import Measure
from evalkit.workflows.blame.result import hunk_name
from evalkit.workflows.editing.past import EarlierRuns, content_of
from evalkit.workflows.editing.tries import confirm, numbered
from evalkit.workflows.propose.search import FindFaults, Search, prompt_diff
from evalkit.workflows.propose.writer import Candidate

_MOST_LEFT = 0.4  # A repair leaves less than this share of the drop on the harmed cases.
_NOTHING = "Nothing better was found"
Ending = tuple[ProposalOutcome, str]


@dataclass
class Proposing:
    suite: Plan  # With all the suite's variants, whose names a proposal must not take.
    plan: Plan
    options: Options
    session: Session
    data: RunData
    variant: str  # The one to start from.
    model: Model | None
    confirmation: RunData | None = None

    def __post_init__(self) -> None:
        start = self.plan.variants[self.variant]
        assert isinstance(start, Prompt)
        self._start = start
        info = self.data.info.model_copy(update={"held_out": sorted(self.plan.held_out)})
        self._seen = Paired(replace(self.data, info=info).visible())
        self.record = ProposalRecord(variant=self.variant, outcome="unfinished", summary="")

    def run(self, scorer: str | None) -> ProposalRecord:
        """`scorer` is the one on which an edit fell, and None for a lone prompt."""
        record = self.record
        try:
            if self.data.info.status not in ALL_TRIED:
                raise CutShort(self.data.info.message)
            record.outcome, record.summary = self._repair(scorer) if scorer else self._improve()
        except (CutShort, EvalkitError) as error:  # The run itself is whole, and a gate may still need it.
            cause = str(error).rstrip(".")
            record.summary = f"The search did not finish, so nothing is proposed: {cause}. {HOW_TO_GO_ON}"
        spent = self.session.client.spend.total
        if spent is not None and self.confirmation:
            spent += self.confirmation["calls"]["billed_usd"].sum(skipna=False)
        record.cost_usd = None if spent is None or math.isnan(spent) else float(spent)
        return record

    def _improve(self) -> Ending:
        """Work on what a lone prompt gets wrong."""
        if not self.plan.held_out:
            return "nothing", f"{_NOTHING}: there are too few cases to set some aside and prove a gain on them."
        failed = [case_id for fault in _failures(self._seen, self.variant) for case_id in fault.cases[self.variant]]
        if not failed:
            return "nothing", f"{_NOTHING}: {self.variant} fails none of the cases that the search may see."
        best = self._search(failed, _failures, None)
        if best is None:
            return "nothing", f"{_NOTHING}: no candidate did better than {self.variant}."
        paired = self._confirm(best)
        name, scorers = paired.variants[0], paired.scales
        # Any scorer may show the gain, so they share one error rate.
        gains = [
            each for each in scorers if paired.head_to_head(each, name, self.variant, len(scorers)).verdict == "better"
        ]
        if not gains or _does_harm(paired):
            return "nothing", f"{_NOTHING}: the best candidate, {name}, failed its confirmation. {_gain(paired, None)}"
        self._offer(best, name)
        return "improved", f"{name} improves on {self.variant}. {_gain(paired, gains[0])}"

    def _repair(self, scorer: str) -> Ending:
        """Keep the edit, and take away the harm that it does."""
        variant, baseline = self.variant, self.data.variants[0]
        edit, finding, measure = blame.search(self.plan.visible(), self.data, self.session, variant, scorer)
        assert self.data.info.blame is not None
        blame_said = self.data.info.blame.summary
        if finding.outcome == "unfinished":
            return "unfinished", blame_said
        if not finding.cases or finding.outcome == "noise":
            return "nothing", f"{_NOTHING}, as no score has a drop to repair. {blame_said}"

        def still_harmed(paired: Paired, name: str) -> list[Pattern]:
            changes = measure.differences(paired, name).reindex(finding.cases)
            cases = {name: list(changes.index[changes < -finding.drop / 2])}
            return [Pattern(f"{measure} is lower than before the change", scorer, None, cases, {}, {})]

        hunks = finding.to_revert
        blamed = some([hunk_name(edit.hunks[hunk]) for hunk in hunks])
        revert = Candidate(edit.without(hunks), f"Reverting {blamed} takes the harm away.")
        only_undoes = not any(hunk.added or hunk.removed for n, hunk in enumerate(edit.hunks) if n not in hunks)
        best = revert if hunks and not only_undoes else None
        self.record.candidates = int(best is not None)
        best = self._search(finding.cases, still_harmed, best)
        if best is not None:
            paired = self._confirm(best)
            name = paired.variants[0]
            left = -measure.differences(paired, name).reindex(finding.cases).mean() / finding.drop
            if left < _MOST_LEFT and not _does_harm(paired):
                self._offer(best, name)
                return self._repaired(paired, measure, len(finding.cases))
        if only_undoes:
            self.record.reason, self.record.diff = revert.reason, prompt_diff(self._start, revert.prompt)
            hint = "" if self.model else " A model may find a wording that does no harm: give --model or model=."
            return "undone", f"{_NOTHING}: the one repair only undoes the edit, so keep {baseline}.{hint}"
        if best is None:
            return "nothing", f"{_NOTHING}. {blame_said}"
        return "nothing", f"{_NOTHING}: the best candidate, {name}, still does harm. {_gain(paired, scorer)}"

    def _repaired(self, paired: Paired, measure: Measure, harmed: int) -> Ending:
        """A repair must keep at least half of some gain that the edit had."""
        name, seen = paired.variants[0], Paired(paired.data.visible())
        gains = {each: self._seen.test(each, self.variant) for each in paired.scales if each in self._seen.scales}
        purposes = [each for each, gain in gains.items() if gain.verdict == "better"]
        lost = [each for each in purposes if not seen.test(each, name).mean >= gains[each].mean / 2]
        if purposes and lost == purposes:
            return "undone", (
                f"{name} only undoes what {self.variant} was for: the harm is gone, and so is the gain on {some(lost)}."
            )
        kept = [each for each in purposes if each not in lost]
        sentences = [
            f"{name} repairs {self.variant}: {measure} is back on the {plural(harmed, 'case')} that fell most."
        ]
        sentences += [f"It keeps the edit's gain on {some(kept)}."] if kept else []
        sentences += [f"It gives up the edit's gain on {some(lost)}."] if lost else []
        return "repaired", " ".join([*sentences, _gain(paired, kept[0] if kept else measure.scorer)])

    def _search(self, failed: list[str], faults: FindFaults, revert: Candidate | None) -> Candidate | None:
        if self.model is None:
            return revert
        # Judges hold every candidate to the starting prompt, so none can gain by weakening an instruction.
        plan = replace(self.plan.visible(), baseline_prompt=prompt_in(self._start.describe()), shows_edits=False)
        search = Search(self.session, plan, failed, faults)
        try:
            return search.best(self._start, self.model, revert)
        finally:
            self.record.candidates = max(len(search.tried), self.record.candidates)

    def _confirm(self, best: Candidate) -> Paired:
        """A run of its own, on what is left of the budget."""
        settings, past = self.plan.settings, EarlierRuns(self.suite)
        if settings.budget_usd is not None:
            left = max(settings.budget_usd - self.session.client.spend.known_usd, 0)
            settings = settings.model_copy(update={"budget_usd": left})
        plan = replace(self.suite, held_out=self.plan.held_out, settings=settings, column_notes="")
        with numbered(plan, past, best.prompt) as version:
            notify(f"Confirming the best candidate, {version.name}, with fresh samples.")
            paired = confirm(plan, self.options, past, version, best.reason, content_of(self._start.describe()))
        self.confirmation = paired.data
        if self.confirmation.info.status not in ALL_TRIED:
            raise CutShort(self.confirmation.info.message)
        return paired

    def _offer(self, best: Candidate, name: str) -> None:
        record = self.record
        record.version, record.reason, record.diff = name, best.reason, prompt_diff(self._start, best.prompt)


def _does_harm(paired: Paired) -> bool:
    (standing,) = decision_of(paired).candidates
    return bool(standing.failed or standing.hidden_losses)


def _failures(paired: Paired, variant: str) -> list[Pattern]:
    """The failure patterns, and the instructions that answers break, even where their score passes."""
    patterns, _ = find_patterns(paired)
    scores = paired.data["scores"]
    rows = scores[scores["scorer"].isin(instruction_scorers(paired.data)) & (scores["variant"] == variant)]
    broken = defaultdict(list)
    for row in records(rows):
        for verdict in stored_verdicts(row["detail"]):
            if not verdict["followed"]:
                broken[row["scorer"], verdict["instruction"]].append(row["case_id"])
    for (scorer, instruction), case_ids in broken.items():
        patterns.append(Pattern(f"Not followed: {instruction}", scorer, None, {variant: case_ids}, {}, {}))
    return sorted((each for each in patterns if each.cases[variant]), key=lambda each: -len(each.cases[variant]))


def _gain(paired: Paired, scorer: str | None) -> str:
    scorer = paired.scorer_named(scorer)
    test = paired.test(scorer, paired.variants[0])
    if not paired.data.info.decided_on_held_out or not test.n:
        return "There are too few cases to test it on any that the search never saw."
    change = with_interval(test.mean, test.low, test.high, "+.3g", named=True)
    return f"On {plural(test.n, 'case')} that the search never saw, {scorer} is {change} against {paired.baseline}."
