"""The rounds of a run: sync, then sample, validate and train side by side."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from actors.placement import Placement
from actors.worker_handle import Worker
from actors.worker_pool import WorkerPool
from confsft import storage
from confsft.grading import Grader
from confsft.plan import Plan
from confsft.records import ProbedTrace, Task
from confsft.schedule import Shelf
from confsft.summary import RoundSummary
from confsft.tally import Tally
from confsft.validation import Validator
from confsft.weights import Weights
from jobs.metrics import Metrics
from jobs.progress import Progress
from trainers.orders import Rehearse, Train

logger = logging.getLogger(__name__)
_POLL_SECONDS = 1.0
_REHEARSAL_TOKENS = 16


@dataclass
class Rounds:
    plan: Plan
    base: Weights
    workers: WorkerPool
    labeler: Any
    trainer: Any
    placement: Placement
    grader: Grader
    progress: Progress
    metrics: Metrics
    tokens: int = 0

    async def run(self, finished: int) -> None:
        """Do what is left after `finished` rounds, counting the base model's validation as one."""
        last = self.plan.recipe.rounds
        for round_ in range(max(finished - 1, 0), last + 1):
            sync_seconds = await self._sync(round_)
            sampling = [self._sample(round_ + 1)] if round_ < last else []
            validation = [self._validate(round_, sync_seconds)] if round_ >= finished else []
            training = [self._train(round_ + 1)] if round_ < last else []
            await self._side_by_side([*sampling, *validation], training)

    async def rehearse(self, round_: int) -> None:
        """Go once through everything that can run out of GPU memory, before hours are spent."""
        logger.info("Rehearsing: sample, a step on a trace of full length, export, sync, compare.")
        order = Rehearse(f"{self.plan.run.output}/rehearsal")
        shelf = Shelf(0, "validation")
        tasks = self.plan.tasks(shelf)[:1]

        async def sample() -> None:
            await self.workers.each(tasks, self._work(shelf, _REHEARSAL_TOKENS), _discard, str)

        async def step() -> None:
            exported.append(await self.trainer.carry_out.remote(order))

        exported: list[Weights] = []
        await self._sync(round_)
        await self._side_by_side([sample()], [step()])
        await self.workers.load(*exported)
        await sample()
        await self._sync(round_)
        storage.remove(order.folder)

    async def watch(self) -> None:
        """Keep the gauges current."""
        while True:
            tokens, start = self.tokens, time.monotonic()
            await asyncio.sleep(5 * _POLL_SECONDS)
            rate = (self.tokens - tokens) / (time.monotonic() - start)
            ready = {f"{pool.kind}_workers": pool.ready for pool in self.workers.pools}
            backlog = sum(pool.waiting for pool in self.workers.pools)
            self.metrics.record({"tokens_per_second": rate, "backlog": backlog, **ready})

    async def _side_by_side(
        self, engines: list[Coroutine[Any, Any, None]], trainer: list[Coroutine[Any, Any, None]]
    ) -> None:
        """The engines' work and the trainer's: at once, or in turn on the same devices."""
        try:
            if self.placement.turns and trainer:
                await _together(engines)
                if self.placement.shared:
                    await self.workers.sleep()
                await _together(trainer)
            else:
                await _together([*engines, *trainer])
        finally:
            for work in trainer:
                work.close()

    async def _sync(self, round_: int) -> float:
        start = time.perf_counter()
        await self.workers.load(self.plan.run.weights(round_) if round_ else self.base)
        seconds = time.perf_counter() - start
        self.metrics.record({"round": round_, "sync_seconds": seconds}, round_)
        return seconds

    async def _sample(self, round_: int) -> None:
        if self.plan.run.sampling(round_):
            return
        shelf, start = Shelf(round_, "training"), time.perf_counter()
        tally = Tally(
            self.plan.prober, round_, self.plan.traces(shelf), self.plan.recipe.trains_labels
        )
        await self._fill(shelf, tally.add)
        tally.sampling.seconds = time.perf_counter() - start
        self.plan.run.record_sampling(round_, tally.sampling)
        self.metrics.record({"probe_prefill_ratio": tally.sampling.probe_prefill_ratio}, round_)

    async def _validate(self, round_: int, sync_seconds: float) -> None:
        run, start = self.plan.run, time.perf_counter()
        validator = Validator(self.plan.validation, self.plan.prober.vocabulary, self.grader)
        await self._fill(Shelf(round_, "validation"), validator.add)
        scores, problems = await validator.score(run.problem_scores(0) if round_ else [])
        seconds = {
            "sync" if round_ else "start": sync_seconds,
            "validation": time.perf_counter() - start,
        }
        summary = RoundSummary.of(
            round_, run.sampling(round_), run.checkpoint(round_), scores, seconds
        )
        run.complete(summary, problems)
        run.summarise(self.plan.recipe.validation.margin)
        logger.info("%s", summary)
        figures = {
            "validation_score": scores.score,
            "validation_tokens": scores.mean_tokens,
            "validation_confidence_mae": scores.confidence_mae,
        }
        self.metrics.record(figures, round_)

    async def _train(self, round_: int) -> None:
        traces = self.plan.traces(Shelf(round_, "training"))
        before = sum(self.plan.traces(Shelf(earlier, "training")) for earlier in range(1, round_))
        order = Train(round_, traces, self.plan.trained_on(round_))
        trained = asyncio.ensure_future(self.trainer.carry_out.remote(order))
        with self.progress.stage(f"round {round_} training", traces) as stage:
            while not trained.done():
                await asyncio.wait([trained], timeout=_POLL_SECONDS)
                for step in await self.trainer.progress.remote():
                    stage.update(step.traces, f"loss {step.loss:.3f}" if step.loss else "")
                    figures = {"loss": step.loss, "gradient_norm": step.gradient_norm}
                    self.metrics.record(figures, before + step.traces)
        if not trained.result().examples:
            logger.warning(
                "Round %d has no right and finished trace, so it changed nothing.", round_
            )
        if reason := trained.result().separate_examples:
            logger.warning("Round %d trained on separate examples, not trees: %s", round_, reason)

    async def _fill(self, shelf: Shelf, take: Callable[[ProbedTrace], None]) -> None:
        """Sample and store the traces that a shelf lacks, and show `take` every trace of it."""
        folder, validation = self.plan.run.traces(shelf), shelf.purpose == "validation"
        stored = folder.indices()
        for index in stored:
            take(await asyncio.to_thread(folder.read, index))
        tasks = [task for task in self.plan.tasks(shelf) if task.index not in stored]
        if validation and shelf.round:  # Longest first, so that the last to start are short.
            tokens = {
                each.id: each.tokens for each in self.plan.run.problem_scores(shelf.round - 1)
            }
            tasks.sort(key=lambda task: -tokens[task.problem_id])
        title = f"round {shelf.round} {'validation' if validation else 'rollouts'}"
        with self.progress.stage(title, self.plan.traces(shelf), len(stored)) as stage:

            async def store(probed: ProbedTrace) -> None:
                await self.labeler.add.remote(shelf, probed)
                take(probed)
                self.tokens += len(probed.trace.completion)
                stage.update(stage.done + 1)

            # The trainer waits for rollouts, so they go first, and validation fills their tail.
            work = self._work(shelf, self.plan.recipe.rollouts.max_tokens)
            await self.workers.each(tasks, work, store, str, priority=int(validation))

    def _work(
        self, shelf: Shelf, max_tokens: int
    ) -> Callable[[Worker, Task], Awaitable[ProbedTrace]]:
        sampler, validation = self.plan.sampler(shelf), shelf.purpose == "validation"

        async def work(worker: Worker, task: Task) -> ProbedTrace:
            if validation or self.plan.recipe.trains_labels:
                return await self.workers.sample_and_probe(
                    worker, task, sampler, max_tokens, validation
                )
            return self.plan.prober.unprobed(
                await self.workers.sample(worker, task, sampler, max_tokens)
            )

        return work


async def _together(works: list[Coroutine[Any, Any, None]]) -> None:
    async with asyncio.TaskGroup() as group:
        for work in works:
            group.create_task(work)


async def _discard(_: ProbedTrace) -> None:
    pass
