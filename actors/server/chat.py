"""A chat request, answered under the rule where it holds, and by vLLM alone where it does not."""

import asyncio
import copy
import random
from dataclasses import asdict
from typing import Protocol

from pydantic import ValidationError
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from actors.server.response import Response
from actors.server.service import ApiError, Emit, Payload, Service
from confsft.decoding import Decode
from confsft.errors import UserError
from confsft.observer import room
from confsft.records import Tokens
from confsft.serving import departures
from confsft.serving.exits import EarlyExit
from confsft.serving.parts import Parts
from confsft.trajectories import first_fault

_MOST_CHOICES = 128
_OPENING_TOKENS = 16  # Enough of a prompt's end to hold a marker that opens the thinking.


class Backend(Protocol):
    @property
    def decode(self) -> Decode: ...

    async def chat(self, body: Payload, emit: Emit) -> None: ...

    async def ping(self) -> None: ...


class Chat:
    def __init__(self, service: Service, backend: Backend) -> None:
        self._service, self._backend = service, backend

    async def answer(self, body: Payload, emit: Emit) -> None:
        request, early_exit = self._validated(body), self._service.early_exit
        if early_exit is None:
            return await self._without_exit(body, ["the server has no rule"], emit)
        fields = ChatCompletionRequest.model_fields
        changed = {
            name: value
            for name, value in body.items()
            if name in fields and value is not None and value != fields[name].default
        }
        if reasons := list(departures.departures(changed, early_exit.terms)):
            return await self._without_exit(body, reasons, emit)
        prompt, context = await asyncio.to_thread(self._prompt, body), self._service.source.context
        needed = len(prompt) + early_exit.terms.budget + room(early_exit.terms)
        # Calibration met the model's own limit too, but not a smaller one of this server's.
        if context < min(needed, self._service.card.context):
            reason = f"the rule's budget does not fit after this prompt in {context:,} tokens"
            return await self._without_exit(body, [reason], emit)
        return await self._with_exit(early_exit, request, prompt, emit)

    def _validated(self, body: Payload) -> ChatCompletionRequest:
        try:  # Validation rewrites parts of what it is given.
            request = ChatCompletionRequest.model_validate(copy.deepcopy(body))
        except ValidationError as error:
            param = next(map(str, error.errors()[0]["loc"]), None)
            raise ApiError(400, first_fault(error), param) from None
        if request.model not in (None, self._service.name):
            message = f"There is no model {request.model!r:.80}. Ask for {self._service.name!r}."
            raise ApiError(404, message, "model")
        if not request.messages:
            raise ApiError(400, "messages is empty.", "messages")
        if (request.n or 1) > _MOST_CHOICES:
            raise ApiError(400, f"n may be {_MOST_CHOICES} at most.", "n")
        return request

    def _prompt(self, body: Payload) -> Tokens:
        try:
            prompt = self._service.card.prompter.prompt(
                departures.plain_messages(body["messages"]) or ()
            )
        except UserError as error:
            raise ApiError(400, str(error), "messages") from None
        if len(prompt) >= (context := self._service.source.context):
            message = f"The prompt has {len(prompt):,} tokens, and the context holds {context:,}."
            raise ApiError(400, message, "messages")
        return prompt

    async def _with_exit(
        self, early_exit: EarlyExit, request: ChatCompletionRequest, prompt: Tokens, emit: Emit
    ) -> None:
        card, decode, seed = self._service.card, self._backend.decode, request.seed
        opening = card.prompter.vocabulary.decode(prompt[-_OPENING_TOKENS:])
        response = Response(request, self._service.name, Parts(card.family.markers, opening), emit)
        if random.random() < self._service.settings.audit:
            outcome = await early_exit.audit(decode, prompt, seed, response.show)
        else:
            outcome = await early_exit.complete(
                decode, prompt, seed, response.show, response.show_reply
            )
        response.finish(outcome, len(prompt))

    async def _without_exit(self, body: Payload, reasons: list[str], emit: Emit) -> None:
        def marked(payload: Payload) -> None:
            if "error" not in payload:
                payload["model"] = self._service.name
            if any(choice.get("finish_reason") for choice in payload.get("choices", ())):
                payload["early_exit"] = {"outcome": "off", "reasons": reasons}
            emit(payload)

        early_exit, family = self._service.early_exit, self._service.card.family
        body = {name: value for name, value in body.items() if value is not None}
        body["model"] = self._service.name
        if "reasoning_effort" not in body:
            body["chat_template_kwargs"] = {**family.switch, **body.get("chat_template_kwargs", {})}
        body = asdict(family.sampler) | body
        if early_exit and not body.keys() & {"max_tokens", "max_completion_tokens"}:
            try:
                budget = {"max_completion_tokens": early_exit.terms.budget}
                return await self._backend.chat(body | budget, marked)
            except Exception as error:  # vLLM refuses a budget that overruns the context.
                if "maximum context length" not in str(error):
                    raise
        return await self._backend.chat(body, marked)
