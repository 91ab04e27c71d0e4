"""An evaluation folder, local or remote. `evaluation.json` is written last and marks it done."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import fsspec
from pydantic import TypeAdapter, ValidationError

from confsft import storage
from confsft.errors import UserError
from confsft.evaluation.records import FORMAT_VERSION, Completion, Evaluation
from confsft.evaluation.scores import Question, Sample, score
from confsft.problems import iter_rows

T = TypeVar("T")

SUMMARY = "evaluation.json"
COMPLETIONS = "completions.jsonl"

_EVALUATION = TypeAdapter(Evaluation)
_COMPLETION = TypeAdapter(Completion)
_WITHOUT_SCORES = {"benchmarks": {"__all__": {"scores"}}}


class EvaluationWriter:
    """Takes completions in any order, and keeps no text in memory.

    The folder is finished when the block ends without an error; then `evaluation` has its scores.
    A finished folder is replaced only by an evaluation with the same settings.
    """

    def __init__(self, folder: str | Path, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self._folder = folder
        self._samples: dict[str, dict[str, dict[int, Sample]]] = {
            benchmark.name: {} for benchmark in evaluation.benchmarks
        }
        if len(self._samples) < len(evaluation.benchmarks):
            raise UserError("Two of the benchmarks have the same name. Give each only once.")
        if is_evaluation(folder):
            old, new = (
                each.model_dump(exclude=_WITHOUT_SCORES)
                for each in (read_evaluation(folder), evaluation)
            )
            if differing := [key for key in new if new[key] != old[key]]:
                raise UserError(
                    f"{folder} already holds an evaluation that differs in its "
                    f"{', '.join(differing)}. Choose another folder, or delete that one."
                )

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._file = self._stack.enter_context(storage.writing(_in(self._folder, COMPLETIONS)))
        return self

    def add(self, completion: Completion) -> None:
        samples = self._samples[completion.benchmark].setdefault(completion.problem_id, {})
        if completion.sample in samples:
            raise ValueError(f"Sample {completion.sample} of {completion.problem_id} came twice.")
        samples[completion.sample] = sample_of(completion)
        self._file.write(json.dumps(completion.model_dump()).encode() + b"\n")

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error_type:
            self._stack.__exit__(error_type, error, traceback)
            return
        with self._stack:
            self.evaluation = self._scored()
        summary = self.evaluation.model_dump_json(indent=2) + "\n"
        storage.write_bytes(_in(self._folder, SUMMARY), summary.encode())

    def _scored(self) -> Evaluation:
        benchmarks = []
        for benchmark in self.evaluation.benchmarks:
            problems = self._samples[benchmark.name].values()
            # Short samples finish first, so scores over a part of them would flatter the model.
            if {len(samples) for samples in problems} != {self.evaluation.samples}:
                raise ValueError(
                    f"{benchmark.name} does not have {self.evaluation.samples} samples a problem."
                )
            scores = score([Question(samples=list(samples.values())) for samples in problems])
            benchmarks.append(benchmark.model_copy(update={"scores": scores}))
        return self.evaluation.model_copy(update={"benchmarks": tuple(benchmarks)})


def sample_of(completion: Completion) -> Sample:
    return Sample(
        completion.correct,
        completion.timed_out,
        completion.tokens,
        completion.thinking_tokens,
        completion.finished,
        completion.probe_tokens,
        completion.exit,
    )


def is_evaluation(folder: str | Path) -> bool:
    """Whether `folder` holds a finished evaluation."""
    filesystem, path = fsspec.url_to_fs(_in(folder, SUMMARY))
    return bool(filesystem.isfile(path))


def read_evaluation(folder: str | Path) -> Evaluation:
    if not is_evaluation(folder):
        raise UserError(
            f"{folder} has no {SUMMARY}, so it is not a finished evaluation. "
            "Check the path, or run `confsft eval` to the end."
        )
    location = _in(folder, SUMMARY)
    try:
        stored = json.loads(storage.read_bytes(location))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {location}: {error}. Copy it again.") from error
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{location} has format version {version}, and this confsft reads version "
            f"{FORMAT_VERSION}. Upgrade confsft."
        )
    return validated(_EVALUATION, stored, location)


def read_completions(folder: str | Path) -> Iterator[Completion]:
    """A finished evaluation's completions, one at a time."""
    benchmarks = read_evaluation(folder).benchmarks
    expected = sum(benchmark.scores.completions for benchmark in benchmarks if benchmark.scores)
    location, number = _in(folder, COMPLETIONS), 0
    for number, row in enumerate(iter_rows(location), 1):
        yield validated(_COMPLETION, row, f"Row {number} of {location}")
    if number != expected:
        raise UserError(
            f"{location} has {number:,} completions, but {SUMMARY} counts {expected:,}. "
            "Copy the folder again."
        )


def validated(adapter: TypeAdapter[T], value: Any, where: str) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        raise UserError(
            f"{where} is not valid at `{field}`: {fault['msg']}. "
            "docs/comparing.md lists the fields."
        ) from error


def _in(folder: str | Path, name: str) -> str:
    return f"{str(folder).rstrip('/')}/{name}"
