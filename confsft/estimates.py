"""Rough needs of a run, from the model's configuration alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from confsft.records import Precision
from confsft.trainer_settings import TrainerSettings


@dataclass(frozen=True, slots=True)
class Shape:
    layers: int
    hidden: int
    intermediate: int  # Summed over the experts that one token uses.
    cached: int  # Key and value numbers for each token and layer.
    parameters: int

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        layers, hidden = config["num_hidden_layers"], config["hidden_size"]
        heads = config["num_attention_heads"]
        width = config.get("head_dim") or hidden // heads
        cached = 2 * (config.get("num_key_value_heads") or heads) * width
        experts = config.get("num_local_experts") or config.get("num_experts") or 1
        inner = config.get("moe_intermediate_size") or config.get("intermediate_size") or 4 * hidden
        layer = hidden * (2 * heads * width + cached + 3 * inner * experts)
        per_token = hidden * (1 if config.get("tie_word_embeddings", True) else 2)
        per_token += layers * (config.get("hidden_size_per_layer_input") or 0)
        used = inner * (config.get("num_experts_per_tok") or 1)
        return cls(layers, hidden, used, cached, layers * layer + per_token * config["vocab_size"])

    def model_bytes(self, precision: Precision) -> int:
        return self.parameters * _BYTES[precision]

    def trace_bytes(self, tokens: int, precision: Precision) -> int:
        """An engine's cache for one trace."""
        return tokens * self.layers * self.cached * _BYTES[precision]

    def rank_bytes(self, settings: TrainerSettings, tokens: int, precision: Precision) -> int:
        """What a rank needs. On a GPU it also uses free memory, to recompute fewer layers."""
        layer = 2 * _BYTES[precision] * tokens * (3 * self.intermediate + 6 * self.hidden)
        activations = layer * self.layers
        if settings.gradient_checkpointing:
            activations = layer + 4 * tokens * self.hidden * self.layers
        if settings.lora:
            return self.model_bytes(precision) + activations
        return int(4 * self.parameters * _copies(settings)) + activations

    def disk_bytes(self, settings: TrainerSettings, rounds: int, precision: Precision) -> int:
        """Every round's export, and the trainer's state of two rounds."""
        if settings.lora:
            adapter = (
                self.layers * len(settings.lora.targets) * 2 * settings.lora.rank * self.hidden
            )
            return 4 * adapter * (rounds + 6) + settings.lora.merge * self.model_bytes(precision)
        state = 4 * self.parameters * (1 + bool(settings.zero_stage) + _moments(settings))
        return rounds * self.model_bytes(precision) + min(rounds, 2) * state


_BYTES = {"float32": 4, "bfloat16": 2}


def _copies(settings: TrainerSettings) -> float:
    """Fp32 copies of the model on one rank."""
    stage, optimizer = settings.zero_stage, _moments(settings)
    if stage:
        # ZeRO steps on copies of its shard's weights and, below stage 3, of all their gradients
        # at once. Adafactor's temporaries add one more.
        optimizer += 1 + (stage < 3) + (settings.optimizer == "adafactor")
    parts = [optimizer, 1, 1]  # With gradients and weights. Each stage shards one more.
    return sum(parts[:stage]) / settings.ranks + sum(parts[stage:])


def _moments(settings: TrainerSettings) -> int:
    """Copies of the model in the optimizer. ZeRO flattens tensors, so Adafactor cannot factor."""
    return 2 if settings.optimizer == "adamw" else int(settings.zero_stage > 0)
