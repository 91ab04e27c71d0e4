import numpy as np
import pytest
from scipy.stats import binomtest

from confsft.serving.drift import Drift, expected_limit
from confsft.stopping.goal import Goal
from confsft.stopping.rule import Guarantee


def flagged(rate, seed):
    drift = Drift(0.05)
    for changed in np.random.default_rng(seed).random(1500) < rate:
        drift.add(bool(changed))
    return drift.flagged


def test_drift_is_flagged_at_twice_the_limit_and_not_at_the_limit():
    assert sum(flagged(0.05, seed) for seed in range(100)) <= 1
    assert all(flagged(0.1, seed) for seed in range(20))


def test_the_limit_is_the_certified_risk_or_a_bound_on_calibrations_rate():
    known = {"certified": True, "statement": "", "problems": 200, "changed_answers": 0.04}
    assert expected_limit(Guarantee(goal=Goal(risks={"changed-answer": 0.07}), **known)) == 0.07
    bound = binomtest(8, 200, alternative="less").proportion_ci(0.9).high
    assert expected_limit(Guarantee(goal=Goal(), **known)) == pytest.approx(bound)
