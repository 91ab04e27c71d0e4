"""What a rule may see: the points of many traces end to end, and their features.

A feature is on a log-odds scale, higher where an exit is safer. It depends only on its own trace
up to its own point, so one trace in progress gets the values that a whole file does.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from confsft.trajectories import Observation, Reading, unpack_hidden

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

SMOOTH = "smooth-"
RESOLUTION = 1e-8  # Probabilities nearer to 0 or 1 than this differ only by rounding.


def log_odds(probability: ArrayLike, resolution: float = RESOLUTION) -> Floats:
    clipped = np.clip(np.asarray(probability, np.float64), resolution, 1 - resolution)
    return np.asarray(np.log(clipped / (1 - clipped)))


def sigmoid(score: ArrayLike) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(np.asarray(score, np.float64), -700, 700))))


def moving_average(values: Floats, depth: Ints) -> Floats:
    """Half of each value and half of the average before it, from 0 at the start of each trace."""
    average = values / 2
    # Each pass doubles how far back the sum reaches; past 64 points, the rest rounds to nothing.
    for reach in (1, 2, 4, 8, 16, 32):
        average[reach:] += np.where(depth[reach:] >= reach, average[:-reach] * 0.5**reach, 0)
    return average


def _steadiness(entropy: Floats, points: "Points") -> Floats:
    surprise = entropy - moving_average(entropy, points.depth)
    return np.asarray(-np.log(moving_average(surprise**2, points.depth) + RESOLUTION))


def _streak_start(same: Floats, points: "Points") -> Ints:
    """For each point, the first of those in a row that have given its answer."""
    return np.maximum.accumulate(
        np.where((same == 0) | (points.depth == 0), np.arange(len(same)), 0)
    )


def _streak_points(same: Floats, points: "Points") -> Floats:
    return np.log1p(np.arange(len(same)) - _streak_start(same, points), dtype=np.float64)


def _streak_tokens(same: Floats, points: "Points") -> Floats:
    return np.log1p((points.position - points.position[_streak_start(same, points)]) / 100)


@dataclass(frozen=True, slots=True)
class Feature:
    reads: Reading | None  # None: every probe has what it needs.
    compute: Callable[[Floats, "Points"], Floats]
    column: str = ""  # What it is computed from, if not the reading itself.
    smoothed: bool = True


FEATURES = {
    "confidence": Feature("confidence", lambda value, _: log_odds(value)),
    # For some models, what lies above 99% is all noise.
    "capped-confidence": Feature("confidence", lambda value, _: log_odds(value, 0.01)),
    "eat": Feature("eat", lambda entropy, _: log_odds(np.exp(-entropy))),
    "eat-variance": Feature("eat", _steadiness, smoothed=False),
    # Stated values come in steps of 2%, so 100% means no more than "above 98%".
    "stated": Feature("stated", lambda value, _: log_odds(value, 0.01)),
    "hidden-score": Feature("hidden_score", lambda value, _: log_odds(value)),
    "stability": Feature(None, _streak_points, "same_text"),
    "graded-stability": Feature("same_as_previous", _streak_points),
    "stable-tokens": Feature(None, _streak_tokens, "same_text", smoothed=False),
    "tokens": Feature(None, lambda at, _: np.log((at + 1) / 1000), "position", smoothed=False),
}


@dataclass(frozen=True, slots=True, eq=False)
class Points:
    counts: Ints  # By trace. All else is by point.
    trace: Ints
    depth: Ints  # The points before this one in its trace.
    position: Ints
    spent: Floats  # The position as a share of the trace's budget.
    can_answer: Flags
    features: dict[str, Floats]
    hidden: NDArray[np.float16] | None

    @classmethod
    def of(
        cls,
        traces: Sequence[Sequence[Observation]],
        budgets: Sequence[int],
        readings: Collection[Reading],
        *,
        free_form: bool,
    ) -> Self:
        """Every probe must have the `readings`. Golds, verdicts and replies are never read."""
        probes = [probe for trace in traces for probe in trace]
        counts = np.array([len(trace) for trace in traces], np.intp)
        trace, depth = layout(counts)
        answers = [trial_answer(probe) for probe in probes]
        columns: dict[str, Any] = {
            "same_text": [bool(b) and a == b for a, b in pairwise(["", *answers])],
            **{
                name: [getattr(probe, name) for probe in probes] for name in (*readings, "position")
            },
        }
        position = np.array(columns["position"], np.intp)
        points = cls(
            counts=counts,
            trace=trace,
            depth=depth,
            position=position,
            spent=position / np.array(budgets, np.float64)[trace],
            # A free-form reply is written after the exit, so it cannot decide whether there is one.
            can_answer=np.array([free_form or bool(answer) for answer in answers], bool),
            features={},
            hidden=np.array([unpack_hidden(state) for state in columns["hidden"]], np.float16)
            if "hidden" in readings
            else None,
        )
        for name, feature in FEATURES.items():
            if (values := columns.get(feature.column or feature.reads or "")) is not None:
                computed = feature.compute(np.array(values, np.float64), points)
                points = points.having(name, computed, smoothed=feature.smoothed)
        return points

    def having(self, name: str, values: Floats, *, smoothed: bool = True) -> Self:
        """With one more feature."""
        smooth = {SMOOTH + name: moving_average(values, self.depth)} if smoothed else {}
        return replace(self, features=self.features | {name: values} | smooth)

    def take(self, traces: Ints) -> tuple[Self, Ints]:
        """Those traces, and where their points were."""
        counts = self.counts[traces]
        trace, depth = layout(counts)
        kept = members(self.counts, traces)
        return replace(
            self,
            counts=counts,
            trace=trace,
            depth=depth,
            position=self.position[kept],
            spent=self.spent[kept],
            can_answer=self.can_answer[kept],
            features={name: values[kept] for name, values in self.features.items()},
            hidden=None if self.hidden is None else self.hidden[kept],
        ), kept

    def first_reaching(self, scores: Floats, thresholds: Floats) -> Ints:
        """By trace and falling threshold, the first point that reaches it, else `len(scores)`."""
        levels = len(thresholds) + 1
        reached = np.searchsorted(thresholds[::-1], scores, "right")
        # Lifting each trace above the last lets one running maximum and one count serve them all.
        record = np.maximum.accumulate(reached + self.trace * levels)
        below = np.bincount(record, minlength=len(self.counts) * levels).cumsum()
        first = below.reshape(-1, levels)[:, :-1][:, ::-1]
        return np.where(first < np.cumsum(self.counts)[:, None], first, len(scores))


def trial_answer(probe: Observation) -> str:
    """Empty where the answer is missing or unclosed."""
    return (probe.answer or "").strip() if probe.closed else ""


def first_without(probes: Sequence[Observation], reading: Reading) -> int | None:
    """The first of a trace's probes that lacks the reading."""
    # A trace's first answer has none before it to be the same as.
    indices = range(int(reading == "same_as_previous"), len(probes))
    return next((index for index in indices if getattr(probes[index], reading) is None), None)


def layout(counts: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes laid end to end, each item's group and its place in it."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def members(counts: Ints, groups: Ints) -> Ints:
    """The items of those groups, in that order."""
    which, place = layout(counts[groups])
    return np.asarray((np.cumsum(counts) - counts)[groups][which] + place)
