"""Random models and trees of stated shapes, and the FLOPs that a pass over a tree needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from confsft.records import Tail, Tree
from trainers.layers import checkpoint_layers
from trainers.tree_attention import TREE_ATTENTION

# isort: split
# After `trainers`, which mends the imports of the CPU build.
from transformers import PreTrainedModel, Qwen3Config, Qwen3ForCausalLM

POINTS, TAIL_TOKENS, LABEL_TOKENS = 32, 30, 3


@dataclass(frozen=True, slots=True)
class Shape:
    """A Qwen3. With `window`, every head has a sink and every other layer slides, as in gpt-oss."""

    layers: int
    hidden: int
    intermediate: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    window: int | None = None

    @property
    def windows(self) -> list[int | None]:
        return [None if layer % 2 else self.window for layer in range(self.layers)]


QWEN3_4B = Shape(36, 2560, 9728, 32, 8, 128, 151_936)


def random_model(shape: Shape, device: torch.device) -> PreTrainedModel:
    """In fp32, with tree attention and every layer checkpointed."""
    torch.manual_seed(0)
    config = Qwen3Config(
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden,
        intermediate_size=shape.intermediate,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        head_dim=shape.head_size,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=True,
    )
    with device:
        model = Qwen3ForCausalLM(config)
        if shape.window:
            for layer, window in zip(model.model.layers, shape.windows, strict=True):
                layer.self_attn.sliding_window = window
                layer.self_attn.sinks = nn.Parameter(torch.randn(shape.heads))
                layer.self_attn.register_forward_pre_hook(_pass_sinks, with_kwargs=True)
    model.set_attn_implementation(TREE_ATTENTION)
    checkpoint_layers(model)
    return model


def _pass_sinks(attention: nn.Module, args: Any, options: dict[str, Any]) -> Any:
    return args, options | {"s_aux": attention.sinks}


def random_tree(shape: Shape, length: int) -> Tree:
    """Evenly spaced points, the last at the end of the trace."""
    random = np.random.default_rng(0)
    tokens = random.integers(shape.vocabulary, size=(POINTS, TAIL_TOKENS)).tolist()
    tails = tuple(
        Tail(length * point // POINTS, tuple(tail), LABEL_TOKENS)
        for point, tail in enumerate(tokens, start=1)
    )
    return Tree(random.integers(shape.vocabulary, size=length, dtype=np.int32), tails)


def counted_flops(shape: Shape, tree: Tree) -> float:
    """Matrix products, forward and backward. No padding, masked key or recomputation counts."""
    trunk = np.arange(max(tail.start for tail in tree.tails))
    tails = [tail.start + np.arange(len(tail.tokens) - 1) for tail in tree.tails]
    ancestors = np.concatenate([trunk, *tails]) + 1  # Of each token, with itself.
    visible = sum(int(ancestors.clip(max=window).sum()) for window in shape.windows)
    projected = 2 * (shape.heads + shape.key_heads) * shape.head_size + 3 * shape.intermediate
    products = (
        len(ancestors) * shape.layers * shape.hidden * projected
        + visible * 2 * shape.heads * shape.head_size
        + sum(tail.labelled for tail in tree.tails) * shape.hidden * shape.vocabulary
    )
    return 6.0 * products
