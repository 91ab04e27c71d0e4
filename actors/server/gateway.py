"""The HTTP side: the key, the limits, and errors in OpenAI's shape whatever a replica does."""

import asyncio
import hashlib
import hmac
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import BackPressureError, RayServeException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from actors.server.meters import Meters
from actors.server.service import ApiError, Payload

REPLICA = "replica"


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class Gateway:
    def __init__(
        self,
        replicas: Any,
        model: Payload,
        digest: bytes | None,
        body_bytes: int,
        drift_limit: float | None,
    ) -> None:
        self._replicas = replicas.options(stream=True)
        self._model = model | {"object": "model", "created": int(time.time())}
        self._digest, self._body_bytes = digest, body_bytes
        self._meters = Meters(drift_limit)
        self._routes = {
            "/health": ("GET", self._health),
            "/metrics": ("GET", self._metrics),
            "/v1/models": ("GET", self._models),
            f"/v1/models/{model['id']}": ("GET", self._one_model),
            "/v1/chat/completions": ("POST", self._chat),
        }

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"]
        try:
            if path != "/health":
                self._authorise(request)
            if path not in self._routes:
                raise ApiError(404, f"There is no such path. Use {', '.join(self._routes)}.")
            method, respond = self._routes[path]
            if request.method != method:
                raise ApiError(405, f"{path} takes {method}.")
            return await respond(request)
        except ApiError as error:
            self._meters.count(error.payload)
            return _json(error.payload)

    def _authorise(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if self._digest and not (
            scheme.lower() == "bearer" and hmac.compare_digest(key_digest(key), self._digest)
        ):
            raise ApiError(401, "The API key is missing or wrong. Send it as a bearer token.")

    async def _health(self, _: Request) -> Response:
        status = await asyncio.to_thread(serve.status)
        application = status.applications[serve.get_replica_context().app_name]
        states: dict[Any, int] = application.deployments[REPLICA].replica_states
        if not (running := states.get("RUNNING", 0)):
            raise ApiError(503, "No replica is running.")
        return _json({"replicas": running, "drift": self._meters.drift.flagged})

    async def _metrics(self, _: Request) -> Response:
        return Response(self._meters.text(), media_type="text/plain; version=0.0.4")

    async def _models(self, _: Request) -> Response:
        return _json({"object": "list", "data": [self._model]})

    async def _one_model(self, _: Request) -> Response:
        return _json(self._model)

    async def _chat(self, request: Request) -> Response:
        batches = self._relay(await self._body(request))
        first = await anext(batches)
        if first[0].get("object") == "chat.completion.chunk":
            return StreamingResponse(_events(first, batches), media_type="text/event-stream")
        async for _ in batches:  # Left unfinished, Serve would count the request as cancelled.
            pass
        return _json(first[0])

    async def _body(self, request: Request) -> Payload:
        too_large = ApiError(413, f"A request may have {self._body_bytes:,} bytes at most.")
        if int(request.headers.get("content-length", 0)) > self._body_bytes:
            raise too_large
        data = bytearray()
        async for chunk in request.stream():
            data += chunk
            if len(data) > self._body_bytes:
                raise too_large
        try:
            body = json.loads(data)
            json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError) as error:
            raise ApiError(400, f"The body is not valid JSON: {error}") from None
        if not isinstance(body, dict):
            raise ApiError(400, "The body must be a JSON object.")
        return body

    async def _relay(self, body: Payload) -> AsyncGenerator[list[Payload], None]:
        batches, failure = self._replicas.chat.remote(body), None
        with self._meters.running.track_inprogress(), self._meters.seconds.time():
            try:
                async for batch in batches:
                    for payload in batch:
                        self._meters.count(payload)
                    yield batch
            except BackPressureError:
                failure = ApiError(429, "The queue is full. Try again shortly.")
            except (RayError, RayServeException):
                failure = ApiError(503, "The replica that had this request was lost. Try again.")
            except BaseException:
                batches.cancel()
                raise
        if failure:
            self._meters.count(failure.payload)
            yield [failure.payload]


async def _events(
    batch: list[Payload] | None, batches: AsyncGenerator[list[Payload], None]
) -> AsyncGenerator[str, None]:
    async with aclosing(batches):
        while batch:
            yield "".join(f"data: {json.dumps(payload)}\n\n" for payload in batch)
            batch = await anext(batches, None)
    yield "data: [DONE]\n\n"


def _json(payload: Payload) -> Response:
    status = payload["error"]["code"] if "error" in payload else 200
    headers = {"retry-after": "1"} if status in (429, 503) else {}
    return Response(json.dumps(payload), status, headers, "application/json")
