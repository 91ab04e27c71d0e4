"""A completion under a rule, in vLLM's protocol types: whole, or chunk by chunk."""

import time
import uuid
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage
from vllm.entrypoints.openai.chat_completion import protocol
from vllm.entrypoints.serve.engine.protocol import UsageInfo

from actors.server.service import Emit, Payload
from confsft.serving.outcome import Outcome
from confsft.serving.parts import Part, Parts


class Response:
    def __init__(
        self, request: protocol.ChatCompletionRequest, model: str, parts: Parts, emit: Emit
    ) -> None:
        self._request, self._parts, self._emit = request, parts, emit
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        self._head["model"] = model
        self._reasoning: list[str] = []
        self._content: list[str] = []
        self._begun = self._replying = False

    def show(self, text: str) -> None:
        self._add(self._parts.feed(text))

    def show_reply(self, text: str) -> None:
        if not self._replying:
            self._replying = True
            self._add(self._parts.feed("", last=True))
            if any(self._content):  # A model with no thinking block has written there already.
                text = f"\n\n{text}"
        self._add(Part(content=text))

    def finish(self, outcome: Outcome, prompt_tokens: int) -> None:
        self._add(self._parts.feed("", last=True))
        reason = "length" if outcome.ending == "cut_off" else "stop"
        usage = UsageInfo(
            prompt_tokens=prompt_tokens,
            completion_tokens=outcome.tokens,
            total_tokens=prompt_tokens + outcome.tokens,
            completion_tokens_details={"reasoning_tokens": outcome.thinking_tokens},
        )
        if self._request.stream:
            self._delta(DeltaMessage(), reason, early_exit=_report(outcome))
            if self._request.stream_options and self._request.stream_options.include_usage:
                self._chunk(choices=[], usage=usage)
            return
        message = protocol.ChatMessage(
            role="assistant",
            content="".join(self._content) or None,
            reasoning="".join(self._reasoning) or None,
        )
        choice = protocol.ChatCompletionResponseChoice(
            index=0, message=message, finish_reason=reason
        )
        whole = protocol.ChatCompletionResponse(
            **self._head, choices=[choice], usage=usage, early_exit=_report(outcome)
        )
        self._emit(whole.model_dump(mode="json"))

    def _add(self, part: Part) -> None:
        if not self._request.include_reasoning:
            part = Part(content=part.content)
        self._reasoning.append(part.reasoning)
        self._content.append(part.content)
        if self._request.stream and any(part):
            self._delta(
                DeltaMessage(**{name: text for name, text in part._asdict().items() if text})
            )

    def _delta(self, delta: DeltaMessage, reason: str | None = None, **more: Any) -> None:
        if not self._begun:
            self._begun, delta.role = True, "assistant"
        choice = protocol.ChatCompletionResponseStreamChoice(
            index=0, delta=delta, finish_reason=reason
        )
        self._chunk(choices=[choice], **more)

    def _chunk(self, **fields: Any) -> None:
        chunk = protocol.ChatCompletionStreamResponse(
            **self._head, object="chat.completion.chunk", **fields
        )
        self._emit(chunk.model_dump(mode="json", exclude_unset=True))


def _report(outcome: Outcome) -> Payload:
    return {
        "outcome": outcome.ending,
        "point": outcome.point,
        "answer": outcome.answer,
        "tokens": {
            "thinking": outcome.thinking_tokens,
            "answer": outcome.answer_tokens,
            "probe": outcome.probe_tokens,
            "discarded": outcome.discarded_tokens,
        },
        "audit": None if outcome.changed is None else {"changed": outcome.changed},
    }
