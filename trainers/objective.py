"""The loss of a tree batch, with logits only where there is a label."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from confsft.errors import UserError
from trainers.tree_attention import TREE_ATTENTION, Masks
from trainers.tree_batch import TreeBatch

CHUNK_LOGITS = 2**27
_SHARDED_CHUNKS = 16  # Under ZeRO-3, every rank must call the output layer equally often.


def label_logits(model: PreTrainedModel, batch: TreeBatch) -> Tensor:
    """The fp32 logits that predict `batch.labels`. Only tree attention can serve several tails."""
    tree = {}
    if model.config.get_text_config()._attn_implementation == TREE_ATTENTION:
        tree = {"position_ids": batch.positions[None], "tree_masks": Masks(batch)}
    elif batch.trunk_length < len(batch.tokens):
        raise NotImplementedError("its attention function cannot be replaced")
    logits: Tensor = model(
        input_ids=batch.tokens[None], logits_to_keep=batch.label_rows, use_cache=False, **tree
    ).logits
    return logits[0].float()


def label_loss(model: PreTrainedModel, batch: TreeBatch) -> Tensor:
    """Cross-entropy, summed over every label token of every example."""
    return functional.cross_entropy(label_logits(model, batch), batch.labels, reduction="sum")


def token_logprobs(model: PreTrainedModel, batch: TreeBatch, temperature: float = 1) -> Tensor:
    """Those of `batch.labels`, a chunk at a time: a whole trace's logits would take 10 GB."""
    head, states = model.get_output_embeddings(), []
    cap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)

    def keep_states(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        states.append(inputs[0][0])
        return inputs[0][:, -1:]

    def logits(rows: Tensor) -> Tensor:
        raw: Tensor = head(rows).float()
        return cap * torch.tanh(raw / cap) if cap else raw

    def logprobs(rows: Tensor, labels: Tensor) -> Tensor:
        return -functional.cross_entropy(logits(rows) / temperature, labels, reduction="none")

    with head.register_forward_pre_hook(keep_states):
        own = label_logits(model, batch).detach()
    with torch.no_grad():
        if (logits(states[0][-1:]) - own).norm() > 0.02 * own.norm():
            raise UserError(
                "This model changes its logits after its output layer, which on-policy-sft and "
                "length-penalty do not follow. Choose another objective."
            )
    count = math.ceil(len(batch.labels) * own.shape[1] / CHUNK_LOGITS)
    count = _SHARDED_CHUNKS if hasattr(head.weight, "ds_id") else count
    chunks = zip(states[0].tensor_split(count), batch.labels.tensor_split(count), strict=True)
    return torch.cat([checkpoint(logprobs, *chunk, use_reentrant=False) for chunk in chunks])
