"""A figure beside its target, from repeats that take turns. Needs only the standard library."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

_Figure = TypeVar("_Figure")
_Way = TypeVar("_Way")


@dataclass(frozen=True, slots=True)
class Measure:
    name: str
    repeats: Sequence[float]
    least: float | None = None
    most: float | None = None

    @property
    def value(self) -> float:
        return statistics.median(self.repeats)

    def row(self) -> dict[str, Any]:
        """With no bound, the figure is only reported."""
        target, met = None, None
        if self.least is not None:
            target, met = f">= {self.least:g}", self.value >= self.least
        if self.most is not None:
            target, met = f"<= {self.most:g}", self.value <= self.most
        spread = [min(self.repeats), max(self.repeats)]
        return {"measure": self.name, "value": self.value, "target": target, "met": met} | {
            "spread": spread,
            "repeats": len(self.repeats),
        }


def interleaved(
    ways: Mapping[str, Callable[[], _Figure]], repeats: int
) -> dict[str, list[_Figure]]:
    figures: dict[str, list[_Figure]] = {name: [] for name in ways}
    for name in in_turns(list(ways), repeats):
        figures[name].append(ways[name]())
    return figures


def in_turns(ways: Sequence[_Way], repeats: int) -> list[_Way]:
    """An order that flips with each repeat, so that drift in the machine favours none."""
    return [way for repeat in range(repeats) for way in ways[:: -1 if repeat % 2 else 1]]


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]
