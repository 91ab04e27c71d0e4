"""What passes between the driver, the trainer's host and its ranks. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass

from confsft.recipe import Recipe
from confsft.records import Precision
from confsft.run import Run
from confsft.weights import Weights


@dataclass(frozen=True, slots=True)
class Assignment:
    """All that stays the same over a run."""

    recipe: Recipe
    run: Run
    base: Weights
    precision: Precision
    first_round: int
    example_limit: int
    temperature: float  # Of the rollouts.
    labeler: str  # The name of an actor with `batch(round, traces, step)`.
    gpu: bool
    shared: bool  # The engines use the GPUs between turns.
    environment: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Train:
    round: int
    traces: int
    trained_on: frozenset[str]


@dataclass(frozen=True, slots=True)
class Rehearse:
    """Step once on a trace of full length, export to `folder`, and forget it."""

    folder: str


@dataclass(frozen=True, slots=True)
class Progress:
    round: int
    traces: int  # Those of the round's that have been through a step.
    loss: float | None  # None for a step with no examples.
    gradient_norm: float | None
