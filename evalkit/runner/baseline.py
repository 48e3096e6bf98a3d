"""`same_as`: the variant that it stands for, and how the test itself has changed since that commit."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from evalkit.analysis.decision.rules import Gate
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, located, suggest
from evalkit.core.project.modules import loads_by_path
from evalkit.core.text import notify
from evalkit.data.cases import read_cases
from evalkit.data.files import read_text
from evalkit.data.prompt_files import unsent_settings
from evalkit.data.python_strings import literal_text, split_name
from evalkit.data.storage.records import GitBaseline
from evalkit.models import Scope
from evalkit.runner import untraced
from evalkit.runner.git import Commit
from evalkit.runner.old_gate import list_cases, loosened, with_old_rules
from evalkit.runner.suite_file import SuiteFile
from evalkit.scorers.checks import Checks
from evalkit.scorers.instructions import Instructions
from evalkit.scorers.judge import RubricJudge
from evalkit.scorers.scorer import Scorer
from evalkit.scorers.scoring import bind_scorer
from evalkit.variants.at_ref import ColumnAtRef, FunctionAtRef, ToolAtRef, load
from evalkit.variants.checkout import Checkout
from evalkit.variants.column import Column
from evalkit.variants.function import Function, VariantReference
from evalkit.variants.prompt import Prompt, prompts_in
from evalkit.variants.same_as import SameAs
from evalkit.variants.variant import Variant


class Review(NamedTuple):
    """What the branch does to the suite."""

    baseline: GitBaseline
    gate: list[Gate]  # The rules that judge this run.
    is_untouched: bool  # The branch changes something, and nothing that this suite could notice.
    edited_scorers: list[str]  # Those that it changes or removes, if it changes a variant too.


class _Pinned(SameAs):
    """A variant from another commit, which is bound to that commit's files, models and code when it is needed."""

    bound: Callable[[], Variant]

    def bind(self, scope: Scope) -> Any:
        return self.bound()


def _follow(name: str, variants: Mapping[str, Variant]) -> Variant:
    """Follow a chain of `same_as` until it reaches a variant of another kind, or one with a ref."""
    for _ in range(len(variants) + 1):
        if name not in variants:
            raise EvalkitError(f"there is no variant '{name}'. {suggest(name, variants)}")
        variant = variants[name]
        if not isinstance(variant, SameAs) or variant.ref is not None:
            return variant
        name = variant.same_as
    raise EvalkitError("same_as goes round in a circle. One of these variants needs a prompt of its own.")


def _pin(suite: SuiteFile) -> SameAs | None:
    """The suite's baseline, if it comes from a ref."""
    baseline = _follow(next(iter(suite.variants)), suite.variants)
    return baseline if isinstance(baseline, SameAs) else None


def _is_a_judge(scorer: Scorer) -> bool:
    """Whether it is told the suite's task."""
    if isinstance(scorer, Checks):
        return scorer.model is not None
    return any(isinstance(part, RubricJudge | Instructions) for part in scorer.walk())


def _names_model(setting: object, model: str) -> bool:
    """Whether a prompt file's `model`, which may be nested, names that model. Either may begin with its provider."""
    return model.rpartition("/")[2] in re.split(r"[^\w.:@-]+", str(setting))


def _runs_code(variants: Mapping[str, Variant]) -> bool:
    return any(isinstance(part, Function) for variant in variants.values() for part in variant.walk())


class SuiteAtRef:
    """The suite at a ref. One built in Python has no file in git, so only the files that it names come from there."""

    def __init__(self, suite: SuiteFile, path: Path | None, ref: str) -> None:
        self.root = Path() if path is None else path.parent
        self.commit = Commit(self.root, ref)
        self.suite = suite if path is None else self.commit.read(path, SuiteFile.read)
        self._file = path and path.resolve()
        self._notes: list[str] = []
        variants = {name: self.pinned(name) for name in self.suite.variants}
        self.scope = Scope(self.root, self.suite.models, variants, self.suite.scorers, self._read)

    @cached_property
    def _checkout(self) -> Checkout:
        return Checkout(self.commit.write_tree, self.commit.top, self.root)

    def _read(self, path: Path) -> str:
        file, name = split_name(path)
        source = self.commit.read(file, read_text)
        text = source if name is None else literal_text(source, name, file)
        if text is None:
            return str(load(self._checkout, self.commit.ref, "prompt", self._checkout.place_of(path)))
        return text

    def _cases(self) -> list[Case]:
        source = self.suite.cases
        if not isinstance(source.path, str | Path):
            raise EvalkitError(f"the cases are in no file, so {self.commit.ref} has no version of them. Save them.")
        return self.commit.read(self.root / source.path, partial(read_cases, columns=source.columns))

    def pinned(self, name: str) -> _Pinned:
        return _Pinned(same_as=name, bound=partial(self._variant, name))

    def _variant(self, name: str) -> Variant:
        if name not in self.suite.variants:
            raise EvalkitError(
                f"the variant '{name}' is new: it does not exist at {self.commit.ref}. Keep the name that it has "
                f"there, or merge the new name first. {suggest(name, self.suite.variants)}"
            )
        variant = _follow(name, self.suite.variants)
        if isinstance(variant, SameAs):
            raise EvalkitError(f"'{name}' has a ref of its own. Name a variant that has a prompt.")
        return self._with_old_code(variant).bind(self.scope)

    def _with_old_code(self, variant: Variant) -> Variant:
        """The variant with each function, tool and column replaced by that of the ref."""
        ref = self.commit.ref
        if isinstance(variant, Function | VariantReference):
            keys = untraced.function_keys(variant, ref) if isinstance(variant, Function) else dict(variant)
            return FunctionAtRef.of(self._checkout, ref, keys, self.scope)
        if isinstance(variant, Column):
            return ColumnAtRef.of(variant.column, self._cases())
        if not isinstance(variant, Prompt):
            wrapped = {key: self._with_old_code(part) for key, part in variant if isinstance(part, Variant)}
            return variant.model_copy(update=wrapped)
        if self._file is None and (shared := untraced.check_prompt(variant, ref)):
            self._notes.append(f"The prompt's {' and '.join(shared)} text is in no file, so {ref} gets today's too.")
        if all(isinstance(tool, dict) and "run" not in tool for tool in variant.tools):
            return variant
        tools = [untraced.named_tool(tool, ref) for tool in variant.tools]
        return variant.model_copy(update={"tools": ToolAtRef.of(self._checkout, ref, tools)})

    def target_of_changed_ref(self, pin: SameAs | None) -> str | None:
        """If the branch adds, changes or removes the baseline's `ref`, the variant that it is for."""
        old_pin = _pin(self.suite)
        if old_pin and pin and old_pin.ref == pin.ref:
            return None
        return next((each.same_as for each in (old_pin, pin) if each and each.same_as in self.suite.variants), None)

    def edited_baseline(self, variants: Mapping[str, Variant]) -> str | None:
        """If the branch edits the baseline, its name at the ref."""
        name, baseline = next(iter(variants.items()))
        if name not in self.suite.variants:
            name = next(iter(self.suite.variants))
            if name in variants:  # The old baseline is not renamed. A new one stands in front of it.
                return None
        return None if self._variant(name).describe() == baseline.describe() else name

    def review(
        self,
        suite: SuiteFile,
        variants: Mapping[str, Variant],
        cases: Sequence[Case],
        scorers: Mapping[str, Scorer],
    ) -> Review:
        scorer_changes = dict(self._scorer_changes(scorers))
        notes = [*dict.fromkeys(self._notes), *scorer_changes.values()]
        notes += dict.fromkeys(self._unsent_changes(variants))
        edited = [*scorer_changes]
        if (suite.task or "").split() != (self.suite.task or "").split():
            notes.append("This branch changes the task, which every judge is told.")
            edited += [name for name, scorer in scorers.items() if name not in edited and _is_a_judge(scorer)]
        old_cases = cases
        if isinstance(self.suite.cases.path, str | Path):
            try:
                old_cases = self._cases()
            except EvalkitError:
                notes.append(f"The cases could not be read at {self.commit.ref}, so removed ones would go unnoticed.")
        looser = loosened(self.suite, old_cases, suite.gate, scorers, cases)
        notes = [*_case_changes(old_cases, cases), *notes, *(f"This branch loosens the gate: {how}." for how in looser)]
        is_same = self._are_the_same(variants) and (suite.models == self.suite.models or not _runs_code(variants))
        is_untouched = is_same and not notes and suite == self.suite and old_cases == cases
        gate = suite.gate
        if looser and not is_same:
            gate = with_old_rules(gate, self.suite.gate, scorers, cases)
            notes.append(
                f"The rules at {self.commit.ref} still apply to this edit, except where it accepts a case. "
                "To loosen them, do so in a pull request that changes no prompt or code."
            )
        if is_same and not _runs_code(variants):
            notes.append(f"The prompt is the same as at {self.commit.ref}, so it is compared with itself.")
        baseline = GitBaseline(ref=self.commit.ref, commit=self.commit.id, changes=notes)
        return Review(baseline, gate, is_untouched and bool(self._changed_files), [] if is_same else edited)

    @cached_property
    def _changed_files(self) -> set[Path]:
        return self.commit.changed_files()

    def _are_the_same(self, variants: Mapping[str, Variant]) -> bool:
        """Whether that is known. Code may read any file, but its modules are in its description."""
        first, *others = (variant.describe() for variant in variants.values())
        parts = [part for variant in variants.values() for part in variant.walk()]
        has_tools = any("run" in tool for part in parts if isinstance(part, Prompt) for tool in part.bound_tools())
        if any(first != other for other in others):
            return False
        if not (has_tools or _runs_code(variants) or any(isinstance(part, Column) for part in parts)):
            return True
        modules = [module for part in parts if isinstance(part, Function) for module in part.sources.modules]
        knows_modules = not (has_tools or any(map(loads_by_path, modules)))
        return all((file.suffix == ".py" and knows_modules) or file == self._file for file in self._changed_files)

    def _unsent_changes(self, variants: Mapping[str, Variant]) -> Iterator[str]:
        """An application may take its model from a prompt file's front matter, but a suite never does."""
        prompts = [prompt for variant in variants.values() for prompt in prompts_in(variant)]
        for file in [file for prompt in prompts for file in (prompt.system_file, prompt.user_file) if file]:
            try:
                old, new = self.commit.read(self.root / file, unsent_settings), unsent_settings(self.root / file)
            except EvalkitError:  # The file is on one side only.
                continue
            model, *others = {each.model.model for each in prompts if file in (each.system_file, each.user_file)}
            is_replaced = _names_model(old.get("model"), model) and not _names_model(new.get("model", model), model)
            if is_replaced and not others:
                raise EvalkitError(
                    f"{file} names another model than at {self.commit.ref}, but the suite still tests '{model}'. "
                    "Only the file's prompt is sent, so change the model in the suite too."
                )
            if keys := [key for key in old | new if old.get(key) != new.get(key)]:
                yield (
                    f"This branch changes the {' and '.join(keys)} in {file}. That was not tested, as only the "
                    "file's prompt is sent. To test a model or its settings, change them in the suite too."
                )

    def _scorer_changes(self, scorers: Mapping[str, Scorer]) -> Iterator[tuple[str, str]]:
        for name, scorer in self.suite.scorers.items():
            if name not in scorers:
                yield name, f"This branch removes the scorer '{name}'."
                continue
            try:
                old = bind_scorer(scorer, self.scope).describe()
            except EvalkitError:
                old = scorer.describe()
            new = scorers[name].describe()
            if keys := [key for key in old | new if old.get(key) != new.get(key) and not key.endswith("_file")]:
                yield name, f"This branch changes the {' and '.join(keys)} of the scorer '{name}'."


def resolve_same_as(suite: SuiteFile, path: Path | None) -> tuple[dict[str, Variant], SuiteAtRef | None]:
    """The variants with every `same_as` replaced, and the suite at the first ref that one names."""
    suites_by_ref: dict[str, SuiteAtRef] = {}
    variants = {}
    for name in suite.variants:
        with located(f"variants.{name}"):
            resolved = _follow(name, suite.variants)
            if isinstance(resolved, SameAs) and resolved.ref is not None:
                if resolved.ref not in suites_by_ref:
                    suites_by_ref[resolved.ref] = SuiteAtRef(suite, path, resolved.ref)
                resolved = suites_by_ref[resolved.ref].pinned(resolved.same_as)
            variants[name] = resolved
    baseline_pinned, *others_pinned = (isinstance(variant, _Pinned) for variant in variants.values())
    if suite.gate and others_pinned and all(others_pinned) and not baseline_pinned:
        raise EvalkitError(
            f"variants: the first, '{next(iter(variants))}', is the baseline and is never gated, so the gate would "
            "judge only the old prompt. Put the variant with `ref` first."
        )
    return variants, next(iter(suites_by_ref.values()), None)


def with_old_baseline(suite: SuiteFile, path: Path | None, variants: Mapping[str, Variant]) -> SuiteFile | None:
    """For a pull request that edits the baseline's own prompt or its `ref`, the suite with the old version first.

    A baseline is never gated, so the edit would otherwise go untested, and ruining it would look like a gain.
    """
    branch, name = os.environ.get("GITHUB_BASE_REF"), next(iter(variants))
    ref, pin = f"origin/{branch}", _pin(suite)
    if not (branch and path) or (pin and pin.ref == ref):
        return None
    has_own_prompt = not pin and len(variants) > 1 and isinstance(variants[name], Prompt)
    try:
        base = SuiteAtRef(suite, path, ref)
        old_name = base.target_of_changed_ref(pin)
        if old_name is None and has_own_prompt:
            old_name = base.edited_baseline(variants)
    except EvalkitError as error:
        if suite.gate and has_own_prompt:
            notify(f"Warning: an edit to the baseline '{name}' would go untested, as {error}")
        return None
    if old_name is None or not (suite.gate or base.suite.gate):
        return None
    notify(f"Note: this pull request changes the baseline, so it is tested against '{old_name}' at {ref}.")
    old = SameAs(same_as=old_name, ref=ref)
    if pin:
        return suite.model_copy(update={"variants": {**suite.variants, name: old}})
    return suite.model_copy(update={"variants": {f"old-{old_name}": old, **suite.variants}})


def _case_changes(old: Sequence[Case], new: Sequence[Case]) -> Iterator[str]:
    new_by_id = {case["case_id"]: case for case in new}
    if removed := [case["case_id"] for case in old if case["case_id"] not in new_by_id]:
        yield f"This branch removes {list_cases(removed)}."
    kept = [(case, new_by_id[case["case_id"]]) for case in old if case["case_id"] in new_by_id]
    for column in old[0]:
        if changed := [
            old_case["case_id"] for old_case, case in kept if (old_case[column] or None) != (case.get(column) or None)
        ]:
            yield f"This branch changes the {column} of {list_cases(changed)}."
