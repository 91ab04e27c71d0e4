"""Run the rounds of a recipe that remain."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import ray

from actors.engine_spec import EngineSpec
from actors.labeler import Labeler
from actors.placement import Placement
from actors.worker_pool import WorkerPool
from confsft import cpu_build, lease, reuse, storage, trained_on, weights
from confsft.grading import Grader
from confsft.plan import Plan
from confsft.recipe import Recipe
from confsft.schedule import Shelf
from confsft.summary import Summary
from confsft.weights import Weights
from jobs import ray_cluster
from jobs.check import check
from jobs.metrics import reporting
from jobs.progress import Progress
from jobs.report import report
from jobs.rounds import Rounds
from trainers import reservation
from trainers.host import TrainerHost
from trainers.orders import Assignment

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Trained:
    output: str
    summary: Summary
    model: str | None  # The selected round's.
    report: str


def train(recipe: Recipe, *, name: str = "run", engine: str = EngineSpec.DEFAULT) -> Trained:
    """With no `output` in the recipe, the run goes to `runs/<name>`."""
    with Progress(recipe.monitor.log_seconds) as progress, ExitStack() as stack:
        if ray_cluster.is_named():
            stack.enter_context(ray_cluster.connected())
        checked = check(recipe, name=name)
        plan, run = checked.plan, checked.plan.run
        for line in checked.lines():
            progress.say(line)
        stack.enter_context(lease.exclusive(run.output))
        base = weights.describe(plan.recipe.model)
        run.begin(plan.recipe, {"model": base.fingerprint} | checked.fingerprints, plan.started)
        run.record_vocabulary(plan.prober.vocabulary)
        if recipe.reuse:
            reuse.copy_traces(plan, base.fingerprint)

        if len(run.finished_rounds()) <= recipe.rounds:
            stack.enter_context(ray_cluster.connected(recipe.monitor.dashboard))
            logger.info("Ray, vLLM and DeepSpeed log to %s", ray_cluster.logs())
            ray_cluster.require_visible([base.location, f"{run.output}/recipe.yaml"])
            ray_cluster.run_to_end(_run(plan, base, checked.placement, progress, engine))
        summary = run.summarise(recipe.validation.margin)
        model = _selected_model(plan, base, summary.selected_round)
        page = report(
            run.output, text=recipe.monitor.report_text, vocabulary=plan.prober.vocabulary
        )
        return Trained(run.output, summary, model, page)


async def _run(
    plan: Plan, base: Weights, placement: Placement, progress: Progress, engine: str
) -> None:
    recipe, finished = plan.recipe, len(plan.run.finished_rounds())
    with ExitStack() as stack:
        labeler = _start(
            stack, recipe, "labeler", Labeler, plan.run, base.fingerprint, plan.teacher()
        )
        assignment = Assignment(
            recipe=recipe,
            run=plan.run,
            base=base,
            precision=plan.precision,
            first_round=max(finished, 1),
            example_limit=plan.prober.example_limit,
            temperature=plan.sampler(Shelf(1, "training")).temperature,
            labeler="labeler",
            gpu=bool(placement.rank.gpus),
            shared=placement.shared,
            environment=cpu_build.environment(placement.threads[1]),
        )
        stack.callback(reservation.release, plan.run.output)
        trainer = _start(stack, recipe, "trainer", TrainerHost, assignment)
        spec = EngineSpec(
            base=base,
            precision=plan.precision,
            context=plan.prober.context,
            tensor_parallel=recipe.workers.tensor_parallel,
            adapter=recipe.trainer.lora,
            reloads=recipe.trainer.lora is None,
            sleeps=placement.shared,
            options=recipe.workers.vllm,
            engine=engine,
        )
        workers = WorkerPool(spec, plan.prober, recipe.workers, placement, trainer.seats.remote)
        grader = stack.enter_context(Grader(plan.grader, family=plan.card.family))
        metrics = stack.enter_context(reporting(recipe.monitor, plan.run.output))
        rounds = Rounds(plan, base, workers, labeler, trainer, placement, grader, progress, metrics)
        async with workers.running(rounds.watch()):
            if recipe.placement.rehearses:
                await rounds.rehearse(max(finished - 1, 0))
            await rounds.run(finished)


def _start(stack: ExitStack, recipe: Recipe, name: str, kind: type, *arguments: Any) -> Any:
    """An actor beside the driver, which Ray restarts, and whose calls Ray makes again."""
    actor: Any = (
        ray.remote(kind)
        .options(
            name=name,
            num_cpus=0,
            scheduling_strategy=ray_cluster.on_this_node(),
            max_restarts=recipe.workers.retries,
            max_task_retries=recipe.workers.retries,
        )
        .remote(*arguments)
    )
    stack.callback(ray.kill, actor)
    return actor


def _selected_model(plan: Plan, base: Weights, round_: int | None) -> str | None:
    lora = plan.recipe.trainer.lora
    if round_ is None:
        return None
    if not (lora and lora.merge):
        return plan.run.model(round_)
    from trainers.export import merge_adapter

    merged = plan.run.merged_model(round_)
    with (
        weights.verified(base) as model,
        weights.verified(plan.run.weights(round_)) as adapter,
        storage.publishing(merged) as folder,
    ):
        merge_adapter(model, adapter, folder, plan.precision)
        trained_on.write(folder, trained_on.read(adapter))
    return merged
