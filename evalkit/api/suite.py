"""The suite: cases, variants and scorers, and what can be done with them."""

import os
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.core.errors import located
from evalkit.core.spec import takes_keys_of
from evalkit.core.text import notify, some
from evalkit.data import storage
from evalkit.data.cases import as_record
from evalkit.data.holdout import Selection, choose
from evalkit.data.storage import replacing
from evalkit.models import Message, Model
from evalkit.models.model import ModelLike
from evalkit.runner import watch
from evalkit.runner.estimate import Estimate, estimate
from evalkit.runner.plan import Plan, resolve
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options
from evalkit.runner.suite_file import Settings, SuiteFile
from evalkit.runner.units import make_units
from evalkit.variants.prompt import Prompt

if TYPE_CHECKING:
    import pandas as pd

    from evalkit.api.blame import Blame
    from evalkit.api.run import Coverage, Run
    from evalkit.api.tries import Proposal, Try
    from evalkit.workflows.editing.promote import Promotion

PathLike = str | os.PathLike[str]


class _TryKeys(Prompt, Model):
    """Only its signature is used: `try_edit` takes every key of a Prompt and of its Model, and these."""

    model: ModelLike | None = None  # type: ignore[assignment]
    note: str | None = None
    only: Selection | None = None
    budget_usd: float | None = None
    cache: bool | PathLike = True


class Suite:
    """The arguments are the keys of the suite file. The first variant is the baseline, the first scorer the headline.

    Files are read afresh by each action, so an edit to the suite file, a prompt or the dataset needs no new Suite.
    """

    @takes_keys_of(SuiteFile)
    def __init__(self, **keys: Any) -> None:
        self._file = SuiteFile(**{key: value for key, value in keys.items() if value is not None})
        self._path: Path | None = None
        self._fingerprints: dict[Path, str | None] = {}

    @classmethod
    def from_yaml(cls, path: PathLike = "suite.yaml") -> "Suite":
        """Paths in the file, the cache and the runs are all relative to the file."""
        suite = cls.__new__(cls)
        suite._path = Path(path)
        replacing.undo_unfinished(suite._root)
        suite._read()
        return suite

    @property
    def _root(self) -> Path:
        return Path() if self._path is None else self._path.parent

    def _read(self) -> None:
        if self._path is not None:
            self._file = SuiteFile.read(self._path)
            self._fingerprints = watch.fingerprints(self._file, self._path)

    @classmethod
    def from_promptfoo(cls, config: PathLike, out: PathLike, *, overwrite: bool = False) -> "Suite":
        """Write `out`/suite.yaml from a promptfoo config, say what could not be carried over, and open it."""
        from evalkit.workflows.promptfoo.importer import import_promptfoo

        imported = import_promptfoo(config, out, overwrite=overwrite)
        notify(repr(imported))
        return cls.from_yaml(imported.suite)

    @property
    def cases(self) -> "pd.DataFrame":
        """The dataset as it was read."""
        return storage.table("cases", [as_record(case) for case in self._plan().cases])

    def _plan(self, only: Selection | None = None, limit: int | None = None, **settings: Any) -> Plan:
        replacing.undo_unfinished(self._root)
        if edited := watch.changed(self._fingerprints):
            self._read()
            notify(f"Note: changed on disk, and read again: {some([str(file) for file in edited])}.")
        plan = resolve(self._file, self._path)
        changed = {key: value for key, value in settings.items() if value is not None}
        cases = choose(plan.cases, only, limit)
        run_info = plan.run_info | {"is_quick_look": len(cases) < len(plan.cases)}
        return replace(plan, cases=cases, settings=Settings(**dict(plan.settings) | changed), run_info=run_info)

    def preview(self, case_id: str | None = None) -> dict[str, list[Message]]:
        """By variant, the messages that would be sent for one case (by default the first). Calls no model."""
        plan = self._plan(None if case_id is None else [case_id])
        notify(plan.column_notes)
        sent = {}
        for name, variant in plan.variants.items():
            with located(f"variants.{name}"):
                sent[name] = plan.host.preview(variant, plan.cases[0])
        return {name: messages for name, messages in sent.items() if messages is not None}

    def estimate(
        self,
        *,
        only: Selection | None = None,
        limit: int | None = None,
        repeats: int | None = None,
        cache: bool | PathLike = True,
    ) -> Estimate:
        """Calls, tokens and dollars still to pay, by stage. Calls no model."""
        plan = self._plan(only, limit, repeats=repeats)
        notify(plan.column_notes)
        with closing(Options(cache).open_cache(plan.scope.root)) as opened:
            return estimate(plan, make_units(plan), opened)

    def run(
        self,
        *,
        budget_usd: float | None = None,
        only: Selection | None = None,
        limit: int | None = None,
        repeats: int | None = None,
        concurrency: int | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        cache: bool | PathLike = True,
        wait: bool = False,
        executor: Executor | None = None,
    ) -> "Run":
        """Run, store and return the results.

        Args:
            budget_usd: A hard cap on this run. Like `repeats` and `concurrency`, it overrides the suite's.
            only: Case ids, or `{"column": "value"}`.
            limit: Only the first so many cases.
            out: The run folder; by default runs/<name>/<time>. An unfinished one is resumed.
            overwrite: Replace a finished run in `out`.
            cache: Another cache file, or False to pay for every reply again.
            wait: Wait for a Batch API, rather than return a run whose status is `waiting`.
            executor: Where function variants and scorers run, such as a Dask client's `get_executor()`.
        """
        plan = self._plan(only, limit, budget_usd=budget_usd, repeats=repeats, concurrency=concurrency)
        paired = run_plan(plan, Options(cache, wait, executor), None if out is None else Path(out), overwrite)
        from evalkit.api.run import Run

        return Run(paired)

    @takes_keys_of(_TryKeys)
    def try_edit(
        self,
        *,
        note: str | None = None,
        only: Selection | None = None,
        budget_usd: float | None = None,
        cache: bool | PathLike = True,
        **edit: object,
    ) -> "Try":
        """Run an edit as the next numbered version, against the baseline and the previous try.

        Give the keys that change in the suite's first prompt or its model, such as `system=` or
        `temperature=`. `only` also takes `"regressions"`: the cases that fell in the last run or try.
        """
        from evalkit.api.tries import Try
        from evalkit.workflows.editing.tries import try_edit

        return Try(*try_edit(self._plan(budget_usd=budget_usd), Options(cache, wait=True), edit, note, only))

    def confirm(
        self,
        version: "str | int | Try | None" = None,
        *,
        budget_usd: float | None = None,
        cache: bool | PathLike = True,
    ) -> "Try":
        """Run a tried version (by default the last) and the baseline again, on all cases, with fresh samples.

        Where the suite has a `holdout`, the verdict is that of the held-out cases. Confirming again gives the same
        result for free; `cache=False` draws new samples.
        """
        from evalkit.api.tries import Try, which_version
        from evalkit.workflows.editing.past import EarlierRuns
        from evalkit.workflows.editing.prompts import find_version
        from evalkit.workflows.editing.tries import confirm

        plan = self._plan(budget_usd=budget_usd)
        past = EarlierRuns(plan)
        return Try(confirm(plan, Options(cache, wait=True), past, find_version(plan, past, which_version(version))))

    def promote(self, version: "str | int | Try | None" = None, *, force: bool = False) -> "Promotion":
        """Write a version (by default the last try) into the baseline's files, keep a copy, and print the diff.

        Without `force`, it refuses one that was held, or if either side has changed since it was tested.
        """
        from evalkit.api.tries import which_version
        from evalkit.workflows.editing.promote import promote

        with replacing.locked(self._root):
            plan = self._plan()
            promotion = promote(plan, self._file, self._path, which_version(version), force)
        self._read()
        return promotion

    def propose(
        self,
        variant: "str | int | Try | None" = None,
        *,
        model: ModelLike | None = None,
        budget_usd: float | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        cache: bool | PathLike = True,
        with_holdout: bool = False,
    ) -> "Proposal":
        """Find a small fix for a variant or try, and confirm it on cases that the search never saw.

        It reverts what is to blame. A `model` also rewords, and can work on a lone prompt's failures. No file of
        yours changes: `promote` takes the result. The other arguments are those of `blame`.
        """
        from evalkit.api.tries import Proposal, which_version
        from evalkit.workflows.propose.run import propose

        plan, options = self._plan(budget_usd=budget_usd), Options(cache, wait=True)
        folder = None if out is None else Path(out)
        return Proposal(*propose(plan, options, which_version(variant), model, folder, overwrite, with_holdout))

    def estimate_proposal(
        self, variant: "str | int | Try | None" = None, *, model: ModelLike | None = None, cache: bool | PathLike = True
    ) -> Estimate:
        """The price of `propose` with its longest search, but for the `model`'s own few calls. Calls no model."""
        from evalkit.api.tries import which_version
        from evalkit.workflows.propose.run import estimate_proposal, with_subject

        plan, _ = with_subject(self._plan(), which_version(variant))
        return estimate_proposal(plan, Options(cache), model is not None)

    def blame(
        self,
        variant: str | None = None,
        *,
        scorer: str | None = None,
        budget_usd: float | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        cache: bool | PathLike = True,
        with_holdout: bool = False,
    ) -> "Blame":
        """Run the suite, then find the part of a variant's prompt edit that did the damage.

        `with_holdout` runs the held-out cases too, so that the decision is a plain run's. The search keeps off them.
        """
        from evalkit.api.blame import Blame
        from evalkit.workflows.blame.run import blame

        plan = self._plan(budget_usd=budget_usd)
        folder = None if out is None else Path(out)
        return Blame(blame(plan, Options(cache, wait=True), variant, scorer, folder, overwrite, with_holdout))

    def coverage(
        self,
        variant: str | None = None,
        *,
        scorer: str | None = None,
        only: Selection | None = None,
        budget_usd: float | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        cache: bool | PathLike = True,
    ) -> "Coverage":
        """Remove each line of a prompt (by default the first), and find which lines no case tests."""
        from evalkit.api.run import Coverage
        from evalkit.workflows.coverage.run import Target, run_coverage

        target = Target(self._plan(only, budget_usd=budget_usd), variant, scorer)
        return Coverage(run_coverage(target, Options(cache, wait=True), None if out is None else Path(out), overwrite))

    def estimate_coverage(
        self,
        variant: str | None = None,
        *,
        scorer: str | None = None,
        only: Selection | None = None,
        cache: bool | PathLike = True,
    ) -> Estimate:
        """The price of coverage's first round. Its `range` goes up to the longest search. Calls no model."""
        from evalkit.workflows.coverage.run import Target, estimate_coverage

        return estimate_coverage(Target(self._plan(only), variant, scorer), Options(cache))

    def draft(
        self,
        model: ModelLike,
        *,
        per_line: int = 3,
        variant: str | None = None,
        only: Selection | None = None,
        budget_usd: float | None = None,
        out: PathLike | None = None,
        cache: bool | PathLike = True,
    ) -> "pd.DataFrame":
        """Have `model` write cases for the untested lines. A case is `verified` if removing its line breaks it.

        It runs `coverage` first, which is free when cached. `out` is a dataset file to write or add to.
        The table's `attrs["cut_short"]` says why some of the work is undone, or is None.
        """
        from evalkit.workflows.coverage.draft import draft
        from evalkit.workflows.coverage.run import Target

        target = Target(self._plan(only, budget_usd=budget_usd), variant, None)
        return draft(target, Options(cache, wait=True), model, per_line, None if out is None else Path(out))

    def __repr__(self) -> str:
        file = self._file
        return f"Suite({file.name!r}, variants={list(file.variants)}, scorers={list(file.scorers)})"
