"""The user's own vLLM server in place of an engine."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import PurePosixPath

import numpy as np
import openai
from scipy.special import entr

from actors.server.service import ApiError, Emit, Payload, UpstreamModel
from confsft.errors import UserError
from confsft.records import ROLLOUT, Branch, Continuation, Inspection

logger = logging.getLogger(__name__)
# The server would take these from the model's generation_config.json.
_NO_PENALTIES = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "min_p": 0}


def find_model(url: str, key: str, locations: set[str], name: str | None) -> UpstreamModel:
    """The server's model that is called `name`, or else that was loaded from one of `locations`."""
    url = url.rstrip("/").removesuffix("/v1") + "/v1"
    try:
        with openai.OpenAI(base_url=url, api_key=key, timeout=20, max_retries=1) as client:
            models = [model.model_dump() for model in client.models.list()]
    except (openai.OpenAIError, AttributeError, ValueError) as error:
        raise UserError(
            f"The upstream server did not list its models ({error}). Check --upstream, and set "
            "CONFSFT_UPSTREAM_API_KEY if it needs a key."
        ) from None
    places = {PurePosixPath(location) for location in locations}
    contexts = {model["id"]: model.get("max_model_len") for model in models}
    for model in models:
        if model["id"] == name if name else PurePosixPath(model.get("root") or "") in places:
            if context := contexts.get(model.get("parent") or model["id"]):
                return UpstreamModel(url, model["id"], context, key)
            raise UserError("The upstream server gives no max_model_len. It must be vLLM's.")
    served = ", ".join(f"{model['id']} (from {model.get('root')})" for model in models)
    raise UserError(
        f"The upstream server has {served or 'no model'}, and not {name or min(locations)}. If one "
        "of those has the same weights, name it with upstream_model=NAME."
    )


class Upstream:
    def __init__(self, model: UpstreamModel) -> None:
        self._model = model
        self._client = openai.AsyncOpenAI(
            base_url=model.url,
            api_key=model.key,
            max_retries=0,
            timeout=openai.Timeout(None, connect=10),
        )

    async def require_entropy(self) -> None:
        try:
            async for _ in self.decode([1], Branch("eat", 0, (), 1, inspect=True)):
                pass
        except ApiError as error:
            raise UserError(
                f"The rule reads `eat`, and the upstream server refuses it ({error.args[1]}). "
                "Start that server with --max-logprobs -1."
            ) from None

    async def decode(self, prompt: list[int], branch: Branch) -> AsyncGenerator[Continuation, None]:
        body = _NO_PENALTIES | {
            "prompt": prompt,
            "temperature": branch.sampler.temperature,
            "top_p": branch.sampler.top_p,
            "top_k": branch.sampler.top_k,
            "seed": branch.seed,
            "max_tokens": min(branch.max_tokens, self._model.context - len(prompt)),
            "logprobs": None if branch.kind == ROLLOUT else -1 if branch.inspect else 0,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,  # As text, tokens that print alike would merge.
            "stream": True,
        }
        reason = None
        async with aclosing(self._post("/completions", body)) as chunks:
            async for chunk in chunks:
                for choice in chunk["choices"]:
                    reason = choice.get("finish_reason")
                    yield _piece(choice, branch)
        if reason not in ("stop", "length"):
            raise ApiError(502, "The upstream server broke off.")

    async def chat(self, body: Payload, emit: Emit) -> None:
        async with aclosing(self._post("/chat/completions", body)) as payloads:
            async for payload in payloads:
                emit(payload)

    async def ping(self) -> None:
        """A new replica would not mend the server, so its state is left out of health."""

    async def _post(self, path: str, body: Payload) -> AsyncGenerator[Payload, None]:
        body = body | {"model": self._model.name}
        try:
            if not body.get("stream"):
                yield await self._client.post(path, body=body, cast_to=Payload)
                return
            async with await self._client.post(
                path,
                body=body,
                cast_to=Payload,
                stream=True,
                stream_cls=openai.AsyncStream[Payload],
            ) as chunks:
                async for chunk in chunks:
                    yield chunk
        except (openai.BadRequestError, openai.RateLimitError) as error:
            said = error.body if isinstance(error.body, dict) else {}
            message = said.get("message") or error.message
            raise ApiError(error.status_code, message, said.get("param")) from None
        except openai.APIError as error:
            logger.warning("The upstream server failed: %r", error)
            raise ApiError(502, f"The upstream server failed: {type(error).__name__}.") from None


def _piece(choice: Payload, branch: Branch) -> Continuation:
    logprobs = choice.get("logprobs") or {}
    inspection = None
    if branch.inspect:
        shares = np.exp(list(logprobs["top_logprobs"][0].values()))
        inspection = Inspection(float(entr(shares).sum()), ())
    return Continuation(
        tuple(choice["token_ids"]),
        tuple(logprobs.get("token_logprobs", ())),
        ended=choice.get("finish_reason") == "stop",
        prefilled=0,
        inspection=inspection,
    )
