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

from benchmarks import coordination, ours, peer
from benchmarks.measure import Measure, interleaved, ratios
from benchmarks.stock import another_process
from benchmarks.workload import LONG, SHORT, Traces, Workload
from confsft import cpu_build
from confsft.evaluation.tables import aligned

Seconds = dict[str, float]
Columns = dict[str, list[float]]  # Each figure, by repeat.
GPU_TRACES = Traces(training=96, validation=32, median=LONG.median, cap=LONG.cap, gap=LONG.gap)
_OUTPUTS = itertools.count()


def _ours(workload: Workload) -> Seconds:
    output, start = workload.recipe.with_name(f"ours-{next(_OUTPUTS)}"), time.perf_counter()
    ours.train(workload, output)
    return {"whole": time.perf_counter() - start} | ours.stages(workload, output)


def _theirs(workload: Workload) -> Seconds:
    output, start = workload.recipe.with_name(f"peer-{next(_OUTPUTS)}"), time.perf_counter()
    with another_process() as call:
        seconds: Seconds = call(peer.rounds, workload, output)
    return seconds | {"whole": time.perf_counter() - start}


def both(workload: Workload, repeats: int) -> list[Columns]:
    def run(side: Callable[[Workload], Seconds]) -> Seconds:
        seconds = side(workload)
        seconds["work"] = seconds["second round"] + seconds["last validation"]
        seconds["start-up"] = seconds["whole"] - seconds["work"] - seconds["second round"]
        print(side.__name__, json.dumps(seconds), file=sys.stderr)
        return seconds

    runs = interleaved({"ours": partial(run, _ours), "peer": partial(run, _theirs)}, repeats)
    we, they = ({name: [each[name] for each in side] for name in side[0]} for side in runs.values())
    if we["examples"] != they["examples"]:
        raise RuntimeError(f"The sides differ in examples: {we['examples']}, {they['examples']}.")
    return [we, they]


def long_traces(workload: Workload, repeats: int) -> list[Measure]:
    we, they = both(workload, repeats)

    def speed(stage: str) -> list[float]:
        return ratios(they[stage], we[stage])

    return [
        Measure("Two whole rounds, against the peer", speed("whole"), 4),
        Measure("Training, against TRL", speed("training"), 10),
        Measure("Tokens prefilled for probes, over trace tokens", we["prefill"], most=0.15),
        Measure("Probes, against the peer's second pass", speed("probes"), 2),
        Measure("Rollouts through Ray, against bare vLLM", speed("second rollouts"), 0.95),
        Measure("Weight sync, against an engine restart", ratios(they["restart"], we["sync"]), 20),
    ]


def short_traces(workload: Workload, repeats: int) -> list[Measure]:
    we, they = both(workload, repeats)
    work, start = (ratios(they[name], we[name]) for name in ("work", "start-up"))
    return [
        Measure("Short traces, start-up aside, against the peer", work, 1),
        Measure("Start-up and shutdown, against the peer's", start),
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
            "long": lambda: long_traces(
                Workload.make(folder / "long", model, long, in_turn=True), repeats
            ),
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
