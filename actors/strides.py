"""Many decoding steps for each one that vLLM schedules, in an engine that computes on the CPU.

A GPU hides vLLM's scheduling and bookkeeping behind its kernels, and a CPU pays for them at every
token. While a batch holds only rollouts, nothing changes between its steps but the positions. A
stride runs vLLM's model and sampler on their own, so it samples the same tokens.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from vllm.forward_context import set_forward_context
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.cpu_attn import CPUAttentionMetadataBuilder
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker.cpu_model_runner import CPUModelRunner

from actors.engine_spec import WHOLE
from actors.scheduler import RolloutScheduler

LONGEST = 32  # Steps. Every request holds cache for that many tokens ahead.


def install(core: Any, undisturbed: Callable[[], bool]) -> None:
    """Have an engine's core stride for as long as it is `undisturbed`, if its model allows."""
    executor = core.model_executor  # workers.vllm can name another, or another scheduler.
    if not (isinstance(executor, UniProcExecutor) and isinstance(core.scheduler, RolloutScheduler)):
        return
    if _is_plain(runner := executor.driver_worker.model_runner):
        core.scheduler.num_lookahead_tokens = LONGEST
        runner.sample_tokens = _Strides(runner, core.scheduler, undisturbed).sample_tokens


def _is_plain(runner: Any) -> bool:
    """Whether a step's only inputs are a token, its position and the cached keys and values."""
    return (
        isinstance(runner, CPUModelRunner)
        and not (runner.speculative_config or runner.supports_mm_inputs or runner.uses_mrope)
        and all(
            type(group.get_metadata_builder()) is CPUAttentionMetadataBuilder
            for groups in runner.attn_groups
            for group in groups
        )
    )


class _Strides:
    def __init__(self, runner: Any, scheduler: Any, undisturbed: Callable[[], bool]) -> None:
        self._runner, self._scheduler, self._undisturbed = runner, scheduler, undisturbed
        self._sample_once = runner.sample_tokens

    def sample_tokens(self, grammar: Any) -> Any:
        """A stride's last tokens are returned as the step's, so it is vLLM that ends a request."""
        scheduled = self._runner.execute_model_state.scheduler_output.num_scheduled_tokens
        output = self._sample_once(grammar)
        decoding = all(name.startswith(WHOLE) and count == 1 for name, count in scheduled.items())
        if decoding and all(output.sampled_token_ids):
            requests = [self._scheduler.requests[name] for name in output.req_ids]
            tokens = self._stride(requests, [token for (token,) in output.sampled_token_ids])
            self._record(requests, tokens)
            output.sampled_token_ids = tokens[:, -1:].tolist()
        return output

    def _stride(self, requests: list[Any], first: list[int]) -> Any:
        """By request and step, `first` and the tokens that follow it."""
        stops = set().union(*(each.sampling_params.all_stop_token_ids for each in requests))
        room = min(each.max_tokens - each.num_output_tokens - 1 for each in requests)
        steps, tokens = self._steps(requests, first), [first]
        for _ in range(min(room, LONGEST)):
            if not (stops.isdisjoint(tokens[-1]) and self._undisturbed()):
                break
            tokens.append(next(steps))
        return np.array(tokens).T

    def _steps(self, requests: list[Any], first: list[int]) -> Iterator[list[int]]:
        runner, batch, rows = self._runner, self._runner.input_batch, len(requests)
        positions = np.array([each.num_computed_tokens for each in requests], np.int64)
        lengths = positions.astype(np.int32) + 1
        placed, starts = torch.from_numpy(positions), torch.arange(rows + 1, dtype=torch.int32)
        builders, slots = [], dict[str, torch.Tensor]()
        for table, groups in zip(batch.block_table.block_tables, runner.attn_groups, strict=True):
            cache = CommonAttentionMetadata(
                query_start_loc=starts,
                query_start_loc_cpu=starts,
                seq_lens=torch.from_numpy(lengths),
                num_reqs=rows,
                num_actual_tokens=rows,
                max_query_len=1,
                max_seq_len=int(lengths.max()) + LONGEST,
                block_table_tensor=table.get_device_tensor(rows),
                slot_mapping=table.slot_mapping.gpu[:rows],
            )
            for group in groups:
                builders.append((group.get_metadata_builder(), cache, group.layer_names))
                slots |= dict.fromkeys(group.layer_names, cache.slot_mapping)
        outputs = [runner.requests[each.request_id].output_token_ids for each in requests]
        sampled = torch.tensor(first, dtype=torch.int32)
        while True:
            batch.refresh_metadata()  # Logits processors hear of every step.
            batch.block_table.compute_slot_mapping(rows, starts, placed)
            attention: dict[str, Any] = {}
            for builder, cache, layers in builders:
                attention |= dict.fromkeys(layers, builder.build(0, cache))
            with set_forward_context(attention, runner.vllm_config, rows, slot_mapping=slots):
                states = runner.model(input_ids=sampled, positions=placed)
            logits = runner.model.compute_logits(states)
            sampled = runner.sampler(logits, batch.sampling_metadata).sampled_token_ids.view(-1)
            positions += 1
            lengths += 1
            for output, token in zip(outputs, tokens := sampled.tolist(), strict=True):
                output.append(token)
            yield tokens

    def _record(self, requests: list[Any], tokens: Any) -> None:
        """The runner knows of the first tokens already, and the scheduler will hear of the last."""
        batch, steps = self._runner.input_batch, tokens.shape[1] - 1
        for row, request in enumerate(requests):
            start = batch.num_tokens_no_spec[row]
            batch.token_ids_cpu[row, start : start + steps] = tokens[row, 1:]
            batch.is_token_ids[row, start : start + steps] = True
            batch.num_tokens_no_spec[row] += steps
            request.append_output_token_ids(tokens[row, :-1].tolist())
            request.num_computed_tokens += steps
            self._scheduler.kv_cache_manager.cache_blocks(request, request.num_computed_tokens)
