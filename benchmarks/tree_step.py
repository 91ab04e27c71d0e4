"""The time and memory of a training pass over a tree, against one over its trunk alone.

    python -m benchmarks.tree_step
    python -m benchmarks.tree_step --device cuda

Needs only torch and transformers. A CPU runs a small model in fp32. A GPU runs Qwen3-4B's shape in
bf16, and also times whole updates, as a tree and as separate examples.
"""

import argparse
import ctypes
import gc
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate

import torch
from torch.profiler import profile

from benchmarks.measure import Measure, interleaved, ratios
from benchmarks.tree_work import QWEN3_4B, Shape, counted_flops, random_model, random_tree
from confsft.records import Tree
from trainers.layers import compile_layers, recompute_only_as_needed
from trainers.objective import label_loss
from trainers.tree_batch import TreeBatch, laid_out_length, separate

# isort: split
# After `trainers`, which mends the imports of the CPU build.
from transformers import Adafactor, PreTrainedModel

# Each of its matrix products is about a 64th of that in a layer of Qwen3-4B.
SMALL = Shape(1, 320, 1216, 2, 2, 32, 4096)
LENGTHS = {"8K": 8192, "16K": 16_384}
WINDOW = 128
REPEATS, CPU_REPEATS = 3, {"8K": 7, "16K": 3}
H100_FLOPS = 989e12  # Dense bf16, by NVIDIA's data sheet.
_HEAP_BYTES = 2**32


def measures(device: torch.device) -> list[Measure]:
    gpu = device.type == "cuda"
    dense = QWEN3_4B if gpu else SMALL
    windowed = replace(dense, window=WINDOW, layers=max(2, dense.layers))
    found = []
    for shape in (dense, windowed):
        model = random_model(shape, device)
        if gpu:
            compile_layers(model)
        with nullcontext() if gpu else _reusing_memory():
            for label in LENGTHS:
                found += _against_the_trunk(model, shape, label)
        if gpu and shape is dense:
            recompute_only_as_needed(model)
            found += _whole_updates(model, shape)
        del model
        gc.collect()
    return found


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Have malloc keep what is freed, as a GPU's allocator does.

    Otherwise both sides spend time in page faults, and not in proportion to their work.
    """
    libc = ctypes.CDLL(None)
    trim_threshold, map_threshold, most_mappings = -1, -3, -4
    libc.mallopt(trim_threshold, -1)
    libc.mallopt(most_mappings, 0)
    torch.ones(_HEAP_BYTES, dtype=torch.uint8)  # Or the heap would keep growing, a fault a page.
    try:
        yield
    finally:  # The values that glibc settles on by itself.
        libc.mallopt(trim_threshold, 2**26)
        libc.mallopt(map_threshold, 2**25)
        libc.mallopt(most_mappings, 2**16)


def _against_the_trunk(model: PreTrainedModel, shape: Shape, label: str) -> list[Measure]:
    """Every layer is checkpointed, so memory is what a pass needs, not what it is free to use."""
    tree = random_tree(shape, LENGTHS[label])
    trunk = separate(tree)[-1]
    ways = {"tree": partial(_passes, model, [tree]), "trunk": partial(_passes, model, [trunk])}
    peaks = {name: _peak_bytes(model, way) for name, way in ways.items()}  # This warms up too.
    # A CPU's times vary more, so its repeats go where the bound is tight.
    repeats = REPEATS if model.device.type == "cuda" else 2 if shape.window else CPU_REPEATS[label]
    seconds = interleaved({n: partial(_seconds, model, way) for n, way in ways.items()}, repeats)
    flops = counted_flops(shape, tree) / counted_flops(shape, trunk)
    times = [ratio / flops for ratio in ratios(seconds["tree"], seconds["trunk"])]
    name = f"Tree step at {label}{' with windows and sinks' if shape.window else ''}"
    return [
        Measure(
            f"{name}: time over FLOPs, to the trunk's", times, most=1.2 if shape.window else 1.05
        ),
        Measure(f"{name}: peak memory, to the trunk's", [peaks["tree"] / peaks["trunk"]], most=1.2),
    ]


def _whole_updates(model: PreTrainedModel, shape: Shape) -> list[Measure]:
    optimizer = Adafactor(model.parameters(), 1e-6, scale_parameter=False, relative_step=False)

    def update(trees: Sequence[Tree]) -> None:
        _passes(model, trees)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    found = []
    for label, length in LENGTHS.items():
        tree = random_tree(shape, length)
        ways = {"tree": partial(update, [tree])}
        if length == max(LENGTHS.values()):
            ways["separate"] = partial(update, separate(tree))
        ways["tree"]()
        peak = _peak_bytes(model, ways["tree"])
        seconds = interleaved({n: partial(_seconds, model, w) for n, w in ways.items()}, REPEATS)
        rates = [1 / elapsed for elapsed in seconds["tree"]]
        share = counted_flops(shape, tree) / H100_FLOPS
        name = f"Update at {label}"
        found += [
            Measure(f"{name}: tokens a second", [laid_out_length(tree) * rate for rate in rates]),
            Measure(f"{name}: share of an H100's peak FLOPs", [share * rate for rate in rates]),
            Measure(f"{name}: peak GiB", [peak / 2**30]),
        ]
        if "separate" in ways:
            speeds = ratios(seconds["separate"], seconds["tree"])
            found.append(Measure(f"{name}: speed, to separate examples", speeds))
    return found


def _passes(model: PreTrainedModel, trees: Sequence[Tree]) -> None:
    gpu = model.device.type == "cuda"
    for tree in trees:
        with torch.autocast(model.device.type, torch.bfloat16, gpu, cache_enabled=False):
            loss = label_loss(model, TreeBatch(tree, model.device))
        loss.backward()


def _seconds(model: PreTrainedModel, work: Callable[[], None]) -> float:
    wait = torch.get_device_module(model.device).synchronize
    model.zero_grad()
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def _peak_bytes(model: PreTrainedModel, work: Callable[[], None]) -> int:
    """The most that tensors hold at once, with the weights."""
    model.zero_grad()
    if model.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated()
    with profile(profile_memory=True) as run:
        work()
    events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return int(model.get_memory_footprint() + max(accumulate(changes)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    found = measures(torch.device(parser.parse_args().device))
    print(json.dumps([measure.row() for measure in found], indent=2))


if __name__ == "__main__":
    main()
