"""Quicker forms, with the same results, of what vLLM's CPU build does at every step."""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p
from vllm.v1.worker.block_table import ComputeSlotMappingKernel

_TIES = 16  # Room for tokens that tie with the k-th, which vLLM keeps.
_VECTOR = 16  # The kernels take whole vectors of numbers.


def install() -> None:
    """Call in vLLM's worker, before it loads a model."""
    topk_topp_sampler.apply_top_k_top_p = truncated
    SiluAndMul.forward_cpu = gated
    RMSNorm.forward_cpu = normalised
    ComputeSlotMappingKernel.__call__ = _map_slots


def truncated(logits: Tensor, k: Tensor | None, p: Tensor | None) -> Any:
    """vLLM's top-k and top-p, on each row's best tokens. It would sort the whole vocabulary."""
    if k is None or p is None:
        return apply_top_k_top_p(logits, k, p)
    ks, size = k.numpy(), logits.shape[1]
    if (most := int(ks.max())) + _TIES < size:
        best, tokens = logits.topk(most + _TIES)
        scores = best.numpy()
        if (scores[:, most - 1] > scores[:, -1]).all():
            return logits.fill_(-torch.inf).scatter_(1, tokens, apply_top_k_top_p(best, k, p))
    elif (narrow := ks + _TIES < size).any():  # Greedy requests, such as probes, have no top-k.
        for rows in (narrow, ~narrow & ((ks < size) | (p.numpy() < 1))):
            if rows.any():
                logits[rows] = truncated(logits[rows], k[rows], p[rows])
        return logits
    return apply_top_k_top_p(logits, k, p)


def normalised(norm: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    """vLLM's fused kernels, which on CPU it leaves to a compiler that is off here."""
    whole = x.dtype == norm.weight.dtype and x.shape[-1] % _VECTOR == 0
    if norm.variance_size_override or not whole:
        return norm.forward_native(x, residual)
    x = x.contiguous()
    if residual is None:
        torch.ops._C.rms_norm.default(
            result := torch.empty_like(x), x, norm.weight, norm.variance_epsilon
        )
        return result
    torch.ops._C.fused_add_rms_norm.default(x, residual, norm.weight, norm.variance_epsilon)
    return x, residual


def gated(activation: Any, x: Tensor) -> Any:
    if x.shape[-1] % (2 * _VECTOR):
        return activation.forward_native(x)
    result = x.new_empty(*x.shape[:-1], x.shape[-1] // 2)
    torch.ops._C.silu_and_mul.default(result, x.contiguous())
    return result


def _map_slots(*arguments: Any) -> None:
    """vLLM's own kernel, without the dispatch meant for Triton, which takes longer than it does."""
    starts, positions, blocks, _, slots, block_size = arguments[4:10]
    torch.ops._C.compute_slot_mapping_kernel_impl(starts, positions, blocks, slots, block_size)
