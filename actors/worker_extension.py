"""Methods that vLLM adds to each of its tensor-parallel workers, beside the real tensors."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.fused_moe import layer as experts
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.reload import layerwise
from vllm.v1.sample import rejection_sampler

from actors import cpu_kernels
from actors.engine_spec import INSPECTED, given_name
from confsft import cpu_build
from confsft.weights import adapter_config

cpu_build.keep_unpacked_weights(utils)
cpu_build.keep_experts_off_triton(experts)
cpu_build.mend_speculation(rejection_sampler)
if cpu_build.installed():
    cpu_kernels.install()

_CHUNK = 2**22
_LOADED_DIRECTLY = ("OAIAttention", "GptOssRoutedExperts")


def checksum(tensor: torch.Tensor) -> int:
    """The sum of the squares of a tensor's 16-bit words.

    It notices a change in the last bit, and ignores what vLLM does to a checkpoint's layout: it
    adds up over shards, and is the same after a transpose or padding with zeros.
    """
    words = tensor.detach().contiguous().flatten().view(torch.int16)
    return sum(int(chunk.int().square_().sum()) for chunk in words.split(_CHUNK))


class WorkerExtension:
    model_runner: Any
    model_config: Any
    vllm_config: Any
    reload_weights: Callable[..., None]
    device: torch.device

    def reload_folder(self, folder: str) -> None:
        model = self.model_runner.get_model()
        if direct := [m for m in model.modules() if type(m).__name__ in _LOADED_DIRECTLY]:
            self._reload_with_real_tensors(folder, model, direct)
        else:
            self.reload_weights(weights_path=folder)
        cpu_build.repack(model, utils)

    def _reload_with_real_tensors(
        self, folder: str, model: Any, direct: list[torch.nn.Module]
    ) -> None:
        """vLLM reloads into placeholders that record what is loaded through them.

        gpt-oss's loader copies into its sinks and experts directly, which would change nothing.
        """
        self.model_config.model = folder
        tensors = get_model_loader(self.vllm_config.load_config).get_all_weights(
            self.model_config, model
        )
        with set_current_vllm_config(self.vllm_config), torch.no_grad():
            layerwise.initialize_layerwise_reload(model)
            for layer in direct:
                layerwise.materialize_layer(layer, layerwise.get_layerwise_info(layer))
            model.load_weights(tensors)
            for layer in direct:
                layerwise._layerwise_process(layer, layerwise.get_layerwise_info(layer))
            layerwise.finalize_layerwise_reload(model, self.model_config)

    def parameter_checksums(self) -> dict[str, list[int]]:
        """For each parameter, a checksum of each of the projections that are fused in it."""
        return {
            name: [checksum(part.to(self.model_config.dtype)) for part in parts]
            for name, parts in _parts(self.model_runner.get_model())
        }

    def adapter_checksums(self) -> dict[str, list[int]]:
        return {
            f"{name}.{side}": [checksum(matrix) for matrix in getattr(module, side)]
            for name, module in self.model_runner.get_model().named_modules()
            for side in ("lora_a_stacked", "lora_b_stacked")
            if hasattr(module, side)
        }

    def file_checksums(self, folder: str, adapter: bool) -> dict[str, int]:
        """What the tensors in `folder` come to in the engine's precision."""
        scale = 1.0
        if adapter:
            config = adapter_config(Path(folder))
            scale = config["lora_alpha"] / config["r"] ** (0.5 if config.get("use_rslora") else 1)
        found = {}
        for path in Path(folder).glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118 (it is no mapping)
                    tensor = file.get_tensor(name)
                    if tensor.is_floating_point():
                        tensor = tensor.to(self.device, self.model_config.dtype)
                        found[name] = checksum(tensor * scale if ".lora_B." in name else tensor)
        return found

    def begin_inspecting(self) -> None:
        """vLLM returns no hidden state with a generation, so take it where it becomes logits."""
        model = self.model_runner.get_model()
        compute_logits = model.compute_logits
        self._inspections: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

        def inspecting(states: torch.Tensor) -> Any:
            logits = compute_logits(states)
            for row, request in enumerate(self.model_runner.input_batch.req_ids):
                if request.startswith(INSPECTED) and logits is not None:
                    entropy = torch.special.entr(logits[row].float().softmax(-1)).sum()
                    # A prefill in chunks comes here once for each, and the last one counts.
                    self._inspections[given_name(request)] = entropy, states[row].clone()
            return logits

        model.compute_logits = inspecting

    def take_inspection(self, name: str) -> tuple[float, list[float]] | None:
        if (found := self._inspections.pop(name, None)) is None:
            return None  # Another tensor-parallel worker has the logits.
        return float(found[0]), found[1].tolist()


def _parts(model: torch.nn.Module) -> Iterator[tuple[str, list[torch.Tensor]]]:
    for module_name, module in model.named_modules():
        sizes = getattr(module, "output_partition_sizes", None)
        for name, parameter in module.named_parameters(module_name, recurse=False):
            if parameter.is_floating_point() and parameter.ndim and not parameter.is_meta:
                fused = sizes and sum(sizes) == len(parameter)
                yield name, list(parameter.split(sizes)) if fused else [parameter]
