"""One completion under a rule: probes run beside it, and are decided in the order of the points."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from confsft import confidence, decoding, recording
from confsft.decoding import Decode
from confsft.grading import Grader
from confsft.observer import Observer
from confsft.points import PointFinder
from confsft.records import ROLLOUT, Branch, Point, Problem, Task, Tokens, Trace
from confsft.serving.outcome import Outcome
from confsft.stopping.points import trial_answer
from confsft.stopping.rule import Exit, Rule
from confsft.trajectories import Observation, Provenance
from confsft.vocabulary import Transcript

ABSTENTION = "I have stopped without an answer, as I am unlikely to reach the right one."

Show = Callable[[str], None]


@dataclass(frozen=True)
class EarlyExit:
    rule: Rule
    terms: Provenance
    observer: Observer

    async def complete(
        self,
        decode: Decode,
        prompt: Tokens,
        seed: int | None,
        show: Show = lambda _: None,
        show_reply: Show = lambda _: None,
    ) -> Outcome:
        """`show` gets the model's text once no exit can fall before it, and never its EOS."""
        watch = _Watch(self, decode, prompt, seed, show, exits=True)
        exit_ = await watch.run()
        return await watch.exited(exit_, show_reply) if exit_ else watch.whole()

    async def audit(self, decode: Decode, prompt: Tokens, seed: int | None, show: Show) -> Outcome:
        """Decide as ever, but run to the end, and see whether the exit changes the answer."""
        watch = _Watch(self, decode, prompt, seed, show, exits=False)
        exit_ = await watch.run()
        whole = watch.whole()
        if exit_ is None:
            return replace(whole, changed=False)
        early = await watch.exited(exit_, lambda _: None)
        if early.ending == "abstained":
            return replace(whole, changed=True)
        answers = [await self._answer(outcome) for outcome in (early, whole)]
        return replace(whole, changed=not await recording.same(self.grader, *answers))

    @cached_property
    def grader(self) -> Grader:
        return Grader(self.terms.grader, family=self.observer.prober.family)

    async def _answer(self, outcome: Outcome) -> str:
        ungraded = Problem("", ({"role": "user", "content": ""},))
        return (await outcome.grade(self.grader, ungraded)).answer or ""


class _Watch:
    def __init__(
        self,
        policy: EarlyExit,
        decode: Decode,
        prompt: Tokens,
        seed: int | None,
        show: Show,
        exits: bool,
    ) -> None:
        self._policy, self._decode, self._show, self._exits = policy, decode, show, exits
        self._observer, self._prober = policy.observer, policy.observer.prober
        terms = policy.terms
        self._rollout = Branch(ROLLOUT, len(prompt), (), terms.budget, terms.sampler, seed)
        self._task = Task(0, "", 0, secrets.randbits(63) if seed is None else seed, prompt)
        self._finder = PointFinder(
            self._prober.vocabulary, self._prober.family, self._prober.points
        )
        self._tokens: list[int] = []
        self._ended = False
        self._looking = policy.rule.signal is not None  # For more points.
        self._points: list[Point] = []
        self._probes: list[asyncio.Task[Observation]] = []
        self._found: asyncio.Queue[asyncio.Task[Observation] | None] = asyncio.Queue()
        self._passed = 0  # Points at which the rule has let the model go on.
        self._seen: list[Observation] = []
        self._shown = 0

    async def run(self) -> Exit | None:
        async with asyncio.TaskGroup() as group:
            writing = group.create_task(self._write(group))
            exit_ = await self._decide()
            self._looking = False
            for probe in self._probes:
                probe.cancel()
            if exit_ and self._exits:
                writing.cancel()
        return exit_

    def whole(self) -> Outcome:
        whole = Outcome.whole(
            self._tokens, self._ended, self._prober.vocabulary, self._prober.family
        )
        return replace(whole, probe_tokens=sum(seen.tokens for seen in self._seen))

    async def exited(self, exit_: Exit, show_reply: Show) -> Outcome:
        point, seen = self._points[exit_.index], self._seen[exit_.index]
        late = [p.result() for p in self._probes[exit_.index + 1 :] if not p.cancelled()]
        outcome = Outcome(
            "abstained",
            self._finder.transcript.text[: seen.offset],
            thinking_tokens=point.position,
            answer_tokens=0,
            probe_tokens=sum(each.tokens for each in self._seen),
            discarded_tokens=len(self._tokens) - point.position + sum(p.tokens for p in late),
            point=exit_.index,
            reply=ABSTENTION,
        )
        if exit_.kind == "upper" and self._observer.replies:
            reply, tokens = await self._reply(
                self._observer.reply(self._trace(), point), show_reply
            )
            return replace(outcome, ending="answered", reply=reply, answer_tokens=tokens)
        if exit_.kind == "upper":
            answer = trial_answer(seen)
            reply = confidence.as_reply(answer, self._prober.settings)
            outcome = replace(outcome, ending="answered", answer=answer, reply=reply)
        show_reply(outcome.reply)
        return outcome

    async def _write(self, group: asyncio.TaskGroup) -> None:
        async with aclosing(self._decode(self._task.prompt.tolist(), self._rollout)) as pieces:
            async for piece in pieces:
                self._tokens += piece.tokens
                self._ended = piece.ended
                for point in self._finder.feed(piece.tokens):
                    self._consider(point, group)
                self._release()
        self._looking = False
        self._release()
        self._found.put_nowait(None)

    def _consider(self, point: Point, group: asyncio.TaskGroup) -> None:
        if self._looking and self._observer.admits(trace := self._trace(), self._points, point):
            self._points.append(point)
            self._probes.append(group.create_task(self._observe(trace, point)))
            self._found.put_nowait(self._probes[-1])
            self._looking = len(self._points) < self._prober.points.limit

    async def _observe(self, trace: Trace, point: Point) -> Observation:
        branches = self._observer.branches(trace, point)
        trunk = np.concatenate([trace.task.prompt, trace.completion])
        answers = await decoding.answer(self._decode, trunk, branches, self._observer.is_complete)
        by_kind = {branch.kind: each for branch, each in zip(branches, answers, strict=True)}
        return self._observer.read(point, by_kind, self._finder.transcript)

    async def _decide(self) -> Exit | None:
        rule = self._policy.rule
        while probe := await self._found.get():
            seen = await probe
            if "same_as_previous" in rule.reads:
                before = self._seen[-1] if self._seen else None
                same = await recording.same_as_previous(self._policy.grader, seen, before)
                seen = replace(seen, same_as_previous=same)
            self._seen.append(seen)
            if exit_ := rule.decide(self._seen, self._policy.terms.budget):
                return exit_
            self._passed += 1
            self._release()
        return None

    def _release(self) -> None:
        transcript = self._finder.transcript
        if self._exits and self._passed < len(self._points):
            end = transcript.offset_of(self._points[self._passed])
        else:
            end = transcript.offset_after(len(self._tokens) - self._ended)
            if self._exits and self._looking:
                end = min(end, self._finder.settled)
        if end > self._shown:
            self._show(transcript.text[self._shown : end])
            self._shown = end

    async def _reply(self, branch: Branch, show: Show) -> tuple[str, int]:
        trace, reply, tokens = self._trace(), Transcript(self._prober.vocabulary), 0
        trunk = np.concatenate([trace.task.prompt, trace.completion])[: branch.start]
        async with aclosing(self._decode([*trunk.tolist(), *branch.tokens], branch)) as pieces:
            async for piece in pieces:
                shown = len(reply.text)
                reply.extend(piece.tokens[: len(piece.tokens) - piece.ended])
                tokens += len(piece.tokens)
                show(reply.text[shown:])
        return reply.text, tokens

    def _trace(self) -> Trace:
        return Trace(self._task, np.array(self._tokens, np.int32), self._ended, "")
