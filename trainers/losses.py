"""Each objective's loss on one tree. A step divides their sum by the sum of their sizes."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from transformers import PreTrainedModel

from confsft.records import Tree
from trainers.objective import label_loss, token_logprobs
from trainers.tree_batch import TreeBatch


@dataclass(frozen=True, slots=True)
class Anchor:
    """A completion's log-probabilities under the weights that sampled it, and under the base."""

    sampled: Tensor
    base: Tensor


class Loss(Protocol):
    def size(self, tree: Tree) -> int: ...

    def __call__(
        self, model: PreTrainedModel, batch: TreeBatch, advantage: float, anchor: Anchor | None
    ) -> Tensor: ...


class Labels:
    """Cross-entropy, summed over a label's tokens and averaged over examples."""

    def size(self, tree: Tree) -> int:
        return len(tree.tails)

    def __call__(
        self, model: PreTrainedModel, batch: TreeBatch, advantage: float, anchor: Anchor | None
    ) -> Tensor:
        return label_loss(model, batch)


class Imitation:
    """Cross-entropy, averaged over the tokens of a step's completions."""

    def size(self, tree: Tree) -> int:
        return sum(tail.labelled for tail in tree.tails)

    def __call__(
        self, model: PreTrainedModel, batch: TreeBatch, advantage: float, anchor: Anchor | None
    ) -> Tensor:
        return -token_logprobs(model, batch).sum()


@dataclass(frozen=True, slots=True)
class PolicyGradient:
    """Clipped, with a KL term, averaged over a completion's tokens and then over completions."""

    clip: float
    kl: float
    temperature: float

    def size(self, tree: Tree) -> int:
        return 1

    def logprobs(self, model: PreTrainedModel, batch: TreeBatch) -> Tensor:
        return token_logprobs(model, batch, self.temperature)

    def __call__(
        self, model: PreTrainedModel, batch: TreeBatch, advantage: float, anchor: Anchor | None
    ) -> Tensor:
        """With no anchor, the present weights are taken for both."""
        now = self.logprobs(model, batch)
        anchor = anchor or Anchor(now.detach(), now.detach())
        ratio = (now - anchor.sampled.to(now.device)).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        gain = torch.minimum(ratio * advantage, clipped * advantage)
        gap = anchor.base.to(now.device) - now
        return (self.kl * (gap.exp() - gap - 1) - gain).mean()
