"""Rollout workers and probe workers, as the one thing that a job talks to."""

import asyncio
import ctypes
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.engine_spec import EngineSpec
from actors.placement import Placement
from actors.pool import Pool
from actors.worker_handle import Worker
from actors.workers import ProbeWorker, RolloutWorker
from confsft import cpu_build
from confsft.prober import Probing
from confsft.records import ProbedTrace, Sampler, Seat, Task, Trace
from confsft.serving.exits import EarlyExit
from confsft.serving.outcome import Outcome
from confsft.weights import Weights
from confsft.worker_settings import WorkerSettings

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_CALLS_AT_ONCE = 4096
_STORED_AT_ONCE = 128
_TRIM_SECONDS = 2
_NO_REPORTING = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}


class WorkerPool:
    def __init__(
        self,
        spec: EngineSpec,
        prober: Probing | None,
        settings: WorkerSettings,
        placement: Placement,
        seats: Callable[[], Awaitable[list[Seat]]] | None = None,
        exits: Sequence[EarlyExit] = (),
    ) -> None:
        """With no prober there are no probe workers. `seats` gives the GPUs that engines share."""
        on_cores = not placement.rank.gpus and spec.tensor_parallel == 1
        self._spec = replace(spec, threaded=on_cores)
        self._settings, self._placement = settings, placement
        self._seats = seats
        self._prober, self._exits = ray.put(prober), ray.put(exits)
        places = settings.concurrency
        self._rollouts = Pool(
            "rollout", self._spawn_rollout, placement.rollout, placement.kept, settings, places
        )
        places = places if settings.probe_engines else None
        self._probes = Pool(
            "probe", self._spawn_probe, placement.probe, placement.probe[0], settings, places
        )
        self.pools = [self._rollouts, self._probes] if prober else [self._rollouts]

    @asynccontextmanager
    async def running(self, *beside: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
        """Keep the workers, and anything `beside` them, going for as long as the block lasts."""
        async with asyncio.TaskGroup() as group:
            chores = (*beside, _return_freed_memory(), *map(Pool.keep, self.pools))
            tasks = [group.create_task(each) for each in chores]
            yield
            for task in tasks:
                task.cancel()

    async def load(self, weights: Weights) -> None:
        """Sync every engine. The first call also waits for the minimum of each pool."""
        await asyncio.gather(*(pool.hold(weights) for pool in self.pools))

    async def sleep(self) -> None:
        """Free the engines' GPUs until the next `load`."""
        await asyncio.gather(*(pool.hold(None) for pool in self.pools))

    async def sample(
        self, worker: Worker, task: Task, sampler: Sampler, max_tokens: int, keep: bool = False
    ) -> Trace:
        """With `keep`, the trace stays in the engine's cache until `probe` is done with it."""
        keep = keep and not self._settings.probe_engines
        trace: Trace = await worker.call("sample", task, sampler, max_tokens, keep, title=str(task))
        return trace

    async def complete(self, worker: Worker, task: Task, number: int) -> Outcome:
        """Sample under `exits[number]`."""
        outcome: Outcome = await worker.call("complete", task, number, title=str(task))
        return outcome

    async def probe(self, holder: Worker, trace: Trace, *options: Any) -> Any:
        """Probe a trace, on `holder`'s engine unless probe workers have their own."""
        title = f"the probes of {trace.task}"

        async def attempt(worker: Worker) -> Any:
            call = worker.call("probe", trace, holder.actor, *options, title=title)
            return await (
                call if self._settings.probe_engines else self._rollouts.beside(holder, call)
            )

        return await self._probes.run(attempt, title)

    async def sample_and_probe(
        self, worker: Worker, task: Task, sampler: Sampler, max_tokens: int, stated: bool
    ) -> ProbedTrace:
        trace = await self.sample(worker, task, sampler, max_tokens, keep=True)
        probed: ProbedTrace = await self.probe(worker, trace, stated)
        return probed

    async def each(
        self,
        items: Sequence[_Item],
        work: Callable[[Worker, _Item], Awaitable[_Result]],
        store: Callable[[_Result], Awaitable[None]],
        title: Callable[[_Item], str],
        priority: int = 0,
    ) -> None:
        """Start `work` on each item in order, as rollout workers have room, and store each result.

        `work` may run more than once for an item, and `store` runs once.
        """

        async def finish(item: _Item, worker: Worker) -> None:
            result = await self._rollouts.run(lambda w: work(w, item), title(item), worker)
            async with storing:
                await store(result)

        storing = asyncio.Semaphore(_STORED_AT_ONCE)
        self._rollouts.backlog += len(items)
        async with asyncio.TaskGroup() as group:
            for item in items:
                async with storing:  # Results would pile up in memory if storing fell behind.
                    self._rollouts.backlog -= 1
                group.create_task(finish(item, await self._rollouts.acquire(priority)))

    async def _spawn_rollout(self, name: str, number: int) -> Any:
        return await self._spawn_with_engine(RolloutWorker, name, number)

    async def _spawn_probe(self, name: str, number: int) -> Any:
        if self._settings.probe_engines:
            seat = self._placement.rollout[-1] + number
            return await self._spawn_with_engine(ProbeWorker, name, seat)
        # Beside the driver: on a rollout node, it would keep the autoscaler from ending that node.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return _actor(ProbeWorker, name, num_cpus=0, scheduling_strategy=here)(
            name, self._prober, None
        )

    async def _spawn_with_engine(self, kind: type, name: str, number: int) -> Any:
        placement, options = self._placement, engine_options(self._placement, self._spec.threaded)
        gpus: tuple[str, ...] = ()
        if placement.shared and self._seats:
            seat = _joined(await self._seats(), self._spec.tensor_parallel)[number]
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(seat.node, soft=False)
            gpus = seat.gpus
        return _actor(kind, name, **options)(name, self._prober, self._spec, gpus, self._exits)


def engine_options(placement: Placement, threaded: bool = False) -> dict[str, Any]:
    """Ray's options for an actor that holds an engine."""
    variables = cpu_build.environment(placement.threads[0], gives_way=threaded)
    options = {
        "num_cpus": placement.engine.cpus,
        "num_gpus": placement.engine.gpus,
        "runtime_env": {"env_vars": _NO_REPORTING | variables},
    }
    labels = placement.engine_labels
    return options | ({"label_selector": labels} if labels and not placement.shared else {})


async def _return_freed_memory() -> None:
    """glibc does not reuse the aligned buffers that Ray frees, so each trace would leave a copy."""
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(ctypes.CDLL(None).malloc_trim, 0)


def _actor(kind: type, name: str, **options: Any) -> Callable[..., Any]:
    create: Callable[..., Any] = (
        ray.remote(kind).options(name=name, max_concurrency=_CALLS_AT_ONCE, **options).remote
    )
    return create


def _joined(seats: Sequence[Seat], width: int) -> list[Seat]:
    """The ranks' GPUs in groups of `width`, each group on one node."""
    nodes: dict[str, list[str]] = {}
    for seat in seats:
        nodes.setdefault(seat.node, []).extend(seat.gpus)
    return [
        Seat(node, tuple(gpus[first : first + width]))
        for node, gpus in nodes.items()
        for first in range(0, len(gpus) - width + 1, width)
    ]
