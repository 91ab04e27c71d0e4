"""One replica: an engine or an upstream server, and the requests that run on it."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from actors.engine_spec import EngineSpec
from actors.server.service import ApiError, Emit, Payload, Service
from actors.workers import start_engine
from confsft import cpu_build

if TYPE_CHECKING:
    from actors.server.chat import Backend

logger = logging.getLogger(__name__)
# A message for every token would cost the gateway more than the tokens cost the engine.
_BATCH_SECONDS = 0.1


class Replica:
    async def __init__(self, service: Service) -> None:  # type: ignore[misc]
        cpu_build.mend_imports()
        from actors.server.chat import Chat

        self._backend = await _start(service)
        self._chat = Chat(service, self._backend)

    async def check_health(self) -> None:
        await self._backend.ping()

    async def chat(self, body: Payload) -> AsyncGenerator[list[Payload], None]:
        """Ends with an error if anything fails. Closing it stops the request and its probes."""
        waiting: list[Payload] = []
        arrived = asyncio.Event()

        def emit(payload: Payload) -> None:
            waiting.append(payload)
            arrived.set()

        answering = asyncio.create_task(self._answer(body, emit))
        answering.add_done_callback(lambda _: arrived.set())
        try:
            while waiting or not answering.done():
                await arrived.wait()
                arrived.clear()
                if waiting:
                    batch, waiting[:] = list(waiting), []
                    yield batch
                await asyncio.wait([answering], timeout=_BATCH_SECONDS)
        finally:
            answering.cancel()

    async def _answer(self, body: Payload, emit: Emit) -> None:
        try:
            await self._chat.answer(body, emit)
        except Exception as error:
            emit(_as_api_error(error).payload)


async def _start(service: Service) -> "Backend":
    if isinstance(service.source, EngineSpec):
        from actors.server.local import Local

        engine = await start_engine(service.source)
        await engine.load(service.weights)
        return Local(engine, service)
    from actors.server.upstream import Upstream

    upstream = Upstream(service.source)
    if service.early_exit and "eat" in service.early_exit.rule.reads:
        await upstream.require_entropy()
    return upstream


def _as_api_error(error: Exception) -> ApiError:
    from vllm.entrypoints.serve.exception_handling.error_response import create_error_response

    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ApiError):
        return error
    judged = create_error_response(error).error
    if judged.code >= 500:
        logger.error("A request failed.", exc_info=error)
    return ApiError(judged.code, judged.message or type(error).__name__, judged.param)
