"""Calibrating on some problems and measuring on others, many times."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from confsft.stopping.audit import Outcome
from confsft.stopping.baselines import Baselines
from confsft.stopping.calibration import choose_rule
from confsft.stopping.goal import Goal
from confsft.stopping.performance import Performance, measure
from confsft.stopping.points import Ints
from confsft.stopping.table import Table


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    calibration: Ints
    held_out: Ints


@dataclass(frozen=True, slots=True)
class _Run:
    exits: bool
    calibration: Performance
    held_out: Performance

    def overall_risk(self, loss: str) -> float:
        parts = (self.calibration, self.held_out)
        return float(
            np.average([p.risks[loss] for p in parts], weights=[p.problems for p in parts])
        )


def random_splits(problems: int, size: int, count: int, seed: int) -> list[Split]:
    generator = np.random.default_rng(seed)
    return [Split(*np.split(generator.permutation(problems), [size])) for _ in range(count)]


def outcomes(
    table: Table, splits: Sequence[Split], goals: Sequence[tuple[str, Goal]]
) -> list[Outcome]:
    """One for each labelled goal. Baselines among them may differ only in procedure and risk."""
    by_split = Parallel(n_jobs=-1)(delayed(_runs)(table, split, goals) for split in splits)
    by_goal = zip(*by_split, strict=True)
    return [_summary(*labelled, runs) for labelled, runs in zip(goals, by_goal, strict=True)]


def _runs(table: Table, split: Split, goals: Sequence[tuple[str, Goal]]) -> list[_Run]:
    calibration, held_out = table.take(split.calibration), table.take(split.held_out)
    baselines, runs = None, []
    for _, goal in goals:
        if goal.procedure == "certified":
            rule = choose_rule(calibration, goal)
        else:
            baselines = baselines or Baselines.of(calibration, goal)
            rule = baselines.choose(goal)
        runs.append(
            _Run(rule.signal is not None, measure(rule, calibration), measure(rule, held_out))
        )
    return runs


def _summary(label: str, goal: Goal, runs: Sequence[_Run]) -> Outcome:
    def mean(values: Sequence[float | None]) -> float | None:
        return None if None in values else float(np.array(values).mean())

    held_out = [run.held_out for run in runs]
    risks = np.array([[each.risks[loss] for loss in goal.risks] for each in held_out])
    overall = np.array([[run.overall_risk(loss) for loss in goal.risks] for run in runs])
    limits = goal.limits + 1e-12  # A risk of exactly the limit is within it, whatever the rounding.
    return Outcome(
        label=label,
        goal=goal,
        problems=runs[0].calibration.problems,
        risks=dict(zip(goal.risks, risks.mean(axis=0).tolist(), strict=True)),
        split_risks=dict(zip(goal.risks, risks.T.tolist(), strict=True)),
        over_held_out=float((risks > limits).any(axis=1).mean()),
        over_overall=float((overall > limits).any(axis=1).mean()),
        tokens_saved=float(np.mean([each.tokens_saved for each in held_out])),
        accuracy=mean([each.accuracy for each in held_out]),
        full_accuracy=mean([each.full_accuracy for each in held_out]),
        gave_up=float(np.mean([each.gave_up for each in held_out])),
        never_exits=float(np.mean([not run.exits for run in runs])),
    )
