"""Validate a recipe against its data, model, cluster and output, without loading weights."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actors.placement import Placement, place
from confsft import labels, objectives, reuse, storage, weights
from confsft.estimates import Shape
from confsft.grading import Grader
from confsft.plan import Plan, overlap
from confsft.recipe import Recipe
from confsft.records import Point
from confsft.schedule import Shelf
from jobs import metrics, ray_cluster
from jobs.outputs import default_output, nearest, writable_output

_SAMPLE_THINKING = "(thinking up to a decision point)"


@dataclass(frozen=True, slots=True)
class Checked:
    plan: Plan
    placement: Placement
    fingerprints: dict[str, str]
    facts: dict[str, str]
    prompt: str
    example: str
    warnings: list[str]

    def lines(self) -> Iterator[str]:
        yield from (f"{name:<11}{fact}" for name, fact in self.facts.items())
        yield from (f"Warning: {warning}" for warning in self.warnings)


def check(recipe: Recipe, *, name: str = "run") -> Checked:
    metrics.require_packages(recipe.monitor)
    placement = place(ray_cluster.nodes(), recipe.workers, recipe.placement, recipe.trainer.ranks)
    recipe = recipe.model_copy(update={"model": weights.absolute(recipe.model)})
    plan = Plan.of(recipe, writable_output(recipe.output or default_output(name)))
    graders = {plan.grader}
    if objectives.objective(recipe.objective).needs_golds:
        graders.add(plan.teacher().grader)
    for grader in graders:  # One that cannot start says so now.
        Grader(grader).close()
    fingerprints = plan.fingerprints()
    saved = plan.run.saved()
    plan.run.check_resumable(plan.recipe, (saved[1].fingerprints if saved else {}) | fingerprints)

    if recipe.reuse and not saved:
        reuse.donor(plan)

    vocabulary = plan.prober.vocabulary
    prompt = vocabulary.decode(next(iter(plan.prompts["training"].values())))
    thinking = np.array(vocabulary.encode(_SAMPLE_THINKING), np.int32)
    priming = vocabulary.decode(labels.priming(thinking, Point(len(thinking)), vocabulary))
    example = f"{prompt}{_SAMPLE_THINKING}{priming.rstrip()} 72%"
    facts = _facts(plan, placement)
    return Checked(plan, placement, fingerprints, facts, prompt, example, list(_warnings(plan)))


def _facts(plan: Plan, placement: Placement) -> dict[str, str]:
    recipe, family, trainer = plan.recipe, plan.card.family, plan.recipe.trainer
    shape, precision, limit = Shape.of(plan.card.config), plan.precision, plan.prober.example_limit
    rounds = [plan.traces(Shelf(n, "training")) for n in range(1, recipe.rounds + 1)]
    validation = plan.traces(Shelf(0, "validation"))
    problems = sum(map(len, plan.groups))
    unused = problems - len(plan.prompts["training"])
    examples = rounds[0] * recipe.points.limit
    updates = (
        examples / size
        if (size := trainer.examples_per_step)
        else rounds[0] / trainer.traces_per_step
    )
    finished = len(plan.run.finished_rounds())
    return {
        "Model": f"{recipe.model}, {shape.parameters / 1e6:,.1f}M parameters, in {precision}",
        "Family": f"{family.name}: temperature {family.sampler.temperature:g}, "
        f"top-p {family.sampler.top_p:g}, top-k {family.sampler.top_k or 'off'}",
        "Objective": recipe.objective,
        "Problems": f"{problems:,} for training, {unused:,} left unused; "
        f"{len(plan.validation):,} for validation, graded by {plan.grader}",
        "Rounds": f"{recipe.rounds} of {rounds[0]:,} traces and {validation:,} for validation, "
        f"with up to {math.ceil(updates):,} updates a round",
        "Trainer": f"{trainer.ranks} rank(s), {'LoRA' if trainer.lora else 'all weights'}, "
        f"{trainer.optimizer} at {trainer.learning_rate:g}, ZeRO stage {trainer.zero_stage}",
        "Workers": str(placement),
        "Memory": f"about {_size(shape.rank_bytes(trainer, limit, precision))} a rank; an engine "
        f"takes {_size(shape.model_bytes(precision))}, and "
        f"{_size(shape.trace_bytes(limit, precision))} for each trace of full length",
        "Disk": f"about {_size(_disk(plan))}",
        "Tokens": f"at most {plan.most_tokens():,} sampled",
        "Output": plan.run.output + (f", done up to round {finished - 1}" if finished else ""),
    }


def _warnings(plan: Plan) -> Iterator[str]:
    recipe, output = plan.recipe, plan.run.output
    used = (problem for group in plan.groups[: recipe.rounds] for problem in group)
    if both := overlap(used, plan.validation):
        yield (
            f"{len(both)} validation problem(s), such as {both[0].id}, are also trained on. "
            "Filter them out of problems.train."
        )
    if recipe.rounds > len(plan.groups):
        yield f"From round {len(plan.groups) + 1} on, problems are used again."
    if recipe.trainer.zero_stage and recipe.trainer.optimizer == "adafactor":
        yield "Above ZeRO stage 0, Adafactor is not factored, so its updates are not the paper's."
    if not storage.is_uri(output):
        free = shutil.disk_usage(nearest(Path(output))).free
        if free < _disk(plan):
            yield f"The output's disk has only {_size(free)} free."


def _disk(plan: Plan) -> int:
    recipe = plan.recipe
    return Shape.of(plan.card.config).disk_bytes(recipe.trainer, recipe.rounds, plan.precision)


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"
