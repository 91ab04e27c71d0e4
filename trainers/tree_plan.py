"""The kernel calls that serve a tree batch in one kind of attention layer.

A layer gathers its keys once, in the plan's order, and each call takes a slice of them. With a
sink, the keys that it gathers from are the sink's and then the batch's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from trainers.tree_batch import TreeBatch


@dataclass(frozen=True, slots=True)
class Tiling:
    """Small blocks waste less work on masked keys, and large ones fill a kernel better."""

    block: int  # Tail tokens in one call.
    window_block: int  # Tokens that share a copy of their keys, under a window.
    bucket: int  # A call's queries and keys are padded to multiples of this.


TILINGS = {
    "cpu": Tiling(block=128, window_block=256, bucket=1),
    # cuDNN takes about 0.1 s to build a kernel for each new shape.
    "cuda": Tiling(block=512, window_block=256, bucket=256),
}


@dataclass(frozen=True, slots=True)
class Call:
    """Attention for the batch's next `tokens` tokens, after `skipped` rows of padding."""

    tokens: int
    keys: slice
    mask: Tensor | None = None  # Additive, [blocks, 1, rows, keys]. None is causal.
    skipped: int = 0


@dataclass(frozen=True, slots=True)
class Plan:
    keys: Tensor
    calls: list[Call]


def full_plan(batch: TreeBatch, sink: bool, dtype: torch.dtype) -> Plan:
    """One causal call for the trunk, and a masked one for each block of tails.

    The tails' keys go before the trunk's. All that a block sees then lies in one slice, and the
    blocks need no copies of the trunk.
    """
    tiling, length = TILINGS[batch.tokens.device.type], len(batch.tokens)
    trunk, tails = batch.trunk_length, length - batch.trunk_length
    # The sink is row -1, which comes before every tail's start.
    rows = torch.arange(-sink, length, device=batch.tokens.device).roll(tails)
    causal = slice(tails, tails + _round_up(sink + trunk, tiling.bucket))
    calls = [Call(trunk, causal, skipped=sink)]
    for span in _spans(trunk, length, tiling.block):
        near = batch.keys_near(span)
        first, stop = int(near[near >= trunk][0]) - trunk, tails + sink + int((near < trunk).sum())
        mask = _mask([batch.visible(span, rows[first:stop])], tiling.bucket, dtype)
        calls.append(Call(span.stop - span.start, slice(first, first + mask.shape[3]), mask))
    return Plan(_pad(rows + sink, max(call.keys.stop for call in calls)), calls)


def window_plan(batch: TreeBatch, window: int, sink: bool, dtype: torch.dtype) -> Plan:
    """One call for all of the trunk's blocks and one for the tails', each block with its keys."""
    tiling = TILINGS[batch.tokens.device.type]
    keys: list[Tensor] = []
    calls = []
    for begin, end in pairwise(sorted({0, batch.trunk_length, len(batch.tokens)})):
        spans = _spans(begin, end, tiling.window_block)
        blocks = [_window_block(batch, span, window, sink) for span in spans]
        mask = _mask([visible for _, visible in blocks], tiling.bucket, dtype)
        first = sum(map(len, keys))
        keys += [_pad(seen, mask.shape[3]) for seen, _ in blocks]
        calls.append(Call(end - begin, slice(first, sum(map(len, keys))), mask))
    return Plan(torch.cat(keys), calls)


def _window_block(batch: TreeBatch, span: slice, window: int, sink: bool) -> tuple[Tensor, Tensor]:
    """The keys that any token in `span` sees, and which token sees which."""
    near = batch.keys_near(span, window)
    visible = batch.visible(span, near, window)
    seen = visible.any(0).nonzero()[:, 0]
    before = (int(sink), 0)
    keys = functional.pad(near[seen] + sink, before)
    return keys, functional.pad(visible[:, seen], before, value=True)


def _spans(begin: int, end: int, size: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(begin, end, size), end])]


def _mask(blocks: Sequence[Tensor], bucket: int, dtype: torch.dtype) -> Tensor:
    """Stack blocks at one shape. A row of padding sees every key, for none would give NaN."""
    rows = len(blocks[0]) if len(blocks) > 1 else _round_up(len(blocks[0]), bucket)
    keys = _round_up(max(block.shape[1] for block in blocks), bucket)
    mask = blocks[0].new_zeros((len(blocks), 1, rows, keys), dtype=dtype)
    for own, visible in zip(mask[:, 0], blocks, strict=True):
        hidden = ~functional.pad(visible, (0, keys - visible.shape[1]))
        own[: len(visible)].masked_fill_(hidden, -torch.inf)
    return mask


def _pad(keys: Tensor, length: int) -> Tensor:
    """Go round again. One key, many times over, would make its gradient's additions queue."""
    return keys[torch.arange(length, device=keys.device) % len(keys)]


def _round_up(count: int, bucket: int) -> int:
    return count + -count % bucket
