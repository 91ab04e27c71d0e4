"""The DeepSpeed engine: how it is set up at each ZeRO stage, and where it keeps its tensors."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

import deepspeed
import torch
from deepspeed import DeepSpeedEngine
from deepspeed.runtime.zero.parameter_offload import FWD_MODULE_STACK
from torch import Tensor, nn
from transformers import Adafactor, PreTrainedModel

from confsft import cpu_build
from confsft.trainer_settings import TrainerSettings
from trainers.layers import compile_layers, recompute_only_as_needed

# DeepSpeed's defaults are ten times these, which in fp32 is 2 GB a buffer.
_BUCKETS = {"reduce_bucket_size": 50_000_000, "allgather_bucket_size": 50_000_000}


def start_engine(
    module: nn.Module, settings: TrainerSettings, device: torch.device
) -> DeepSpeedEngine:
    """Wrap a module that is still on the CPU. Its trainable parameters are the fp32 masters."""
    cpu_build.mend_deepspeed(deepspeed)
    deepspeed.init_distributed(torch.distributed.get_backend())
    config = _config(settings)
    if settings.zero_stage == 3:
        # Shard tensor by tensor. The engine would first put the whole model on the device.
        deepspeed.zero.Init(module=module, config_dict_or_path=config, dtype=torch.float32)
    elif device.type == "cuda":
        # Stage 3 gathers weights in hooks, which must run uncompiled, and alike on every rank.
        model = next(part for part in module.modules() if isinstance(part, PreTrainedModel))
        compile_layers(model)
        recompute_only_as_needed(model)
    module.to(device)
    engine, *_ = deepspeed.initialize(
        model=module, optimizer=_optimizer(module, settings), config=config
    )
    if settings.zero_stage == 0 and torch.distributed.get_world_size() == 1:
        engine.enable_backward_allreduce = False  # It would copy every gradient there and back.
    return engine


def stop_engine(engine: DeepSpeedEngine) -> None:
    engine.destroy()
    FWD_MODULE_STACK.clear()  # ZeRO-3 leaves modules in this global, which hold every shard.


def _config(settings: TrainerSettings) -> dict[str, Any]:
    zero = settings.deepspeed.get("zero_optimization", {})
    return {
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        **settings.deepspeed,
        "zero_optimization": {**_BUCKETS, **zero, "stage": settings.zero_stage},
        "train_micro_batch_size_per_gpu": 1,
        # Steps differ in their number of passes, so `step()` itself ends the accumulation.
        "managed_gradient_accumulation": False,
        "gradient_clipping": settings.clip,
    }


def _optimizer(module: nn.Module, settings: TrainerSettings) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    rate = settings.learning_rate
    if settings.optimizer == "adamw":
        # The default on CUDA makes a temporary copy of every moment.
        return torch.optim.AdamW(parameters, lr=rate, weight_decay=0.0, fused=True)
    # torch's own Adafactor scales each step by the weights' RMS, some 50 times smaller.
    adafactor: torch.optim.Optimizer = Adafactor(
        parameters, lr=rate, scale_parameter=False, relative_step=False
    )
    return adafactor


def trained_weights(module: nn.Module) -> dict[str, Tensor]:
    """Whole fp32 copies on rank 0's CPU, with tied tensors under each name. Others get none."""
    copies = {}
    for parameter in module.parameters():
        if parameter.requires_grad:
            with deepspeed.zero.GatheredParameters(parameter):
                if torch.distributed.get_rank() == 0:
                    copies[parameter] = parameter.detach().to("cpu", copy=True)
    named = module.named_parameters(remove_duplicate=False)
    return {name: copies[parameter] for name, parameter in named if parameter in copies}


def held_tensors(engine: DeepSpeedEngine) -> Iterator[Tensor]:
    """Weights, shards, optimizer state and ZeRO's buffers."""
    shards = [getattr(parameter, "ds_tensor", None) for parameter in engine.module.parameters()]
    module = [*engine.module.parameters(), *engine.module.buffers()]
    yield from _tensors_in([module, shards, vars(engine.optimizer), engine.basic_optimizer.state])


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
        if value.is_leaf and value.grad is not None:
            yield value.grad
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
    elif isinstance(value, dict):
        yield from _tensors_in(list(value.values()))
    elif is_dataclass(value):
        yield from _tensors_in(vars(value))
