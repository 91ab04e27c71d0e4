"""Whether two models' results may be compared, and what else differs between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from confsft.errors import UserError
from confsft.evaluation.records import Benchmark
from confsft.evaluation.results import UNNAMED, Results
from confsft.evaluation.scores import Question


def paired(everyone: Sequence[Results], chosen: Sequence[str]) -> list[Results]:
    """The results on the `chosen` benchmarks, or on all, once their problems are seen to match."""
    named = list(dict.fromkeys(name for each in everyone for name in each.benchmarks))
    named = [name for name in named if name != UNNAMED] or named
    names = list(dict.fromkeys(chosen)) or named
    base, *others = (_restricted(results, names) for results in everyone)
    for other in others:
        for name in names:
            if difference := _difference(base, other, name):
                raise UserError(
                    f"{base.source} and {other.source} were run on different problems in {name}: "
                    f"{difference}. Evaluate both on the same problems."
                )
    return [base, *others]


def _restricted(results: Results, names: Sequence[str]) -> Results:
    benchmarks = results.benchmarks
    if list(benchmarks) == [UNNAMED] and len(names) == 1:
        benchmarks = {names[0]: benchmarks[UNNAMED]}
    if missing := [name for name in names if not benchmarks.get(name)]:
        raise UserError(
            f"{results.source} has no results on {', '.join(missing)}, only on "
            f"{', '.join(benchmarks)}. Evaluate it there too, or choose with --benchmark."
        )
    return replace(results, benchmarks={name: benchmarks[name] for name in names})


def _difference(base: Results, other: Results, name: str) -> str | None:
    ours, theirs = base.benchmarks[name], other.benchmarks[name]
    if unshared := sorted(ours.keys() ^ theirs.keys()):
        return f"{len(unshared):,} are in only one of them, such as {unshared[0]}"
    for problem_id, question in ours.items():
        if part := _differing_part(question, theirs[problem_id]):
            return f"problem {problem_id} has another {part}"
    a, b = _settings(base, name), _settings(other, name)
    return "their messages or tests differ" if a and b and a.problems != b.problems else None


def _differing_part(a: Question, b: Question) -> str | None:
    # Another tool may have stored the question with its instruction.
    if a.text and b.text and a.text not in b.text and b.text not in a.text:
        return "question"
    if (a.gold and b.gold and a.gold != b.gold) or bool(a.verdicts) != bool(b.verdicts):
        return "gold"
    return None


def _settings(results: Results, name: str) -> Benchmark | None:
    benchmarks = results.evaluation.benchmarks if results.evaluation else ()
    return next((benchmark for benchmark in benchmarks if benchmark.name == name), None)


def notes(everyone: Mapping[str, Results]) -> Iterator[str]:
    """What, besides the weights, could explain a difference from the first model."""
    base = next(iter(everyone.values()))
    if unrecorded := [name for name, results in everyone.items() if results.evaluation is None]:
        yield f"No sampler settings are recorded for {', '.join(unrecorded)}, so none were checked."
    for model, other in list(everyone.items())[1:]:
        ours, theirs = _conditions(base), _conditions(other)
        for key in ours:
            if key in theirs and ours[key] != theirs[key]:
                yield f"{model} has {key} {theirs[key]!r}, where the base has {ours[key]!r}."
        if other.evaluation and other.evaluation.rule:
            yield f"{model} stops early, and its tokens include probes: {other.evaluation.rule}"
        if (
            base.evaluation
            and other.evaluation
            and base.evaluation.weights == other.evaluation.weights
            and base.evaluation.rule == other.evaluation.rule
        ):
            yield f"{model} has the same weights as the base."


def _conditions(results: Results) -> dict[str, object]:
    conditions: dict[str, object] = {}
    if results.evaluation:
        conditions |= asdict(results.evaluation.sampler) | {"samples": results.evaluation.samples}
    for name in results.benchmarks:
        if benchmark := _settings(results, name):
            for setting in ("max_tokens", "instruction", "grader"):
                conditions[f"{name}'s {setting}"] = getattr(benchmark, setting)
    return conditions
