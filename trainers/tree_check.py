"""The start-up check that a tree gives this very model the logits of its separate examples."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from confsft.records import Tail, Tree
from trainers.layers import layers_of
from trainers.objective import label_logits
from trainers.tree_attention import TREE_ATTENTION
from trainers.tree_batch import TreeBatch, separate

# Of the logits' spread. In fp32 a right tree is off by about 1e-6; in bf16 rounding alone would
# be as large as a lost window, so the check never runs in bf16.
TOLERANCE = 1e-3
_LABELS = 5


def why_no_tree(model: PreTrainedModel, device: torch.device) -> str | None:
    """Why the model must train on separate examples, or None if a tree serves it."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    if others := kinds - {"full_attention", "sliding_attention"}:
        return f"it has {' and '.join(sorted(others))} layers, which a tree cannot serve"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        return "its rotary embedding changes with the length of the whole sequence"
    try:
        error = tree_error(model, device)
    except NotImplementedError as reason:
        return str(reason)
    if error <= TOLERANCE:
        return None
    return f"its logits on a tree are off by {error:.1%} from a plain forward pass"


def tree_error(model: PreTrainedModel, device: torch.device) -> float:
    """The distance between tree and plain logits in the worst tail, over the logits' spread."""
    tree = _trial_tree(model.config.get_text_config())
    own_attention = model.config.get_text_config()._attn_implementation
    with torch.no_grad(), _in_float32(model, device):
        plain = torch.cat([label_logits(model, TreeBatch(one, device)) for one in separate(tree)])
        model.set_attn_implementation(TREE_ATTENTION)
        try:
            branched = label_logits(model, TreeBatch(tree, device))
        finally:
            model.set_attn_implementation(own_attention)
    errors = (branched - plain).square().mean(dim=1).sqrt() / plain.std(dim=1)
    # A near tie can send one token to another expert. A wrong mask moves most of a tail.
    return float(errors.view(-1, _LABELS).median(dim=1).values.max())


def _trial_tree(config: PreTrainedConfig) -> Tree:
    """Random tokens, with one tail near the start and two well beyond any window."""
    window = getattr(config, "sliding_window", None) or 0
    context = getattr(config, "max_position_embeddings", None) or 2 * window
    length = 48 + (window * 5 // 4 if window < context else 0)
    random = np.random.default_rng(0)
    tails = tuple(
        Tail(start, tuple(random.integers(config.vocab_size, size=_LABELS + 1).tolist()), _LABELS)
        for start in (8, length - 8, length)
    )
    return Tree(random.integers(config.vocab_size, size=length, dtype=np.int32), tails)


@contextmanager
def _in_float32(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Run the model on `device` in fp32, a layer at a time: the whole of it may not fit."""
    stored = {tensor: tensor.data for tensor in _tensors(model)}
    layers = layers_of(model)

    def widen(tensors: set[Tensor]) -> None:
        for tensor in tensors:
            tensor.data = tensor.to(device, torch.float32 if tensor.is_floating_point() else None)

    def put_back(tensors: set[Tensor]) -> None:
        for tensor in tensors:
            tensor.data = stored[tensor]

    with ExitStack() as stack:
        stack.callback(put_back, set(stored))
        widen(set(stored).difference(*map(_tensors, layers)))
        for layer in layers:
            stack.enter_context(layer.register_forward_pre_hook(lambda m, _: widen(_tensors(m))))
            stack.enter_context(layer.register_forward_hook(lambda m, *_: put_back(_tensors(m))))
        yield


def _tensors(module: nn.Module) -> set[Tensor]:
    return set(chain(module.parameters(), module.buffers()))
