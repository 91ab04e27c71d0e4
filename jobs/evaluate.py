"""Sample a model on benchmarks, and grade it."""

from collections.abc import Sequence
from contextlib import ExitStack

import xxhash

from actors.worker_handle import Worker
from actors.worker_pool import WorkerPool
from confsft import lease
from confsft.errors import UserError
from confsft.evaluation import (
    Benchmark,
    Completion,
    Evaluation,
    EvaluationWriter,
    fingerprint,
    is_evaluation,
    read_evaluation,
)
from confsft.grading import Grader
from confsft.observer import room
from confsft.problem_set import ProblemSet
from confsft.problems import ProblemSource, read_problems
from confsft.sampling_settings import EvalSettings
from confsft.schedule import refuse_oversized
from confsft.scratch import Scratch
from confsft.serving.outcome import Outcome
from confsft.stopping.rule import Rule, read_rule
from confsft.trajectories import Provenance
from jobs import terms
from jobs.outputs import writable_output
from jobs.sampling import Subject


def evaluate(
    model: str,
    problems: Sequence[ProblemSource | str],
    out: str,
    settings: EvalSettings | None = None,
    rule: Rule | str | None = None,
) -> Evaluation:
    """Write an evaluation folder. A stopped one resumes, and a finished one is only read."""
    rule = read_rule(rule) if isinstance(rule, str) else rule
    settings = terms.with_defaults(settings or EvalSettings(), rule)
    if not problems:
        raise UserError("There is nothing to evaluate on. Give a benchmark or a problem file.")
    out = writable_output(out)
    sources = map(ProblemSource.model_validate, problems)
    sets = [ProblemSet.of(source, read_problems(source), settings) for source in sources]
    refuse_oversized("samples", sum(len(each.problems) for each in sets) * settings.samples)
    subject = Subject.of(model, settings)
    agreed = [
        terms.terms_of(rule, subject, subject.provenance(s.instruction, s.grader, s.max_tokens))
        for s in sets
        if rule
    ]
    evaluation = _unscored(subject, sets, settings, _title(rule, agreed))
    writer = EvaluationWriter(out, evaluation)
    if is_evaluation(out):
        return read_evaluation(out)

    with ExitStack() as stack:
        family = subject.card.family
        graders = {
            name: stack.enter_context(Grader(name, family=family))
            for name in {each.grader for each in sets}
        }
        stack.enter_context(lease.exclusive(out))
        identity = evaluation.model_dump(mode="json", exclude={"model"})
        scratch = Scratch(f"{out}/unfinished", identity | {"precision": subject.precision})
        count = _sample(subject, sets, graders, settings, scratch, rule, agreed)
        with writer:
            for number in range(count):
                writer.add(Completion.model_validate_json(scratch.read(number)))
        scratch.discard()
    return writer.evaluation


def _sample(
    subject: Subject,
    sets: Sequence[ProblemSet],
    graders: dict[str, Grader],
    settings: EvalSettings,
    scratch: Scratch,
    rule: Rule | None,
    agreed: Sequence[Provenance],
) -> int:
    card, vocabulary = subject.card, subject.card.prompter.vocabulary
    items = [
        (which, task)
        for which, each in enumerate(sets)
        for task in each.tasks(card, settings.samples, settings.seed)
    ]

    async def sample(workers: WorkerPool, worker: Worker, number: int) -> Outcome:
        which, task = items[number]
        if rule:
            return await workers.complete(worker, task, which)
        trace = await workers.sample(worker, task, card.family.sampler, sets[which].max_tokens)
        return Outcome.whole(trace.completion, trace.finished, vocabulary, card.family)

    async def grade(number: int, outcome: Outcome) -> bytes:
        which, task = items[number]
        problem = sets[which].problems[task.problem_id]
        verdict = await outcome.grade(graders[sets[which].grader], problem)
        ending = card.family.closing + outcome.reply if outcome.exit else ""
        completion = Completion(
            benchmark=sets[which].name,
            problem_id=problem.id,
            sample=task.sample,
            question=problem.question,
            gold=problem.gold,
            text=outcome.text + ending,
            tokens=outcome.tokens,
            thinking_tokens=outcome.thinking_tokens,
            finished=outcome.ending != "cut_off",
            answer=verdict.answer,
            correct=verdict.correct,
            timed_out=verdict.timed_out,
            probe_tokens=outcome.probe_tokens,
            exit=outcome.exit,
        )
        return completion.model_dump_json().encode()

    context = max(len(task.prompt) + sets[which].max_tokens for which, task in items)
    context = min(context + max(map(room, agreed), default=0), card.context)
    exits = [terms.early_exit(rule, each, subject, context) for each in agreed if rule]
    subject.fill(scratch, [str(task) for _, task in items], sample, grade, context, exits=exits)
    return len(items)


def _title(rule: Rule | None, agreed: Sequence[Provenance]) -> str | None:
    """What the rule does, and a hash that tells it from any other."""
    if rule is None:
        return None
    whole = [rule.model_dump_json(), *(each.model_dump_json(exclude={"model"}) for each in agreed)]
    return f"{rule.describe()} ({xxhash.xxh3_64_hexdigest(''.join(whole).encode())})"


def _unscored(
    subject: Subject, sets: Sequence[ProblemSet], settings: EvalSettings, rule: str | None
) -> Evaluation:
    return Evaluation(
        model=subject.weights.location,
        weights=subject.weights.fingerprint,
        sampler=subject.card.family.sampler,
        samples=settings.samples,
        seed=settings.seed,
        rule=rule,
        benchmarks=tuple(
            Benchmark(
                name=each.name,
                grader=each.grader,
                max_tokens=each.max_tokens,
                instruction=each.instruction,
                problems=fingerprint(each.problems.values()),
            )
            for each in sets
        ),
    )
