"""Every figure of docs/speed.md, from one run.

python -m benchmarks.bench [--gpu]
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import coordination, peer, stages
from benchmarks.measure import Measure, interleaved, ratios
from benchmarks.stock import another_process
from benchmarks.workload import LONG, SHORT, Traces, Workload
from confsft import cpu_build
from confsft.evaluation.tables import aligned

Seconds = dict[str, float]
GPU_TRACES = Traces(training=96, validation=32, median=LONG.median, cap=LONG.cap, gap=LONG.gap)
_OUTPUTS = itertools.count()


def ours(workload: Workload, by_stage: bool) -> Seconds:
    output, start = workload.recipe.with_name(f"ours-{next(_OUTPUTS)}"), time.perf_counter()
    seconds = stages.rounds(workload, output) | {"whole": time.perf_counter() - start}
    if by_stage:
        with another_process() as call:
            seconds["training"] = call(stages.training, workload, output)
        seconds |= stages.generation(workload, output)
    print("ours", seconds, file=sys.stderr)
    return seconds


def theirs(workload: Workload) -> Seconds:
    output, start = workload.recipe.with_name(f"peer-{next(_OUTPUTS)}"), time.perf_counter()
    with another_process() as call:
        seconds: Seconds = call(peer.rounds, workload, output)
    seconds["whole"] = time.perf_counter() - start
    seconds["work"] = sum(seconds[stage] for stage in ("rollouts", "probes", "training", "saving"))
    print("peer", seconds, file=sys.stderr)
    return seconds


def both(workload: Workload, repeats: int, by_stage: bool) -> list[Callable[[str], list[float]]]:
    ways = {"ours": partial(ours, workload, by_stage), "peer": partial(theirs, workload)}
    we, they = (partial(_column, runs) for runs in interleaved(ways, repeats).values())
    if we("examples") != they("examples"):
        raise RuntimeError(f"The sides differ in examples: {we('examples')}, {they('examples')}.")
    return [we, they]


def _column(runs: list[Seconds], name: str) -> list[float]:
    return [run[name] for run in runs]


def _less(these: list[float], those: list[float]) -> list[float]:
    return [this - that for this, that in zip(these, those, strict=True)]


def long_traces(workload: Workload, repeats: int) -> list[Measure]:
    we, they = both(workload, repeats, by_stage=True)
    # What probes add to sampling can be lost in its noise, so it counts as 1% of it at least.
    added = _less(we("with probes"), we("rollouts"))
    probes = [max(more, 0.01 * alone) for more, alone in zip(added, we("rollouts"), strict=True)]
    return [
        Measure("Two whole rounds, against the peer", ratios(they("whole"), we("whole")), 4),
        Measure("Training, against TRL", ratios(they("training"), we("training")), 10),
        Measure("Tokens prefilled for probes, over trace tokens", we("prefill"), most=0.15),
        Measure("Probes, against the peer's second pass", ratios(they("probes 0"), probes), 2),
        Measure(
            "Rollouts through Ray, against bare vLLM",
            ratios(they("rollouts 0"), we("rollouts")),
            0.95,
        ),
        Measure("Weight sync, against an engine restart", ratios(we("restart"), we("sync")), 20),
    ]


def short_traces(workload: Workload, repeats: int) -> list[Measure]:
    we, they = both(workload, repeats, by_stage=False)
    starts = (_less(side("whole"), side("work")) for side in (they, we))
    return [
        Measure(
            "Short traces, start-up aside, against the peer", ratios(they("work"), we("work")), 1
        ),
        Measure("Start-up and shutdown, against the peer's", ratios(*starts)),
    ]


def checkpoint(folder: Path, gpu: bool) -> Path:
    from benchmarks.random_checkpoint import write_checkpoint

    return write_checkpoint(folder, gpu)


def trees(gpu: bool) -> list[Measure]:
    import torch

    from benchmarks import tree_step

    return tree_step.measures(torch.device("cuda" if gpu else "cpu"))


def main(gpu: bool, repeats: int, parts: list[str], out: Path) -> None:
    if gpu == cpu_build.installed():
        sys.exit("Use --gpu with the cuda extra, and leave it out with the cpu extra.")
    with tempfile.TemporaryDirectory() as scratch, another_process() as call:
        folder = Path(scratch)
        model = call(checkpoint, folder / "model", gpu)
        long = GPU_TRACES if gpu else LONG
        every: dict[str, Callable[[], list[Measure]]] = {
            "long": lambda: long_traces(Workload.make(folder / "long", model, long), repeats),
            "short": lambda: short_traces(Workload.make(folder / "short", model, SHORT), repeats),
            "scaling": lambda: [coordination.scaling(repeats)],
            "trees": lambda: call(trees, gpu),
        }
        out.parent.mkdir(parents=True, exist_ok=True)
        rows = []
        for part in parts:  # Written after each, so that a stopped run keeps what it has.
            rows += [measure.row() for measure in every[part]()]
            out.write_text(json.dumps(rows, indent=2) + "\n")
    verdicts = {True: "yes", False: "NO", None: ""}
    table = [
        [
            r["measure"],
            f"{r['value']:.3g}",
            "{:.3g} to {:.3g}".format(*r["spread"]),
            r["target"] or "",
            verdicts[r["met"]],
        ]
        for r in rows
    ]
    print(aligned([["Measure", "Median", "Spread", "Target", "Met"], *table], labels=1))


if __name__ == "__main__":
    everything = ["short", "scaling", "trees", "long"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="Qwen3-4B's shape, in bf16")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--parts", nargs="+", choices=everything, default=everything)
    parser.add_argument("--out", type=Path, default=Path("build/bench.json"))
    main(**vars(parser.parse_args()))
