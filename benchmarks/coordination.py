"""What coordination costs a round, at the paper's size and at ten times that.

Engines are scripted and answer at once. Each trace has 14,000 tokens and 32 points, and is sampled,
probed, stored, and read back as a tree.
"""

import argparse
import asyncio
import json
import tempfile
import time
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import psutil
import ray

from actors.engine_spec import EngineSpec
from actors.labeler import Labeler
from actors.placement import place
from actors.worker_pool import WorkerPool
from benchmarks import scripted
from benchmarks.measure import Measure, in_turns, ratios
from benchmarks.scripted import byte_vocabulary
from confsft import schedule
from confsft.confidence import ProbeSettings
from confsft.families import FAMILIES
from confsft.points import PointSettings
from confsft.prober import Prober
from confsft.records import ProbedTrace, Problem, Sampler
from confsft.run import Run
from confsft.schedule import Shelf
from confsft.teacher import Teacher
from confsft.weights import Weights
from confsft.worker_settings import PlacementSettings, PoolSize, WorkerSettings
from jobs import ray_cluster
from jobs.recipe_files import load_recipe

BASE = Weights("scripted", "base")
SAMPLES, TOKENS = 8, 14_000


def scripted_pool(settings: WorkerSettings, tokens: int, seconds: float = 0) -> WorkerPool:
    vocabulary, context = byte_vocabulary(), 2 * tokens + 200
    points = PointSettings(marker="tokens", every=max(tokens // 33, 1))
    prober = Prober(vocabulary, FAMILIES["plain"], points, ProbeSettings(), context, context)
    options = {"seconds": seconds, "reply": vocabulary.encode("7}")}
    spec = EngineSpec(BASE, "float32", context, options=options, engine=scripted.NAME)
    placement = place(ray_cluster.nodes(), settings, PlacementSettings(cpus=0.01), ranks=0)
    return WorkerPool(spec, prober, settings, placement)


async def one_round(workers: WorkerPool, problems: int, tokens: int) -> dict[str, float]:
    shelf = Shelf(1, "training")
    prompts = [(str(number), np.arange(100, dtype=np.int32)) for number in range(problems)]
    tasks = schedule.tasks(prompts, SAMPLES, problems)

    work = partial(workers.sample_and_probe, sampler=Sampler(1), max_tokens=tokens, stated=False)

    async def store(probed: ProbedTrace) -> None:
        await labeler.add.remote(shelf, probed)

    async def train() -> None:
        for step in range(len(tasks)):
            await labeler.batch.remote(1, len(tasks), step)

    with tempfile.TemporaryDirectory() as output:
        questions = {id_: Problem(id_, ()) for id_, _ in prompts}
        teacher = Teacher(load_recipe(), questions, byte_vocabulary(), FAMILIES["plain"], "math")
        labeler: Any = ray.remote(Labeler).remote(Run(output), BASE.fingerprint, teacher)
        process = psutil.Process(await labeler.__ray_call__.remote(lambda _: psutil.Process().pid))
        start = time.perf_counter()
        await asyncio.gather(workers.each(tasks, work, store, str), train())
        figures = {
            "traces": len(tasks),
            "seconds": time.perf_counter() - start,
            "driver_mb": psutil.Process().memory_full_info().uss / 1e6,
            "labeler_mb": process.memory_full_info().uss / 1e6,
        }
        ray.kill(labeler)
    return figures


def scaling(repeats: int) -> Measure:
    """Each engine writes a trace in 3 s, about an H100's rate for Qwen3-4B, and gets eight."""

    async def time_each(count: int, times: int) -> None:
        settings = WorkerSettings(rollout=PoolSize(min=count), concurrency=1)
        workers = scripted_pool(settings, TOKENS, seconds=3)
        async with workers.running():
            await workers.load(BASE)
            for _ in range(times):
                seconds[count].append((await one_round(workers, count, TOKENS))["seconds"])

    seconds: dict[int, list[float]] = {1: [], 32: []}
    for count, turns in groupby(in_turns(list(seconds), repeats)):  # Neighbours share a pool.
        with ray_cluster.connected():
            ray_cluster.run_to_end(time_each(count, len(list(turns))))
    one, many = seconds.values()
    return Measure("From 1 to 32 scripted engines, over ideal scaling", ratios(one, many), 0.9)


async def measure(problems: int, tokens: int) -> None:
    workers = scripted_pool(WorkerSettings(rollout=PoolSize(min=2)), tokens)
    async with workers.running():
        await workers.load(BASE)
        await one_round(workers, 8, tokens)
        small, large = [await one_round(workers, n * problems, tokens) for n in (1, 10)]
    ratios = {name: large[name] / small[name] for name in small}
    print(json.dumps({"paper": small, "ten_times": large, "ratios": ratios}, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=87)
    parser.add_argument("--tokens", type=int, default=TOKENS)
    arguments = parser.parse_args()
    with ray_cluster.connected():
        ray_cluster.run_to_end(measure(arguments.problems, arguments.tokens))
