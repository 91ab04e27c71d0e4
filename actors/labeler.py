"""Stores probed traces as they finish, and hands them to the trainer as labelled trees."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from confsft.errors import UserError
from confsft.records import Batch, ProbedTrace, Tree
from confsft.run import Run
from confsft.schedule import Shelf
from confsft.teacher import Mark, Teacher


@dataclass(slots=True)
class _Round:
    """Kept so that every rank gets the same answer, even from a grader that can time out."""

    number: int
    marks: dict[int, asyncio.Task[Mark]] = field(default_factory=dict)
    steps: list[list[Mark]] | None = None


class Labeler:
    """All that it knows is in the run folder, so a restarted one answers as the last one would."""

    def __init__(self, run: Run, base_fingerprint: str, teacher: Teacher) -> None:
        self._run, self._teacher = run, teacher
        self._fingerprints = {0: base_fingerprint}
        self._stored: dict[Shelf, set[int]] = {}
        self._round = _Round(0)
        self._arrival = asyncio.Condition()

    def __repr__(self) -> str:
        """What the Ray dashboard calls this actor."""
        return f"labeler ({PurePosixPath(self._run.output).name})"

    async def add(self, shelf: Shelf, probed: ProbedTrace) -> None:
        """Store a trace, unless its task already has one."""
        self._refuse_other_weights(shelf, probed)
        index = probed.trace.task.index
        if index not in self._indices(shelf):
            await asyncio.to_thread(self._run.traces(shelf).write, probed)
            async with self._arrival:
                self._indices(shelf).add(index)
                self._arrival.notify_all()

    async def batch(self, round_: int, traces: int, step: int) -> Batch:
        """A step of a round that has so many `traces`, once all that it needs are stored."""
        shelf = Shelf(round_, "training")
        if self._round.number != round_:
            self._round = _Round(round_)
        known = self._round
        if self._teacher.streams:
            size = self._teacher.recipe.trainer.traces_per_step
            indices = range(traces)[step * size : (step + 1) * size]
            # Ranks step together and ask one step ahead, so no other marks are wanted again.
            near = range(indices.start - 2 * size, indices.stop + 2 * size)
            known.marks = {index: mark for index, mark in known.marks.items() if index in near}
            marks, progress = await self._marks(shelf, known, indices), indices.stop / traces
        else:
            if known.steps is None:
                every = await self._marks(shelf, known, range(traces))
                known.steps = self._teacher.steps(round_, every)
            marks, progress = known.steps[step], (step + 1) / len(known.steps)
        trees = await asyncio.gather(*(asyncio.to_thread(self._tree, shelf, m) for m in marks))
        return Batch([tree for tree in trees if tree], progress)

    async def _marks(self, shelf: Shelf, known: _Round, indices: Sequence[int]) -> list[Mark]:
        marking = []
        for index in indices:
            async with self._arrival:
                while index not in self._indices(shelf):
                    await self._arrival.wait()
            if index not in known.marks:
                work = asyncio.to_thread(self._mark, shelf, index)
                known.marks[index] = asyncio.create_task(work)
            marking.append(known.marks[index])
        return [await mark for mark in marking]

    def _mark(self, shelf: Shelf, index: int) -> Mark:
        probed = self._run.traces(shelf).read(index)
        self._refuse_other_weights(shelf, probed)
        return self._teacher.mark(probed)

    def _tree(self, shelf: Shelf, mark: Mark) -> Tree | None:
        return self._teacher.tree(self._run.traces(shelf).read(mark.index), mark)

    def _indices(self, shelf: Shelf) -> set[int]:
        if shelf not in self._stored:
            self._stored = {s: i for s, i in self._stored.items() if s.round >= shelf.round - 1}
            self._stored[shelf] = self._run.traces(shelf).indices()
        return self._stored[shelf]

    def _refuse_other_weights(self, shelf: Shelf, probed: ProbedTrace) -> None:
        round_ = shelf.sampled_by
        if round_ not in self._fingerprints:
            self._fingerprints[round_] = self._run.weights(round_).fingerprint
        if probed.trace.weights != self._fingerprints[round_]:
            raise UserError(
                f"A trace for {shelf} was made by the weights {probed.trace.weights}, and not by "
                f"{self._fingerprints[round_]}, those of round {round_}. Delete "
                f"{self._run.traces(shelf).location} to sample it again."
            )
