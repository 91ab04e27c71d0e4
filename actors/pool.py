"""An elastic pool of one kind of worker, from which tasks pull a free place."""

import asyncio
import heapq
import itertools
import logging
import math
import textwrap
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ray.exceptions import RayError, RayTaskError

from actors.worker_handle import Worker, WorkerLostError
from confsft.errors import UserError
from confsft.weights import Weights
from confsft.worker_settings import WorkerSettings

logger = logging.getLogger(__name__)
_Result = TypeVar("_Result")

_TICK_SECONDS = 0.5
_LONGEST_START_SECONDS = 3600  # A first start may download a large model and compile it.


class Pool:
    """Keeps `kept` workers alive, and more under load, each on the weights that were last set."""

    def __init__(
        self,
        kind: str,
        spawn: Callable[[str, int], Awaitable[Any]],
        size: range,
        kept: int,
        settings: WorkerSettings,
        places: int | None = None,
    ) -> None:
        """`spawn(name, number)` makes an actor. A replacement takes the lost worker's number."""
        self.kind = kind
        self.workers: list[Worker] = []
        self.backlog = 0  # Tasks that have not yet asked for a place.
        self._spawn, self._least, self._kept, self._most = spawn, size[0], kept, size[-1]
        self._settings, self._places = settings, places
        self._weights: Weights | None = None
        self._waiting: list[tuple[int, int, asyncio.Future[Worker]]] = []
        self._serials = itertools.count()
        self._names = itertools.count()
        self._changed = asyncio.Event()
        self._failures = 0  # Workers lost in a row, with no task finished between.
        self._has_run = False

    @property
    def ready(self) -> int:
        return sum(1 for worker in self.workers if worker.places)

    @property
    def waiting(self) -> int:
        return self.backlog + len(self._waiting)

    async def keep(self) -> None:
        """Run for as long as the pool is wanted. Raises when it cannot go on."""
        try:
            async with asyncio.TaskGroup() as keepers:
                while True:
                    wanted = self._wanted()
                    while len(self.workers) < wanted and self._weights is not None:
                        keepers.create_task(self._keep(await self._add()))
                    self._release(len(self.workers) - wanted)
                    await asyncio.sleep(_TICK_SECONDS)
        finally:
            for worker in list(self.workers):
                self._remove(worker)

    async def hold(self, weights: Weights | None) -> None:
        """Sync every worker to `weights`, or put them all to sleep. Call when no task runs."""
        self._weights = weights
        self._notify()
        while not self._settled():
            await self._changed.wait()
        self._has_run = True

    async def acquire(self, priority: int = 0) -> Worker:
        """Wait for a place on a worker that holds the current weights. Low priorities go first."""
        granted: asyncio.Future[Worker] = asyncio.Future()
        heapq.heappush(self._waiting, (priority, next(self._serials), granted))
        self._dispatch()
        return await granted

    async def run(
        self, work: Callable[[Worker], Awaitable[_Result]], title: str, first: Worker | None = None
    ) -> _Result:
        """Do `work` on the acquired worker `first`, or on any, and on another if that fails."""
        for attempt in itertools.count(1):
            worker = first if first and attempt == 1 else await self.acquire(priority=-1)
            try:
                result = await work(worker)
                self._failures = 0
                return result
            except WorkerLostError as error:
                if error.worker is not worker:
                    raise
                self._lose(worker)
                failure = str(error)
            except RayError as error:
                failure = _cause(error)
                await self._check(worker)
            finally:
                worker.busy -= 1
                worker.idle_since = time.monotonic()
                self._dispatch()
            if attempt > self._settings.retries:
                raise UserError(
                    f"The task for {title} failed {attempt} times, last with: {failure}. "
                    "See the workers' logs, and run the same command again to resume."
                )
            logger.warning("The task for %s will be tried again: %s", title, failure)
        raise AssertionError

    async def beside(self, worker: Worker, call: Awaitable[_Result]) -> _Result:
        """Wait for another pool's call that relies on `worker`, which answers for its own loss."""
        try:
            return await worker.unless_lost(call)
        except RayError:
            await self._check(worker)
            if worker.lost.done():
                raise WorkerLostError(worker) from None
            raise

    async def _add(self) -> Worker:
        number = min(set(range(self._most)) - {worker.number for worker in self.workers})
        name = f"{self.kind}-{next(self._names)}"
        self.workers.append(Worker(name, number, await self._spawn(name, number)))
        return self.workers[-1]

    async def _keep(self, worker: Worker) -> None:
        try:
            # Until Ray places the actor, it is a demand that the autoscaler sees.
            await worker.call("__ray_ready__")
            async with asyncio.TaskGroup() as group:
                group.create_task(self._watch(worker))
                group.create_task(self._sync(worker))
        except* WorkerLostError:
            self._lose(worker)

    async def _sync(self, worker: Worker) -> None:
        try:
            async with asyncio.timeout(_LONGEST_START_SECONDS):
                await worker.call("start")
            while True:
                weights = self._weights
                async with asyncio.timeout(_LONGEST_START_SECONDS):
                    await worker.call("hold", weights)
                    capacity = await worker.call("ping")
                worker.weights, worker.places = weights, self._places or capacity
                worker.idle_since = time.monotonic()
                self._notify()
                while self._weights == worker.weights:
                    await self._changed.wait()
        except (RayError, TimeoutError) as error:
            cause = _cause(error)
            if not self._has_run and not isinstance(error, TimeoutError):
                raise UserError(
                    f"{worker.name} could not start ({cause}). Its log has the details."
                ) from error
            logger.warning("%s could not take on the weights: %s", worker.name, cause)
            raise WorkerLostError(worker) from error

    async def _watch(self, worker: Worker) -> None:
        while True:
            await asyncio.wait([worker.lost], timeout=min(5, self._settings.hang_seconds / 4))
            await self._check(worker)
            if worker.lost.done():
                raise WorkerLostError(worker)

    async def _check(self, worker: Worker) -> None:
        """Give up on a worker that is dead, or whose engine is, or that does not answer in time."""
        starting = not worker.places
        try:
            async with asyncio.timeout(self._settings.hang_seconds):
                capacity = await worker.call("ping")
        except (WorkerLostError, RayError, TimeoutError):
            self._lose(worker)
        else:
            if not (starting or self._places):
                worker.places = capacity
                self._dispatch()

    def _lose(self, worker: Worker) -> None:
        if worker not in self.workers:
            return
        self._remove(worker)
        logger.warning("%s was lost. Its tasks go to other workers.", worker.name)
        self._failures += 1
        if self._failures > (self._settings.retries + 1) * self._most:
            raise UserError(
                f"{self._failures} {self.kind} workers were lost in a row. See their logs; running "
                "out of memory is the usual cause. Run the same command again to resume."
            )

    def _remove(self, worker: Worker) -> None:
        self.workers.remove(worker)
        worker.kill()
        self._notify()

    def _wanted(self) -> int:
        places = max((worker.places for worker in self.workers), default=0)
        if not places:
            return self._kept
        demand = self.waiting + sum(worker.busy for worker in self.workers)
        return min(max(math.ceil(demand / places), self._kept), self._most)

    def _release(self, surplus: int) -> None:
        """Let go of workers that are not needed: unstarted ones first, then those long idle."""
        idle = time.monotonic() - self._settings.idle_seconds
        spare = [w for w in reversed(self.workers) if not w.busy and w.idle_since < idle]
        for worker in sorted(spare, key=lambda worker: worker.places)[: max(surplus, 0)]:
            logger.info("%s is idle, and was released.", worker.name)
            self._remove(worker)

    def _settled(self) -> bool:
        if self._weights is None:
            return all(worker.places and worker.weights is None for worker in self.workers)
        started = [worker for worker in self.workers if worker.places]
        enough = len(started) >= (1 if self._has_run else self._least)
        return enough and all(worker.weights == self._weights for worker in started)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting and self._weights is not None:
            free = [w for w in self.workers if w.weights == self._weights and w.busy < w.places]
            if not free:
                return
            *_, granted = heapq.heappop(self._waiting)
            if not granted.cancelled():
                worker = min(free, key=lambda worker: worker.busy / worker.places)
                worker.busy += 1
                granted.set_result(worker)


def _cause(error: Exception) -> str:
    """One line on a remote failure. A user's mistake travels on as it is."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, UserError):
        raise UserError(*cause.args) from None
    while isinstance(cause, ExceptionGroup):
        cause = cause.exceptions[0]
    return f"{type(cause).__name__}: {textwrap.shorten(str(cause), 300)}"
