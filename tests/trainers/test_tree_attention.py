from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.profiler import profile

from confsft.records import Tail, Tree
from tests.trainers.examples import DEVICE, distance
from trainers import tree_attention as attention
from trainers.tree_attention import Masks, tree_attention
from trainers.tree_batch import TreeBatch
from trainers.tree_plan import TILINGS, Tiling

pytestmark = pytest.mark.usefixtures("one_thread")

CPU = torch.device("cpu")


def numbered_tree(length, shapes):
    """Every token has its own id, so that an id says which row holds it."""
    ids = iter(range(length, 10**6))
    tails = (Tail(start, tuple(next(ids) for _ in range(size)), 1) for start, size in shapes)
    return Tree(np.arange(length, dtype=np.int32), tuple(tails))


def attend_by_example(tree, batch, query, key, value, window, sinks):
    row = {token: index for index, token in enumerate(batch.tokens.tolist())}
    visible = torch.zeros(len(row), len(row), dtype=torch.bool)
    for tail in tree.tails:
        path = [row[token] for token in (*range(tail.start), *tail.tokens[:-1])]
        for end, index in enumerate(path, start=1):
            visible[index, path[:end][-(window or end) :]] = True
    key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
    scores = (0.3 * query @ key.mT).masked_fill(~visible.to(query.device), -torch.inf)
    total = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        total = total.logaddexp(sinks[:, None, None])
    return ((scores - total).exp() @ value).transpose(1, 2)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    shapes=st.lists(st.tuples(st.integers(0, 40), st.integers(2, 14)), min_size=1, max_size=6),
    window=st.none() | st.integers(1, 45),
    with_sinks=st.booleans(),
    key_heads=st.sampled_from([1, 2, 4]),
    block=st.sampled_from([3, 8, 256]),
    bucket=st.sampled_from([1, 8, 16]),
    grouped_kernel=st.booleans(),
)
def test_output_and_gradients_equal_attention_along_each_example(
    shapes, window, with_sinks, key_heads, block, bucket, grouped_kernel
):
    tree = numbered_tree(40, shapes)
    batch = TreeBatch(tree, DEVICE)
    random = torch.Generator(DEVICE).manual_seed(0)
    sizes = [(1, heads, len(batch.tokens), 8) for heads in (4, key_heads, key_heads)]
    inputs = [
        torch.randn(size, generator=random, device=DEVICE, requires_grad=True)
        for size in sizes + [(4,)] * with_sinks
    ]
    states, sinks = inputs[:3], inputs[3] if with_sinks else None
    options = {"scaling": 0.3, "sliding_window": window, "s_aux": sinks}
    grouped = grouped_kernel and DEVICE == CPU  # No CUDA kernel for fp32 takes groups.
    with (
        mock.patch.dict(TILINGS, {DEVICE.type: Tiling(block, block, bucket)}),
        mock.patch.object(attention, "_kernel_takes_groups", return_value=grouped),
    ):
        found, _ = tree_attention(None, *states, None, tree_masks=Masks(batch), **options)
    expected = attend_by_example(tree, batch, *states, window, sinks)
    torch.testing.assert_close(found, expected)
    upstream = torch.randn(found.shape, generator=random, device=DEVICE)
    gradients = [torch.autograd.grad(output, inputs, upstream) for output in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.parametrize(
    ("heads", "key_heads", "size", "window", "with_sinks"),
    [
        pytest.param(8, 2, 128, None, False, id="qwen3"),
        pytest.param(8, 1, 64, None, True, id="gpt-oss-full"),
        pytest.param(8, 1, 64, 128, True, id="gpt-oss-sliding"),
        pytest.param(4, 1, 512, None, False, id="gemma4-full"),
        pytest.param(4, 2, 256, 512, False, id="gemma4-sliding"),
    ],
)
def test_each_familys_real_heads_find_a_kernel_that_is_right(
    heads, key_heads, size, window, with_sinks, dtype
):
    length = 520 if DEVICE == CPU else 3000
    tree = numbered_tree(length, [(length * i // 10, 30) for i in range(11)])
    batch = TreeBatch(tree, DEVICE)
    torch.manual_seed(0)
    sizes = [(1, count, len(batch.tokens), size) for count in (heads, key_heads, key_heads)]
    inputs = [
        torch.randn(shape, device=DEVICE).to(dtype).float().requires_grad_()
        for shape in sizes + [(heads,)] * with_sinks
    ]
    states, sinks = inputs[:3], inputs[3] if with_sinks else None
    options = {"scaling": 0.3, "sliding_window": window, "s_aux": sinks}
    with torch.autocast(DEVICE.type, torch.bfloat16, dtype == torch.bfloat16):
        found, _ = tree_attention(None, *states, None, tree_masks=Masks(batch), **options)
    expected = attend_by_example(tree, batch, *states, window, sinks)
    upstream = torch.randn_like(found)
    both = [(out, *torch.autograd.grad(out, inputs, upstream)) for out in (found, expected)]
    bound = 1e-4 if dtype == torch.float32 else 0.03
    assert all(distance(*pair) < bound for pair in zip(*both, strict=True))


@pytest.mark.parametrize(("window", "with_sinks"), [(None, False), (None, True), (128, True)])
def test_memory_is_linear_in_the_length_of_the_trace(window, with_sinks):
    def allocated(length):
        batch = TreeBatch(numbered_tree(length, [(length * i // 32, 12) for i in range(33)]), CPU)
        states = [torch.randn(1, 1, len(batch.tokens), 8, requires_grad=True) for _ in range(3)]
        options = {"sliding_window": window, "s_aux": torch.ones(1) if with_sinks else None}
        with profile(profile_memory=True) as run:
            output, _ = tree_attention(None, *states, None, tree_masks=Masks(batch), **options)
            output.sum().backward()
        return sum(max(0, event.self_cpu_memory_usage) for event in run.events())

    assert allocated(8192) < 4.5 * allocated(2048)
