from contextlib import ExitStack

import numpy as np
import pytest

from actors.capacity import Capacity

CACHE, CONTEXT = 200_000, 16_384


def simulated(lengths, steps):
    """The tokens held at each step, by an engine that is given as many traces as it asks for."""
    now, running, held = [0], [], []
    capacity = Capacity(CACHE, CONTEXT, lambda: now[0])
    for now[0] in range(0, steps, 50):
        for trace in [each for each in running if now[0] - each[0] >= each[1]]:
            _, length, finished, stack = trace
            finished(length)
            stack.close()
            running.remove(trace)
        for _ in range(capacity.traces - len(running)):
            stack = ExitStack()
            running.append((now[0], next(lengths), stack.enter_context(capacity.running()), stack))
        held.append(sum(now[0] - start for start, *_ in running))
    return np.array(held)


@pytest.mark.parametrize("median", [2000, 5000, 12_000])
def test_the_cache_is_about_full_whatever_the_traces_length(median):
    lengths = np.random.default_rng(0).lognormal(np.log(median), 0.5, 10**5).clip(max=CONTEXT)
    held = simulated(iter(lengths), 12 * median) / CACHE
    assert 0.95 < held[len(held) // 2 :].mean() < 1.6
    assert held.max() < 2


def test_a_few_early_endings_do_not_open_the_gates():
    now = [0]
    capacity = Capacity(CACHE, CONTEXT, lambda: now[0])
    cautious = capacity.traces
    with ExitStack() as others:
        for _ in range(cautious):
            others.enter_context(capacity.running())
        with capacity.running() as finished:
            now[0] = 600
            finished(600)
        assert capacity.traces == cautious
