"""Probing a finished trace: what to ask an engine, and how to read its answers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from confsft import confidence, labels, points
from confsft.confidence import ProbeSettings
from confsft.families import Family
from confsft.points import PointSettings
from confsft.records import Branch, Continuation, Point, Probe, ProbedTrace, Tokens, Trace
from confsft.vocabulary import Vocabulary

Ask = Callable[[Tokens, Sequence[Branch]], Awaitable[list[Continuation]]]


class Probing(Protocol):
    """What a probe worker runs: training's `Prober`, or early exit's `Observer`."""

    @property
    def probe(self) -> Callable[..., Awaitable[Any]]:
        """Takes a trace, an `Ask`, and options of its own."""

    def is_complete(self, branch: Branch, tokens: Sequence[int]) -> bool: ...


@dataclass(frozen=True, slots=True)
class Prober:
    vocabulary: Vocabulary
    family: Family
    points: PointSettings
    settings: ProbeSettings
    example_limit: int  # The most tokens in an example, prompt included.
    context: int  # The engine's.

    async def probe(self, trace: Trace, ask: Ask, stated: bool) -> ProbedTrace:
        """Probe the trace's points. With `stated`, also ask the model how confident it is."""
        chosen, dropped = self.choose(trace)
        branches = [self.trial(trace, point) for point in chosen]
        if stated:
            branches += [self.statement(trace, point) for point in chosen]
        trunk = np.concatenate([trace.task.prompt, trace.completion])
        answers = await ask(trunk, branches) if branches else []
        trials, statements = answers[: len(chosen)], answers[len(chosen) :]
        probes = [self.read(*pair) for pair in zip(chosen, trials, strict=True)]
        if stated:
            probes = [
                replace(probe, stated=self.vocabulary.decode(statement.tokens))
                for probe, statement in zip(probes, statements, strict=True)
            ]
        return ProbedTrace(
            trace,
            tuple(probes),
            points.thinking_length(trace.completion, self.vocabulary, self.family),
            dropped,
            sum(trial.prefilled for trial in trials),
        )

    def unprobed(self, trace: Trace) -> ProbedTrace:
        thinking = points.thinking_length(trace.completion, self.vocabulary, self.family)
        return ProbedTrace(trace, (), thinking, 0, 0)

    def read(self, point: Point, trial: Continuation) -> Probe:
        return confidence.read_probe(
            point,
            trial.tokens,
            trial.logprobs,
            self.vocabulary,
            self.family,
            self.settings,
            trial.ended,
        )

    def is_complete(self, branch: Branch, tokens: Sequence[int]) -> bool:
        """Whether an engine can stop decoding a branch."""
        if branch.kind == "statement":
            return "%" in self.vocabulary.decode(tokens)
        return confidence.is_complete(tokens, self.vocabulary, self.family, self.settings)

    def choose(self, trace: Trace) -> tuple[list[Point], int]:
        """The points to probe, and how many came too late to fit."""
        found = points.find_points(trace.completion, self.vocabulary, self.family, self.points)
        fitting = [point for point in found if self.fits(trace, point)]
        return points.evenly_spaced(fitting, self.points.limit), len(found) - len(fitting)

    def fits(self, trace: Trace, point: Point) -> bool:
        trial = self.trial(trace, point)
        example = trial.start + labels.longest_tail(trace.completion, point, self.vocabulary)
        return (
            example <= self.example_limit
            and trial.start + len(trial.tokens) + trial.max_tokens <= self.context
        )

    def trial(self, trace: Trace, point: Point) -> Branch:
        suffix = confidence.probe_suffix(point, self.vocabulary, self.settings)
        start = len(trace.task.prompt) + point.position
        return Branch("trial", start, tuple(suffix), self.settings.max_tokens)

    def statement(self, trace: Trace, point: Point) -> Branch:
        priming = labels.priming(trace.completion, point, self.vocabulary)
        start = len(trace.task.prompt) + point.position
        return Branch("statement", start, tuple(priming), labels.STATED_TOKENS)
