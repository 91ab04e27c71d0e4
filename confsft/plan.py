"""A recipe made concrete: its model read, its problems in rounds, its prompts rendered."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import xxhash

from confsft import cpu_build, labels, objectives, schedule
from confsft.errors import UserError
from confsft.model_card import ModelCard
from confsft.prober import Prober
from confsft.problem_set import instruction_for
from confsft.problems import conventions, groups, read_problems
from confsft.recipe import Recipe
from confsft.records import Point, Precision, Problem, Sampler, Task, Tokens
from confsft.run import Run
from confsft.schedule import Shelf
from confsft.teacher import Teacher
from confsft.trained_on import question_key

_GRADED_BY_GOLD = ("math", "math-paper", "choice")


@dataclass(frozen=True, slots=True)
class Plan:
    recipe: Recipe  # With what was left to the machine filled in.
    run: Run
    started: date
    precision: Precision
    card: ModelCard
    prober: Prober
    groups: list[list[Problem]]
    validation: list[Problem]
    grader: str
    prompts: dict[str, dict[str, Tokens]]  # By purpose, then problem id.

    @classmethod
    def of(cls, recipe: Recipe, output: str) -> Self:
        run = Run(output)
        saved = run.saved()
        started = saved[1].started if saved else date.today()
        precision = recipe.precision or cpu_build.default_precision()
        recipe = recipe.model_copy(update={"output": output, "precision": precision})

        problems = recipe.problems
        training = read_problems(problems.train)
        validation = read_problems(problems.validation)[: recipe.validation.max_problems]
        grouped = groups(training, problems.per_round, recipe.seed)
        schedule.refuse_oversized("problems.per_round", len(grouped[0]) * recipe.rollouts.samples)
        schedule.refuse_oversized(
            "validation.max_problems", len(validation) * recipe.validation.samples
        )

        card = ModelCard.read(recipe.model, recipe.family, started)
        if card.adapter:
            raise UserError(f"{recipe.model} is an adapter. Merge it into its base to train on.")
        vocabulary = card.prompter.vocabulary
        example_limit = min(recipe.rollouts.max_tokens, card.context)
        room = example_limit - labels.longest_tail(np.zeros(0, np.int32), Point(0), vocabulary)
        used = [problem for group in grouped[: recipe.rounds] for problem in group]
        prompts = {}
        for purpose, source, chosen in (
            ("training", problems.train, used),
            ("validation", problems.validation, validation),
        ):
            instruction = instruction_for(conventions(source, chosen), problems.instruction)
            prompts[purpose] = {p.id: card.prompt(p, instruction, room) for p in chosen}

        longest = max(len(prompt) for each in prompts.values() for prompt in each.values())
        probe = len(vocabulary.encode(recipe.probe.cue)) + recipe.probe.max_tokens
        context = min(longest + recipe.rollouts.max_tokens + probe, card.context)
        prober = Prober(
            vocabulary, card.family, recipe.points, recipe.probe, example_limit, context
        )
        grader = recipe.validation.grader or conventions(problems.validation, validation).grader
        return cls(
            recipe, run, started, precision, card, prober, grouped, validation, grader, prompts
        )

    def problems(self, shelf: Shelf) -> list[Problem]:
        """Past the last group, rounds begin again with the first."""
        if shelf.purpose == "validation":
            return self.validation
        return self.groups[(shelf.round - 1) % len(self.groups)]

    def traces(self, shelf: Shelf) -> int:
        return len(self.problems(shelf)) * self._samples(shelf)

    def tasks(self, shelf: Shelf) -> list[Task]:
        prompts = [(p.id, self.prompts[shelf.purpose][p.id]) for p in self.problems(shelf)]
        # Every round validates with the same seeds, so that rounds differ by their weights alone.
        name = shelf.round if shelf.purpose == "training" else "validation"
        return schedule.tasks(prompts, self._samples(shelf), self.recipe.seed, name)

    def sampler(self, shelf: Shelf) -> Sampler:
        sampler, temperature = self.card.family.sampler, self.recipe.rollouts.temperature
        training = shelf.purpose == "training"
        return replace(sampler, temperature=temperature) if training and temperature else sampler

    def teacher(self) -> Teacher:
        recipe = self.recipe
        used = [problem for group in self.groups[: recipe.rounds] for problem in group]
        grader = recipe.validation.grader or conventions(recipe.problems.train, used).grader
        ungraded = [p for p in used if p.gold is None and grader in _GRADED_BY_GOLD]
        if objectives.objective(recipe.objective).needs_golds and ungraded:
            raise UserError(
                f"The objective {recipe.objective} needs gold answers, and {len(ungraded):,} of "
                f"the {len(used):,} training problems have none, such as {ungraded[0].id}. Name "
                "their column with problems.train.gold, or filter them out."
            )
        problems = {problem.id: problem for problem in used}
        return Teacher(recipe, problems, self.prober.vocabulary, self.card.family, grader)

    def most_tokens(self) -> int:
        """What the run would sample if every trace reached the cap."""
        rounds = range(self.recipe.rounds + 1)
        shelves = [Shelf(n, "validation") for n in rounds] + [
            Shelf(n, "training") for n in rounds[1:]
        ]
        return sum(map(self.traces, shelves)) * self.recipe.rollouts.max_tokens

    def trained_on(self, round_: int) -> frozenset[str]:
        """The keys of the questions that the round's checkpoint has seen, its base's included."""
        problems = (problem for group in self.groups[:round_] for problem in group)
        return self.card.trained_on.union(map(question_key, problems))

    def unseen(self, problems: Iterable[Problem]) -> list[Problem]:
        """Those that no round trains on."""
        seen = self.trained_on(self.recipe.rounds)
        return [problem for problem in problems if question_key(problem) not in seen]

    def fingerprints(self) -> dict[str, str]:
        return objectives.code_fingerprint(self.recipe.objective) | {
            "problems.train": _fingerprint(problem for group in self.groups for problem in group),
            "problems.validation": _fingerprint(self.validation),
        }

    def _samples(self, shelf: Shelf) -> int:
        training = shelf.purpose == "training"
        return self.recipe.rollouts.samples if training else self.recipe.validation.samples


def overlap(training: Iterable[Problem], validation: Sequence[Problem]) -> list[Problem]:
    seen = set(map(question_key, training))
    return [problem for problem in validation if question_key(problem) in seen]


def _fingerprint(problems: Iterable[Problem]) -> str:
    digest = xxhash.xxh3_64()
    for problem in problems:
        digest.update(json.dumps([problem.id, problem.messages, problem.gold]).encode())
    return digest.hexdigest()
