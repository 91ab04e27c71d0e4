"""What a run reports about each round, and which round it selects."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

FORMAT_VERSION = 1


class Checkpoint(BaseModel, frozen=True):
    """The trainer's record of a round, written once its export and state are stored."""

    fingerprint: str
    adapter: bool
    steps: int
    examples: int
    loss: float | None  # None for a round with no examples.
    separate_examples: str | None  # Why the round did not train as trees.
    seconds: dict[str, float]


class Sampling(BaseModel):
    """Totals over the traces that a round trains on."""

    traces: int = 0
    tokens: int = 0
    probed_tokens: int = 0  # Prompts and completions of the traces that have a point.
    prefilled_tokens: int = 0
    points: int = 0
    dropped_points: int = 0
    seconds: float = 0

    @property
    def probe_prefill_ratio(self) -> float | None:
        return self.prefilled_tokens / self.probed_tokens if self.probed_tokens else None


class ProblemScore(BaseModel, frozen=True):
    """Means over one validation problem's samples."""

    id: str
    score: float | None  # Accuracy, or agreement where the set has no golds.
    tokens: float
    majority: str | None  # Only the base model's, and only where the set has no golds.


class ValidationScores(BaseModel, frozen=True):
    accuracy: float | None
    agreement: float | None  # With the base model's majority answer.
    mean_tokens: float
    mean_thinking_tokens: float
    cut_off: float
    grading_timeouts: int
    points: int
    confidence_mae: float | None
    constant_mae: float | None  # That of the best single value: what knowing the format earns.
    stated_spread: float | None
    unparsed: int

    @property
    def score(self) -> float:
        return self.accuracy if self.accuracy is not None else self.agreement or 0.0


class RoundSummary(BaseModel, frozen=True):
    round: int
    traces: int = 0
    examples: int = 0
    dropped_points: int = 0
    loss: float | None = None
    separate_examples: str | None = None
    probe_prefill_ratio: float | None = None
    seconds: dict[str, float]
    validation: ValidationScores

    @classmethod
    def of(
        cls,
        round_: int,
        sampling: Sampling | None,
        checkpoint: Checkpoint | None,
        validation: ValidationScores,
        seconds: dict[str, float],
    ) -> Self:
        """The base model's round has no sampling and no checkpoint."""
        if sampling is None or checkpoint is None:
            return cls(round=round_, seconds=seconds, validation=validation)
        return cls(
            round=round_,
            traces=sampling.traces,
            examples=checkpoint.examples,
            dropped_points=sampling.dropped_points,
            loss=checkpoint.loss,
            separate_examples=checkpoint.separate_examples,
            probe_prefill_ratio=sampling.probe_prefill_ratio,
            seconds={"rollouts": sampling.seconds, **checkpoint.seconds, **seconds},
            validation=validation,
        )

    def __str__(self) -> str:
        scores = self.validation
        name = "accuracy" if scores.accuracy is not None else "agreement"
        error = "" if scores.confidence_mae is None else f", C-MAE {scores.confidence_mae:.3f}"
        tokens = f"{scores.mean_tokens:,.0f} tokens"
        return f"Round {self.round}: {name} {scores.score:.1%}, {tokens}{error}"


class Summary(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    rounds: list[RoundSummary]
    selected_round: int | None


def select(rounds: Sequence[RoundSummary], margin: float) -> int | None:
    """The trained round with the fewest tokens, of those that score within `margin` of the base."""
    base, *trained = rounds
    floor = base.validation.score - margin - 1e-12
    good = [summary for summary in trained if summary.validation.score >= floor]
    return min(good, key=lambda summary: summary.validation.mean_tokens).round if good else None
