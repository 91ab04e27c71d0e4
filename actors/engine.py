"""vLLM's async engine: tokens in, tokens out, on weights that are known to be the right ones."""

import asyncio
import itertools
import json
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, aclosing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from vllm import AsyncEngineArgs, RequestOutput, SamplingParams
from vllm.inputs import TokensPrompt
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from actors.audit import Audit
from actors.engine_spec import BRANCH_PRIORITY, INSPECTED, KEPT, ROLLOUT_PRIORITY, WHOLE, EngineSpec
from actors.threaded_core import threaded_llm
from confsft import cpu_build, decoding
from confsft.decoding import IsComplete
from confsft.errors import UserError
from confsft.records import ROLLOUT, Branch, Continuation, Inspection, Sampler, Task, Tokens, Trace
from confsft.weights import Weights, verified

_ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # Those that vLLM has kernels for.
_RELOAD_TOLERANCE = 0.02  # In nats. The same request, alone both times, should not move at all.


class Engine:
    def __init__(self, spec: EngineSpec) -> None:
        """Use `start`, which does not block the event loop."""
        self.spec = spec
        self.weights: Weights | None = spec.base
        self._base_files = ExitStack()
        self._adapter_files = ExitStack()
        self._base = self._base_files.enter_context(verified(spec.base))
        self.adapter: LoRARequest | None = None
        self._numbers = itertools.count(1)
        self._audit = Audit(self._rpc)
        cpu_build.mend_children()
        if spec.inspects:  # Only the first runner says which request each row of logits is for.
            os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"
        start = threaded_llm if spec.threaded else AsyncLLM.from_engine_args
        self.llm = start(_arguments(spec, self._base))

    @classmethod
    async def start(cls, spec: EngineSpec) -> Self:
        engine = await asyncio.to_thread(cls, spec)
        await engine._audit.learn_layout(engine._base)
        if spec.reloads:
            await engine._try_reloading()
        if spec.inspects:
            await engine._rpc("begin_inspecting")
        return engine

    @property
    def cache_tokens(self) -> int:
        return int(self.llm.vllm_config.cache_config.kv_cache_size_tokens)

    async def sample(
        self, task: Task, sampler: Sampler, max_tokens: int, keep: bool = False
    ) -> Trace:
        """With `keep`, the trace stays in the cache until `release`."""
        weights = self.fingerprint
        branch = Branch(ROLLOUT, len(task.prompt), (), max_tokens, sampler, task.seed)
        name = f"{KEPT}{task.seed}" if keep else f"{WHOLE}{next(self._numbers)}"
        whole = await self._whole(name, task.prompt.tolist(), branch)
        return Trace(task, np.array(whole.tokens, np.int32), whole.ended, weights)

    async def release(self, seed: int) -> None:
        await self.llm.engine_core.abort_requests_async([f"{KEPT}{seed}"])

    async def answer(
        self, trunk: Tokens, branches: Sequence[Branch], is_complete: IsComplete
    ) -> list[Continuation]:
        return await decoding.answer(self.decode, trunk, branches, is_complete)

    async def decode(self, prompt: list[int], branch: Branch) -> AsyncGenerator[Continuation, None]:
        if branch.inspect:  # If it were cancelled, its inspection would be kept for ever.
            yield await asyncio.shield(self._inspect(prompt, branch))
            return
        name = f"branch{next(self._numbers)}"
        async with aclosing(
            self._generate(name, prompt, branch, RequestOutputKind.DELTA)
        ) as stream:
            async for result in stream:
                yield _continuation(result, len(prompt))

    async def load(self, weights: Weights) -> None:
        """Wake if asleep, take on `weights` in place, and check the result. Call when idle."""
        if weights == self.weights:
            return
        asleep, self.weights = self.weights is None, None
        if asleep:
            await self.llm.wake_up(["weights"])
        if self.spec.adapter is None:
            with ExitStack() as files:
                folder = await asyncio.to_thread(files.enter_context, verified(weights))
                await self._reload(folder)
                await self._audit.check_model(folder)
        else:
            if asleep:
                await self._audit.check_model(self._base)
            await self._swap_adapter(weights)
        if asleep:
            await self.llm.wake_up(["kv_cache"])
        await self._forget_cache()
        self.weights = weights

    async def sleep(self) -> None:
        """Give the GPU's memory back until the next `load`."""
        self.weights = None
        # Level 2 discards the weights, which the next load replaces anyway. An adapter's base
        # stays the same, so level 1 parks it in host memory.
        await self.llm.sleep(level=2 if self.spec.adapter is None else 1)

    async def ping(self) -> None:
        """Return once the engine's core has answered, which it does between steps."""
        await self.llm.is_sleeping()

    def close(self) -> None:
        self.llm.shutdown()
        self._adapter_files.close()
        self._base_files.close()

    async def _try_reloading(self) -> None:
        """Checksums are blind to the order of a tensor's numbers, which a reload can get wrong."""
        prompt, branch = list(range(1, 33)), Branch("next", 0, (), 1)
        before = await self._whole(f"trial{next(self._numbers)}", prompt, branch)
        await self._reload(self._base)
        await self._forget_cache()
        after = await self._whole(f"trial{next(self._numbers)}", prompt, branch)
        if not abs(after.logprobs[0] - before.logprobs[0]) < _RELOAD_TOLERANCE:
            raise UserError(
                "vLLM's answers change when it reloads this model's own weights, so they cannot be "
                "synced. Train an adapter, with trainer.lora={}, or change workers.vllm."
            )

    async def _forget_cache(self) -> None:
        # Cached blocks hold the old weights' keys and values, and vLLM keeps them across a reload.
        if not await self.llm.reset_prefix_cache(reset_running_requests=True):
            raise RuntimeError("vLLM would not reset its prefix cache after a sync.")

    async def _reload(self, folder: Path) -> None:
        await self._rpc("reload_folder", folder=str(folder))

    async def _swap_adapter(self, weights: Weights) -> None:
        if self.adapter is not None:
            await self.llm.remove_lora(self.adapter.lora_int_id)
            self.adapter = None
            self._adapter_files.close()
        if weights.adapter:
            folder = await asyncio.to_thread(self._adapter_files.enter_context, verified(weights))
            # vLLM takes a known name or id for the adapter that it already has.
            number = next(self._numbers)
            self.adapter = LoRARequest(f"adapter-{number}", number, str(folder))
            await self.llm.add_lora(self.adapter)
            await self._audit.check_adapter(folder)

    async def _inspect(self, prompt: list[int], branch: Branch) -> Continuation:
        name = f"{INSPECTED}{next(self._numbers)}"
        whole = await self._whole(name, prompt, branch)
        (entropy, state), *_ = await self._rpc("take_inspection", name=name)
        return replace(whole, inspection=Inspection(entropy, tuple(state)))

    async def _whole(self, name: str, prompt: list[int], branch: Branch) -> Continuation:
        stream = self._generate(name, prompt, branch, RequestOutputKind.FINAL_ONLY)
        (result,) = [result async for result in stream]
        return _continuation(result, len(prompt))

    def _generate(
        self, name: str, prompt: list[int], branch: Branch, kind: RequestOutputKind
    ) -> AsyncGenerator[RequestOutput, None]:
        rollout = branch.kind == ROLLOUT
        parameters = SamplingParams(
            temperature=branch.sampler.temperature,
            top_p=branch.sampler.top_p,
            top_k=branch.sampler.top_k,
            seed=branch.seed,
            max_tokens=min(branch.max_tokens, self.spec.context - len(prompt)),
            logprobs=None if rollout else 0,
            detokenize=False,
            output_kind=kind,
        )
        stream: AsyncGenerator[RequestOutput, None] = self.llm.generate(
            TokensPrompt(prompt_token_ids=prompt),
            parameters,
            name,
            lora_request=self.adapter,
            priority=ROLLOUT_PRIORITY if rollout else BRANCH_PRIORITY,
        )
        return stream

    @property
    def fingerprint(self) -> str:
        if self.weights is None:
            raise RuntimeError("The engine is asleep, or in the middle of a sync.")
        return self.weights.fingerprint

    async def _rpc(self, method: str, **arguments: Any) -> list[Any]:
        return list(await self.llm.collective_rpc(method, kwargs=arguments))


def _continuation(result: RequestOutput, prompt_tokens: int) -> Continuation:
    (output,) = result.outputs
    scored = zip(output.token_ids, output.logprobs or (), strict=False)
    return Continuation(
        tuple(output.token_ids),
        tuple(logprobs[token].logprob for token, logprobs in scored),
        ended=output.finish_reason == "stop",
        prefilled=prompt_tokens - (result.num_cached_tokens or 0),
    )


def _arguments(spec: EngineSpec, folder: Path) -> AsyncEngineArgs:
    config = json.loads((folder / "config.json").read_bytes())
    arguments: dict[str, Any] = {
        "model": str(folder),
        "dtype": spec.precision,
        "max_model_len": spec.context,
        "tensor_parallel_size": spec.tensor_parallel,
        "distributed_executor_backend": "mp" if spec.tensor_parallel > 1 else "uni",
        "enable_prefix_caching": True,
        # By default, sliding-window and linear-attention layers keep only a trace's end.
        "prefix_cache_retention_interval": None,
        "scheduling_policy": "priority",
        "scheduler_cls": "actors.scheduler.scheduler",
        "enable_sleep_mode": spec.sleeps,
        "language_model_only": "text_config" in config,
        "disable_log_stats": True,
        "worker_extension_cls": "actors.worker_extension.WorkerExtension",
    }
    if spec.sleeps:
        arguments["gpu_memory_utilization"] = 0.85  # The trainer's CUDA context stays resident.
    if lora := spec.adapter:
        arguments |= {
            "enable_lora": True,
            "max_loras": 1,
            "max_lora_rank": next((r for r in _ADAPTER_RANKS if r >= lora.rank), lora.rank),
            "lora_target_modules": list(lora.targets),
        }
    arguments |= cpu_build.engine_arguments(config, spec.context)
    try:
        return AsyncEngineArgs(**arguments | dict(spec.options))
    except TypeError as error:
        raise UserError(f"workers.vllm has a setting that vLLM does not know: {error}") from None
