"""All that a reproduction will do, checked before any of it starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from confsft import published, storage
from confsft.errors import UserError
from confsft.grading import Grader
from confsft.problem_set import ProblemSet
from confsft.problems import ProblemSource, read_problems
from confsft.recipe import PAPERS_BENCHMARKS, Recipe
from confsft.sampling_settings import EvalSettings, TrajectorySettings
from jobs.check import Checked, check
from jobs.outputs import default_output, writable_output
from jobs.recipe_files import load_recipe


@dataclass(frozen=True, slots=True)
class ReproductionPlan:
    output: str
    runs: dict[str, Checked]  # By objective, the recipe's own first.
    benchmarks: dict[str, tuple[ProblemSource, ProblemSet]]
    calibration: tuple[ProblemSource, ProblemSet] | None

    @property
    def recipe(self) -> Recipe:
        return next(iter(self.runs.values())).plan.recipe

    @property
    def certified(self) -> list[str]:
        """The benchmarks that are graded as the calibration problems are."""
        grader = self.calibration and self.calibration[1].grader
        return [name for name, (_, each) in self.benchmarks.items() if each.grader == grader]

    @property
    def departures(self) -> list[str]:
        """Why its average is not the paper's."""
        settings = self.recipe.reproduce
        reasons = {
            "another model": self.recipe.model not in published.PUBLISHED,
            "other benchmarks": sorted(map(repr, settings.benchmarks))
            != sorted(map(repr, PAPERS_BENCHMARKS)),
            "a part of each benchmark": settings.limit is not None,
            "another number of samples": settings.samples != published.SAMPLES,
            "another token cap": settings.max_tokens is not None,
        }
        return [reason for reason, holds in reasons.items() if holds]

    def lines(self) -> Iterator[str]:
        settings = self.recipe.reproduce
        each = {name: _most(s, settings.samples) for name, (_, s) in self.benchmarks.items()}
        models = 1 + len(self.runs) + (settings.deer is not None)
        costs = {f"Train {name}": run.plan.most_tokens() for name, run in self.runs.items()}
        costs[f"Evaluate {models} ways on {', '.join(each)}"] = models * sum(each.values())
        if self.calibration:
            exits = sum(each[name] for name in self.certified)
            costs["Certify an exit, and evaluate it"] = _most(self.calibration[1], 1) + exits
        yield "The most tokens that can be sampled, if every trace reaches its cap:"
        for stage, tokens in (costs | {"In all": sum(costs.values())}).items():
            yield f"{tokens:>16,}  {stage}"
        for name, run in self.runs.items():
            yield from (f"Warning, for {name}: {warning}" for warning in run.warnings)
        if self.departures:
            yield f"The published average will not be shown: {', '.join(self.departures)}."
        yield f"Output: {self.output}"


def plan_reproduction(recipe: str, overrides: Sequence[str] = ()) -> ReproductionPlan:
    main = load_recipe(recipe, overrides)
    settings = main.reproduce
    output = writable_output(main.output or default_output(f"{Path(recipe).stem}-reproduction"))
    if storage.exists(f"{output}/recipe.yaml"):
        raise UserError(f"{output} holds a training run. Give the reproduction another output.")
    limit = {"limit": settings.limit} if settings.limit else {}
    sources = [source.model_copy(update=limit) for source in settings.benchmarks]
    calibration = [settings.calibration or main.problems.train] if settings.risk else []
    read = _read_all([*sources, *calibration], eval_settings(main))
    benchmarks = {each.name: (source, each) for source, each in read[: len(sources)]}
    if len(benchmarks) < len(sources):
        raise UserError("Two of reproduce.benchmarks have the same name. Give each only once.")

    runs = {}
    for objective in dict.fromkeys((main.objective, *settings.baselines)):
        own = (f"objective={objective}", f"output={output}/train/{objective.replace(':', '.')}")
        runs[objective] = check(load_recipe(recipe, [*overrides, *own]))
    plan = ReproductionPlan(output, runs, benchmarks, read[-1] if calibration else None)
    if plan.calibration:
        _require_calibration(plan, plan.calibration[1])
    return plan


def eval_settings(recipe: Recipe) -> EvalSettings:
    shared = {
        key: getattr(recipe, key) for key in ("precision", "family", "workers", "placement", "seed")
    }
    own = recipe.reproduce.model_dump(include={"samples", "max_tokens"})
    return EvalSettings.model_validate(shared | own)


def probe_settings(recipe: Recipe) -> TrajectorySettings:
    probing = {"samples": 1, "points": recipe.points, "probe": recipe.probe}
    return TrajectorySettings.model_validate(dict(eval_settings(recipe)) | probing)


def _read_all(
    sources: Sequence[ProblemSource], settings: EvalSettings
) -> list[tuple[ProblemSource, ProblemSet]]:
    """Report every data set that cannot be read or graded, and not only the first."""
    read, faults = [], []
    for source in sources:
        try:
            read.append((source, ProblemSet.of(source, read_problems(source), settings)))
            Grader(read[-1][1].grader).close()
        except UserError as error:
            faults.append(f"\n  {source.path}: {error}")
    if faults:
        raise UserError(
            f"The reproduction cannot start:{''.join(faults)}\n"
            "Mend these, or choose others with reproduce.benchmarks."
        )
    return read


def _require_calibration(plan: ReproductionPlan, problems: ProblemSet) -> None:
    training = next(iter(plan.runs.values())).plan
    fix = "Name others with reproduce.calibration, or set reproduce.risk=null."
    if not training.unseen(problems.problems.values()):
        raise UserError(f"Training uses every calibration problem. {fix}")
    if any(problem.gold is None for problem in problems.problems.values()):
        raise UserError(f"Some calibration problems have no gold answer. {fix}")
    if not plan.certified:
        raise UserError(f"No benchmark is graded as the calibration problems are. {fix}")


def _most(problems: ProblemSet, samples: int) -> int:
    return len(problems.problems) * samples * problems.max_tokens
