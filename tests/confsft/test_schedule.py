import numpy as np

from confsft import schedule

PROMPTS = [(f"p{n}", np.array([n], np.int32)) for n in range(20)]


def test_every_sample_of_every_round_has_a_seed_of_its_own():
    tasks = [task for round_ in (1, 2) for task in schedule.tasks(PROMPTS, 8, 42, round_)]
    assert len({task.seed for task in tasks}) == 2 * 20 * 8


def test_a_seed_depends_on_the_tasks_name_alone():
    def seeds(prompts):
        return {(t.problem_id, t.sample): t.seed for t in schedule.tasks(prompts, 2, 42, 1)}

    assert seeds(PROMPTS[5:9]).items() <= seeds(PROMPTS).items()


def test_the_order_mixes_problems():
    assert len({task.problem_id for task in schedule.tasks(PROMPTS, 8, 42, 1)[:8]}) > 3


def test_the_rate_rises_over_three_percent_of_the_round_and_then_stays():
    rates = [schedule.warmed_up(step / 100, 0.03) for step in range(1, 101)]
    assert np.allclose(rates, [1 / 3, 2 / 3] + [1] * 98)
