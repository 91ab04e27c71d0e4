"""From graded samples to scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import comb
from statistics import fmean

from confsft.evaluation.records import Evaluation, Scores
from confsft.evaluation.tables import aligned, percent, whole

PAPERS_K = 8


@dataclass(frozen=True, slots=True)
class Sample:
    """A graded completion without its text. Files made elsewhere may lack the lengths."""

    correct: bool | None
    timed_out: bool = False
    tokens: int | None = None
    thinking_tokens: int | None = None
    finished: bool | None = None
    probe_tokens: int = 0
    exit: str | None = None


@dataclass(slots=True)
class Question:
    text: str | None = None
    gold: str | None = None
    samples: list[Sample] = field(default_factory=list)

    @property
    def verdicts(self) -> list[bool]:
        return [sample.correct for sample in self.samples if sample.correct is not None]

    def mean(self, of: Callable[[Sample], float | None]) -> float | None:
        return mean_of_all([of(sample) for sample in self.samples])


def mean_of_all(values: Sequence[float | None]) -> float | None:
    """None if any value is missing: a mean of the rest would pass for the whole."""
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The chance that some of `k` samples, drawn without replacement, is right."""
    if not (0 <= correct <= samples and 1 <= k <= samples):
        raise ValueError(f"There is no pass@{k} for {correct} right of {samples} samples.")
    draws = comb(samples, k)
    return (draws - comb(samples - correct, k)) / draws


def score(questions: Sequence[Question]) -> Scores:
    def mean(of: Callable[[Sample], float | None]) -> float | None:
        return mean_of_all([question.mean(of) for question in questions])

    graded = [verdicts for question in questions if (verdicts := question.verdicts)]
    fewest = min(map(len, graded), default=0)
    ks = sorted({min(2**power, fewest) for power in range(fewest.bit_length() + 1)} - {0})
    tokens, thinking = mean(lambda s: s.tokens), mean(lambda s: s.thinking_tokens)
    probes = mean(lambda s: s.probe_tokens) or 0
    return Scores(
        problems=len(questions),
        graded_problems=len(graded),
        completions=sum(len(question.samples) for question in questions),
        pass_at={k: fmean(pass_at_k(len(v), sum(v), k) for v in graded) for k in ks},
        mean_tokens=tokens,
        mean_thinking_tokens=thinking,
        mean_answer_tokens=None
        if tokens is None or thinking is None
        else tokens - thinking - probes,
        cut_off=mean(lambda s: None if s.finished is None else not s.finished),
        timed_out=sum(sample.timed_out for question in questions for sample in question.samples),
        mean_probe_tokens=probes,
        answered_early=mean(lambda s: s.exit == "answered") or 0,
        gave_up=mean(lambda s: s.exit == "abstained") or 0,
    )


def shown_k(scores: Sequence[Scores]) -> int | None:
    """The paper's k, or the largest smaller one that all have. None if that is 1."""
    graded = [each.pass_at for each in scores if each.pass_at]
    shared = [k for k in range(2, PAPERS_K + 1) if graded and all(k in ks for ks in graded)]
    return max(shared, default=None)


def scores_table(evaluation: Evaluation) -> str:
    """A finished evaluation's scores, as plain text."""
    scored = {each.name: each.scores for each in evaluation.benchmarks if each.scores}
    ks = list(filter(None, (1, shown_k(list(scored.values())))))
    header = ["Benchmark", "Problems", *(f"pass@{k}" for k in ks)]
    header += ["Tokens", "Thinking", "Answer", "Cut off", "Time-outs"]
    rows = [
        [
            name,
            whole(scores.problems),
            *(percent(scores.pass_at.get(k)) for k in ks),
            whole(scores.mean_tokens),
            whole(scores.mean_thinking_tokens),
            whole(scores.mean_answer_tokens),
            percent(scores.cut_off),
            whole(scores.timed_out),
        ]
        for name, scores in scored.items()
    ]
    if evaluation.rule:
        header += ["Probes", "Answered early", "Gave up"]
        for row, each in zip(rows, scored.values(), strict=True):
            row += [
                whole(each.mean_probe_tokens),
                percent(each.answered_early),
                percent(each.gave_up),
            ]
    return aligned([header, *rows], labels=1)
