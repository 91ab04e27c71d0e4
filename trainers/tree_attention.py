"""Attention over a tree batch, from stock fused kernels, as a transformers attention function."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import cuda
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from trainers.tree_batch import TreeBatch
from trainers.tree_plan import Call, Plan, full_plan, window_plan

TREE_ATTENTION = "tree"

# Fastest first. The math kernel needs quadratic memory, so falling back to it must raise.
_KERNELS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
_ALIGNMENT = 8  # CUDA's kernels want head sizes in multiples of this.


class Masks:
    """A batch's plans, made once for each kind of layer and shared by all layers of that kind."""

    def __init__(self, batch: TreeBatch) -> None:
        self._batch = batch
        self._plans: dict[tuple[int | None, bool, torch.dtype], Plan] = {}

    def plan(self, window: int | None, sink: bool, dtype: torch.dtype) -> Plan:
        batch, kind = self._batch, (window, sink, dtype)
        if kind not in self._plans:
            if window and window < batch.longest_example:
                self._plans[kind] = window_plan(batch, window, sink, dtype)
            else:
                self._plans[kind] = full_plan(batch, sink, dtype)
        return self._plans[kind]


# Its plan differs for every tree.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_masks: Masks | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    s_aux: Tensor | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Take [1, heads, tokens, size] and return [1, tokens, heads, size]. `s_aux` holds sinks."""
    if tree_masks is None or attention_mask is not None:
        raise NotImplementedError("its layers do not let the attention function choose the mask")
    if softcap is not None:
        raise NotImplementedError("it caps attention scores, which no fused kernel here does")
    if value.shape[-1] != query.shape[-1]:
        raise NotImplementedError("its values and queries differ in size")

    size, device = query.shape[-1], query.device.type
    scale = size**-0.5 if scaling is None else scaling
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else query.dtype
    query, key, value = (
        states.squeeze(0).transpose(0, 1).to(dtype) for states in (query, key, value)
    )
    if s_aux is not None:
        query, key, value = _add_sink(query, key, value, s_aux / scale)
    plan = tree_masks.plan(sliding_window, s_aux is not None, dtype)
    key, value = key.index_select(0, plan.keys), value.index_select(0, plan.keys)
    queries = query.split([call.tokens for call in plan.calls])
    with sdpa_kernel(_KERNELS, set_priority=True):
        outputs = [
            _attend(own, key[call.keys], value[call.keys], call, scale)
            for own, call in zip(queries, plan.calls, strict=True)
        ]
    # Never a view: compiled code after this would be specialised to what lies under it.
    return torch.cat([output[None, ..., :size] for output in outputs], dim=1), None


def _add_sink(query: Tensor, key: Tensor, value: Tensor, sinks: Tensor) -> tuple[Tensor, ...]:
    """Put a key with no value first, which scores `sinks[head]` against every query.

    Fused kernels take no sinks and give no gradient to a mask, so the score goes in a new channel.
    """
    size = query.shape[-1]
    query = functional.pad(query, (0, _ALIGNMENT))
    key, value = (functional.pad(states, (0, _ALIGNMENT, 0, 0, 1, 0)) for states in (key, value))
    query[:, :, size] = sinks
    key[0, :, size] = 1
    return query, key, value


def _attend(query: Tensor, key: Tensor, value: Tensor, call: Call, scale: float) -> Tensor:
    """Make one call, in [tokens, heads, size]."""
    mask, end = call.mask, call.skipped + call.tokens
    blocks, rows = (1, len(key)) if mask is None else (len(mask), mask.shape[2])
    query = functional.pad(query, (0, 0, 0, 0, call.skipped, blocks * rows - end))
    query, key, value = (s.unflatten(0, (blocks, -1)).transpose(1, 2) for s in (query, key, value))
    grouped = _kernel_takes_groups(query, key, value, mask)
    if not grouped:
        group = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    if not query.is_cuda:
        query = query.contiguous()  # The CPU's kernel is a tenth slower on strided heads.
    output = functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=grouped
    )
    return output.transpose(1, 2).flatten(0, 1)[call.skipped : end]


def _kernel_takes_groups(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """On CUDA, fp32 and the widest heads need the memory-efficient kernel, which does not."""
    if not query.is_cuda:  # Its backward pass gives each key head to one thread.
        return key.shape[0] * key.shape[1] % torch.get_num_threads() == 0
    call = cuda.SDPAParams(query, key, value, mask, 0.0, mask is None, True)
    return cuda.can_use_cudnn_attention(call) or cuda.can_use_flash_attention(call)


AttentionInterface.register(TREE_ATTENTION, tree_attention)
