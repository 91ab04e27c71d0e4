"""Every method of both papers on the tiny reasoner, over three seeds. See docs/study.md.

    python -m benchmarks.study FOLDER

It resumes from FOLDER, and prints its tables as Markdown.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from scipy import stats

from confsft.run import Run
from confsft.stopping.rule import Rule
from confsft.trajectories import read_trajectories, writing_trajectories
from jobs.calibrate import calibrate
from jobs.replay import replay
from trainers.reasoner import cached_reasoner

SEEDS = (0, 1, 2)
TESTED, CALIBRATED = 200, 300  # Problems.
SHARED = (
    *("rounds=2", "problems.train=sums:train", "problems.validation=sums:validation"),
    *("problems.per_round=64", "rollouts.samples=4", "rollouts.max_tokens=192"),
    *("points.marker=wait", "points.limit=32", f"validation.max_problems={TESTED}"),
    *("trainer.learning_rate=1e-4", "workers.concurrency=64"),
)
TREES, SINGLES = "ConfSFT", "ConfSFT, shuffled single examples"
ARMS = {
    TREES: (),
    SINGLES: ("trainer.examples_per_step=5",),  # About a trace's, so about as many updates.
    "Position target": ("objective=position",),
    "Binary target": ("objective=binary",),
    "Shuffled target": ("objective=shuffled",),
    "On-Policy SFT": ("objective=on-policy-sft", "trainer.traces_per_step=16"),
    "A&Z": ("objective=length-penalty", "trainer.traces_per_step=16"),
}


@dataclass(frozen=True, slots=True)
class Result:
    base_accuracy: float
    accuracy: float
    base_tokens: float
    tokens: float
    confidence_mae: float | None = None
    constant_mae: float | None = None


def confsft(*arguments: object) -> None:
    command = [Path(sys.executable).with_name("confsft"), *arguments]
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)


def trained(folder: Path, arm: str, seed: int) -> Result:
    """The last round, so that nothing is selected on the problems that judge it."""
    output, first = (
        folder / f"{'-'.join(ARMS[name]) or 'confidence'}-{seed}" for name in (arm, TREES)
    )
    if not (output / "report.html").exists():
        reuse = [] if arm == TREES else [f"reuse={first}"]
        settings = (f"model={cached_reasoner()}", f"output={output}", f"seed={seed}")
        confsft("train", *SHARED, *ARMS[arm], *settings, *reuse)
    base, *_, last = (each.validation for each in Run(str(output)).finished_rounds())
    figures = (last.confidence_mae, last.constant_mae)
    return Result(base.score, last.score, base.mean_tokens, last.mean_tokens, *figures)


def stopped(folder: Path, seed: int) -> dict[str, Result]:
    """The exits, on the base model. The certified one is calibrated on other problems."""
    whole, tested, rest = (folder / f"{name}-{seed}.jsonl" for name in ("all", "tested", "rest"))
    if not whole.exists():
        problems = f"{{path: 'sums:validation', limit: {TESTED + CALIBRATED}}}"
        settings = ("max_tokens=192", f"seed={seed}")
        confsft("probe", cached_reasoner(), "--problems", problems, "--out", whole, *settings)
    file = read_trajectories(whole)
    for part, rows in ((tested, file.trajectories[:TESTED]), (rest, file.trajectories[TESTED:])):
        with writing_trajectories(part, file.provenance) as append:
            for row in rows:
                append(row)
    rules = {"DEER at 0.95": Rule.deer(), "Certified exit": calibrate(rest).rule}
    return {
        name: Result(r.full_accuracy or 0, r.accuracy or 0, r.full_mean_tokens, r.mean_tokens)
        for name, rule in rules.items()
        for r in [replay(rule, tested)]
    }


def interval(values: list[float], spec: str = "+.1f") -> str:
    """The mean over seeds, and Student's 95% interval."""
    mean, margin = fmean(values), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{mean:{spec}} ({mean - margin:{spec}} to {mean + margin:{spec}})"


def print_tables(results: dict[str, list[Result]]) -> None:
    print("| Method | Change in accuracy, points | Change in tokens, % | C-MAE | Best constant |")
    print("|---|---|---|---|---|")
    for name, seeds in results.items():
        errors = [r.confidence_mae for r in seeds if r.confidence_mae is not None]
        cells = [
            interval([100 * (r.accuracy - r.base_accuracy) for r in seeds]),
            interval([100 * (r.tokens / r.base_tokens - 1) for r in seeds]),
            interval(errors, ".3f") if errors else "",
            f"{fmean(r.constant_mae or 0 for r in seeds):.3f}" if errors else "",
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    trees, singles = results[TREES], results[SINGLES]
    accuracy, tokens = fmean(r.base_accuracy for r in trees), fmean(r.base_tokens for r in trees)
    gaps = [
        (t.confidence_mae or 0) - (s.confidence_mae or 0)
        for t, s in zip(trees, singles, strict=True)
    ]
    print(f"\nThe base model: {accuracy:.1%} right, in {tokens:.1f} tokens.")
    print(f"C-MAE of whole traces less that of single examples: {interval(gaps, '+.3f')}")


def main(folder: Path) -> None:
    cached_reasoner()
    with ThreadPoolExecutor(2) as pool:
        exits = [pool.submit(stopped, folder, seed) for seed in SEEDS]
        results = {TREES: list(pool.map(lambda seed: trained(folder, TREES, seed), SEEDS))}
        others = {
            arm: [pool.submit(trained, folder, arm, seed) for seed in SEEDS]
            for arm in ARMS
            if arm != TREES
        }
    results |= {arm: [each.result() for each in seeds] for arm, seeds in others.items()}
    results |= {name: [each.result()[name] for each in exits] for name in exits[0].result()}
    print_tables(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder.absolute())
