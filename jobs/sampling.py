"""A model on the worker pool, for the jobs that sample without training."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from actors.engine_spec import EngineSpec
from actors.placement import place
from actors.worker_handle import Worker
from actors.worker_pool import WorkerPool
from confsft import cpu_build, weights
from confsft.model_card import ModelCard
from confsft.observer import Observer
from confsft.records import Precision
from confsft.sampling_settings import ModelSettings
from confsft.scratch import Scratch
from confsft.serving.exits import EarlyExit
from confsft.trajectories import Provenance, Reading
from confsft.weights import Weights
from jobs import ray_cluster
from jobs.progress import Progress

logger = logging.getLogger(__name__)
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Subject:
    """A model, or an adapter on its base, and how to run it."""

    card: ModelCard
    base: Weights
    weights: Weights
    precision: Precision
    settings: ModelSettings

    @classmethod
    def of(cls, model: str, settings: ModelSettings) -> Self:
        card = ModelCard.read(weights.absolute(model), settings.family)
        base = weights.describe(card.base)
        held = weights.describe(card.adapter) if card.adapter else base
        return cls(card, base, held, settings.precision or cpu_build.default_precision(), settings)

    def engine_spec(self, context: int, readings: Collection[Reading]) -> EngineSpec:
        context = self.settings.workers.vllm.get("max_model_len", context)
        return EngineSpec(
            base=self.base,
            precision=self.precision,
            context=min(context, self.card.context),
            tensor_parallel=self.settings.workers.tensor_parallel,
            adapter=self.card.lora,
            inspects="eat" in readings or "hidden" in readings,
            options=self.settings.workers.vllm,
        )

    def provenance(self, instruction: str, grader: str, budget: int) -> Provenance:
        """The terms of trajectories recorded here, with confidence as their one signal."""
        points, probe, family = (
            self.settings.points,
            self.settings.probe_for(grader),
            self.card.family,
        )
        return Provenance(
            model=self.weights.location,
            weights=self.weights.fingerprint,
            precision=self.precision,
            family=family.name,
            switch=dict(family.switch),
            system=family.system,
            thinking_end=family.markers.end if family.markers else None,
            instruction=instruction,
            marker=points.marker,
            marker_tokens=points.every if points.marker == "tokens" else None,
            cue=probe.cue,
            probe_tokens=probe.max_tokens,
            sampler=family.sampler,
            budget=budget,
            max_points=points.limit,
            grader=grader,
        )

    def fill(
        self,
        scratch: Scratch,
        titles: Sequence[str],
        work: Callable[[WorkerPool, Worker, int], Awaitable[_Result]],
        finish: Callable[[int, _Result], Awaitable[bytes]],
        context: int,
        observer: Observer | None = None,
        exits: Sequence[EarlyExit] = (),
    ) -> None:
        """Do `work` for each numbered item that is not in `scratch`, and `finish` it into there.

        An engine's place is free again while `finish` runs, so grading overlaps sampling.
        """
        numbers = [number for number in range(len(titles)) if number not in scratch.stored]
        if not numbers:
            return

        async def attempt(worker: Worker, number: int) -> tuple[int, _Result]:
            return number, await work(workers, worker, number)

        async def store(result: tuple[int, _Result]) -> None:
            await asyncio.to_thread(scratch.write, result[0], await finish(*result))
            stage.update(stage.done + 1)

        async def job() -> None:
            async with workers.running():
                await workers.load(self.weights)
                await workers.each(numbers, attempt, store, titles.__getitem__)

        settings = self.settings
        with (
            Progress() as progress,
            ray_cluster.connected(),
            progress.stage("samples", len(titles), len(scratch.stored)) as stage,
        ):
            placement = place(ray_cluster.nodes(), settings.workers, settings.placement, ranks=0)
            logger.info("Ray and vLLM log to %s", ray_cluster.logs())
            ray_cluster.require_visible([self.base.location, self.weights.location])
            observers = [observer] if observer else [each.observer for each in exits]
            spec = self.engine_spec(context, [name for o in observers for name in o.readings])
            workers = WorkerPool(spec, observer, settings.workers, placement, exits=exits)
            ray_cluster.run_to_end(job())
