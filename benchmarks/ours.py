"""Our rounds, started as a user starts them."""

import subprocess
import sys
from pathlib import Path

from benchmarks.forcing import probe_steps
from benchmarks.workload import ROUNDS, Workload
from confsft.run import Run
from confsft.schedule import Shelf

_LONG_TRACE = 8192


def train(workload: Workload, output: Path) -> None:
    probe_steps(workload.script)  # Those of earlier runs.
    command = [str(Path(sys.executable).with_name("confsft")), "train", str(workload.recipe)]
    subprocess.run([*command, f"output={output}"], check=True, stdout=sys.stderr)


def stages(workload: Workload, output: Path) -> dict[str, float]:
    run = Run(str(output))
    _, first, second = (each.seconds for each in run.finished_rounds())
    trained, again, ended = (
        (output / "rounds" / name).stat().st_mtime
        for name in ("01/checkpoint.json", "02/checkpoint.json", "02/done.json")
    )
    probes = probe_steps(workload.script)
    second_probes = sum(seconds for end, seconds in probes if trained < end < again)
    folders = [run.traces(Shelf(n + 1, "training")) for n in range(ROUNDS)]
    traces = [folder.read(index) for folder in folders for index in folder.indices()]
    long = [each for each in traces if len(each.trace.completion) >= _LONG_TRACE]
    tokens = sum(len(each.trace.completion) for each in long)
    return {
        "second round": again - trained,
        "last validation": ended - again,
        "second rollouts": max(second["rollouts"], first["validation"]) - second_probes,
        "training": first["training"] + second["training"],
        "probes": sum(seconds for _, seconds in probes),
        "sync": max(first["sync"], second["sync"]),
        "examples": sum(each.examples for each in run.finished_rounds()),
        "prefill": sum(each.prefilled_tokens for each in long) / max(tokens, 1),
    }
