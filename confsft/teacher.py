"""From a round's traces to its steps: what each is worth, and which are trained together."""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from confsft import labels, objectives
from confsft.errors import UserError
from confsft.families import Family
from confsft.grading import Grader
from confsft.objectives import LENGTH_PENALTY, ON_POLICY_SFT, Reasoning, Target
from confsft.recipe import Recipe
from confsft.records import ProbedTrace, Problem, Tail, Tree
from confsft.schedule import hashed_seed
from confsft.vocabulary import Vocabulary

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Mark:
    """What is to be learnt from a trace, without its tokens."""

    index: int
    problem_id: str
    tokens: int
    labels: dict[int, int] = field(default_factory=dict)  # Percents, by the number of the probe.
    correct: bool = False  # And finished.
    advantage: float = 0


@dataclass(frozen=True)
class Teacher:
    recipe: Recipe
    problems: Mapping[str, Problem]
    vocabulary: Vocabulary
    family: Family
    grader: str

    @property
    def streams(self) -> bool:
        """Whether a step needs only its own traces, and so need not wait for the round."""
        whole_traces = self.recipe.trainer.examples_per_step is None
        return bool(self._objective.target and whole_traces and not self._objective.shuffles)

    def mark(self, probed: ProbedTrace) -> Mark:
        trace = probed.trace
        mark = Mark(trace.task.index, trace.task.problem_id, len(trace.completion))
        problem, text = self.problems[mark.problem_id], self.vocabulary.decode(trace.completion)
        if (target := self._objective.target) is None:
            right = trace.finished and self._grader.submit(problem, text).result().correct
            return replace(mark, correct=bool(right))

        def is_right(answer: str) -> bool:
            return bool(self._grader.submit_answer(problem, answer).result().correct)

        reasoning = Reasoning(problem, text, probed.thinking_tokens, probed.probes, is_right)
        values = self._values(target, reasoning) if probed.probes else []
        return replace(mark, labels=dict(enumerate(map(labels.percent, values))))

    def steps(self, round_: int, marks: Sequence[Mark]) -> list[list[Mark]]:
        """A round's steps, of which there is at least one, from its marks in their seeded order."""
        name, settings = self.recipe.objective, self.recipe.trainer
        draw = random.Random(hashed_seed(self.recipe.seed, round_, "steps"))
        if name == ON_POLICY_SFT:
            marks = [mark for mark in marks if mark.correct]
        if name == LENGTH_PENALTY:
            marks = _with_advantages(marks, self.recipe.length_penalty.alpha)
        if self._objective.shuffles:
            marks = _with_labels_shuffled(marks, draw)
        if settings.examples_per_step is None:
            return _batched(marks, settings.traces_per_step)
        singles = [replace(m, labels=dict([label])) for m in marks for label in m.labels.items()]
        draw.shuffle(singles)
        return _batched(singles, settings.examples_per_step)

    def tree(self, probed: ProbedTrace, mark: Mark) -> Tree | None:
        """A trace with no point has none."""
        if self._objective.target is None:
            prompt, completion = probed.trace.task.prompt, probed.trace.completion.tolist()
            whole = Tail(len(prompt) - 1, (int(prompt[-1]), *completion), len(completion))
            return Tree(prompt, (whole,), mark.advantage)
        chosen = replace(probed, probes=tuple(probed.probes[number] for number in mark.labels))
        percents = list(mark.labels.values())
        return labels.build_tree(chosen, percents, self.vocabulary) if percents else None

    @cached_property
    def _objective(self) -> objectives.Objective:
        return objectives.objective(self.recipe.objective)

    @cached_property
    def _grader(self) -> Grader:
        return Grader(self.grader, family=self.family)

    def _values(self, target: Target, reasoning: Reasoning) -> list[float]:
        where = f"The target {self.recipe.objective}, on problem {reasoning.problem.id},"
        try:
            values = [float(value) for value in target(reasoning)]
        except Exception as error:
            raise UserError(
                f"{where} raised {error!r}. Correct it, and use a new output."
            ) from error
        if len(values) != len(reasoning.probes) or not all(0 <= value <= 1 for value in values):
            raise UserError(
                f"{where} gave {values!r:.200}. It must give a value from 0 to 1 for each of the "
                f"{len(reasoning.probes)} probes. Correct it, and use a new output."
            )
        return values


def _with_advantages(marks: Sequence[Mark], alpha: float) -> list[Mark]:
    """A sample's reward, less the mean of its problem's other samples'."""
    groups: defaultdict[str, list[Mark]] = defaultdict(list)
    for mark in marks:
        groups[mark.problem_id].append(mark)
    advantages: dict[int, float] = {}
    for group in groups.values():
        correct, lengths = np.array([(m.correct, m.tokens) for m in group], np.float64).T
        rewards = correct
        if (right := lengths[correct > 0]).size:
            scores = (lengths - right.mean()) / (right.std() + 1e-7)
            rewards = correct * (1 - alpha * (1 + np.tanh(scores / 2)) / 2)  # A sigmoid.
        others = (rewards.sum() - rewards) / (len(group) - 1)
        advantages |= zip((m.index for m in group), (rewards - others).tolist(), strict=True)
    return [replace(mark, advantage=advantages[mark.index]) for mark in marks]


def _with_labels_shuffled(marks: Sequence[Mark], draw: random.Random) -> list[Mark]:
    percents = list(chain.from_iterable(mark.labels.values() for mark in marks))
    draw.shuffle(percents)
    return [replace(m, labels={number: percents.pop() for number in m.labels}) for m in marks]


def _batched(items: Iterable[_Item], size: int) -> list[list[_Item]]:
    rest = iter(items)
    return list(iter(lambda: list(islice(rest, size)), [])) or [[]]
