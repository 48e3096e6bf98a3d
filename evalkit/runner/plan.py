"""A suite with every file read and every name looked up: all that a run needs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from evalkit.analysis.decision.rules import Gate, check_cases, check_thresholds
from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, located
from evalkit.core.instructions import Edit
from evalkit.core.prompt_text import PromptText, prompt_in
from evalkit.core.spec import Description
from evalkit.core.text import fold
from evalkit.data.attachments import attach_files, files_note
from evalkit.data.cases import read_dataset
from evalkit.data.holdout import Holdout, held_out_ids
from evalkit.data.storage import runs_in
from evalkit.data.storage.elsewhere import listed_runs
from evalkit.data.storage.records import GitBaseline, RescoredFrom, TryRecord
from evalkit.data.storage.run_info import SuiteInfo
from evalkit.models import Model, Scope
from evalkit.runner.baseline import resolve_same_as, with_old_baseline
from evalkit.runner.code_changes import code_changes
from evalkit.runner.column_notes import check_guesses, column_notes
from evalkit.runner.suite_file import Settings, SuiteFile
from evalkit.scorers.held_out import without_examples_of
from evalkit.scorers.scorer import Item, Outcome, Scorer, bounds_of, score_names, score_parents
from evalkit.scorers.scoring import bind_scorer
from evalkit.variants.conversations.host import Host
from evalkit.variants.prompt import Prompt, variables_of
from evalkit.variants.variant import Variant
from evalkit.variants.variation import varied

MOST_UNITS = 1_000_000  # Cases times repeats. A run is held in memory.

# The keys of run.json that are known before the run, and only to whoever made the plan.
Origin = TypedDict(
    "Origin",
    {
        "baseline": GitBaseline,
        "try": TryRecord,
        "rescored_from": RescoredFrom,
        "git_commit": str | None,
        "flags": list[str],
        "decided_on_held_out": bool,
        "is_quick_look": bool,
        "edited_scorers": list[str],
    },
    total=False,
)


@dataclass(frozen=True)
class Plan:
    name: str
    task: str | None
    cases: list[Case]
    variants: dict[str, Variant]  # The baseline first.
    scorers: dict[str, Scorer]  # The headline first.
    settings: Settings
    scope: Scope
    run_info: Origin = field(default_factory=lambda: Origin())
    gate: tuple[Gate, ...] = ()
    used_columns: tuple[str, ...] = ()  # In a plan of some of the variants, the columns that the whole suite uses.
    cluster: str | None = None  # The column whose cases go together.
    rechecks: bool = True  # Whether the cases that the gate suspects get fresh samples.
    holdout: Holdout | None = None
    held_out: frozenset[str] = frozenset()  # The ids of the suite's held-out cases.
    host: Host = field(default_factory=Host)
    column_notes: str = ""  # How the columns were read, to be shown before any call.
    # What judges hold every variant to. It is the first variant's, and a plan of some of the variants keeps it.
    baseline_prompt: PromptText | None = None
    shows_edits: bool = True  # Whether judges are told how a variant's own prompt differs from that.
    is_untouched: bool = False  # Whether the branch is known to leave the suite as it is at its ref.
    returned_parts: dict[str, dict[str, None]] = field(default_factory=dict)  # By scorer, in order. Copies share it.

    def __post_init__(self) -> None:
        if self.baseline_prompt is None:
            first = next(iter(self.variants.values()))
            object.__setattr__(self, "baseline_prompt", prompt_in(first.describe()) or PromptText())
        repeats = self.settings.repeats
        if repeats > 1 and len(self.cases) * repeats > MOST_UNITS:
            raise EvalkitError(
                f"{len(self.cases):,} cases with {repeats:,} repeats are over the limit of {MOST_UNITS:,} answers "
                "for each variant. Lower `repeats`, or split the cases."
            )

    def visible(self) -> "Plan":
        """The plan without its held-out cases. Every feature that helps to edit the prompt must start from this."""
        cases = [case for case in self.cases if case["case_id"] not in self.held_out]
        if not cases:
            raise EvalkitError("holdout: all these cases are held out, which leaves none to work on. Hold out fewer.")
        return replace(self, cases=cases)

    def drawn(self, holdout: Holdout) -> frozenset[str]:
        """The ids of the cases that this holdout takes. Only of a prompt is it known which columns it reads."""
        all_prompts = all(isinstance(variant, Prompt) for variant in self.variants.values())
        given = ("input", "context", *self.variables) if all_prompts else None
        return held_out_ids(self.cases, holdout, self.cluster, given)

    def holding_out(self, case_ids: frozenset[str]) -> "Plan":
        """The plan with these cases held out. No judge is shown them as examples."""
        cases = [case for case in self.cases if case["case_id"] in case_ids]
        scorers = {name: without_examples_of(cases, scorer) for name, scorer in self.scorers.items()}
        return replace(self, held_out=case_ids, scorers=scorers)

    def with_variations(self) -> "Plan":
        """The plan with a neutral variation of every prompt, chosen by each unit's `sample` and the run's seed.

        Give samples stable names, so that running again is free and cannot reroll a decision.
        """
        return replace(self, variants={name: varied(each, self.settings.seed) for name, each in self.variants.items()})

    @property
    def runs_folder(self) -> Path:
        return self.scope.root / "runs" / (re.sub(r"[^\w.-]+", "-", self.name).strip(".-") or "suite")

    @property
    def runs_index(self) -> Path:
        return self.scope.root / ".evalkit" / "runs" / f"{self.runs_folder.name}.jsonl"

    def stored_runs(self) -> list[Path]:
        """The folders of the suite's runs, wherever they were written."""
        return [*runs_in(self.runs_folder), *listed_runs(self.runs_index)]

    @cached_property
    def variables(self) -> tuple[str, ...]:
        used = {name for variant in self.variants.values() for name in variables_of(variant)}
        return tuple(sorted(used.union(self.used_columns, self.host.variables())))

    @cached_property
    def edits(self) -> dict[str, Edit]:
        """By variant. One with no prompt of its own, such as a function, is held to the baseline's."""
        before = self.baseline_prompt or PromptText()
        own = {name: prompt_in(variant.describe()) for name, variant in self.variants.items() if self.shows_edits}
        return {name: Edit(before, own.get(name) or before) for name in self.variants}

    def items(self, case: Case, answers: dict[str, Answer]) -> list[Item]:
        """What the scorers get: every answer that has no error."""
        baseline = next(iter(self.variants))
        items = []
        for name in self.variants:
            if answers[name].error is None:
                baseline_answer = None if name == baseline else answers[baseline]
                items.append(
                    Item(
                        case,
                        answers[name],
                        name,
                        self.task,
                        baseline_answer,
                        self.variables,
                        self.edits[name],
                        self.scope,
                    )
                )
        return items

    def note_parts(self, name: str, outcome: Outcome) -> None:
        """The parts of the user's own scorer are known only from what it returns."""
        if isinstance(outcome, dict) and self.scorers[name].own_code():
            self.returned_parts.setdefault(name, {}).update(dict.fromkeys(outcome))

    def parts(self, name: str) -> list[str]:
        scorer = self.scorers[name]
        return list(self.returned_parts.get(name, ())) if scorer.own_code() else scorer.part_names()

    def models(self) -> Iterator[Model]:
        for part in (*self.variants.values(), *self.scorers.values(), self.host):
            yield from (spec for spec in part.walk() if isinstance(spec, Model))

    @property
    def backends(self) -> set[str]:
        return {model.backend for model in self.models()}

    def describe(self) -> SuiteInfo:
        user = self.host.simulated_user
        extra: Description = {"holdout": self.holdout} if self.holdout else {}
        return SuiteInfo(
            name=self.name,
            task=self.task,
            variants={name: variant.describe() for name, variant in self.variants.items()},
            scorers={name: scorer.describe() for name, scorer in self.scorers.items()},
            run=self.settings.describe(),
            gate=[rule.describe() for rule in self.gate],
            cluster=self.cluster,
            code=code_changes(self.variants),
            simulated_user=user.describe() if user else None,
            **extra,
        )


def bind_scorers(scorers: dict[str, Scorer], scope: Scope) -> dict[str, Scorer]:
    bound = {}
    for name, scorer in scorers.items():
        with located(f"scorers.{name}"):
            bound[name] = bind_scorer(scorer, scope)
            bounds, pass_at = bounds_of(bound[name]), bound[name].pass_at
            if bounds and pass_at is not None and not bounds[0] <= pass_at <= bounds[1]:
                raise EvalkitError(f"pass_at must lie on the scale, from {bounds[0]:g} to {bounds[1]:g}.")
    names = [stored for name, scorer in bound.items() for stored in score_names(name, scorer.part_names())]
    for name in names:
        if names.count(name) > 1:
            raise EvalkitError(f"scorers: two scores would be stored as '{name}'. Rename one.")
    return bound


def resolve(suite: SuiteFile, path: Path | None) -> Plan:
    """Read the suite's files and look up its names. With no `path`, files lie in the working directory."""
    root = Path() if path is None else path.parent
    unbound, suite_at_ref = resolve_same_as(suite, path)
    scope = Scope(root, suite.models, unbound, suite.scorers)
    variants = {}
    for name, variant in unbound.items():
        with located(f"variants.{name}"):
            variants[name] = variant.bind(scope)
    if guarded := with_old_baseline(suite, path, variants):
        return resolve(guarded, path)
    scorers = bind_scorers(suite.scorers, scope)

    source = root / suite.cases.path if isinstance(suite.cases.path, str | os.PathLike) else suite.cases.path
    dataset = read_dataset(source, suite.cases.columns)
    check_guesses(dataset, variants)
    cases = dataset.cases
    folder = source.parent if isinstance(source, Path) else root
    prints_files = any("files" in map(fold, variables_of(variant)) for variant in variants.values())
    attach_files(cases, folder, [root / named for named in suite.cases.files_from], prints_files)

    _check_gate(suite.gate, scorers, len(variants), cases)
    review = suite_at_ref and suite_at_ref.review(suite, variants, cases, scorers)
    cluster = _cluster(suite.cluster, cases)
    host = Host(simulated_user=suite.simulated_user).bind(scope, variants, cases)
    plan = Plan(
        name=suite.name,
        task=suite.task,
        cases=cases,
        variants=variants,
        scorers=scorers,
        settings=suite.run,
        scope=scope,
        run_info={"baseline": review.baseline, "edited_scorers": review.edited_scorers} if review else {},
        is_untouched=bool(review and review.is_untouched),
        gate=tuple(review.gate if review else suite.gate),
        cluster=cluster,
        holdout=suite.holdout,
        host=host,
        column_notes=column_notes(dataset, suite, variants, scorers, host.simulated_user) + files_note(cases),
    )
    with located("holdout"):
        return plan.holding_out(plan.drawn(suite.holdout)) if suite.holdout else plan


def _check_gate(gate: list[Gate], scorers: dict[str, Scorer], variant_count: int, cases: list[Case]) -> None:
    parents = score_parents(scorers, [rule.scorer for rule in gate])
    bounds = {score: bounds_of(scorers[name]) for score, name in parents.items()}
    with located("gate"):
        check_thresholds(gate, parents, bounds, variant_count)
        check_cases(gate, cases)


def _cluster(name: str | None, cases: list[Case]) -> str | None:
    if name is None:
        return None
    from evalkit.analysis.independence import cluster_column  # It imports pandas, which an estimate does not need.

    return cluster_column(name, cases[0])
