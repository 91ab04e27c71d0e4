"""One rank's model and optimizer: steps on trees, exports, and saved state."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from transformers import PreTrainedModel

from confsft.errors import UserError
from confsft.records import Precision, Tail, Tree
from confsft.trainer_settings import TrainerSettings
from trainers import zero
from trainers.export import Source
from trainers.layers import checkpoint_layers
from trainers.losses import Anchor, Labels, Loss
from trainers.offload import Offloaded
from trainers.pretrained import add_adapter, load_model
from trainers.saved_state import restore_state, save_state
from trainers.shares import balanced_shares
from trainers.tree_attention import TREE_ATTENTION
from trainers.tree_batch import TreeBatch, laid_out_length, separate
from trainers.tree_check import why_no_tree

# ZeRO communicates inside every pass, so a rank that is out of work runs this at zero weight.
_IDLE = Tree(np.zeros(8, dtype=np.int32), (Tail(8, (0, 0), 1),))


@dataclass(frozen=True, slots=True)
class Step:
    """One update, over all ranks."""

    loss: float
    gradient_norm: float  # Before clipping.
    examples: int
    tokens: int  # Run through the model.


_Pass = Callable[[PreTrainedModel, TreeBatch], Tensor]
Score = Callable[[Sequence[Tree], _Pass], list[Tensor]]


class _Autocast(nn.Module):
    """What the engine wraps. DeepSpeed sees only fp32, and its own bf16 mode rounds the masters."""

    def __init__(self, model: PreTrainedModel, precision: Precision) -> None:
        super().__init__()
        self.model = model
        self._bfloat16 = precision == "bfloat16"

    def forward(self, work: _Pass, batch: TreeBatch) -> Tensor:
        # The cache would hold a bf16 copy of the whole model, even under ZeRO-3.
        with torch.autocast(
            batch.tokens.device.type, torch.bfloat16, self._bfloat16, cache_enabled=False
        ):
            return work(self.model, batch)


class Learner:
    """One for each rank of an initialised process group. All ranks call each method together."""

    def __init__(
        self,
        model: Path,
        settings: TrainerSettings,
        precision: Precision,
        device: torch.device,
        seed: int,
        loss: Loss | None = None,
    ) -> None:
        self._folder, self._loss = model, loss or Labels()
        self._settings, self._precision, self._device = settings, precision, device
        self._rank, self._ranks = distributed.get_rank(), distributed.get_world_size()
        self._offloaded: Offloaded | None = None
        self._source = Source(model)
        lora = settings.lora
        dtype = getattr(torch, precision) if lora else torch.float32
        self._model = load_model(model, dtype, frozen=lora is not None)
        self._check_export()

        verdict = [why_no_tree(self._model, device) if self._rank == 0 else None]
        distributed.broadcast_object_list(verdict, device=device)
        self.separate_examples: str | None = verdict[0]
        if self.separate_examples is None:
            self._model.set_attn_implementation(TREE_ATTENTION)

        torch.manual_seed(seed)
        self._adapter = add_adapter(self._model, lora) if lora else None
        if settings.gradient_checkpointing:
            checkpoint_layers(self._model)
        self._engine = zero.start_engine(_Autocast(self._model, precision), settings, device)

    def _check_export(self) -> None:
        """Find out now, not after a round, whether the weights can be written back."""
        shapes = {p: p.to("meta") for p in self._model.parameters() if p.requires_grad}
        named = self._model.named_parameters(remove_duplicate=False)
        self._source.stored_as(self._model, {name: shapes[p] for name, p in named if p in shapes})

    def step(
        self, trees: Sequence[Tree], learning_rate: float, anchors: Sequence[Anchor] = ()
    ) -> Step:
        """Make one update. Every rank gets all of the step's trees, and takes its share.

        `anchors` are for that share, in the order that `score` gives.
        """
        self.onload()
        examples, size = sum(len(tree.tails) for tree in trees), sum(map(self._loss.size, trees))
        if self.separate_examples:
            trees = [example for tree in trees for example in separate(tree)]
        total = torch.zeros((), device=self._device)
        for tree, anchor in zip_longest(self._share(trees), anchors):
            work = partial(self._loss, advantage=tree.advantage, anchor=anchor)
            weight = 0.0 if tree is _IDLE else 1 / size
            loss = self._engine(work, TreeBatch(tree, self._device)) * weight
            self._engine.backward(loss * self._ranks)  # DeepSpeed averages over ranks.
            total += loss.detach()
        distributed.all_reduce(total)

        for group in self._engine.basic_optimizer.param_groups:
            group["lr"] = learning_rate
        self._engine.step()
        applied = self._engine.was_step_applied()
        norm = float(self._engine.get_global_grad_norm()) if applied else math.inf
        step = Step(float(total), norm, examples, sum(map(laid_out_length, trees)))
        if not (math.isfinite(step.loss) and math.isfinite(norm)):
            raise UserError(
                f"Training is no longer finite: the loss is {step.loss:.4g} and the gradient's "
                f"norm {norm:.4g}. Lower trainer.learning_rate, or, if this is the first step, "
                "check that the model's weights are intact."
            )
        return step

    def score(self, trees: Sequence[Tree], work: _Pass) -> list[Tensor]:
        """The result of a pass with no gradient, for each tree of this rank's share."""
        self.onload()
        return self._scores(self._engine, trees, work)

    @contextmanager
    def base_scores(self) -> Iterator[Score]:
        """Like `score`, under the weights that training began with."""
        if self._adapter:
            with self._adapter.disable_adapter():
                yield self.score
            return
        base = load_model(self._folder, getattr(torch, self._precision), frozen=True)
        try:
            yield partial(self._scores, _Autocast(base.to(self._device), self._precision))
        finally:
            base.to("meta")

    def _scores(self, model: nn.Module, trees: Sequence[Tree], work: _Pass) -> list[Tensor]:
        with torch.no_grad():
            return [model(work, TreeBatch(tree, self._device)).cpu() for tree in self._share(trees)]

    def _share(self, trees: Sequence[Tree]) -> list[Tree]:
        shares = balanced_shares(trees, self._ranks)
        own = shares[self._rank]
        return own + [_IDLE] * (max(map(len, shares)) - len(own))

    def export(self, folder: Path) -> None:
        """Have rank 0 write a Hugging Face folder, or with LoRA a peft adapter."""
        self.onload()
        weights = zero.trained_weights(self._adapter or self._model)
        if self._rank == 0:
            if self._adapter:
                self._adapter.save_pretrained(
                    folder, state_dict=weights, save_embedding_layers=False
                )
            else:
                stored = self._source.stored_as(self._model, weights)
                self._source.write(stored, folder, self._precision)
        distributed.barrier()

    def save(self, folder: Path) -> None:
        """Write this rank's part of the masters and optimizer state. No two ranks share a file."""
        self.onload()
        save_state(self._engine, self._settings, folder)

    def restore(self, folder: Path) -> None:
        """Continue exactly from a folder that holds what every rank saved."""
        self.onload()
        restore_state(self._engine, self._settings, folder)

    def offload(self) -> None:
        """Free the device. Any later call brings the state back first."""
        if self._offloaded is None:
            tensors = zero.held_tensors(self._engine)
            self._offloaded = Offloaded(t for t in tensors if t.device.type == self._device.type)

    def onload(self) -> None:
        if self._offloaded is not None:
            self._offloaded.onload()
            self._offloaded = None

    def close(self) -> None:
        """Free everything, so that another learner can start in this process."""
        zero.stop_engine(self._engine)
        del self._engine, self._model, self._adapter, self._offloaded
        gc.collect()
        torch.cuda.empty_cache()
