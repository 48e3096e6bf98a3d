"""Finds the best small edit: a model writes a few, and the worse half is dropped as cases are added."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from evalkit.analysis.compare import ROUNDING, Paired
from evalkit.analysis.merge import differing, settings
from evalkit.analysis.patterns.grouping import Pattern
from evalkit.core.diff import unified
from evalkit.core.frames import records
from evalkit.core.text import digest, plural, shorten, to_json, to_text
from evalkit.data.storage import ALL_TRIED
from evalkit.models import Model
from evalkit.runner.plan import Plan
from evalkit.runner.probe import CutShort
from evalkit.runner.run import collect
from evalkit.runner.session import Session
from evalkit.runner.units import Unit
from evalkit.variants.prompt import Prompt
from evalkit.workflows.editing.past import content_of
from evalkit.workflows.propose.writer import EDITS, Candidate, candidates_from, write_edits

ROUNDS = 3  # In each the model is asked once, and at most one edit is added to the best prompt so far.
MOST_CASES = 60  # The search works on no more than these.
_FIRST_CASES = 6  # Every candidate answers so many failed cases. The number doubles as the candidates are halved.
ANSWERS_PER_ROUND = 2 * EDITS * _FIRST_CASES  # At most, before the survivor answers all the cases.
_SHOWN = 8  # Failing answers that the model sees.
_LONGEST_TEXT = 600

# What is still wrong with a variant's answers, the worst first.
FindFaults = Callable[[Paired, str], list[Pattern]]


def prompt_diff(before: Prompt, after: Prompt) -> str:
    old, new = settings(before.describe()), settings(after.describe())
    return "".join(unified(to_text(old.get(key, "")), to_text(new.get(key, "")), key) for key in differing(old, new))


@dataclass
class Search:
    """`plan` holds no held-out case. `failed` are the ids of the cases to start with."""

    session: Session
    plan: Plan
    failed: Sequence[str]
    find_faults: FindFaults
    tried: set[str] = field(default_factory=set)  # The wordings of the candidates.

    def __post_init__(self) -> None:
        self._baseline, baseline = next(iter(self.plan.variants.items()))
        assert isinstance(baseline, Prompt)
        self._baseline_prompt = baseline
        ids = sorted(
            (case["case_id"] for case in self.plan.cases), key=lambda id_: digest([self.plan.settings.seed, id_])
        )
        self._case_ids = list(dict.fromkeys([*self.failed[: MOST_CASES // 2], *ids]))[:MOST_CASES]
        # Cases that were picked for failing rebound by chance, so on those the starting prompt must answer afresh.
        self._sample = "0" if len(ids) <= MOST_CASES else "propose"

    def best(self, start: Prompt, model: Model, revert: Candidate | None) -> Candidate | None:
        """None if nothing does better than `start`. A `revert` competes with the model's first edits."""
        best, rivals = Candidate(start, ""), [revert] if revert else []
        paired = self._answer([start], self._case_ids)
        useless: list[str] = []
        for _ in range(ROUNDS):
            name = self._name(best.prompt)
            faults = self.find_faults(paired, name)
            failing = _interleaved([fault.cases[name] for fault in faults])
            if not failing:
                break
            evidence = _evidence(paired, name, faults, failing[:_SHOWN])
            if start is not self._baseline_prompt:
                evidence = {"recent-change": prompt_diff(self._baseline_prompt, start)} | evidence
            edits = write_edits(self.session, model, best.prompt, evidence | {"did-not-help": "\n".join(useless)})
            survivor = self._halve(
                self._new([*candidates_from(edits, best.prompt, self.plan), *rivals], start), failing
            )
            tested = self._answer([survivor.prompt], self._case_ids) if survivor else paired
            if survivor and _merit(tested, self._name(survivor.prompt)) > _merit(paired, name) + ROUNDING:
                best, paired = Candidate(survivor.prompt, f"{best.reason} {survivor.reason}".strip()), tested
            else:
                useless += [shorten(to_json(edit._asdict()), _LONGEST_TEXT) for edit in edits]
        return best if best.prompt is not start else revert

    def _new(self, candidates: list[Candidate], start: Prompt) -> list[Candidate]:
        """Without those that have been tried, and those that change nothing or only undo the edit."""
        known = self.tried | {_wording(start), _wording(self._baseline_prompt)}
        by_wording = {_wording(candidate.prompt): candidate for candidate in candidates}
        new = {wording: candidate for wording, candidate in by_wording.items() if wording not in known}
        self.tried.update(new)
        return list(new.values())

    def _halve(self, candidates: list[Candidate], failing: list[str]) -> Candidate | None:
        """Of two that score the same the earlier stays, so a rewording goes before a revert."""
        passing = [case_id for case_id in self._case_ids if case_id not in failing]
        order, count = failing[:_FIRST_CASES] + _interleaved([passing, failing[_FIRST_CASES:]]), _FIRST_CASES
        while len(candidates) > 1:
            paired = self._answer([candidate.prompt for candidate in candidates], order[:count])
            merits = [round(_merit(paired, self._name(candidate.prompt)), 9) for candidate in candidates]
            ranked = sorted(range(len(candidates)), key=merits.__getitem__, reverse=True)
            candidates = [candidates[index] for index in sorted(ranked[: (len(ranked) + 1) // 2])]
            count *= 2
        return candidates[0] if candidates else None

    def _name(self, prompt: Prompt) -> str:
        return self._baseline if prompt is self._baseline_prompt else f"candidate {content_of(prompt.describe())[:6]}"

    def _answer(self, prompts: Sequence[Prompt], case_ids: Sequence[str]) -> Paired:
        """The prompts beside the baseline. What an earlier step or run has asked comes from the cache."""
        variants = {self._name(prompt): prompt for prompt in (self._baseline_prompt, *prompts)}
        cases = [case for case in self.plan.cases if case["case_id"] in case_ids]
        plan = replace(self.plan, variants=dict(variants), cases=cases, used_columns=self.plan.variables)
        units = [Unit(case, 0, self._sample) for case in cases]
        self.session.run_units(plan, units, "propose")
        data = collect(plan, units, self.session, None)
        if data.info.status not in ALL_TRIED:
            raise CutShort(data.info.message)
        return Paired(data)


def _wording(prompt: Prompt) -> str:
    """The same for prompts that differ only in white space."""
    return digest({key: to_text(value).split() for key, value in settings(prompt.describe()).items()})


def _merit(paired: Paired, variant: str) -> float:
    """Its gain over the baseline as a share of the scale, summed over the scorers. So the edit's purpose counts too."""
    if paired.means[paired.headline][variant].isna().all():
        return -float("inf")
    shares = [paired.differences(scorer, variant).mean() / (scale.span or 1) for scorer, scale in paired.scales.items()]
    return float(pd.Series(shares, dtype=float).sum())


def _interleaved(lists: Sequence[Sequence[str]]) -> list[str]:
    """One from each list in turn."""
    return list(dict.fromkeys(item for items in itertools.zip_longest(*lists) for item in items if item is not None))


def _evidence(paired: Paired, variant: str, faults: list[Pattern], shown: list[str]) -> dict[str, str]:
    data = paired.data
    evidence = {"what-goes-wrong": "\n".join(f"- {f.name} ({plural(len(f.cases[variant]), 'case')})" for f in faults)}
    cases = {row["case_id"]: row for row in records(data["cases"])}
    outputs = {row["case_id"]: row for row in records(data["outputs"]) if row["variant"] == variant}
    scores = [row for row in records(data["scores"]) if row["variant"] == variant and row["reason"]]
    for number, case_id in enumerate(shown, 1):
        scorers = {fault.scorer for fault in faults if case_id in fault.cases[variant]}
        reasons = [row["reason"] for row in scores if row["case_id"] == case_id and {row["scorer"], None} & scorers]
        parts = {
            "Input": cases[case_id]["input"],
            "Answer": outputs[case_id]["output"] or outputs[case_id]["tool_calls"],
            "Expected": cases[case_id].get("expected"),
            "Why it failed": " ".join(reasons),
        }
        lines = [f"{title}: {shorten(to_text(text), _LONGEST_TEXT)}" for title, text in parts.items() if text]
        evidence[f"failure-{number}"] = "\n".join(lines)
    return evidence
