"""Runs of neighbouring sentences, short enough for an encoder to read at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise


@dataclass(frozen=True, slots=True)
class Window:
    """Each sentence's tokens begin and end with a marker, and neighbours share one."""

    sentences: tuple[tuple[int, ...], ...]

    @property
    def tokens(self) -> list[int]:
        return [self.sentences[0][0], *chain.from_iterable(each[1:] for each in self.sentences)]

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Where each sentence's two markers lie among the tokens."""
        return list(pairwise(accumulate((len(each) - 1 for each in self.sentences), initial=0)))


def cut_windows(sentences: Sequence[Sequence[int]], size: int, shift: float = 0) -> list[Window]:
    """One trace, in windows of at most `size` tokens or else of one sentence.

    The first window is shorter by the share `shift`, which moves the edges of all the others.
    """
    starts: list[int] = []
    room = 0.0
    for place, tokens in enumerate(sentences):
        if len(tokens) - 1 > room:
            room = size * (1 if starts else 1 - shift) - 1
            starts.append(place)
        room -= len(tokens) - 1
    edges = pairwise([*starts, len(sentences)])
    return [Window(tuple(map(tuple, sentences[start:end]))) for start, end in edges]
