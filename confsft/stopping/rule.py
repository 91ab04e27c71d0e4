"""A stopping rule, and the small JSON file that holds it with its guarantee."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import ValidationError, model_validator

from confsft import storage
from confsft.errors import UserError
from confsft.settings import Settings
from confsft.stopping.goal import Goal
from confsft.stopping.points import Ints, Points, first_without
from confsft.stopping.signals import Signal
from confsft.stopping.thresholds import Ladder, Lower
from confsft.trajectories import (
    Observation,
    Provenance,
    Reading,
    Share,
    first_fault,
    require_version,
)

FORMAT_VERSION = 1
DEER_THRESHOLD = 0.95


@dataclass(frozen=True, slots=True)
class Exit:
    kind: Literal["upper", "lower"]  # Answer now, or give up.
    index: int  # Of the point in its trace.


class Guarantee(Settings):
    certified: bool
    statement: str
    goal: Goal
    problems: int
    problems_needed: int | None = None  # An estimate, where nothing passed and more would help.
    changed_answers: Share | None = None  # Their rate on these problems, where it was recorded.


class Rule(Settings):
    """With no signal, it never exits and needs no probes."""

    format_version: int = FORMAT_VERSION
    signal: Signal | None = None
    upper: Share | None = None
    lower: Lower | None = None
    free_form: bool = False
    guarantee: Guarantee | None = None
    provenance: Provenance | None = None  # What it holds for. Without it, for replay only.

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.signal is None) != (self.upper is None and self.lower is None):
            raise ValueError("a signal and a threshold come together")
        return self

    @classmethod
    def deer(cls, threshold: float = DEER_THRESHOLD) -> Self:
        return cls(signal=Signal.single("confidence"), upper=threshold)

    @property
    def reads(self) -> frozenset[Reading]:
        return self.signal.reads if self.signal else frozenset()

    @property
    def max_points(self) -> int | None:
        """How many of a trace's first points to probe. None is all of them."""
        if not self.signal:
            return 0
        return self.provenance.max_points if self.provenance else None

    def endings(self, points: Points) -> Ints:
        """How each trace ends, as one column in the numbering of `Ladder.endings`."""
        if not self.signal:
            return Ladder().endings(points, np.zeros(len(points.position)))
        ladder = Ladder(
            uppers=None if self.upper is None else np.array([self.upper]),
            curve=self.lower,
            shifts=np.array([self.lower.shift]) if self.lower else None,
        )
        return ladder.endings(points, self.signal.scores(points))

    def decide(self, probes: Sequence[Observation], budget: int) -> Exit | None:
        """The first exit among a trace's probes so far. Later probes never change it."""
        seen = probes[: self.max_points]
        for reading in self.reads:
            if first_without(seen, reading) is not None:
                raise ValueError(f"The rule reads `{reading}`, which a probe lacks.")
        points = Points.of([seen], [budget], self.reads, free_form=self.free_form)
        ending = int(self.endings(points)[0, 0])
        if ending == 2 * len(seen):
            return None
        return Exit("upper" if ending < len(seen) else "lower", ending % len(seen))

    def describe(self) -> str:
        if not self.signal:
            return "Never exit."
        sentences = []
        if self.upper is not None:
            sentences.append(f"Answer once {self.signal.name} reaches {self.upper:.10g}.")
        if lower := self.lower:
            sentences.append(
                f"Give up once {self.signal.name} falls to {lower.high:.4g} * sigmoid("
                f"{lower.steepness:.4g} * (tokens / budget - {lower.shift:.4g}))."
            )
        return " ".join(sentences)


def write_json(location: str | Path, record: Settings) -> None:
    """Save a rule or an audit."""
    try:
        storage.write_bytes(location, record.model_dump_json(indent=2).encode() + b"\n")
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"Cannot write {location}: {error}. Name a writable file.") from None


def read_rule(source: str | Path) -> Rule:
    """A rule file, or DEER by name: `deer`, or such as `deer:0.98`."""
    name, colon, threshold = str(source).partition(":")
    if name == "deer":
        try:
            return Rule.deer(float(threshold) if colon else DEER_THRESHOLD)
        except ValueError:
            raise UserError(
                f"DEER's threshold must be from 0 to 1, not {threshold!r}. Try deer:0.98."
            ) from None
    fix = "Give a file that `confsft calibrate` wrote, or `deer`."
    try:
        fields = json.loads(storage.read_bytes(source))
    except (OSError, ValueError, ImportError, RecursionError) as error:
        raise UserError(f"Cannot read the rule {source}: {error}. {fix}") from None
    if not isinstance(fields, dict) or "format_version" not in fields:
        raise UserError(f"{source} is not a rule: it has no format_version. {fix}")
    require_version(fields["format_version"], FORMAT_VERSION, source)
    try:
        return Rule.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"{source} is not a rule: {first_fault(error)}. {fix}") from None
