"""Performs jobs through the client, as many at a time as the backends and the budget allow."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from evalkit.core.errors import EvalkitError, Failure
from evalkit.models import Asker, BoundClient, Client, Forecast, rehearse
from evalkit.models.budget import Hold
from evalkit.models.ledger import Purpose
from evalkit.scorers.scoring import attempt

T = TypeVar("T")
_LOCAL_JOBS = 64  # Enough to fill a local model's batches.
_MOST_SWEEPS = 2


@dataclass(eq=False)
class Job(Generic[T]):
    """Work whose calls are admitted to the budget together. `result` is None until it has been done.

    `sample` goes into every cache key, so a job with a new one gets fresh replies. `undo` takes back what `work` did.
    """

    work: Callable[[Asker], Coroutine[Any, Any, T]]
    sample: str = "0"
    case_id: str = ""
    repeat: int = 0
    undo: Callable[[], None] = lambda: None
    result: T | Failure | None = None

    def rehearse(self, dry_run: Forecast) -> None:
        with suppress(Failure):
            rehearse(self.work(dry_run))


@dataclass
class Engine(Generic[T]):
    """Performs one list of jobs, which call these `backends`. `on_done` is told of each job as it ends."""

    client: Client
    concurrency: int
    backends: set[str]
    purpose: Purpose
    on_done: Callable[[Job[T]], None]
    _holds: dict[Job[T], Hold] = field(default_factory=dict)  # Of the jobs that have been started.

    async def perform(self, jobs: Sequence[Job[T]], enough: Callable[[T], bool] | None) -> bool:
        """Do the jobs in order, until all are done or the budget is spent. True if `enough` ended it first.

        Jobs are done again if they rest on a stale snapshot, or lost a call to an outage that is now over.
        """
        stopped_early = await self._sweep(jobs, enough)
        client = self.client
        for _ in range(_MOST_SWEEPS):
            await self._sweep(self._undo(lambda hold: client.used_stale_reply(hold) or client.was_hit_by_outage(hold)))
        if self._undo(client.used_stale_reply):
            raise EvalkitError("a model's snapshot kept changing, so its replies do not compare. Name a dated model.")
        return stopped_early

    def _undo(self, is_void: Callable[[Hold], bool]) -> list[Job[T]]:
        jobs = [job for job, hold in self._holds.items() if is_void(hold)]
        for job in jobs:
            self.client.supersede(self._holds.pop(job))
            job.undo()
            job.result = None
        return jobs

    async def _sweep(self, jobs: Sequence[Job[T]], enough: Callable[[T], bool] | None = None) -> bool:
        backends, width = self.backends, self.concurrency  # The width is how many jobs may run at one time.
        if "batch" in backends:
            width = max(len(jobs), 1)
        elif "local" in backends:
            width = max(width, _LOCAL_JOBS)
        # Under a cap, one job runs alone first, as a gateway may charge more than the listed price.
        starts_slowly = self.client.is_capped and "live" in backends and "batch" not in backends
        closed_places = width - 1 if starts_slowly else 0
        places = asyncio.Semaphore(width - closed_places)
        unseen: deque[asyncio.Task[Any]] = deque()  # Started, and not yet given to `enough`.
        stopped_early = False

        async def run(job: Job[T], hold: Hold) -> T | Failure | None:
            nonlocal closed_places
            await self._do(job, hold)
            for _ in range(1 + closed_places):
                places.release()
            closed_places = 0
            return job.result

        try:
            async with asyncio.TaskGroup() as group:
                for job in jobs:
                    # Work runs a fixed number of jobs ahead of `enough`, so every rerun stops at the same one.
                    if enough and len(unseen) == width and enough(await unseen.popleft()):
                        stopped_early = True
                        break
                    await places.acquire()
                    if (hold := await self.client.admit(job.rehearse, job.sample)) is None:
                        break
                    task = group.create_task(run(job, hold))
                    if enough:
                        unseen.append(task)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        while enough and unseen:
            enough(unseen.popleft().result())
        return stopped_early

    async def _do(self, job: Job[T], hold: Hold) -> None:
        self._holds[job] = hold
        client = self.client
        llm = BoundClient(
            client, job.sample, hold=hold, case_id=job.case_id, variant="", repeat=job.repeat, purpose=self.purpose
        )
        try:
            job.result = await attempt(job.work(llm))
            if client.used_stale_reply(hold):  # Its own calls may have shown that, and `enough` must not see it.
                client.supersede(hold)
                job.undo()
                job.result = await attempt(job.work(llm))
        finally:
            client.release(hold)
        self.on_done(job)
