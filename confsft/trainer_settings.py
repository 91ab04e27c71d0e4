"""The `trainer` section of a recipe."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from confsft.settings import Settings

# DeepSpeed keys that the trainer sets itself, and what to set in their place.
_RESERVED = {
    "bf16": "precision",
    "bfloat16": "precision",
    "fp16": "precision",
    "torch_autocast": "precision",
    "optimizer": "trainer.optimizer",
    "scheduler": "trainer.warmup",
    "gradient_clipping": "trainer.clip",
    "train_batch_size": "trainer.traces_per_step",
    "train_micro_batch_size_per_gpu": "trainer.traces_per_step",
    "gradient_accumulation_steps": "trainer.traces_per_step",
    "managed_gradient_accumulation": "trainer.traces_per_step",
}


class Lora(Settings):
    rank: PositiveInt = 16
    alpha: PositiveFloat = 32
    targets: tuple[str, ...] = Field(default=("q_proj", "k_proj", "v_proj", "o_proj"), min_length=1)
    merge: bool = False


class TrainerSettings(Settings):
    ranks: PositiveInt = 1
    traces_per_step: PositiveInt = 1
    examples_per_step: PositiveInt | None = None  # Shuffled single examples, in place of traces.
    learning_rate: PositiveFloat = 1e-6
    warmup: float = Field(default=0.03, ge=0, le=1)
    optimizer: Literal["adafactor", "adamw"] = "adafactor"
    clip: PositiveFloat = 1.0
    zero_stage: Literal[0, 1, 2, 3] = 0
    gradient_checkpointing: bool = True
    lora: Lora | None = None
    deepspeed: dict[str, Any] = Field(default_factory=dict)

    @field_validator("deepspeed")
    @classmethod
    def _leaves_reserved_keys(cls, config: dict[str, Any]) -> dict[str, Any]:
        for key, instead in _RESERVED.items():
            if key in config:
                raise ValueError(f"DeepSpeed's {key} cannot be passed through. Set {instead}.")
        zero = config.get("zero_optimization", {})
        if not isinstance(zero, dict) or "stage" in zero:
            raise ValueError(
                "zero_optimization is a mapping with no stage. Set trainer.zero_stage."
            )
        return config
