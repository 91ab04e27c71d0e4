"""Train, select, evaluate and compare, beside the paper's figures. Every stage resumes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from confsft import lease, published, reuse, storage
from confsft.errors import UserError
from confsft.evaluation.comparison import Comparison, compare
from confsft.evaluation.renderings import as_json, as_text
from confsft.evaluation.tables import MISSING, aligned, percent
from confsft.published import BASE, DEER, Published
from confsft.recipe import Recipe
from confsft.run import Run
from confsft.stopping.goal import DEFAULT_LOSS, Goal
from confsft.stopping.rule import Rule
from jobs import ray_cluster
from jobs.calibrate import calibrate
from jobs.evaluate import evaluate
from jobs.probe import probe
from jobs.progress import Progress
from jobs.report import report
from jobs.reproduction_plan import (
    ReproductionPlan,
    eval_settings,
    plan_reproduction,
    probe_settings,
)
from jobs.train import train

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Reproduced:
    comparison: Comparison
    published: dict[str, Published]  # Empty unless the evaluation is the paper's, whole.
    together: Comparison | None  # A certified exit on the trained model, where it applies.
    notes: list[str]
    report: str

    def __str__(self) -> str:
        parts = [as_text(self.comparison)]
        if self.published:
            parts.append(aligned(list(self._beside_published()), labels=1))
        if self.together:
            parts.append(f"Both papers together:\n{as_text(self.together)}")
        return "\n\n".join([*parts, "\n".join([*self.notes, f"Report: {self.report}"])])

    def _beside_published(self) -> Iterator[list[str]]:
        yield ["Average", "Accuracy", "Published", "Tokens", "Published"]
        for model in self.comparison.models:
            ours, theirs = model.average, self.published.get(model.name)
            yield [
                model.name,
                percent(ours.accuracy),
                f"{theirs.accuracy:.1f}%" if theirs else MISSING,
                f"{-ours.token_reduction.estimate:+.1%}" if ours.token_reduction else MISSING,
                f"{theirs.token_change:+.1f}%" if theirs and theirs.token_change else MISSING,
            ]


def reproduce(recipe: str, overrides: Sequence[str] = ()) -> Reproduced:
    """`recipe` is a name or a file, since each baseline takes its own settings from it."""
    plan = plan_reproduction(recipe, overrides)
    with Progress() as progress:
        for line in plan.lines():
            progress.say(line)
    main, notes = plan.recipe, list[str]()
    with lease.exclusive(plan.output), ray_cluster.connected(main.monitor.dashboard):
        models = {name: _trained(plan, run.plan.recipe, notes) for name, run in plan.runs.items()}
        folders = {n: _evaluated(plan, n, m) for n, m in ({BASE: main.model} | models).items()}
        if (threshold := main.reproduce.deer) is not None:
            folders[DEER] = _evaluated(plan, DEER, main.model, Rule.deer(threshold))
        together = _together(plan, models[main.objective], folders, notes)
    comparison = compare(*folders.values(), names=list(folders))
    for name, table in {"comparison": comparison, "together": together}.items():
        if table:
            storage.write_bytes(f"{plan.output}/{name}.json", as_json(table).encode())
    figures = {} if plan.departures else dict(published.PUBLISHED[main.model])
    if main.reproduce.deer != published.DEER_THRESHOLD:
        figures.pop(DEER, None)
    if plan.departures:
        notes.append(f"The published average does not apply: {', '.join(plan.departures)}.")
    page = report(f"{plan.output}/comparison.json", f"{plan.output}/report.html")
    return Reproduced(comparison, figures, together, notes, page)


def as_record(reproduced: Reproduced) -> dict[str, object]:
    figures = {name: each._asdict() for name, each in reproduced.published.items()}
    return asdict(reproduced) | {"published": figures}


def _trained(plan: ReproductionPlan, recipe: Recipe, notes: list[str]) -> str:
    if recipe is not plan.recipe:
        sharing = recipe.model_copy(update={"reuse": plan.recipe.output})
        recipe = sharing if reuse.shelves(sharing, plan.recipe) else recipe
    trained = train(recipe)
    if trained.model:
        notes.append(f"{recipe.objective}: round {trained.summary.selected_round} was selected.")
        return trained.model
    notes.append(f"{recipe.objective}: no round kept its accuracy, so this is the last round.")
    return Run(trained.output).model(recipe.rounds)


def _evaluated(plan: ReproductionPlan, name: str, model: str, rule: Rule | None = None) -> str:
    settings, names = eval_settings(plan.recipe), list(plan.benchmarks)
    if rule and rule.provenance:
        names = plan.certified
        settings = settings.model_copy(update={"max_tokens": rule.provenance.budget})
    elif rule:
        points = plan.recipe.points.model_dump(exclude={"limit"})
        settings = settings.model_validate(
            settings.model_dump(exclude_unset=True) | {"points": points}
        )
    folder = f"{plan.output}/eval/{name.replace(':', '.')}"
    evaluate(model, [plan.benchmarks[each][0] for each in names], folder, settings, rule)
    return folder


def _together(
    plan: ReproductionPlan, model: str, folders: dict[str, str], notes: list[str]
) -> Comparison | None:
    risk, objective = plan.recipe.reproduce.risk, plan.recipe.objective
    if plan.calibration is None or risk is None:
        return None
    trajectories = f"{plan.output}/trajectories.jsonl.gz"
    if not storage.exists(trajectories):
        probe(
            model, trajectories, problems=plan.calibration[0], settings=probe_settings(plan.recipe)
        )
    try:
        goal = Goal(risks={DEFAULT_LOSS: risk})
        rule = calibrate(trajectories, goal, out=f"{plan.output}/rule.json").rule
    except UserError as error:  # The other results have taken hours, and still stand.
        notes.append(f"No exit could be certified: {error}")
        return None
    notes.append(f"The certified exit: {rule.guarantee and rule.guarantee.statement}")
    if not rule.signal:
        return None
    notes.append("On benchmarks unlike its calibration problems, the exit is only measured.")
    name = f"{objective}+exit"
    compared = {key: folders[key] for key in (BASE, objective)}
    compared[name] = _evaluated(plan, name, model, rule)
    return compare(*compared.values(), names=list(compared), benchmarks=plan.certified)
