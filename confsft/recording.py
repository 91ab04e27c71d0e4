"""From a trace and what was observed in it to a graded trajectory."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from confsft.grading import Grade, Grader
from confsft.problem_set import ProblemSet
from confsft.records import Problem, Trace
from confsft.stopping.points import trial_answer
from confsft.trajectories import Observation, Trajectory
from confsft.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class Recorder:
    problem_set: ProblemSet
    vocabulary: Vocabulary
    grader: Grader
    text: bool

    async def trajectory(self, trace: Trace, observations: Sequence[Observation]) -> Trajectory:
        problem = self.problem_set.problems[trace.task.problem_id]
        text = self.vocabulary.decode(trace.completion)
        final = await asyncio.wrap_future(self.grader.submit(problem, text))
        previous = [None, *observations]
        probes = await asyncio.gather(
            *(
                self._graded(problem, observation, before, final.answer)
                for observation, before in zip(observations, previous, strict=False)
            )
        )
        return Trajectory(
            problem_id=problem.id,
            sample=trace.task.sample,
            dataset=self.problem_set.name,
            budget=self.problem_set.max_tokens,
            tokens=len(trace.completion),
            finished=trace.finished,
            gold=problem.gold,
            answer=final.answer,
            correct=final.correct,
            question=problem.question if self.text else None,
            text=text if self.text else None,
            probes=tuple(probes),
        )

    async def _graded(
        self, problem: Problem, seen: Observation, before: Observation | None, final: str | None
    ) -> Observation:
        said = trial_answer(seen) if seen.reply is None else seen.reply
        graded = await grade(self.grader, problem, said, bare=seen.reply is None)
        return replace(
            seen,
            correct=graded.correct,
            same_as_final=await same(self.grader, graded.answer or "", final or ""),
            same_as_previous=await same_as_previous(self.grader, seen, before),
        )


async def grade(grader: Grader, problem: Problem, text: str, bare: bool) -> Grade:
    """`text` is a reply, or a `bare` answer."""
    submit = grader.submit_answer if bare else grader.submit
    return await asyncio.wrap_future(submit(problem, text))


async def same_as_previous(grader: Grader, seen: Observation, before: Observation | None) -> bool:
    return before is not None and await same(grader, trial_answer(seen), trial_answer(before))


async def same(grader: Grader, first: str, second: str) -> bool:
    return await asyncio.wrap_future(grader.equivalent(first, second))
