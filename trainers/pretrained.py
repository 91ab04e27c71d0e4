"""Loading a Hugging Face folder for training, whole or under a LoRA adapter."""

import re
from pathlib import Path

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, Mxfp4Config, PreTrainedModel

from confsft.errors import UserError
from confsft.trainer_settings import Lora


def load_model(folder: Path, dtype: torch.dtype, *, frozen: bool) -> PreTrainedModel:
    """Load the checkpoint's own class on the CPU. Of a multimodal one, only text is trainable."""
    config = AutoConfig.from_pretrained(folder)
    options = {}
    if quantization := getattr(config, "quantization_config", None):
        method = quantization.get("quant_method")
        if method != "mxfp4":
            raise UserError(
                f"The model in {folder} is quantised with {method}, which cannot be trained. "
                "Name its unquantised checkpoint."
            )
        if not frozen:
            raise UserError(
                f"The model in {folder} is stored in MXFP4, which only an adapter can train. "
                "Set trainer.lora.rank=16."
            )
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # SDPA, the default, drops the cap.

    # The automatic class would unwrap some multimodal models, and rename their tensors.
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    model_class = next(filter(None, named), AutoModelForCausalLM)
    model, report = model_class.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"The checkpoint in {folder} lacks {len(missing)} tensors, such as {missing[0]}. "
            "Download or export it again."
        )
    model.requires_grad_(False)
    model.get_decoder().requires_grad_(not frozen)
    model.get_output_embeddings().requires_grad_(not frozen)
    return model


def add_adapter(model: PreTrainedModel, lora: Lora) -> PeftModel:
    """Adapt the text model's layers in place. The adapter is fp32 whatever the base is."""
    decoder = model.get_decoder()
    linear = {
        name.rpartition(".")[2]
        for name, module in decoder.named_modules()
        if isinstance(module, nn.Linear)
    }
    if unknown := sorted(set(lora.targets) - linear):
        raise UserError(
            f"The model has no linear layer named {', '.join(unknown)}. "
            f"Choose trainer.lora.targets from {', '.join(sorted(linear))}."
        )
    # Vision and audio towers use the same layer names.
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    pattern = rf"{re.escape(prefix)}.*\.({'|'.join(lora.targets)})"
    # Where one projection gives both keys and values, vLLM would adapt only the keys.
    doubled = [
        f"{name}.k_proj"
        for name, module in model.named_modules()
        if getattr(module, "use_alternative_attention", False)
    ]
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=pattern,
        exclude_modules=doubled or None,
        task_type="CAUSAL_LM",
    )
    return get_peft_model(model, config)
