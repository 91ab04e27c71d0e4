"""Kernel ridge regression from a sentence to its category."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from confsft.analysis.episodes.likeness import Landmarks, Window

RIDGE = 0.25
LANDMARKS = 4096
BALANCE = 0.15  # Picking the best score would otherwise shrink the shares of rare categories.
_JITTER = 1e-5  # Repeated sentences would make the equations singular.


@dataclass(frozen=True, slots=True, eq=False)
class Regression:
    """A sentence is scored by its likeness to the landmarks, which are the first that were taught.

    With no more sentences than landmarks it is exact, and past that it is Nystrom's approximation,
    whose memory does not grow with the corpus.
    """

    landmarks: Landmarks
    weights: NDArray[np.float64]  # By landmark and category.

    @classmethod
    def fit(
        cls,
        examples: Iterable[tuple[Window, Sequence[int]]],
        categories: int,
        size: int = LANDMARKS,
    ) -> Self:
        rest, first, known = iter(examples), list[Window](), list[int]()
        while len(known) < size and (example := next(rest, None)):
            first.append(example[0])
            known += example[1]
        landmarks = Landmarks(first)
        among = landmarks.likeness(first)
        square = RIDGE * among + _JITTER * np.eye(len(among))
        sums, counts = np.zeros((len(among), categories)), np.zeros(categories)
        later = ((landmarks.likeness([window]), some) for window, some in rest)
        for likeness, labels in chain([(among, known)], later):
            targets = np.eye(categories)[list(labels)]
            square += likeness.T @ likeness
            sums += likeness.T @ targets
            counts += targets.sum(axis=0)
        return cls(landmarks, np.linalg.solve(square, sums) / counts**BALANCE)

    def scores(self, window: Window) -> NDArray[np.float64]:
        """By sentence and category."""
        return self.landmarks.likeness([window]) @ self.weights
