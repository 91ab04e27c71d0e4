"""Record trajectories: what a model would answer, and its signals, at each point of a trace."""

import logging
from collections.abc import Sequence

import xxhash
from pydantic import TypeAdapter

from actors.worker_handle import Worker
from actors.worker_pool import WorkerPool
from confsft import lease, storage
from confsft.errors import UserError
from confsft.evaluation import fingerprint
from confsft.grading import Grader
from confsft.observer import Observer, room
from confsft.problem_set import ProblemSet
from confsft.problems import ProblemSource, read_problems
from confsft.recording import Recorder
from confsft.records import Problem, Task, Trace
from confsft.sampling_settings import TrajectorySettings
from confsft.schedule import refuse_oversized
from confsft.scratch import Scratch
from confsft.trained_on import question_key
from confsft.trajectories import Observation, Provenance, Trajectory, writing_trajectories
from confsft.written_traces import as_traces, read_written
from jobs.outputs import writable_output
from jobs.sampling import Subject

logger = logging.getLogger(__name__)
_TRAJECTORY = TypeAdapter(Trajectory)


def probe(
    model: str,
    out: str,
    *,
    problems: ProblemSource | str | None = None,
    traces: str | None = None,
    settings: TrajectorySettings | None = None,
) -> int:
    """Sample `problems`, or read `traces` of text, and return how many trajectories `out` has."""
    settings = settings or TrajectorySettings()
    if (problems is None) == (traces is None):
        raise UserError("Give either --problems, to sample, or --traces, to read samples.")
    if storage.exists(out):
        raise UserError(f"{out} exists already. Delete it, or name another file.")
    unfinished = writable_output(f"{out}.unfinished")
    source = ProblemSource.model_validate(problems or traces)
    written = read_written(traces) if traces else []
    given = list({each.problem.id: each.problem for each in written}.values()) or read_problems(
        source
    )
    subject = Subject.of(model, settings)
    problem_set = ProblemSet.of(source, _unseen(given, subject), settings)

    kept = [each for each in written if each.problem.id in problem_set.problems]
    card, weights = subject.card, subject.weights.fingerprint
    known = as_traces(kept, problem_set, card, weights, settings.seed) if traces else []
    refuse_oversized("samples", len(known) or len(problem_set.problems) * settings.samples)
    tasks = [trace.task for trace in known] or problem_set.tasks(
        card, settings.samples, settings.seed
    )
    provenance = _provenance(subject, problem_set, settings)
    identity = provenance.model_dump(mode="json", exclude={"model"}) | {
        "problems": fingerprint(problem_set.problems.values()),
        "traces": xxhash.xxh3_64_hexdigest(b"".join(t.completion.tobytes() for t in known)),
        **settings.model_dump(include={"samples", "seed", "text"}),
    }
    with Grader(problem_set.grader, family=card.family) as grader, lease.exclusive(unfinished):
        scratch = Scratch(f"{unfinished}/trajectories", identity)
        recorder = Recorder(problem_set, card.prompter.vocabulary, grader, settings.text)
        _record(subject, recorder, tasks, known, provenance, scratch)
        with writing_trajectories(out, provenance) as append:
            for number in range(len(tasks)):
                append(_TRAJECTORY.validate_json(scratch.read(number)))
    storage.remove(unfinished)
    return len(tasks)


def _record(
    subject: Subject,
    recorder: Recorder,
    tasks: Sequence[Task],
    known: Sequence[Trace],
    terms: Provenance,
    scratch: Scratch,
) -> None:
    card, budget = subject.card, terms.budget
    context = min(max(len(task.prompt) for task in tasks) + budget + room(terms), card.context)

    async def observe(
        workers: WorkerPool, worker: Worker, number: int
    ) -> tuple[Trace, list[Observation]]:
        if known:
            trace = known[number]
        else:
            trace = await workers.sample(
                worker, tasks[number], card.family.sampler, budget, keep=True
            )
        return trace, await workers.probe(worker, trace)

    async def grade(_: int, observed: tuple[Trace, list[Observation]]) -> bytes:
        return _TRAJECTORY.dump_json(await recorder.trajectory(*observed))

    observer = Observer.of(terms, terms.signals, recorder.vocabulary, card.family, context)
    subject.fill(scratch, [str(task) for task in tasks], observe, grade, context, observer)


def _unseen(problems: Sequence[Problem], subject: Subject) -> list[Problem]:
    """A model is surer of what it was trained on, so a rule calibrated there would not hold."""
    unseen = [
        problem for problem in problems if question_key(problem) not in subject.card.trained_on
    ]
    if not unseen:
        raise UserError("The model was trained on every one of these problems. Give others.")
    if left_out := len(problems) - len(unseen):
        logger.warning("Left out %d problem(s) that the model was trained on.", left_out)
    return unseen


def _provenance(
    subject: Subject, problem_set: ProblemSet, settings: TrajectorySettings
) -> Provenance:
    terms = subject.provenance(problem_set.instruction, problem_set.grader, problem_set.max_tokens)
    return terms.model_copy(
        update={
            "free_form": settings.free_form,
            "reply_tokens": settings.reply_tokens if settings.free_form else None,
            "signals": tuple(dict.fromkeys(("confidence", *settings.signals, "same_as_previous"))),
        }
    )
