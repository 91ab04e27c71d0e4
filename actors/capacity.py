"""How many traces to give an engine at once, from the lengths that it has seen."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LEAST, _MOST = 2, 256
_REMEMBERED = 1024
# A running trace holds about half of its length. A little less keeps the next one ready to start.
_HELD = 0.4


class Capacity:
    """Enough to fill the cache. More would wait here while other engines stood idle."""

    def __init__(
        self, cache_tokens: int, context: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._cache_tokens, self._context, self._clock = cache_tokens, context, clock
        self._numbers = itertools.count()
        self._starts: dict[int, float] = {}
        self._finished: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED)

    @property
    def traces(self) -> int:
        return max(_LEAST, min(int(self._cache_tokens / (_HELD * self._length())), _MOST))

    @contextmanager
    def running(self) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with the trace's length, once it is known."""
        number = next(self._numbers)
        start = self._starts[number] = self._clock()
        try:
            yield lambda tokens: self._finished.append((tokens, self._clock() - start))
        finally:
            del self._starts[number]

    def _length(self) -> float:
        spent = sum(seconds for _, seconds in self._finished)
        if not spent:
            return self._context
        # Short traces finish first, so the time that the running ones have taken counts too.
        unfinished = sum(self._clock() - start for start in self._starts.values())
        tokens = sum(tokens for tokens, _ in self._finished) * (1 + unfinished / spent)
        return min(tokens / len(self._finished), self._context)
