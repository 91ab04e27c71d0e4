"""Small records for tests that need no model."""

import numpy as np

from benchmarks.scripted import byte_vocabulary
from confsft.families import FAMILIES
from confsft.records import Point, Probe, ProbedTrace, Problem, Task, Trace
from confsft.teacher import Teacher
from jobs.recipe_files import load_recipe

VOCABULARY = byte_vocabulary()


def probed(index=0, text="one Wait two", probes=((0.5, None),), weights="base", problem="p"):
    """`probes` are pairs of a confidence and a stated reply."""
    task = Task(index, problem, 0, index, np.array(VOCABULARY.encode("Q: "), np.int32))
    trace = Trace(task, np.array(VOCABULARY.encode(text), np.int32), True, weights)
    made = tuple(
        Probe(Point(n + 1), "7", True, 2, float(np.log(confidence)), stated)
        for n, (confidence, stated) in enumerate(probes)
    )
    return ProbedTrace(trace, made, len(text), 0, 3)


def teacher(*overrides):
    problems = {"p": Problem("p", ({"role": "user", "content": "Q"},), gold="7")}
    return Teacher(
        load_recipe("quickstart", overrides), problems, VOCABULARY, FAMILIES["plain"], "math"
    )


def halves(reasoning):
    return [0.5 * reasoning.is_right(probe.answer) for probe in reasoning.probes]


def too_large(reasoning):
    return [50 for _ in reasoning.probes]
