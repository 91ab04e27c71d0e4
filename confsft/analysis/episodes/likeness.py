"""How alike two sentences are: in an encoder's states, in their words, and in their neighbours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer

WORDS = 0.2  # Their share of a likeness. The states have the rest.
# The same algebra is Implement after a Plan, and Verify before "Yes, that matches."
PREVIOUS, NEXT = 0.12, 0.25  # How much those sentences count, beside the one between them.


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    """Sentences that an encoder read at once, and a row of its states for each."""

    sentences: Sequence[str]
    states: NDArray[np.float32]


class Landmarks:
    """Sentences to compare others with. They also set each state's scale and each word's rarity."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self.windows = windows
        sentences = [sentence for window in windows for sentence in window.sentences]
        states = np.concatenate([window.states for window in windows])
        self._centre, self._scale = states.mean(axis=0), states.std(axis=0) + 1e-5
        self._directions = self._direction(states)
        self._vectorizer = TfidfVectorizer(analyzer=terms, min_df=2, sublinear_tf=True)
        self._words = self._vectorizer.fit_transform(sentences).T.tocsr()
        self._neighbours = _neighbours(windows)

    def likeness(self, windows: Sequence[Window]) -> NDArray[np.float64]:
        """A Gaussian kernel: by sentence and landmark."""
        states = self._direction(np.concatenate([window.states for window in windows]))
        words = self._vectorizer.transform(s for window in windows for s in window.sentences)
        alone = (1 - WORDS) * (states @ self._directions.T) + WORDS * (
            words @ self._words
        ).toarray()
        before, after = (
            alone[np.ix_(rows, columns)]
            for rows, columns in zip(_neighbours(windows), self._neighbours, strict=True)
        )
        cosines = (alone + PREVIOUS * before + NEXT * after) / (1 + PREVIOUS + NEXT)
        return np.asarray(np.exp(cosines - 1))

    def _direction(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        standard: NDArray[np.float32] = (states - self._centre) / self._scale
        standard /= np.linalg.norm(standard, axis=1, keepdims=True) + 1e-12
        return standard


def terms(sentence: str) -> list[str]:
    """Words, pairs of words, and the opening. All numbers are one word."""
    words = ["^", *re.findall(r"\w+|[^\w\s]", re.sub(r"\d+", "0", sentence.lower())), "$"]
    return [*words, *map(" ".join, pairwise(words)), "^" + " ".join(words[1:4])]


def _neighbours(windows: Sequence[Window]) -> NDArray[np.int64]:
    """Each sentence's previous and next one, or at a window's edge itself."""
    sizes = [len(window.sentences) for window in windows]
    ends = np.repeat(np.cumsum(sizes), sizes)
    places = np.arange(len(ends))
    return np.clip([places - 1, places + 1], ends - np.repeat(sizes, sizes), ends - 1)
