"""How a model's layers run in training: which are recomputed, and which are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from trainers.tree_attention import TREE_ATTENTION

# Of a GPU's free memory. The rest is for the logits, the backward pass and fragments.
_SHARE_FOR_ACTIVATIONS = 0.7
# This fusion is chosen by length, so each range of lengths would compile anew.
_COMPILER: dict[str, Any] = {"triton.mix_order_reduction": False}


def layers_of(model: nn.Module) -> list[GradientCheckpointingLayer]:
    return [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]


def checkpoint_layers(model: PreTrainedModel) -> None:
    """Recompute each layer in the backward pass. Dropout stays off, as it is when sampling."""
    # Reentrant checkpointing would cut the gradient of keys and values that layers share.
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()
    for module in model.modules():
        module.training = isinstance(module, GradientCheckpointingLayer)


def compile_layers(model: PreTrainedModel) -> None:
    """Fuse the norms, rotations and casts around attention, where one compilation serves all.

    Layers of several shapes take minutes to compile. Experts, which have stacked weights, and
    recurrent layers, which have no tree attention, would compile again for each trace.
    """
    layers = layers_of(model.get_decoder())
    shapes = {tuple(weight.shape for weight in layer.parameters()) for layer in layers}
    alike = len(shapes) == 1 and all(len(shape) <= 2 for shape in shapes.pop())
    if alike and model.config.get_text_config()._attn_implementation == TREE_ATTENTION:
        for layer in layers:
            layer.forward = torch.compile(layer.forward, dynamic=True, options=_COMPILER)


def recompute_only_as_needed(model: PreTrainedModel) -> None:
    """Let as many checkpointed layers keep their activations as the GPU has room for.

    They are the last ones. The backward pass frees those first, so it recomputes the others with
    as much room as if none had been kept.
    """
    layers, room = layers_of(model.get_decoder()), _Room()
    for index, layer in enumerate(layers):
        layer._gradient_checkpointing_func = partial(room.run, len(layers) - index)


class _Room:
    def __init__(self) -> None:
        self._bytes_a_token = torch.inf  # In the layer that was last kept.

    def run(self, layers_left: int, layer: Callable[..., Any], hidden: Tensor, *rest: Any) -> Any:
        tokens, held = hidden.shape[-2], torch.cuda.memory_allocated()
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - held
        needed = layers_left * tokens * self._bytes_a_token
        # The last layer would be recomputed at once, so keeping it costs nothing.
        if layers_left > 1 and needed > _SHARE_FOR_ACTIVATIONS * free:
            return checkpoint(layer, hidden, *rest, use_reentrant=False)
        output = layer(hidden, *rest)
        if torch.is_grad_enabled():
            self._bytes_a_token = (torch.cuda.memory_allocated() - held) / tokens
        return output
