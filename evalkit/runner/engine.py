"""Runs units of work through the client, as many at a time as the backends and the budget allow."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from evalkit.core.answer import Answer, Rows
from evalkit.core.errors import Failure, NotRun
from evalkit.core.loop import block_on
from evalkit.core.spec import Spec
from evalkit.models import BoundClient, Client, Forecast, Model
from evalkit.models.budget import Hold
from evalkit.models.cache import Cache
from evalkit.runner.plan import Plan
from evalkit.runner.progress import Progress
from evalkit.runner.units import Unit, forecast, shuffled, tabulate
from evalkit.scorers import Item

_LOCAL_UNITS = 64  # Enough to fill a local model's batches.
_BYTES_PER_TOKEN = 5


@dataclass(frozen=True)
class Options:
    """How one command runs a plan. `cache` is a file, True for the usual one, or False to reuse nothing."""

    cache: bool | str | os.PathLike[str] = True
    wait: bool = False
    executor: Executor | None = None

    def open_cache(self, root: Path) -> Cache:
        path = root / ".evalkit" / "cache.db" if isinstance(self.cache, bool) else Path(self.cache)
        return Cache(path, reuse=self.cache is not False)


class Engine:
    """One client, so one ledger and one budget, for any number of `execute` calls. Use it in a `with`."""

    def __init__(self, plan: Plan, options: Options) -> None:
        settings = plan.settings
        self.client = Client(
            options.open_cache(plan.scope.root),
            plan.scope.environment,
            concurrency=settings.concurrency,
            budget_usd=settings.budget_usd,
            daily_budget_usd=settings.daily_budget_usd,
            max_wait_s=settings.max_wait_s,
            wait=options.wait,
            batched=any(model.backend == "batch" for model in plan.models()),
            executor=options.executor,
        )
        self.halted: NotRun | None = None
        self._lowest_scores: dict[str, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        block_on(self.client.close())
        with closing(self.client.cache):
            if error is None:
                self.client.settle()

    def rows(self, plan: Plan, units: list[Unit]) -> Rows:
        unfinished = self.halted or self.client.budget.exhausted or NotRun("not_run", "the run ended first")
        return tabulate(plan, units, unfinished, self._lowest_scores)

    def execute(
        self, plan: Plan, units: list[Unit], purpose: str = "run", enough: Callable[[Unit], bool] | None = None
    ) -> None:
        """Fill in the units, until all are done or the budget is spent.

        They are shuffled, unless there is an `enough`. That sees each finished unit in the given order, and ends the
        run by returning True.
        """
        ordered = units if enough else shuffled(units, plan.settings.seed)
        progress = Progress(plan, units, self.client, purpose)
        try:
            block_on(self._execute(plan, ordered, purpose, enough, progress), progress.draw)
        finally:
            progress.close()

    async def _execute(
        self, plan: Plan, units: list[Unit], purpose: str, enough: Callable[[Unit], bool] | None, progress: Progress
    ) -> None:
        budget = self.client.budget
        backends = {model.backend for model in plan.models()}
        width = plan.settings.concurrency  # How many units may run at one time.
        if "batch" in backends:
            width = max(len(units), 1)
        elif "local" in backends:
            width = max(width, _LOCAL_UNITS)
        # Under a cap, one unit runs alone first, as a gateway may charge more than the listed price. If replies have no
        # token limit, concurrency then grows by one as each unit ends.
        starts_slowly = budget.capped and "live" in backends and "batch" not in backends
        closed_places = width - 1 if starts_slowly else 0
        places_to_open = 1 if unlimited_models(plan) else width
        places = asyncio.Semaphore(width - closed_places)
        unseen: deque[asyncio.Task[Unit]] = deque()  # Started, and not yet given to `enough`.

        async def run(unit: Unit, hold: Hold) -> Unit:
            nonlocal closed_places
            try:
                await self._run_unit(plan, unit, hold, purpose, progress)
            finally:
                budget.release(hold)
            self._halt_if_nothing_can_be_scored(plan)
            progress.count(unit)
            opened = min(places_to_open, closed_places)
            for _ in range(1 + opened):
                places.release()
            closed_places -= opened
            return unit

        try:
            async with asyncio.TaskGroup() as group:
                for unit in units:
                    # Work runs a fixed number of units ahead of `enough`, so every rerun stops at the same one.
                    if enough and len(unseen) == width and enough(await unseen.popleft()):
                        self.halted = NotRun("stopped_early", "the comparison was already settled")
                        break
                    await places.acquire()
                    try:
                        hold = await budget.admit(partial(self._worst, plan, unit))
                    except NotRun:
                        break
                    if self.client.bulk.batches.pending:  # The budget is kept for the units that wait for a batch.
                        budget.release(hold)
                        break
                    task = group.create_task(run(unit, hold))
                    if enough:
                        unseen.append(task)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        while enough and unseen:
            enough(unseen.popleft().result())

    def _halt_if_nothing_can_be_scored(self, plan: Plan) -> None:
        """Halt the run if every variant, or every scorer, needs a model that has been stopped. Otherwise it goes on."""
        sender = self.client.sender
        if not sender.stop_errors or sender.halted:
            return

        def is_stopped(part: Spec) -> bool:
            return any(isinstance(spec, Model) and sender.has_stopped(spec) for spec in part.walk())

        if all(map(is_stopped, plan.variants.values())) or all(map(is_stopped, plan.scorers.values())):
            sender.halted = sender.stop_errors[0]

    def _worst(self, plan: Plan, unit: Unit) -> float:
        """The most that all the unit's calls can cost."""
        budget = self.client.budget
        if not budget.capped:
            return 0.0
        dry_run = Forecast(
            self.client.cache,
            lambda call: budget.reply_limit(call.request.model) * _BYTES_PER_TOKEN,
            unit.sample,
        )
        forecast(plan, unit, dry_run)
        distinct_calls = {call.key: call for call in dry_run.unpaid}.values()
        # The longest possible conversation could exceed any budget, so we reserve for one of the usual length. Each
        # further step reserves its own cost.
        return sum(dry_run.cached) + sum(budget.worst(call.request) * max(call.likely, 1) for call in distinct_calls)

    async def _run_unit(self, plan: Plan, unit: Unit, hold: Hold, purpose: str, progress: Progress) -> None:
        case = unit.case
        llm = BoundClient(
            self.client,
            hold,
            unit.sample,
            case_id=case["case_id"],
            variant="",
            repeat=unit.repeat,
            purpose=purpose,
        )

        async def generate(name: str) -> None:
            variant = plan.variants[name]
            try:
                unit.answers[name] = await plan.host.generate_answer(variant, case, llm.booked_to(variant=name))
            except Failure as failure:
                unit.answers[name] = Answer(messages=variant.preview(case), error=failure)
            progress.answered += 1

        async def score(name: str, items: list[Item]) -> None:
            if (scorer := plan.scorers[name]).applies(case):
                unit.outcomes[name] = await scorer.score_case(items, llm.booked_to(stage="judge", scorer=name))
            progress.scored += 1

        await asyncio.gather(*(generate(name) for name in plan.variants if name not in unit.answers))
        items = plan.items(case, unit.answers)
        await asyncio.gather(*(score(name, items) for name in plan.scorers))
        unit.done = True


def unlimited_models(plan: Plan) -> list[str]:
    """The API models whose replies have no limit, so that a budget can only guess their worst case."""
    return sorted({model.model for model in plan.models() if model.backend != "local" and not model.max_tokens})
