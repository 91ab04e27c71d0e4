"""The signals at a point. `confsft probe` and serving share this one definition of each."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from confsft import labels
from confsft.confidence import ProbeSettings
from confsft.families import Family
from confsft.points import PointSettings, find_points
from confsft.prober import Ask, Prober
from confsft.records import Branch, Continuation, Point, Sampler, Trace
from confsft.schedule import hashed_seed
from confsft.trajectories import Observation, Provenance, Reading, pack_hidden
from confsft.vocabulary import Transcript, Vocabulary

_BRANCH_ROOM = 64  # For a priming sentence or a closing marker.


@dataclass(frozen=True, slots=True)
class Replies:
    """How a free-form reply is written after an exit."""

    sampler: Sampler
    max_tokens: int


@dataclass(frozen=True, slots=True)
class Observer:
    prober: Prober  # Its `points.limit` keeps a trace's first points, as serving cannot look ahead.
    readings: frozenset[Reading]
    replies: Replies | None = None

    @classmethod
    def of(
        cls,
        terms: Provenance,
        readings: Iterable[Reading],
        vocabulary: Vocabulary,
        family: Family,
        context: int,
    ) -> Self:
        points, probe = probing(terms)
        replies = Replies(terms.sampler, terms.reply_tokens or 1) if terms.free_form else None
        prober = Prober(vocabulary, family, points, probe, context, context)
        return cls(prober, frozenset(readings), replies)

    async def probe(self, trace: Trace, ask: Ask) -> list[Observation]:
        """Observe a finished trace."""
        prober, task = self.prober, trace.task
        points: list[Point] = []
        for point in find_points(trace.completion, prober.vocabulary, prober.family, prober.points):
            if self.admits(trace, points, point):
                points.append(point)
        wanted = [self.branches(trace, point) for point in points]
        if self.replies:
            for point, branches in zip(points, wanted, strict=True):
                branches.append(self.reply(trace, point))
        flat = [branch for branches in wanted for branch in branches]
        answers = iter(await ask(np.concatenate([task.prompt, trace.completion]), flat))
        transcript = Transcript(prober.vocabulary, trace.completion)
        return [
            self.read(point, {branch.kind: next(answers) for branch in branches}, transcript)
            for point, branches in zip(points, wanted, strict=True)
        ]

    def is_complete(self, branch: Branch, tokens: Sequence[int]) -> bool:
        return branch.kind in ("trial", "statement") and self.prober.is_complete(branch, tokens)

    def admits(self, trace: Trace, earlier: Sequence[Point], point: Point) -> bool:
        """Whether to probe a point: within the limit, on a new token, and with room to answer."""
        return (
            len(earlier) < self.prober.points.limit
            and not (earlier and earlier[-1].position == point.position)
            and self.prober.fits(trace, point)
        )

    def branches(self, trace: Trace, point: Point) -> list[Branch]:
        """The trial answer is always asked for: it is what an exit returns, or judges by."""
        start, encode = len(trace.task.prompt) + point.position, self.prober.vocabulary.encode
        branches = [self.prober.trial(trace, point)]
        if "stated" in self.readings:
            branches.append(self.prober.statement(trace, point))
        if "eat" in self.readings:
            branches.append(Branch("eat", start, self._closed(point), 1, inspect=True))
        if "hidden" in self.readings:
            branches.append(Branch("hidden", start, tuple(encode(point.lead)), 1, inspect=True))
        return branches

    def reply(self, trace: Trace, point: Point) -> Branch:
        if (replies := self.replies) is None:
            raise ValueError("Only a free-form exit has a reply.")
        start = len(trace.task.prompt) + point.position
        seed = hashed_seed(trace.task.seed, point.position)
        return Branch(
            "reply", start, self._closed(point), replies.max_tokens, replies.sampler, seed
        )

    def read(
        self, point: Point, answers: dict[str, Continuation], transcript: Transcript
    ) -> Observation:
        decode = self.prober.vocabulary.decode
        trial = self.prober.read(point, answers["trial"])
        statement, eat, hidden, reply = map(answers.get, ("statement", "eat", "hidden", "reply"))
        return Observation(
            position=point.position,
            answer=trial.answer,
            closed=trial.closed,
            tokens=trial.tokens
            + sum(len(each.tokens) for each in (statement, eat, hidden) if each),
            confidence=min(math.exp(trial.log_confidence), 1.0),
            eat=eat.inspection.entropy if eat and eat.inspection else None,
            stated=(labels.stated_percent(decode(statement.tokens)) or 0) / 100
            if statement
            else None,
            hidden=pack_hidden(hidden.inspection.state) if hidden and hidden.inspection else None,
            reply=decode(reply.tokens[: len(reply.tokens) - reply.ended]) if reply else None,
            reply_tokens=len(reply.tokens) if reply else 0,
            offset=transcript.offset_of(point),
        )

    def _closed(self, point: Point) -> tuple[int, ...]:
        """The tokens that end the thinking at a point."""
        return tuple(self.prober.vocabulary.encode(point.lead + self.prober.family.closing))


def probing(terms: Provenance) -> tuple[PointSettings, ProbeSettings]:
    points = {"marker": terms.marker, "limit": terms.max_points}
    points |= {"every": terms.marker_tokens} if terms.marker_tokens else {}
    probe = ProbeSettings(cue=terms.cue, max_tokens=terms.probe_tokens)
    return PointSettings.model_validate(points), probe


def room(terms: Provenance) -> int:
    """The most tokens that a branch adds to a trace. A token is at least a byte."""
    answer = max(terms.probe_tokens, terms.reply_tokens or 0)
    return _BRANCH_ROOM + len(terms.cue.encode()) + answer
