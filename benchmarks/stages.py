"""Our rounds whole, as a user starts them, and our stages one at a time."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from actors.engine_spec import EngineSpec
from actors.placement import place
from actors.worker_pool import WorkerPool
from benchmarks.workload import ROUNDS, Workload
from confsft import weights
from confsft.plan import Plan
from confsft.records import Tree
from confsft.run import Run
from confsft.schedule import Shelf
from jobs import ray_cluster

_LONG_TRACE = 8192


def rounds(workload: Workload, output: Path) -> dict[str, float]:
    command = [str(Path(sys.executable).with_name("confsft")), "train", str(workload.recipe)]
    subprocess.run([*command, f"output={output}"], check=True, stdout=sys.stderr)
    run = Run(str(output))
    base, *trained = run.finished_rounds()
    ended = [(output / f"rounds/{n:02}/done.json").stat().st_mtime for n in (0, ROUNDS)]
    folders = [run.traces(Shelf(n + 1, "training")) for n in range(ROUNDS)]
    traces = [folder.read(index) for folder in folders for index in folder.indices()]
    long = [each for each in traces if len(each.trace.completion) >= _LONG_TRACE]
    tokens = sum(len(each.trace.completion) for each in long)
    return {
        "work": ended[1] - ended[0] + base.seconds["validation"],
        "sync": max(each.seconds["sync"] for each in trained),
        "examples": sum(each.examples for each in trained),
        "prefill": sum(each.prefilled_tokens for each in long) / max(tokens, 1),
    }


def generation(workload: Workload, output: Path) -> dict[str, float]:
    """An engine's start, then the first round's traces through Ray: alone, and with probes."""
    with ray_cluster.connected():
        return ray_cluster.run_to_end(_generation(workload.plan(output)))


async def _generation(plan: Plan) -> dict[str, float]:
    recipe, base = plan.recipe, weights.describe(plan.recipe.model)
    spec = EngineSpec(base, plan.precision, plan.prober.context, options=recipe.workers.vllm)
    placement = place(ray_cluster.nodes(), recipe.workers, recipe.placement, ranks=0)
    workers = WorkerPool(spec, plan.prober, recipe.workers, placement)
    sampling = {"sampler": plan.card.family.sampler, "max_tokens": recipe.rollouts.max_tokens}

    async def fill(shelf: Shelf, probes: bool) -> None:
        work: Callable[..., Awaitable[Any]] = workers.sample
        validation = shelf.purpose == "validation"
        if probes:
            work = partial(workers.sample_and_probe, stated=validation)
        await workers.each(
            plan.tasks(shelf), partial(work, **sampling), _drop, str, int(validation)
        )

    seconds, start = {}, time.perf_counter()
    async with workers.running():
        await workers.load(base)
        seconds["restart"] = time.perf_counter() - start
        for name, probes in {"rollouts": False, "with probes": True}.items():
            start = time.perf_counter()
            await asyncio.gather(
                fill(Shelf(1, "training"), probes), fill(Shelf(0, "validation"), probes)
            )
            seconds[name] = time.perf_counter() - start
    return seconds


async def _drop(_: object) -> None:
    pass


def training(workload: Workload, output: Path) -> float:
    """The steps of the finished run in `output`, again, with the machine to themselves."""
    import torch

    from trainers.learner import Learner

    plan = workload.plan(output)
    teacher, trees = plan.teacher(), list[Tree]()
    for folder in (plan.run.traces(Shelf(n + 1, "training")) for n in range(ROUNDS)):
        probed = map(folder.read, sorted(folder.indices()))
        trees += filter(None, (teacher.tree(each, teacher.mark(each)) for each in probed))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    os.environ |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    torch.distributed.init_process_group(
        torch.distributed.get_default_backend_for_device(device),
        f"file://{output}.group",
        rank=0,
        world_size=1,
    )
    learner = Learner(Path(plan.recipe.model), plan.recipe.trainer, plan.precision, device, seed=0)
    start = time.perf_counter()
    for tree in trees:
        learner.step([tree], plan.recipe.trainer.learning_rate)
    return time.perf_counter() - start
