"""Leaving to the trainer the cores that it is using, in an engine that computes on the CPU.

A step waits many times for all of its threads, so one with no core to itself stalls the rest.
"""

import math
import os
import time

import psutil
from torch import get_num_threads, set_num_threads  # Before vLLM puts a no-op in its place.

_LOOK_SECONDS, _REMEMBERED = 0.2, 8
_NOISE = 0.25  # Of a core. Ray's own processes take less.


class SpareCores:
    def __init__(self) -> None:
        self._cores, self._most = os.sched_getaffinity(0), get_num_threads()
        self._looked, self._taken = time.monotonic(), self._taken_by_others()
        self._usually = 0.0

    def follow(self) -> None:
        if (seconds := time.monotonic() - self._looked) > _LOOK_SECONDS:
            before, self._taken = self._taken, self._taken_by_others()
            self._looked += seconds
            busy = (self._taken - before) / seconds
            self._usually += (busy - self._usually) / _REMEMBERED  # Work that comes in bursts.
            spare = len(self._cores) - math.ceil(max(busy, self._usually) - _NOISE)
            set_num_threads(max(1, min(spare, self._most)))

    def _taken_by_others(self) -> float:
        times = [each for n, each in enumerate(psutil.cpu_times(percpu=True)) if n in self._cores]
        return sum(each.user + each.nice + each.system for each in times) - time.process_time()
