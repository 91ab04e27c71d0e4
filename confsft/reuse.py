"""Taking the base model's traces from another run, where this one would sample the same."""

import logging
from dataclasses import replace

import numpy as np

from confsft.errors import UserError
from confsft.plan import Plan
from confsft.recipe import Recipe
from confsft.run import FIRST_SHELVES, Run
from confsft.schedule import Shelf

logger = logging.getLogger(__name__)


def donor(plan: Plan) -> tuple[Run, list[Shelf]]:
    """The run that `reuse` names, and its shelves that were made with this recipe's settings."""
    run = Run(str(plan.recipe.reuse).rstrip("/"))
    if (saved := run.saved()) is None:
        raise UserError(f"reuse names {run.output}, which holds no run. Give a run's output.")
    if not (same := shelves(plan.recipe, saved[0])):
        keys = min((_differences(plan.recipe, saved[0], shelf) for shelf in FIRST_SHELVES), key=len)
        raise UserError(
            f"{run.output} was sampled with another {', '.join(keys)}. Leave out reuse."
        )
    return run, same


def shelves(ours: Recipe, theirs: Recipe) -> list[Shelf]:
    return [shelf for shelf in FIRST_SHELVES if not _differences(ours, theirs, shelf)]


def copy_traces(plan: Plan, base_fingerprint: str) -> None:
    """Copy each trace whose task, by its prompt and its seed, is one that this run lacks."""
    if all(len(plan.run.traces(s).indices()) == plan.traces(s) for s in FIRST_SHELVES):
        return
    run, same = donor(plan)
    for shelf in same:
        ours, theirs, copied = plan.run.traces(shelf), run.traces(shelf), 0
        stored = ours.indices()
        wanted = {task.seed: task for task in plan.tasks(shelf) if task.index not in stored}
        for index in sorted(theirs.indices()) if wanted else ():
            probed = theirs.read(index)
            if probed.trace.weights != base_fingerprint:
                raise UserError(f"{run.output} began with another model. Leave out reuse.")
            task = wanted.get(probed.trace.task.seed)
            if task and np.array_equal(task.prompt, probed.trace.task.prompt):
                ours.write(replace(probed, trace=replace(probed.trace, task=task)))
                copied += 1
        logger.info("Reused %d of the %d traces of %s.", copied, plan.traces(shelf), shelf)


def _differences(ours: Recipe, theirs: Recipe, shelf: Shelf) -> list[str]:
    def settings(recipe: Recipe) -> dict[str, object]:
        found = recipe.model_dump(include={"seed", "precision", "family"})
        found["rollouts.max_tokens"] = recipe.rollouts.max_tokens
        if shelf.purpose == "training":
            found["rollouts.temperature"] = recipe.rollouts.temperature
        if shelf.purpose == "validation" or ours.trains_labels:
            found |= recipe.model_dump(include={"points", "probe"})
        if shelf.purpose == "training" and ours.trains_labels:
            found["objective"] = recipe.trains_labels  # The others leave their traces unprobed.
        return found

    return [key for key, value in settings(ours).items() if value != settings(theirs)[key]]
