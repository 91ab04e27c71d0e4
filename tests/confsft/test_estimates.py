import pytest

from confsft.estimates import Shape
from confsft.trainer_settings import Lora, TrainerSettings

QWEN3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
}


@pytest.mark.parametrize(
    ("layers", "tokens", "settings", "measured_gib"),
    [
        (36, 16_384, {"traces_per_step": 2}, 40.1),
        (36, 16_384, {"lora": Lora()}, 13.9),
        (12, 8192, {"gradient_checkpointing": False}, 31.6),
        (12, 8192, {"zero_stage": 1}, 35.8),
        (12, 8192, {"zero_stage": 1, "optimizer": "adamw"}, 36.0),
        (12, 8192, {"zero_stage": 2}, 35.8),
        (12, 8192, {"zero_stage": 2, "optimizer": "adamw"}, 35.8),
        (12, 8192, {"zero_stage": 3}, 29.4),
        (12, 8192, {"zero_stage": 3, "optimizer": "adamw"}, 28.6),
    ],
)
def test_a_ranks_memory_is_near_the_peak_on_an_h100(layers, tokens, settings, measured_gib):
    """One rank's steps on trees of 32 points. With checkpointing, every layer was recomputed."""
    shape = Shape.of(QWEN3_4B | {"num_hidden_layers": layers})
    estimate = shape.rank_bytes(TrainerSettings(**settings), tokens, "bfloat16")
    assert estimate / 2**30 == pytest.approx(measured_gib, rel=0.15)
