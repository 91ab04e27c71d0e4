"""The logits processor that `benchmarks.forcing` sets up. Only engines import it."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from vllm.v1.sample.logits_processor import LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

# Forced tokens by their place, the output so far, and whether it is a probe.
_Request = tuple[dict[int, int], list[int], bool]


class Forcer(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        script = Path(vllm_config.additional_config["script"])
        self._script, self._log = json.loads(script.read_bytes()), script.with_suffix(".log")
        self._stepped = time.time()
        self._banned = torch.tensor([self._script["eos"], self._script["wait"]], device=device)
        self._requests: dict[int, _Request] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        process_dict_updates(self._requests, batch_update, self._request)

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        logits.index_fill_(1, self._banned, -torch.inf)
        for row, (forced, output, _) in self._requests.items():
            if (token := forced.get(len(output))) is not None:
                logits[row, token] = 1e4
        before, self._stepped = self._stepped, time.time()
        if any(probes for *_, probes in self._requests.values()):
            with self._log.open("a") as log:
                print(self._stepped, self._stepped - before, file=log)
        return logits

    def _request(self, parameters: Any, prompt: list[int], output: list[int]) -> _Request:
        script = self._script
        if parameters.temperature == 0:
            reply = dict(script["replies"]).get(prompt[-1], ())
            return dict(enumerate(reply)), output, bool(reply)
        for shape in script["shapes"]:
            if prompt[: len(shape["prompt"])] == shape["prompt"]:
                written = len(prompt) - len(shape["prompt"])  # By a request that was paused.
                forced = {shape["length"] - 1: script["eos"]}
                for point in shape["points"]:
                    forced |= {point: script["wait"], point + 1: script["comma"]}
                return {place - written: token for place, token in forced.items()}, output, False
        return {}, output, False
