import json
from dataclasses import replace

import pytest

from confsft.errors import UserError
from confsft.evaluation import (
    EvaluationWriter,
    fingerprint,
    read_completions,
    read_evaluation,
    scores_table,
)
from confsft.records import Problem
from tests.evaluations import completion, plan, write_evaluation


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_folder_reads_back_with_its_scores(tmp_path, scheme):
    folder = f"{scheme}{tmp_path}"
    write_evaluation(folder, {"aime": [(2, 100), (1, 101), (0, 999), (None, 400)]})
    evaluation = read_evaluation(folder)
    assert evaluation.benchmarks[0].scores.model_dump() == {
        **dict.fromkeys(("mean_probe_tokens", "answered_early", "gave_up"), 0),
        "problems": 4,
        "graded_problems": 3,
        "completions": 8,
        "pass_at": {1: 0.5, 2: pytest.approx(2 / 3)},
        "mean_tokens": 400,
        "mean_thinking_tokens": 390,
        "mean_answer_tokens": 10,
        "cut_off": 0.25,
        "timed_out": 0,
    }
    assert list(read_completions(folder))[3] == completion("aime", 1, 1, False, 101)
    row = scores_table(evaluation).splitlines()[1]
    assert row.split() == ["aime", "4", "50.0%", "66.7%", "400", "390", "10", "25.0%", "0"]


@pytest.mark.parametrize(("samples", "ks"), [(1, [1]), (3, [1, 2, 3]), (16, [1, 2, 4, 8, 16])])
def test_always_right_model_scores_one_at_any_sample_count(tmp_path, samples, ks):
    write_evaluation(tmp_path, {"aime": [(samples, 50)] * 3}, samples)
    assert read_evaluation(tmp_path).benchmarks[0].scores.pass_at == dict.fromkeys(ks, 1)


@pytest.mark.parametrize(("samples", "message"), [([0], "2 samples a problem"), ([0, 0], "twice")])
def test_missing_or_repeated_samples_leave_no_evaluation(tmp_path, samples, message):
    def write():
        with EvaluationWriter(tmp_path, plan(["aime"])) as writer:
            for sample in samples:
                writer.add(completion("aime", 0, sample))

    with pytest.raises(ValueError, match=message):
        write()
    assert not list(tmp_path.iterdir())
    with pytest.raises(UserError, match="not a finished evaluation"):
        read_evaluation(tmp_path)


def test_only_the_same_evaluation_may_replace_a_finished_one(tmp_path):
    for _ in range(2):
        write_evaluation(tmp_path, {"aime": [(1, 50)]})
    with pytest.raises(UserError, match="differs in its sampler"):
        write_evaluation(tmp_path, {"aime": [(2, 50)]}, temperature=1.0)
    assert read_evaluation(tmp_path).benchmarks[0].scores.accuracy == 0.5


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("evaluation.json", lambda _: json.dumps({"format_version": 2}), "Upgrade confsft"),
        ("evaluation.json", lambda text: text[:30], "Cannot read"),
        ("completions.jsonl", lambda text: text.partition("\n")[0], "has 1 completions"),
        ("completions.jsonl", lambda text: text.replace(": 50", ": -5"), "Row 1 .* `tokens`"),
    ],
)
def test_damaged_or_newer_folder_is_refused(tmp_path, name, damage, message):
    file = write_evaluation(tmp_path, {"aime": [(1, 50)]}) / name
    file.write_text(damage(file.read_text()))
    with pytest.raises(UserError, match=message):
        list(read_completions(tmp_path))


def test_fingerprint_follows_content_and_not_order():
    a, b = (Problem(name, ({"role": "user", "content": name},), "1") for name in "ab")
    assert fingerprint([a, b]) == fingerprint([b, replace(a, columns={"year": 2020})])
    changes = [{}, {"gold": "2"}, {"messages": b.messages}, {"columns": {"test": "assert 0"}}]
    assert len({fingerprint([replace(a, **change)]) for change in changes}) == 4
