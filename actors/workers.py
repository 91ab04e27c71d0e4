"""The rollout worker and the probe worker. The pool makes Ray actors of them."""

import asyncio
import os
import pkgutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from actors.capacity import Capacity
from actors.engine_spec import EngineSpec
from confsft import imports
from confsft.errors import UserError
from confsft.prober import Probing
from confsft.records import Branch, Continuation, Sampler, Task, Tokens, Trace
from confsft.weights import Weights

if TYPE_CHECKING:
    from actors.engine import Engine
    from confsft.serving.exits import EarlyExit
    from confsft.serving.outcome import Outcome

_TRACES_WITHOUT_ENGINE = 1024


class _Worker:
    def __init__(
        self,
        name: str,
        prober: Probing,
        spec: EngineSpec | None,
        gpus: Sequence[str] = (),
        exits: Sequence["EarlyExit"] = (),
    ) -> None:
        """`gpus` pins an engine that reserves none to those of the trainer's ranks."""
        if gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        self._name = name
        self._prober = prober
        self._spec = spec
        self._exits = exits
        self._engine: Engine | None = None
        self._syncing = False

    def __repr__(self) -> str:
        """What the Ray dashboard calls this actor."""
        model = PurePosixPath(self._spec.base.location).name if self._spec else "no engine"
        return f"{self._name} ({model})"

    async def start(self) -> None:
        if self._spec is not None:
            self._engine = await start_engine(self._spec)
            self._capacity = Capacity(self._engine.cache_tokens, self._spec.context)

    @property
    def engine(self) -> "Engine":
        if self._engine is None:
            raise RuntimeError(f"{self._name} has no engine.")
        return self._engine

    async def hold(self, weights: Weights | None) -> None:
        """Sync to `weights`, or sleep if there are none."""
        if self._engine is not None:
            self._syncing = True
            await (self._engine.load(weights) if weights else self._engine.sleep())
            self._syncing = False
            print(f"{self._name} holds {weights.location if weights else 'nothing, asleep'}")

    async def ping(self) -> int:
        """Say how many traces to send at once."""
        if self._engine is None:
            return _TRACES_WITHOUT_ENGINE
        if not self._syncing:
            await self._engine.ping()
        return self._capacity.traces

    async def answer(
        self, weights: str, trunk: Tokens, branches: Sequence[Branch]
    ) -> list[Continuation]:
        if self.engine.fingerprint != weights:
            raise RuntimeError(f"{self._name} does not hold the weights that made this trace.")
        return await self.engine.answer(trunk, branches, self._prober.is_complete)


class RolloutWorker(_Worker):
    async def sample(self, task: Task, sampler: Sampler, max_tokens: int, keep: bool) -> Trace:
        with self._capacity.running() as finished:
            trace = await self.engine.sample(task, sampler, max_tokens, keep)
            finished(len(task.prompt) + len(trace.completion))
        return trace

    async def release(self, seed: int) -> None:
        await self.engine.release(seed)

    async def complete(self, task: Task, number: int) -> "Outcome":
        """Sample under one of the pool's early exits."""
        with self._capacity.running() as finished:
            outcome = await self._exits[number].complete(self.engine.decode, task.prompt, task.seed)
            finished(len(task.prompt) + outcome.thinking_tokens + outcome.answer_tokens)
        return outcome


class ProbeWorker(_Worker):
    async def probe(self, trace: Trace, holder: Any, *options: Any) -> Any:
        """Probe on this worker's engine, or else on `holder`, the worker with the trace's cache."""
        answer = self.answer if self._engine else holder.answer.remote
        probed = await self._prober.probe(
            trace, lambda trunk, branches: answer(trace.weights, trunk, branches), *options
        )
        if not self._engine:
            holder.release.remote(trace.task.seed)
        return probed


async def start_engine(spec: EngineSpec) -> "Engine":
    _end_children_with_this_process()
    try:
        with imports.quickly():
            kind = await asyncio.to_thread(pkgutil.resolve_name, spec.engine)
            engine: Engine = await kind.start(spec)
    except ValueError as error:  # vLLM's word on a setting, which Ray may fail to pickle.
        raise UserError(f"vLLM refuses this model or its settings: {error}") from None
    return engine


@cache  # Which also keeps the pipe open.
def _end_children_with_this_process() -> subprocess.Popen[bytes] | None:
    """vLLM's processes outlive a killed actor. Ray ends them, unless Ray was killed with it."""
    if os.getpgrp() != os.getpid():  # Ray gives each worker a process group of its own.
        return None
    return subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE)
