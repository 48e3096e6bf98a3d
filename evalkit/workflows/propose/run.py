"""Runs the suite, finds a fix on the cases that may be seen, and confirms it on the others."""

import itertools
import math
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.instructions import instruction_scorers, stored_verdicts
from evalkit.analysis.patterns.grouping import Pattern, find_patterns
from evalkit.core.errors import EvalkitError, located
from evalkit.core.frames import records
from evalkit.core.numbers import with_interval
from evalkit.core.prompt_text import prompt_in
from evalkit.core.text import notify, plural, some
from evalkit.data.storage import ALL_TRIED, RunData
from evalkit.data.storage.run_info import ProposalOutcome, ProposalRecord
from evalkit.models import Model
from evalkit.models.model import ModelLike
from evalkit.runner.estimate import Estimate, estimate
from evalkit.runner.plan import Plan
from evalkit.runner.probe import HOW_TO_GO_ON, CutShort
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options, Session
from evalkit.runner.units import Unit, make_units
from evalkit.variants.prompt import Prompt
from evalkit.workflows.blame import run as blame
from evalkit.workflows.blame.measure import Measure
from evalkit.workflows.blame.result import hunk_name
from evalkit.workflows.blame.search import MOST_ANSWERS
from evalkit.workflows.editing.past import EarlierRuns
from evalkit.workflows.editing.prompts import Which, find_version
from evalkit.workflows.editing.tries import confirm, numbered
from evalkit.workflows.propose.search import ANSWERS_PER_ROUND, MOST_CASES, ROUNDS, FindFaults, Search, prompt_diff
from evalkit.workflows.propose.writer import Candidate

_SET_ASIDE = 0.4  # Of a suite with no holdout, the share of cases that only the confirmation sees.
_WORST_FALLS = 4  # So many are never set aside, or there might be nothing left to repair.
_MOST_LEFT = 0.4  # A repair leaves less than this share of the drop on the harmed cases.
_NOTHING = "Nothing better was found"
Ending = tuple[ProposalOutcome, str]


def with_subject(plan: Plan, which: Which) -> tuple[Plan, str | None]:
    """The plan to run first, and the variant to work on. None stands for whichever edit did most harm."""
    baseline = next(iter(plan.variants))
    if which == baseline or (which is None and len(plan.variants) == 1):
        if not isinstance(plan.variants[baseline], Prompt):
            raise EvalkitError(f"propose edits a prompt, and '{baseline}' is a {plan.variants[baseline].kind}.")
        return replace(plan, variants={baseline: plan.variants[baseline]}, used_columns=plan.variables), baseline
    if which is None:
        return plan, None
    name, variant = find_version(plan, EarlierRuns(plan), which)
    if plan.variants.get(name) is not variant:
        plan = replace(plan, variants={baseline: plan.variants[baseline], name: variant}, used_columns=plan.variables)
    return plan, name


def estimate_proposal(plan: Plan, options: Options, with_model: bool) -> Estimate:
    """The run, the longest search and the confirmation. The proposing model's few calls are priced as they come."""
    answers = 2 * len(plan.cases) * plan.settings.repeats + (MOST_ANSWERS if len(plan.variants) > 1 else 0)
    answers += ROUNDS * (ANSWERS_PER_ROUND + min(len(plan.cases), MOST_CASES)) if with_model else 0
    further = zip(range(answers // len(plan.variants)), itertools.cycle(plan.cases))
    units = [*make_units(plan.visible()), *(Unit(case, 0, f"estimate-{number}") for number, case in further)]
    with closing(options.open_cache(plan.scope.root)) as cache:
        return estimate(plan, units, cache)


def propose(
    suite: Plan,
    options: Options,
    which: Which,
    model: ModelLike | None,
    out: Path | None,
    overwrite: bool,
    with_holdout: bool,
) -> tuple[RunData, RunData | None]:
    """The suite's run, which stores the proposal, and the confirmation if it came to one."""
    plan, variant = with_subject(suite, which)
    with located("model"):
        named = Model(model) if isinstance(model, str) else model
        writer = None if named is None else plan.scope.model(named if isinstance(named, Model) else Model(**named))
    choices = blame.choices(plan, variant, None) if len(plan.variants) > 1 else None
    if choices is None and writer is None:
        raise EvalkitError("there is no edit to revert, so propose needs a model to write one. Give --model or model=.")
    notify(f"With the longest search and the confirmation:\n{estimate_proposal(plan, options, writer is not None)!r}")
    confirmations: list[RunData | None] = [None]

    def work(data: RunData, session: Session) -> None:
        start, scorer = (
            blame.target(data.visible(), *choices) if choices else (data.variants[0], next(iter(data.scales)))
        )
        job = _Proposing(suite, _with_cases_set_aside(plan, data, start, scorer), options, session, data, start)
        record = job.record
        try:
            if data.info.status not in ALL_TRIED:
                raise CutShort(data.info.message)
            record.outcome, record.summary = job.repair(scorer, writer) if choices else job.improve(writer)
        except (CutShort, EvalkitError) as error:  # The run itself is whole, and a gate may still need it.
            record.summary = (
                f"The search did not finish, so nothing is proposed: {str(error).rstrip('.')}. {HOW_TO_GO_ON}"
            )
        bills = [call["billed_usd"] for call in session.client.calls]
        bills += job.confirmation["calls"]["billed_usd"].tolist() if job.confirmation else []
        record.cost_usd = None if any(bill is None or math.isnan(bill) for bill in bills) else sum(bills)
        data.info.proposal, confirmations[0] = record, job.confirmation

    first = plan if with_holdout else blame.without_held_out(plan, "The search")
    return run_plan(first, options, out, overwrite, then=work), confirmations[0]


def _with_cases_set_aside(plan: Plan, data: RunData, variant: str, scorer: str) -> Plan:
    if plan.held_out:
        return plan
    worst = Paired(data).differences(scorer, variant).loc[lambda change: change < 0].nsmallest(_WORST_FALLS)
    drawn = plan.drawn(_SET_ASIDE).difference(worst.index)
    return replace(plan, held_out=drawn) if len(drawn) < len(plan.cases) else plan


@dataclass
class _Proposing:
    suite: Plan  # With all the suite's variants, whose names a proposal must not take.
    plan: Plan
    options: Options
    session: Session
    data: RunData
    variant: str  # The one to start from.
    confirmation: RunData | None = None

    def __post_init__(self) -> None:
        start = self.plan.variants[self.variant]
        assert isinstance(start, Prompt)
        self._start = start
        info = self.data.info.model_copy(update={"held_out": sorted(self.plan.held_out)})
        self._seen = Paired(replace(self.data, info=info).visible())
        self.record = ProposalRecord(variant=self.variant, outcome="unfinished", summary="")

    def improve(self, model: Model | None) -> Ending:
        """Work on what a lone prompt gets wrong."""
        assert model is not None
        failed = [case_id for fault in _failures(self._seen, self.variant) for case_id in fault.cases[self.variant]]
        if not failed:
            return "nothing", f"{_NOTHING}: {self.variant} fails none of the cases that the search may see."
        best = self._search(failed, _failures, model, None)
        if best is None:
            return "nothing", f"{_NOTHING}: no candidate did better than {self.variant}."
        paired = self._confirm(best)
        name, scorers = paired.variants[0], paired.scales
        # Any scorer may show the gain, so they share one error rate.
        gains = [
            each for each in scorers if paired.head_to_head(each, name, self.variant, len(scorers)).verdict == "better"
        ]
        if not gains or decision_of(paired).advice == "hold":
            return "nothing", f"{_NOTHING}: the best candidate, {name}, failed its confirmation. {_gain(paired, None)}"
        self._offer(best, name)
        return "improved", f"{name} improves on {self.variant}. {_gain(paired, gains[0])}"

    def repair(self, scorer: str, model: Model | None) -> Ending:
        """Keep the edit, and take away the harm that it does."""
        variant, baseline = self.variant, self.data.variants[0]
        edit, finding, measure = blame.search(self.plan.visible(), self.data, self.session, variant, scorer)
        assert self.data.info.blame is not None
        if finding.outcome == "unfinished":
            return "unfinished", self.data.info.blame.summary
        if not finding.cases or finding.outcome == "noise":
            return (
                "nothing",
                f"{_NOTHING}, as {variant} does no harm that could be repaired. {self.data.info.blame.summary}",
            )

        def still_harmed(paired: Paired, name: str) -> list[Pattern]:
            changes = measure.differences(paired, name).reindex(finding.cases)
            cases = {name: list(changes.index[changes < -finding.drop / 2])}
            return [Pattern(f"{measure} is lower than before the change", scorer, None, cases, {}, {})]

        hunks = finding.to_revert
        revert = Candidate(edit.without(hunks), f"It reverts {some([hunk_name(edit.hunks[hunk]) for hunk in hunks])}.")
        only_undoes = not any(hunk.added or hunk.removed for n, hunk in enumerate(edit.hunks) if n not in hunks)
        best = revert if hunks and not only_undoes else None
        self.record.candidates = int(best is not None)
        if model is not None:
            best = self._search(finding.cases, still_harmed, model, best)
        if best is not None:
            paired = self._confirm(best)
            name = paired.variants[0]
            left = -measure.differences(paired, name).reindex(finding.cases).mean() / finding.drop
            if left < _MOST_LEFT and decision_of(paired).advice != "hold":
                self._offer(best, name)
                return self._repaired(paired, measure, len(finding.cases))
        if only_undoes:
            self.record.reason, self.record.diff = revert.reason, prompt_diff(self._start, revert.prompt)
            hint = "" if model else " A model may find a wording that does no harm: give --model or model=."
            return "undone", f"{_NOTHING}: the one repair only undoes the edit, so keep {baseline}.{hint}"
        if best is None:
            return "nothing", f"{_NOTHING}. {self.data.info.blame.summary}"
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

    def _search(
        self, failed: list[str], faults: FindFaults, model: Model, revert: Candidate | None
    ) -> Candidate | None:
        # Judges hold every candidate to the starting prompt, so none can gain by weakening an instruction.
        plan = replace(self.plan.visible(), baseline_prompt=prompt_in(self._start.describe()), shows_edits=False)
        search = Search(self.session, plan, failed, faults)
        try:
            return search.best(self._start, model, revert)
        finally:
            self.record.candidates = max(len(search.tried), self.record.candidates)

    def _confirm(self, best: Candidate) -> Paired:
        """A run of its own, on what is left of the budget."""
        settings, past = self.plan.settings, EarlierRuns(self.suite)
        if settings.budget_usd is not None:
            left = max(settings.budget_usd - self.session.client.spend.known_usd, 0)
            settings = settings.model_copy(update={"budget_usd": left})
        plan = replace(self.suite, held_out=self.plan.held_out, settings=settings)
        with numbered(plan, past, best.prompt) as version:
            self.confirmation = confirm(plan, self.options, past, version, best.reason)
        if self.confirmation.info.status not in ALL_TRIED:
            raise CutShort(self.confirmation.info.message)
        return Paired(self.confirmation)

    def _offer(self, best: Candidate, name: str) -> None:
        record = self.record
        record.version, record.reason, record.diff = name, best.reason, prompt_diff(self._start, best.prompt)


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
