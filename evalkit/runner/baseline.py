"""`same_as`: the variant that it stands for, and how the test itself has changed since that commit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalkit.analysis.decision.rules import Gate, breaks_allowed, covered_scores, critical_ids
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, located, suggest
from evalkit.core.text import plural, shorten
from evalkit.data.cases import read_cases
from evalkit.data.files import read_text
from evalkit.models import Scope
from evalkit.runner.git import Commit
from evalkit.runner.suite_file import SuiteFile
from evalkit.scorers import BuiltInScorer
from evalkit.scorers.base import score_parents
from evalkit.variants import BuiltInVariant
from evalkit.variants.same_as import SameAs

_MOST_LISTED = 10
_LIMITS = ("min_mean", "margin", "max_cost_rise", "max_latency_rise", "max_p95_latency_s")


class _Pinned(SameAs):
    """A variant from another commit, already bound to that commit's files and models."""

    variant: BuiltInVariant

    def bind(self, scope: Scope) -> Any:
        return self.variant


def _follow(name: str, variants: Mapping[str, BuiltInVariant]) -> BuiltInVariant:
    """Follow a chain of `same_as` until it reaches a variant of another kind, or one with a ref."""
    for _ in range(len(variants) + 1):
        if name not in variants:
            raise EvalkitError(f"there is no variant '{name}'. {suggest(name, variants)}")
        variant = variants[name]
        if not isinstance(variant, SameAs) or variant.ref is not None:
            return variant
        name = variant.same_as
    raise EvalkitError("same_as goes round in a circle. One of these variants needs a prompt of its own.")


class SuiteAtRef:
    """The suite at a ref. One built in Python has no file in git, so only the files that it names come from there."""

    def __init__(self, suite: SuiteFile, path: Path | None, ref: str) -> None:
        self.root = Path() if path is None else path.parent
        self.commit = Commit(self.root, ref)
        self.suite = suite if path is None else self.commit.read(path, SuiteFile.read)
        old = self.suite
        self.scope = Scope(
            self.root, old.models, old.variants, old.scorers, partial(self.commit.read, reader=read_text)
        )

    def variant(self, name: str) -> BuiltInVariant:
        if name not in self.suite.variants:
            raise EvalkitError(
                f"the variant '{name}' is new: it does not exist at {self.commit.ref}. Keep the name that it has "
                f"there, or merge the new name first. {suggest(name, self.suite.variants)}"
            )
        variant = _follow(name, self.suite.variants)
        if isinstance(variant, SameAs):
            raise EvalkitError(f"'{name}' has a ref of its own. Name a variant that has a prompt.")
        variant = variant.bind(self.scope)
        for part in variant.walk():
            if isinstance(part, BuiltInVariant) and part.kind in ("function", "column"):
                raise EvalkitError(
                    f"only prompts can be taken from a ref, and '{name}' uses a {part.kind}, which would be today's. "
                    "Keep the old one as a variant of its own."
                )
        return variant

    def changes(self, suite: SuiteFile, cases: Sequence[Case], scorers: Mapping[str, BuiltInScorer]) -> list[str]:
        """Sentences about whatever makes today's test easier than the one at the ref, or another test."""
        source, rules = self.suite.cases, suite.gate
        notes = list(self._scorer_changes(scorers))
        if suite.task != self.suite.task:
            notes.append("This branch changes the task, which every judge is told.")
        old_cases = cases
        if isinstance(source.path, str | Path):
            try:
                old_cases = self.commit.read(self.root / source.path, partial(read_cases, columns=source.columns))
            except EvalkitError:
                notes.append(f"The cases could not be read at {self.commit.ref}, so removed ones would go unnoticed.")
        asked_for = [rule.scorer for rule in (*self.suite.gate, *rules)]
        old_parents = score_parents(self.suite.scorers, asked_for)
        new_parents = score_parents(scorers, asked_for)
        try:
            looser = list(
                _loosened(_demands(self.suite.gate, old_parents, old_cases), _demands(rules, new_parents, cases))
            )
        except EvalkitError:
            looser = ["the old gate is not valid, so the two could not be compared"]
        if self.suite.gate and not rules:
            looser = ["it is removed"]
        return [*_case_changes(old_cases, cases), *notes, *(f"This branch loosens the gate: {how}." for how in looser)]

    def _scorer_changes(self, scorers: Mapping[str, BuiltInScorer]) -> Iterator[str]:
        for name, scorer in self.suite.scorers.items():
            if name not in scorers:
                yield f"This branch removes the scorer '{name}'."
                continue
            try:
                old = scorer.bind(self.scope).describe()
            except EvalkitError:
                old = scorer.describe()
            new = scorers[name].describe()
            if keys := [key for key in old | new if old.get(key) != new.get(key) and not key.endswith("_file")]:
                yield f"This branch changes the {' and '.join(keys)} of the scorer '{name}'."


def resolve_same_as(suite: SuiteFile, path: Path | None) -> tuple[dict[str, BuiltInVariant], SuiteAtRef | None]:
    """The variants with every `same_as` replaced, and the suite at the first ref that one names."""
    suites_by_ref: dict[str, SuiteAtRef] = {}
    variants = {}
    for name in suite.variants:
        with located(f"variants.{name}"):
            resolved = _follow(name, suite.variants)
            if isinstance(resolved, SameAs) and resolved.ref is not None:
                if resolved.ref not in suites_by_ref:
                    suites_by_ref[resolved.ref] = SuiteAtRef(suite, path, resolved.ref)
                resolved = _Pinned(
                    same_as=resolved.same_as, variant=suites_by_ref[resolved.ref].variant(resolved.same_as)
                )
            variants[name] = resolved
    baseline_pinned, *others_pinned = (isinstance(variant, _Pinned) for variant in variants.values())
    if suite.gate and others_pinned and all(others_pinned) and not baseline_pinned:
        raise EvalkitError(
            f"variants: the first, '{next(iter(variants))}', is the baseline and is never gated, so the gate would "
            "judge only the old prompt. Put the variant with `ref` first."
        )
    return variants, next(iter(suites_by_ref.values()), None)


def _list_cases(ids: Sequence[str]) -> str:
    listed = ", ".join(shorten(name, 60) for name in ids[:_MOST_LISTED])
    return f"{plural(len(ids), 'case')} ({listed}{', …' if len(ids) > _MOST_LISTED else ''})"


def _case_changes(old: Sequence[Case], new: Sequence[Case]) -> Iterator[str]:
    new_by_id = {case["case_id"]: case for case in new}
    if removed := [case["case_id"] for case in old if case["case_id"] not in new_by_id]:
        yield f"This branch removes {_list_cases(removed)}."
    kept = [(case, new_by_id[case["case_id"]]) for case in old if case["case_id"] in new_by_id]
    for column in old[0]:
        if changed := [
            old_case["case_id"] for old_case, case in kept if (old_case[column] or None) != (case.get(column) or None)
        ]:
            yield f"This branch changes the {column} of {_list_cases(changed)}."


def _demands(rules: Sequence[Gate], parents: Mapping[str, str], cases: Sequence[Case]) -> dict[tuple[str, str], Any]:
    """What the rules add up to, by key and score: the strictest number, or a set of case ids."""
    demands: dict[tuple[str, str], Any] = {}
    for rule in rules:
        critical = critical_ids(rule, cases)
        for score in covered_scores(rule, parents):
            demands.setdefault(("accept", score), set()).update(rule.accept)
            demands.setdefault(("critical", score), set()).update(critical)
            demands["max_breaks", score] = breaks_allowed(rules, parents, score)
        for key in _LIMITS:
            value = getattr(rule, key)
            if value is None:
                continue
            strictest = max if key == "min_mean" else min
            # Limits on cost and latency belong to no score.
            scores = [""] if key.startswith("max_") else covered_scores(rule, parents, threshold=True)
            for score in scores:
                demands[key, score] = strictest(value, demands.get((key, score), value))
    return demands


def _loosened(old: Mapping[tuple[str, str], Any], new: Mapping[tuple[str, str], Any]) -> Iterator[str]:
    for key, score in {**old, **new}:
        was, now = old.get((key, score)), new.get((key, score))
        name = f"{key} of '{score}'" if score else key
        if ("accept", score) in old and ("accept", score) not in new:
            if key == "accept":
                yield f"'{score}' is no longer gated"
        elif was is None:
            if key == "margin" and ("accept", score) in old:
                yield f"a margin of {now:g} replaces the significance rule for '{score}'"
        elif key == "accept" and now - was:
            yield f"it accepts a break on '{score}' in {_list_cases(sorted(now - was))}"
        elif key == "critical" and was - now:
            yield f"'{score}' no longer holds as critical {_list_cases(sorted(was - now))}"
        elif key == "max_breaks" and now > was:
            yield f"{name} goes from {was:g} to {'any' if now == math.inf else now}"
        elif key in _LIMITS and now is None:
            yield f"{name} is removed"
        elif key in _LIMITS and (now < was if key == "min_mean" else now > was):
            yield f"{name} goes from {was:g} to {now:g}"
