"""The actor that holds Ray Train's one `fit()`, and passes the driver's orders to the ranks."""

import asyncio
import os
import traceback
from collections.abc import Callable
from typing import Any

import ray

from confsft import cpu_build, imports, storage
from confsft.errors import UserError
from confsft.records import Seat
from confsft.summary import Checkpoint
from confsft.weights import Weights
from trainers import reservation
from trainers.orders import Assignment, Progress, Rehearse, Train

_PLACEMENT_SECONDS = 1800  # Long enough for the autoscaler to bring up a node.


class TrainerHost:
    """`fit()` blocks and cannot be cancelled. Killing this actor ends it, with all its ranks."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._seats: dict[int, Seat] = {}
        self._order: Train | Rehearse | None = None
        self._result: Checkpoint | Weights | None = None
        self._error: Exception | None = None
        self._progress: list[Progress] = []
        self._changed = asyncio.Event()
        self._fitting = asyncio.ensure_future(self._fit(ray.get_runtime_context().current_actor))

    def __repr__(self) -> str:
        """What the Ray dashboard calls this actor."""
        return f"trainer ({self._assignment.recipe.trainer.ranks} rank(s))"

    async def seats(self) -> list[Seat]:
        await self._until(lambda: len(self._seats) == self._assignment.recipe.trainer.ranks)
        return [seat for _, seat in sorted(self._seats.items())]

    async def carry_out(self, order: Train | Rehearse) -> Checkpoint | Weights | None:
        if isinstance(order, Train) and (done := self._assignment.run.checkpoint(order.round)):
            return done
        self._order, self._result = order, None
        self._notify()
        await self._until(lambda: self._result is not None)
        return self._result

    async def progress(self) -> list[Progress]:
        """The steps since the last call."""
        progress, self._progress = self._progress, []
        return progress

    # The ranks call the rest.

    async def enlist(self, rank: int, seat: Seat) -> None:
        self._seats[rank] = seat
        self._notify()

    @ray.method(max_task_retries=0)
    async def next_order(self, last: Train | Rehearse | None) -> Train | Rehearse | None:
        await self._until(lambda: self._order not in (None, last))
        return self._order

    async def report(self, progress: Progress) -> None:
        self._progress.append(progress)

    async def finish(self, result: Checkpoint | Weights) -> None:
        if isinstance(self._order, Train) and isinstance(result, Checkpoint):
            self._assignment.run.record_checkpoint(self._order.round, result)
        self._order, self._result = None, result
        self._notify()

    async def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._notify()

    async def _fit(self, host: Any) -> None:
        try:
            await asyncio.to_thread(_fit, self._assignment, host)
        except Exception as error:
            traceback.print_exc()
            cause = str(error).strip().rpartition("\n")[2]
            await self.fail(
                UserError(
                    f"The trainer kept failing, last with: {cause}. See the ranks' logs. If they "
                    "ran out of memory, raise trainer.zero_stage and trainer.ranks, or use LoRA."
                )
            )

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (self._error or condition()):
            await self._changed.wait()
        if self._error:
            raise self._error

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _fit(assignment: Assignment, host: Any) -> None:
    with imports.quickly():
        from pyarrow.fs import FSSpecHandler, PyFileSystem
        from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig

        from trainers.private_store import PrivateStoreConfig
        from trainers.ray_trainer import RayTrainer

    def serve() -> None:
        reservation.record(assignment.run.output)
        with imports.quickly():
            from trainers import loop

        loop.serve(assignment, host)

    reservation.release(assignment.run.output)  # That of this actor before a restart.
    recipe = assignment.recipe
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(recipe.workers.hang_seconds)
    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(_PLACEMENT_SECONDS)
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # Ranks save only at a round's end.
    filesystem, path = storage.resolve(f"{assignment.run.output}/trainer")
    RayTrainer(
        serve,
        torch_config=PrivateStoreConfig(backend="gloo" if cpu_build.installed() else "nccl"),
        scaling_config=ScalingConfig(
            num_workers=recipe.trainer.ranks,
            use_gpu=assignment.gpu,
            resources_per_worker={"CPU": recipe.placement.cpus, "GPU": int(assignment.gpu)},
            label_selector=recipe.placement.trainer_labels or None,
        ),
        run_config=RunConfig(
            name="ray",
            storage_path=path,
            storage_filesystem=PyFileSystem(FSSpecHandler(filesystem)),
            failure_config=FailureConfig(
                max_failures=recipe.workers.retries, controller_failure_limit=recipe.workers.retries
            ),
            worker_runtime_env={"env_vars": dict(assignment.environment)},
        ),
    ).fit()
