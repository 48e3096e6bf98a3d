"""One budget, one ledger and one cache for any number of jobs, which are performed or only rehearsed."""

import logging
import os
from collections import Counter, defaultdict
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
from evalkit.runner.progress import Progress, Work
from evalkit.runner.suite_file import Settings
from evalkit.runner.units import Unit, tabulate, unit_job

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
        self._steps = Counter[str]()  # The answers and the scores of the jobs at hand, for the progress bar.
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
        self._prepare(expected, {model.backend}, [purpose, model.model])
        if expected.calls:
            notify(repr(expected))
        self._perform(jobs, {model.backend}, purpose)
        if self.client.stop_errors:
            raise EvalkitError(f"the model could not be asked. {self.client.stop_errors[0]}")
        return [self.unfinished if job.result is None else job.result for job in jobs]

    def estimate(self, plan: Plan, units: list[Unit]) -> Estimate:
        return estimate(plan, units, self.cache)

    def announce(self, plan: Plan, units: list[Unit]) -> None:
        """Check the cases, keys and prices, and show the estimate. Any refusal comes here, before the first call."""
        expected = self.estimate(plan, units)
        identity = [plan.name, *(variant.describe() for variant in plan.variants.values())]
        self._prepare(expected, plan.backends, identity)
        notify(repr(expected))

    def _prepare(self, expected: Estimate, backends: set[str], identity: Sequence[object]) -> None:
        batch_run = digest(identity) if "batch" in backends else ""
        self.client.prepare(expected._examples, expected._keys, expected._prefixes, batch_run)

    def run_units(
        self, plan: Plan, units: list[Unit], purpose: Purpose = "run", enough: Callable[[Unit], bool] | None = None
    ) -> bool:
        """Fill in the units, until all are done or the budget is spent.

        They are shuffled, unless there is an `enough`. That sees each finished unit in the given order, and ends the
        run by returning True, which is then the result.
        """
        return self.run_plans([(plan, units)], purpose, enough)

    def run_plans(self, work: Work, purpose: Purpose, enough: Callable[[Unit], bool] | None = None) -> bool:
        """As `run_units`, for the units of several plans side by side."""
        jobs = [unit_job(plan, unit, self._steps) for plan, units in work for unit in units]
        if enough is None:  # Adding or moving cases does not disturb this order, and a case's repeats stay together.
            jobs.sort(key=lambda job: digest([self._settings.seed, job.case_id]))
        backends = {backend for plan, _ in work for backend in plan.backends}
        return self._perform(jobs, backends, purpose, work, enough)

    def _perform(
        self,
        jobs: Sequence[Job[T]],
        backends: set[str],
        purpose: Purpose,
        work: Work = (),
        enough: Callable[[T], bool] | None = None,
    ) -> bool:
        def on_done(job: Job[T]) -> None:
            progress.count(job)
            if work and self.client.stop_errors and not any(self._can_be_scored(plan) for plan, _ in work):
                self.client.halt(self.client.stop_errors[0])

        self.client.halt(None)
        self._steps.clear()
        engine = Engine(self.client, self._settings.concurrency, backends, purpose, on_done)
        with closing(Progress(self.client, purpose, len(jobs), work, self._steps)) as progress:
            return block_on(engine.perform(jobs, enough), progress.draw)

    def has_stopped(self, part: Spec) -> bool:
        """Whether this variant or scorer needs a model that has been stopped."""
        return any(isinstance(spec, Model) and self.client.has_stopped(spec) for spec in part.walk())

    def _can_be_scored(self, plan: Plan) -> bool:
        return not any(all(map(self.has_stopped, parts.values())) for parts in (plan.variants, plan.scorers))

    def rows(self, plan: Plan, units: list[Unit], unfinished: NotRun | None = None) -> Rows:
        return tabulate(plan, units, unfinished or self.unfinished, self._lowest_scores[plan.name])
