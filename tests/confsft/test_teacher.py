import math
import statistics
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confsft.errors import UserError
from confsft.records import Point, Probe
from confsft.teacher import Mark
from tests.samples import VOCABULARY, probed, teacher

MARKS = [Mark(n, "p", 9, {k: 10 * n + 2 * k + 2 for k in range(n)}) for n in range(5)]


def examples(steps):
    return [(m.index, *label) for step in steps for m in step for label in m.labels.items()]


def test_position_is_the_share_of_thinking_before_the_point():
    trace = probed(text="x" * 10, probes=[(0.5, None)] * 3)
    assert teacher("objective=position").mark(trace).labels == {0: 10, 1: 20, 2: 30}


def test_binary_grades_each_trial_answer_by_equivalence():
    answers = [("14/2", True), ("8", True), ("7", False), ("", True)]
    probes = tuple(Probe(Point(n + 1), *each, 2, -0.1) for n, each in enumerate(answers))
    mark = teacher("objective=binary").mark(replace(probed(), probes=probes))
    assert list(mark.labels.values()) == [100, 2, 2, 2]


def test_shuffling_moves_labels_between_traces_and_keeps_each():
    shuffled = examples(teacher("objective=shuffled").steps(1, MARKS))
    plain = examples([MARKS])
    assert [each[:2] for each in shuffled] == [each[:2] for each in plain]
    assert Counter(each[2] for each in shuffled) == Counter(each[2] for each in plain)
    assert any(percent // 10 != index for index, _, percent in shuffled)
    assert shuffled == examples(teacher("objective=shuffled").steps(1, MARKS))
    assert shuffled != examples(teacher("objective=shuffled").steps(2, MARKS))


def test_single_examples_are_shuffled_into_batches_and_each_is_its_own_prefix():
    subject = teacher("trainer.examples_per_step=4")
    steps = subject.steps(1, MARKS)
    assert [len(step) for step in steps] == [4, 4, 2]
    assert sorted(examples(steps)) == examples([MARKS]) != examples(steps)
    tree = subject.tree(probed(probes=[(0.5, None)] * 3), Mark(0, "p", 9, {1: 40}))
    (tail,) = tree.tails
    assert VOCABULARY.decode([*tree.trunk[: tail.start], *tail.tokens]).startswith("Q: on From 0%")
    assert VOCABULARY.decode(tail.tokens[-tail.labelled :]) == "40%"


def test_on_policy_sft_keeps_right_and_finished_traces_with_loss_on_all_their_tokens():
    subject = teacher("objective=on-policy-sft", "trainer.traces_per_step=8")
    traces = [probed(n, text) for n, text in enumerate(["\\boxed{7}", "\\boxed{8}", "\\boxed{7}"])]
    traces[2] = replace(traces[2], trace=replace(traces[2].trace, finished=False))
    ((kept,),) = subject.steps(1, [subject.mark(each) for each in traces])
    tree = subject.tree(traces[kept.index], kept)
    (tail,) = tree.tails
    assert VOCABULARY.decode([*tree.trunk[: tail.start], *tail.tokens]) == "Q: \\boxed{7}"
    assert (kept.index, tail.labelled) == (0, len("\\boxed{7}"))
    assert subject.steps(1, [subject.mark(traces[1])]) == [[]]


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 30)), min_size=2, max_size=6))
def test_advantages_follow_the_formula_problem_by_problem(samples):
    right = [length for correct, length in samples if correct]

    def reward(correct, length):
        if not correct:
            return 0
        score = (length - statistics.fmean(right)) / (statistics.pstdev(right) + 1e-7)
        return 1 - 0.2 / (1 + math.exp(-score))

    rewards = [reward(*sample) for sample in samples]
    expected = [r - statistics.fmean(rewards[:n] + rewards[n + 1 :]) for n, r in enumerate(rewards)]
    marks = [Mark(n, "p", length, correct=correct) for n, (correct, length) in enumerate(samples)]
    marks += [Mark(n, "other", 500, correct=n == 90) for n in (90, 91)]
    steps = teacher("objective=length-penalty").steps(1, marks)
    assert [m.advantage for (m,) in steps] == pytest.approx([*expected, 0.9, -0.9], abs=1e-9)


def test_a_users_target_is_rounded_like_any_other_and_its_mistakes_are_named():
    assert teacher("objective=tests.samples:halves").mark(probed()).labels == {0: 50}
    with pytest.raises(UserError, match=r"on problem p, gave \[50.0\]"):
        teacher("objective=tests.samples:too_large").mark(probed())
    with pytest.raises(UserError, match="raised TypeError"):
        teacher("objective=math:sqrt").mark(probed())
