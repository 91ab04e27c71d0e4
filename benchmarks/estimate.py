"""An estimate of the paper's Qwen3-4B round on H100s, from counted tokens and stated rates.

python -m benchmarks.estimate
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.tree_step import H100_FLOPS
from benchmarks.tree_work import POINTS, QWEN3_4B, TAIL_TOKENS, counted_flops, random_tree
from benchmarks.workload import LONG
from trainers.tree_batch import separate

TRAINING, VALIDATION = 696, 480
TRAINING_RATE = 0.36 * H100_FLOPS  # Measured: see docs/training.md.
PREFILL_RATE = 0.5 * H100_FLOPS
BANDWIDTH = 0.8 * 3.35e12  # Bytes a second. Decoding is bound by it.
WEIGHT_BYTES, CACHE_BYTES, TOKEN_BYTES = 8e9, 56e9, 147_456
SHORTEST_STEP = 0.005  # Seconds for a token, however small the batch.
PROBE_STEPS = 5  # Each reads its prefix.
DRAFTED, TOKENS_A_STEP = 4, 1.65  # With n-gram speculation: see benchmarks/speculation.py.
RESTART, SYNC = 90, 20  # Seconds, saving included.


@dataclass(frozen=True, slots=True)
class Work:
    """In seconds of one GPU, for the mean trace."""

    sampling: float
    probes: float
    prefill: float
    tree: float
    examples: float
    longest: float = LONG.cap * SHORTEST_STEP  # Of a trace that reaches the cap.


def mean_trace() -> Work:
    lengths = np.array(LONG.lengths(32), np.float64)
    cache_read = TOKEN_BYTES * (lengths**2).mean() / 2
    batch = CACHE_BYTES / (cache_read / lengths.mean())
    trees = [random_tree(QWEN3_4B, int(length)) for length in lengths]
    apart = [[counted_flops(QWEN3_4B, example) for example in separate(tree)] for tree in trees]
    tails = POINTS * TAIL_TOKENS * WEIGHT_BYTES / PREFILL_RATE  # Two FLOPs for each 2-byte weight.
    return Work(
        sampling=(cache_read + WEIGHT_BYTES * lengths.mean() / batch) / BANDWIDTH,
        probes=tails + POINTS * PROBE_STEPS * TOKEN_BYTES * lengths.mean() / 2 / BANDWIDTH,
        prefill=float(np.mean([each[-1] for each in apart])) / 3 / PREFILL_RATE,
        tree=float(np.mean([counted_flops(QWEN3_4B, tree) for tree in trees])) / TRAINING_RATE,
        examples=float(np.mean([sum(each) for each in apart])) / TRAINING_RATE,
    )


def speculating(work: Work) -> Work:
    """Fewer steps read the cache, and each computes its drafts too."""
    drafts = DRAFTED * float(np.mean(LONG.lengths(32))) * WEIGHT_BYTES / PREFILL_RATE
    sampling = (work.sampling + drafts) / TOKENS_A_STEP
    return replace(work, sampling=sampling, longest=work.longest / TOKENS_A_STEP)


def generation(work: Work, gpus: int, prefills: bool) -> float:
    traces = TRAINING + VALIDATION
    probes = (TRAINING + 2 * VALIDATION) * work.probes + prefills * traces * work.prefill
    return max(traces * work.sampling / gpus, work.longest) + probes / gpus


def ours(work: Work, gpus: int) -> tuple[float, str]:
    """The better of taking turns on every GPU, and giving some to the trainer."""
    training = TRAINING * work.tree
    plans = [(generation(work, gpus, False) + training / gpus, "taking turns")]
    for ranks in range(1, gpus):
        # The trainer starts once the first traces end, and its last step follows the last.
        trained = work.longest + math.ceil(TRAINING / ranks) * work.tree
        sampled = generation(work, gpus - ranks, False) + work.tree
        plans.append((max(trained, sampled), f"{ranks} rank(s) beside the engines"))
    seconds, plan = min(plans)
    return seconds + SYNC, plan


def main() -> None:
    plain = mean_trace()
    print("| H100s | Speculation | confsft, minutes | Peer, minutes | Ratio | Best placement |")
    print("|---|---|---|---|---|---|")
    for gpus in (1, 8, 64):
        for name, work in {"Off": plain, "On": speculating(plain)}.items():
            seconds, plan = ours(work, gpus)
            peer = generation(work, gpus, True) + TRAINING * work.examples / gpus + RESTART
            figures = f"{seconds / 60:.1f} | {peer / 60:.1f} | {peer / seconds:.1f}x"
            print(f"| {gpus} | {name} | {figures} | {plan} |")


if __name__ == "__main__":
    main()
