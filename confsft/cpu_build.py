"""Every workaround for the CPU builds of torch, vLLM and DeepSpeed, each with its reason."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

NICENESS = 15  # Of Ray's workers.


@cache
def installed() -> bool:
    return version("torch").endswith("+cpu")


def default_precision() -> Literal["float32", "bfloat16"]:
    # Most CPUs emulate bf16, slowly.
    return "float32" if installed() else "bfloat16"


def mend_imports() -> None:
    """Call before importing transformers' models, peft or vLLM."""
    if not installed():
        return
    # vLLM depends on torchvision, torchaudio and torchcodec. PyPI's builds of them need CUDA
    # torch, and their failure takes transformers down too. Text models use none of their
    # operators, but Qwen3.5's processor needs torchvision's Python code.
    for name in ("torchaudio", "torchcodec"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    registrations = "torchvision._meta_registrations"
    sys.modules.setdefault(registrations, ModuleType(registrations))


def mend_children() -> None:
    """Call before vLLM starts processes, which import it before any code of ours runs."""
    if not installed():
        return
    package = Path(__file__).parent
    paths = (package / "cpu_site", package.parent, os.environ.get("PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))


def mend_deepspeed(deepspeed: Any) -> None:
    """Call before DeepSpeed joins the process group."""
    if not installed():
        return
    # DeepSpeed would spend most of a minute compiling a shared-memory all-reduce. Gloo will do.
    deepspeed.ops.__compatible_ops__ = {}


def environment(threads: int, gives_way: bool = False) -> dict[str, str]:
    """Variables for an engine's or a rank's process. One that `gives_way` uses only spare cores."""
    if not installed():
        return {}
    return {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        # Waking a thread costs more than a small step, but a shared core must soon be given up.
        "GOMP_SPINCOUNT": "300000" if gives_way else "2000",
        # Everything waits for an engine to start. Once it has, its thread is as nice as the rest.
        "RAY_worker_niceness": "0" if gives_way else str(NICENESS),
        # vLLM would spend longer compiling its sampler than a small run spends sampling.
        "TORCHDYNAMO_DISABLE": "1",
        # Otherwise vLLM starts one more process, and binds it to all cores but one.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }


def engine_arguments(config: Mapping[str, Any], context: int) -> dict[str, Any]:
    if not installed():
        return {}
    text = config.get("text_config", config)
    heads = text.get("num_key_value_heads") or text["num_attention_heads"]
    width = text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
    trace_bytes = context * text["num_hidden_layers"] * heads * width * 2 * 4
    recurrent = "linear_attention" in text.get("layer_types", ()) or "mamba_num_heads" in text
    return {
        "enforce_eager": True,
        "enable_sleep_mode": False,  # vLLM refuses it on CPU, where sleep frees nothing.
        # A seeded request whose prefill is chunked kills the engine.
        "enable_chunked_prefill": False,
        # Recurrent layers can be cached only with chunked prefill.
        "enable_prefix_caching": not recurrent,
        "max_num_batched_tokens": max(context, 4096),
        # A probe prefills again from the last whole block, and the default is 128 tokens.
        "block_size": 32,
        # The default takes nearly all of the machine's memory.
        "kv_cache_memory_bytes": max(2 * trace_bytes, min(128 * trace_bytes, 2**30), 2**27),
    }


def keep_unpacked_weights(utils: Any) -> None:
    """Call with vLLM's `layers.utils` in its worker, before it loads a model."""
    if not installed():
        return
    # vLLM computes with a packed copy of each matrix, and drops the one that checksums can read.
    pack = utils.dispatch_cpu_unquantized_gemm

    def dispatch(layer: Any, remove_weight: bool) -> None:
        pack(layer, remove_weight and layer.weight.ndim != 2)

    utils.dispatch_cpu_unquantized_gemm = dispatch


def keep_experts_off_triton(layer: Any) -> None:
    """Call with vLLM's `fused_moe.layer` in its worker, before it loads a model."""
    if not installed():
        return
    # With any adapter, even one of attention alone, vLLM gives experts a kernel that CPUs lack.
    config = layer.FusedMoEConfig
    layer.FusedMoEConfig = lambda **fields: config(**fields | {"is_lora_enabled": False})


def mend_speculation(rejection_sampler: Any) -> None:
    """Call with vLLM's `sample.rejection_sampler` in its worker."""
    if not installed():
        return

    # vLLM's own writes to a copy, so drafts would be judged by an uninitialised sampler.
    def expand(x: Any, ends: Any, _: int, replace_from: int = 0, replace_to: int = 0) -> Any:
        counts = ends.diff(prepend=ends.new_zeros(1))
        return x.masked_fill(x == replace_from, replace_to).repeat_interleave(counts)

    rejection_sampler.expand_batch_to_tokens = expand


def repack(model: Any, utils: Any) -> None:
    """Call with vLLM's model and its `layers.utils` after a reload."""
    if not installed():
        return
    # A reload leaves the packed copies of experts, and of a tied output layer, as they were.
    for layer in model.modules():
        if hasattr(layer, "w13_weight"):
            layer.quant_method.moe_kernel.fused_experts.process_weights_after_loading(layer)
        elif hasattr(layer, "cpu_linear") and layer.weight.ndim == 2:
            utils.dispatch_cpu_unquantized_gemm(layer, remove_weight=False)
