"""What an evaluation folder holds."""

import hashlib
import json
from collections.abc import Iterable
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PositiveInt

from confsft.records import Problem, Sampler
from confsft.settings import Settings

FORMAT_VERSION = 1
TEST_COLUMNS = ("test", "entry_point", "public_test_cases", "private_test_cases")

Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**31)]


class Completion(Settings):
    """A line of `completions.jsonl`."""

    benchmark: str
    problem_id: str
    sample: Count
    question: str
    gold: str | None
    text: str  # Whole, with its special tokens.
    tokens: Count
    thinking_tokens: Count
    finished: bool  # False when the token cap cut it off.
    answer: str | None
    correct: bool | None  # None where the problem has no gold.
    timed_out: bool
    probe_tokens: Count = 0  # A part of `tokens`, under a rule.
    exit: Literal["answered", "abstained"] | None = None


class Scores(Settings):
    """Each figure is a mean over problems of the mean over their samples.

    A figure is None where the completions do not record what it needs.
    """

    problems: int
    graded_problems: int  # Those with a gold or tests, which alone count in `pass_at`.
    completions: int
    pass_at: dict[int, float]  # For k = 1, 2, 4, ... and the number of samples.
    mean_tokens: float | None
    mean_thinking_tokens: float | None
    mean_answer_tokens: float | None
    cut_off: float | None
    timed_out: int  # Completions, all counted as wrong.
    mean_probe_tokens: float = 0
    answered_early: float = 0
    gave_up: float = 0

    @property
    def accuracy(self) -> float | None:
        return self.pass_at.get(1)


class Benchmark(Settings):
    name: str
    grader: str
    max_tokens: PositiveInt
    instruction: str
    problems: str  # From `fingerprint`.
    scores: Scores | None = None  # The writer fills it in.


class Evaluation(Settings):
    """`evaluation.json`."""

    format_version: int = FORMAT_VERSION
    model: str
    weights: str  # Their fingerprint.
    sampler: Sampler
    samples: PositiveInt  # Of each problem.
    seed: int
    rule: str | None = None  # What stopped the thinking early.
    benchmarks: tuple[Benchmark, ...] = Field(min_length=1)


def fingerprint(problems: Iterable[Problem]) -> str:
    """Equal for the same ids, messages, golds and tests, in any order."""
    digests = []
    for problem in problems:
        messages = [(message["role"], message["content"]) for message in problem.messages]
        tests = [problem.columns.get(name) for name in TEST_COLUMNS]
        text = json.dumps([problem.id, messages, problem.gold, tests], default=str)
        digests.append(hashlib.sha256(text.encode()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
