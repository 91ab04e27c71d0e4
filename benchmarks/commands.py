"""Seconds for each command, from the shell and from Python, on a small and a large input.

python -m benchmarks.commands
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from openai import OpenAI

from confsft.analysis.episodes.corpus import CATEGORIES
from confsft.evaluation.comparison import compare
from confsft.problems import ProblemSource, read_problems
from confsft.prompts import INSTRUCTION, with_instruction
from confsft.records import Problem
from confsft.sampling_settings import EvalSettings, ServeSettings, TrajectorySettings
from jobs import episodes
from jobs.audit import audit
from jobs.calibrate import calibrate
from jobs.check import check
from jobs.evaluate import evaluate
from jobs.grade import grade
from jobs.probe import probe
from jobs.recipe_files import load_recipe, validated
from jobs.replay import replay
from jobs.report import report
from jobs.reproduce import reproduce
from jobs.serve import serve
from jobs.train import train
from trainers.episode_classifier import Training
from trainers.reasoner import cached_reasoner

SAMPLED = {"small": 20, "large": 400}  # Traces, for the commands that run a model.
ROWS = {"small": 400, "large": 4000}  # For those that read a file.
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CONFSFT = str(Path(sys.executable).with_name("confsft"))


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    arguments: Sequence[object] | Callable[[], object]
    function: Callable[[], object]

    def from_the_shell(self) -> None:
        if callable(self.arguments):
            self.arguments()
        else:
            command = [CONFSFT, *self.name.split(), *map(str, self.arguments)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def with_a_model(model: str, folder: Path, count: int) -> Iterator[Command]:
    """The shell's outputs go to `folder`, and are read by `on_files`."""
    sums = str(_write(folder / "sums.jsonl", _sums(count)))
    settings = ["samples=1", "max_tokens=192", "points.marker=paragraph"]
    evaluating = validated(EvalSettings, {}, settings[:2])
    yield Command(
        "eval",
        [model, "--problems", sums, "--out", folder / "eval", *settings[:2]],
        lambda: evaluate(model, [sums], f"{folder}/eval2", evaluating),
    )
    probing = validated(TrajectorySettings, {}, settings)
    yield Command(
        "probe",
        [model, "--problems", sums, "--out", folder / "probed.jsonl", *settings],
        lambda: probe(model, f"{folder}/probed2.jsonl", problems=sums, settings=probing),
    )
    run = [f"model={model}", f"problems.train={sums}", f"problems.per_round={count}", "rounds=1"]
    run += ["problems.validation=sums:validation", "rollouts.max_tokens=192", "points.marker=wait"]
    yield Command("check", run, lambda: check(load_recipe("quickstart", run)))
    yield Command(
        "train",
        [*run, f"output={folder}/run"],
        lambda: train(load_recipe("quickstart", [*run, f"output={folder}/run2"])),
    )
    whole = [*run, f"reproduce.benchmarks=[{sums}]", "reproduce.samples=1"]
    whole += [f"reproduce.calibration={{path: 'sums:validation', limit: {count}}}"]
    whole += ["reproduce.max_tokens=192", "reproduce.risk=0.1"]
    yield Command(
        "reproduce",
        ["quickstart", *whole, f"output={folder}/paper"],
        lambda: reproduce("quickstart", [*whole, f"output={folder}/paper2"]),
    )
    serving = validated(ServeSettings, {}, settings[1:])
    yield Command(
        "serve",
        lambda: _ask(_served(model, "--rule", "deer", *settings[1:]), model, sums),
        lambda: _ask(serve(model, "deer", settings=serving), model, sums),
    )


def on_files(sampled: Path, folder: Path, rows: int) -> Iterator[Command]:
    sums = str(_write(folder / "more sums.jsonl", _sums(rows)))
    yield Command("problems", [sums], lambda: read_problems(sums))
    lines = _repeated(sampled / "eval/completions.jsonl", folder / "lines.jsonl", rows)
    yield Command("grade", [lines], lambda: list(grade(lines)))
    other = shutil.copy(lines, f"{folder}/other.jsonl")
    yield Command("compare", [lines, other], lambda: compare(lines, other))
    probed = _repeated(sampled / "probed.jsonl", folder / "trajectories.jsonl", rows)
    rule, page = folder / "rule.json", folder / "page.html"
    yield Command("calibrate", [probed, "--out", rule], lambda: calibrate(probed))
    yield Command("replay", [rule, probed], lambda: replay(rule, probed))
    yield Command("audit", [probed], lambda: audit(probed))
    yield Command("report", [probed, "--out", page], lambda: report(probed, page))

    sentences = [
        {"trace": n // 10, "sentence": f"{label} the sum up to {n}.", "label": label}
        for n, label in zip(range(rows // 10), cycle(CATEGORIES))
    ]
    corpus, classifier = _write(folder / "corpus.jsonl", sentences), folder / "classifier"
    yield Command(
        "episodes train",
        [corpus, "--out", classifier, "--encoder", ENCODER],
        lambda: episodes.train(corpus, folder / "c2", Training(encoder=ENCODER)),
    )
    yield Command(
        "episodes score", [classifier, corpus], lambda: episodes.score(classifier, corpus)
    )
    yield Command(
        "episodes shares",
        [classifier, lines, "--limit", rows // 10],
        lambda: episodes.measure(classifier, lines, limit=rows // 10),
    )


def _sums(count: int) -> list[dict[str, object]]:
    problems = read_problems(ProblemSource(path="sums:train", limit=count))
    return [{"question": problem.question, "answer": problem.gold} for problem in problems]


def _write(path: Path, rows: Sequence[object]) -> Path:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def _repeated(source: Path, path: Path, count: int) -> str:
    """The source's rows again and again, each as a problem of its own."""
    rows = list(map(json.loads, source.read_text().splitlines()))
    header = [row for row in rows if "problem_id" not in row]
    repeats = islice(cycle(rows[len(header) :]), count)
    return str(_write(path, header + [r | {"problem_id": str(n)} for n, r in enumerate(repeats)]))


@contextmanager
def _served(*arguments: str) -> Iterator[None]:
    with subprocess.Popen([CONFSFT, "serve", *arguments], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            server.stdout.readline()
            yield
        finally:
            server.terminate()


def _ask(server: AbstractContextManager[object], model: str, sums: str) -> None:
    def ask(problem: Problem) -> object:
        messages: Any = with_instruction(problem.messages, INSTRUCTION)
        return client.chat.completions.create(model=model, messages=messages)

    client = OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="none")
    with server, ThreadPoolExecutor(32) as threads:
        list(threads.map(ask, read_problems(sums)))


def main() -> None:
    model, table = str(cached_reasoner()), dict[str, list[str]]()

    def time_each(commands: Iterator[Command]) -> None:
        for command in commands:
            for way in (command.from_the_shell, command.function):
                start = time.perf_counter()
                way()
                table.setdefault(command.name, []).append(f"{time.perf_counter() - start:.2f}")
                print(command.name, table[command.name], file=sys.stderr)

    with tempfile.TemporaryDirectory() as scratch:
        for size, count in SAMPLED.items():
            (folder := Path(scratch, size)).mkdir()
            time_each(with_a_model(model, folder, count))
        for size, rows in ROWS.items():
            time_each(on_files(Path(scratch, "large"), Path(scratch, size), rows))
    print("| Command | Small: shell | Python | Large: shell | Python |\n|---|---|---|---|---|")
    for name, seconds in table.items():
        print(f"| `{name}` | {' | '.join(seconds)} |")


if __name__ == "__main__":
    main()
