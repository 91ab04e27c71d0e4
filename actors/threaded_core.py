"""vLLM's engine core on a thread of this process, for engines that compute on the CPU.

In a process of its own, the core would import vLLM again on the cores that it is waiting for.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm import AsyncEngineArgs
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core_client import EngineCoreClient, InprocClient
from vllm.v1.engine.exceptions import EngineDeadError

from actors import strides
from actors.spare_cores import SpareCores
from confsft import cpu_build

_STALL_SECONDS = 0.001


def threaded_llm(arguments: AsyncEngineArgs) -> AsyncLLM:
    with mock.patch.object(EngineCoreClient, "make_async_mp_client", _Client):
        return AsyncLLM.from_engine_args(arguments)


class _Client:
    """What `AsyncLLM` asks of its core. Calls take turns with the core's steps."""

    engine_ranks_managed = (0,)

    def __init__(self, vllm_config: Any, executor_class: type, log_stats: bool, **_: Any) -> None:
        self.resources = SimpleNamespace(engine_dead=False)
        self._thread = ThreadPoolExecutor(1, "engine", os.nice, (cpu_build.NICENESS,))
        self._client = self._thread.submit(
            InprocClient, vllm_config, executor_class, log_stats
        ).result()
        self._outputs: asyncio.Queue[Any] = asyncio.Queue()
        self._stepping = False
        self._calls_made = self._calls_begun = 0
        self._threads = SpareCores()
        strides.install(self._client.engine_core, self._undisturbed)

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._client, name.removesuffix("_async"))

        async def call(*arguments: Any) -> Any:
            if self.resources.engine_dead:
                raise EngineDeadError
            self._loop = asyncio.get_running_loop()
            self._calls_made += 1
            # A cancelled caller's request must still be added, or aborted.
            return await asyncio.shield(
                self._loop.run_in_executor(self._thread, self._call, method, arguments)
            )

        return call

    async def get_output_async(self) -> Any:
        if isinstance(outputs := await self._outputs.get(), Exception):
            raise EngineDeadError from outputs
        return outputs

    def shutdown(self, timeout: float | None = None) -> None:
        self.resources.engine_dead = True
        self._thread.shutdown()
        self._client.shutdown()

    def _call(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self._calls_begun += 1
        result = method(*arguments)
        if not self._stepping:
            self._step_again()
        return result

    def _undisturbed(self) -> bool:
        self._threads.follow()
        return self._calls_begun == self._calls_made and not self.resources.engine_dead

    def _step_again(self) -> None:
        core = self._client.engine_core
        self._stepping = core.scheduler.has_requests() and not self.resources.engine_dead
        if self._stepping:
            self._thread.submit(self._step)

    def _step(self) -> None:
        core = self._client.engine_core
        try:
            self._threads.follow()
            messages, computed = core.step_fn()
            core.post_step(computed)
            for message in messages.values():
                self._loop.call_soon_threadsafe(self._outputs.put_nowait, message)
            if not computed:
                time.sleep(_STALL_SECONDS)
        except Exception as error:
            self.resources.engine_dead = True
            self._loop.call_soon_threadsafe(self._outputs.put_nowait, error)
        self._step_again()
