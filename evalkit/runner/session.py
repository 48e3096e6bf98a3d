"""One budget, one ledger and one cache for any number of jobs, which are performed or only rehearsed."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from evalkit.core.answer import Rows
from evalkit.core.errors import EvalkitError, Failure, NotRun
from evalkit.core.loop import block_on
from evalkit.core.spec import Spec
from evalkit.core.text import digest, notify
from evalkit.models import Asker, Client, Model, Reply, Request, Scope
from evalkit.models.cache import Cache
from evalkit.models.ledger import Purpose
from evalkit.runner.engine import Engine, Job
from evalkit.runner.estimate import Estimate, estimate, estimate_jobs
from evalkit.runner.plan import Plan
from evalkit.runner.progress import Progress
from evalkit.runner.suite_file import Settings
from evalkit.runner.units import Unit, shuffled, tabulate, unit_job

logger = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """How one command runs. `cache` is a file, True for the usual one, or False to reuse nothing."""

    cache: bool | str | os.PathLike[str] = True
    wait: bool = False
    executor: Executor | None = None

    def open_cache(self, root: Path) -> Cache:
        path = root / ".evalkit" / "cache.db" if isinstance(self.cache, bool) else Path(self.cache)
        return Cache(path, reuse=self.cache is not False)


def question(request: Request, parse: Callable[[Reply], T], stage: str, sample: str = "0") -> Job[T]:
    """The job of one call."""

    async def work(llm: Asker) -> T:
        return await llm.booked_to(stage=stage).ask(request, parse=parse)

    return Job(work, sample)


class Session:
    """Use it in a `with`. `scope` gives the keys and the cache's folder, and `settings` the budget and the pace."""

    def __init__(self, scope: Scope, settings: Settings, options: Options) -> None:
        self._settings = settings
        self.cache = options.open_cache(scope.root)
        logger.info("the cache is %s", self.cache.path)
        self.client = Client(
            self.cache,
            scope.environment,
            concurrency=settings.concurrency,
            budget_usd=settings.budget_usd,
            daily_budget_usd=settings.daily_budget_usd,
            max_wait_s=settings.max_wait_s,
            wait=options.wait,
            executor=options.executor,
        )
        self._lowest_scores: dict[str, dict[str, float]] = defaultdict(dict)  # By suite, then score.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with closing(self.cache):
            block_on(self.client.close())
            if error is None:
                self.client.settle()

    @property
    def unfinished(self) -> NotRun:
        """Why a job has no result."""
        return self.client.refusal or NotRun("not_run", "the run ended first")

    def ask(self, jobs: Sequence[Job[T]], model: Model, purpose: Purpose) -> list[T | Failure]:
        """The results of jobs that call one model, after their estimate is shown. A wrong key is an error."""
        if not jobs:
            return []
        expected = estimate_jobs(jobs, self.cache)
        self._prepare(expected, [model], [purpose, model.model])
        if expected.calls:
            notify(repr(expected))
        progress = Progress(self.client, purpose, len(jobs))
        self._perform(jobs, [model], purpose, progress, lambda job: progress.count(job, [job.result]))
        if self.client.stop_errors:
            raise EvalkitError(f"the model could not be asked. {self.client.stop_errors[0]}")
        return [self.unfinished if job.result is None else job.result for job in jobs]

    def estimate(self, plan: Plan, units: list[Unit]) -> Estimate:
        return estimate(plan, units, self.cache)

    def announce(self, plan: Plan, units: list[Unit]) -> None:
        """Check the cases, keys and prices, and show the estimate. Any refusal comes here, before the first call."""
        expected, models = self.estimate(plan, units), list(plan.models())
        self._prepare(expected, models, [plan.name, *(variant.describe() for variant in plan.variants.values())])
        notify(repr(expected))

    def _prepare(self, expected: Estimate, models: list[Model], identity: list[object]) -> None:
        batch_run = digest(identity) if any(model.backend == "batch" for model in models) else ""
        self.client.prepare(expected._examples, expected._keys, expected._prefixes, batch_run)

    def run_units(
        self, plan: Plan, units: list[Unit], purpose: Purpose = "run", enough: Callable[[Unit], bool] | None = None
    ) -> bool:
        """Fill in the units, until all are done or the budget is spent.

        They are shuffled, unless there is an `enough`. That sees each finished unit in the given order, and ends the
        run by returning True, which is then the result.
        """
        return self.run_plans([(plan, units)], purpose, enough)

    def run_plans(
        self, work: Sequence[tuple[Plan, list[Unit]]], purpose: Purpose, enough: Callable[[Unit], bool] | None = None
    ) -> bool:
        """As `run_units`, for the units of several plans side by side."""
        units = [unit for _, of_plan in work for unit in of_plan]
        progress = Progress(self.client, purpose, len(units), work)
        job_of = {id(unit): unit_job(plan, unit, progress.steps) for plan, of_plan in work for unit in of_plan}
        unit_of = {job_of[id(unit)]: unit for unit in (units if enough else shuffled(units, self._settings.seed))}

        def on_done(job: Job[None]) -> None:
            progress.count(job, unit_of[job].failures)
            if self.client.stop_errors and not any(self._can_be_scored(plan) for plan, _ in work):
                self.client.halt(self.client.stop_errors[0])

        models = [model for plan, _ in work for model in plan.models()]
        is_enough = None if enough is None else lambda job: enough(unit_of[job])
        return self._perform(list(unit_of), models, purpose, progress, on_done, is_enough)

    def _perform(
        self,
        jobs: Sequence[Job[T]],
        models: Sequence[Model],
        purpose: Purpose,
        progress: Progress,
        on_done: Callable[[Job[T]], None],
        enough: Callable[[Job[T]], bool] | None = None,
    ) -> bool:
        self.client.halt(None)
        engine = Engine(self.client, self._settings, models, purpose, on_done)
        with closing(progress):
            return block_on(engine.perform(jobs, enough), progress.draw)

    def has_stopped(self, part: Spec) -> bool:
        """Whether this variant or scorer needs a model that has been stopped."""
        return any(isinstance(spec, Model) and self.client.has_stopped(spec) for spec in part.walk())

    def _can_be_scored(self, plan: Plan) -> bool:
        return not any(all(map(self.has_stopped, parts.values())) for parts in (plan.variants, plan.scorers))

    def rows(self, plan: Plan, units: list[Unit], unfinished: NotRun | None = None) -> Rows:
        return tabulate(plan, units, unfinished or self.unfinished, self._lowest_scores[plan.name])
