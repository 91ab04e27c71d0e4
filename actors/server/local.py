"""A replica's own engine, with vLLM's chat API for the requests that no rule applies to."""

import json
from contextlib import aclosing

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.models.protocol import BaseModelPath
from vllm.entrypoints.openai.models.serving import OpenAIServingModels
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.renderers.online_renderer import OnlineRenderer

from actors.engine import Engine
from actors.engine_spec import ROLLOUT_PRIORITY
from actors.server.service import ApiError, Emit, Payload, Service

# Nemotron Nano's markers are several tokens each, which none of vLLM's parsers takes.
_REASONING_PARSERS = {
    "qwen3": "qwen3",
    "qwen3.5": "qwen3",
    "r1-distill": "deepseek_r1",
    "qwq": "deepseek_r1",
    "nemotron3": "nemotron_v3",
    "gemma4": "gemma4",
    "gpt-oss": "openai_gptoss",
}
_TOOL_PARSERS = {"qwen3": "hermes", "qwq": "hermes", "gemma4": "gemma4", "gpt-oss": "openai"}


class Local:
    def __init__(self, engine: Engine, service: Service) -> None:
        self.decode, self.ping = engine.decode, engine.ping
        family, settings, llm = service.card.family, service.settings, engine.llm
        tool_parser = settings.tool_parser or _TOOL_PARSERS.get(family.name)
        options = {
            "request_logger": None,
            "chat_template": None,
            "chat_template_content_format": "auto",
            "reasoning_parser": settings.reasoning_parser
            or _REASONING_PARSERS.get(family.name, ""),
            "tool_parser": tool_parser,
            "enable_auto_tools": tool_parser is not None,
        }
        models = OpenAIServingModels(llm, [BaseModelPath(service.name, service.name)])
        if engine.adapter:
            models.lora_requests[service.name] = engine.adapter
        renderer = OnlineRenderer(llm.model_config, llm.renderer, **options)
        self._chat = OpenAIServingChat(
            llm, models, "assistant", online_renderer=renderer, **options
        )

    async def chat(self, body: Payload, emit: Emit) -> None:
        request = ChatCompletionRequest.model_validate(body | {"priority": ROLLOUT_PRIORITY})
        response = await self._chat.create_chat_completion(request)
        if isinstance(response, ErrorResponse):
            raise ApiError(response.error.code, response.error.message, response.error.param)
        if not request.stream:
            emit(response.model_dump(mode="json"))
            return
        async with aclosing(response) as events:
            async for event in events:
                if (data := event.removeprefix("data:").strip()) != "[DONE]":
                    emit(json.loads(data))
