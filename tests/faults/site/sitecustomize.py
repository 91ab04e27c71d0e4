"""Stops a run at a chosen call, in whichever process makes it, until the test has struck."""

import functools
import inspect
import itertools
import os
import time
from pathlib import Path

import wrapt

# The module, class and method of each moment, and whether the stop comes after the method has run.
MOMENTS = {
    "rollout": ("actors.engine", "Engine", "sample", True),
    "decode": ("actors.scheduler", "RolloutScheduler", "schedule", False),
    "probe": ("actors.engine", "Engine", "answer", False),
    "step": ("deepspeed.runtime.engine", "DeepSpeedEngine", "step", False),
    "checkpoint": ("trainers.learner", "Learner", "save", True),
    "sync": ("actors.audit", "Audit", "check_model", False),
}
moment, count, folder = os.environ["CONFSFT_FAULT"].split(",")
module_name, class_name, method_name, after = MOMENTS[moment]
calls = itertools.count(1)


def stop():
    if next(calls) == int(count) and not Path(folder, "reached").exists():
        Path(folder, "reached").touch()
        while not Path(folder, "struck").exists():
            time.sleep(0.01)
        if Path(folder, "crash").exists():
            raise MemoryError


@wrapt.when_imported(module_name)
def patch(module):
    owner = getattr(module, class_name)
    method = getattr(owner, method_name)

    @functools.wraps(method)
    def plain(*arguments, **options):
        after or stop()
        result = method(*arguments, **options)
        after and stop()
        return result

    @functools.wraps(method)
    async def asynchronous(*arguments, **options):
        after or stop()
        result = await method(*arguments, **options)
        after and stop()
        return result

    setattr(owner, method_name, asynchronous if inspect.iscoroutinefunction(method) else plain)
