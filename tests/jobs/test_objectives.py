"""The ablations and baselines in whole runs, and what is checked before them."""

import json
import sys

import pytest

from confsft import reuse
from confsft.errors import UserError
from confsft.objectives import OBJECTIVES
from confsft.schedule import Shelf
from confsft.weights import describe
from jobs.recipe_files import load_recipe
from tests import runs
from tests.samples import probed

FIRST = Shelf(1, "training")


@pytest.mark.parametrize("objective", ["binary", "on-policy-sft", "length-penalty"])
def test_an_objective_that_needs_golds_says_so_before_starting(checked, tmp_path, objective):
    (tmp_path / "some.csv").write_text("question,answer\nWhat is 1 + 2?,3\nWhat is 2 + 5?,\n")
    with pytest.raises(UserError, match="needs gold answers, and 1 of the 2"):
        checked(f"objective={objective}", f"problems.train={tmp_path}/some.csv")


def test_a_change_to_a_targets_code_is_noticed_on_resume(checked, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    code = "LEVEL = {}\ndef flat(reasoning):\n    return [LEVEL] * len(reasoning.probes)\n"
    (tmp_path / "mine.py").write_text(code.format(0.5))
    first = checked("objective=mine:flat")
    first.plan.run.begin(first.plan.recipe, first.fingerprints, first.plan.started)
    first.plan.run.traces(FIRST).write(probed())
    checked("objective=mine:flat")
    (tmp_path / "mine.py").write_text(code.format(0.6))
    with pytest.raises(UserError, match="the objective's code"):
        checked("objective=mine:flat")


def test_the_objective_brings_its_settings_and_the_user_has_the_last_word(tmp_path):
    assert load_recipe("qwen3-4b").rollouts.samples == 8
    recipe = load_recipe("nemotron-nano-8b", ["objective=on-policy-sft"])
    assert (recipe.rollouts.samples, recipe.trainer.traces_per_step) == (2, 16)
    (tmp_path / "r.yaml").write_text(
        "extends: qwen3-4b\nobjective: on-policy-sft\nrollouts: {samples: 3}"
    )
    mine = load_recipe(str(tmp_path / "r.yaml"), ["trainer.traces_per_step=5"])
    assert (mine.rollouts.samples, mine.rollouts.temperature, mine.trainer.traces_per_step) == (
        3,
        1,
        5,
    )


def test_only_traces_that_would_be_sampled_again_are_reused(checked, unbroken, reasoner):
    donor, base = f"reuse={unbroken[0]}", describe(str(reasoner)).fingerprint
    with pytest.raises(UserError, match=r"another rollouts\.max_tokens"):
        checked(donor, "rollouts.max_tokens=100")
    with pytest.raises(UserError, match="began with another model"):
        reuse.copy_traces(checked(donor).plan, "other")
    assert reuse.donor(checked(donor, "rollouts.temperature=1").plan)[1] == [Shelf(0, "validation")]

    plan = checked(donor, "rollouts.samples=3").plan
    reuse.copy_traces(plan, base)
    tasks, rows = plan.tasks(FIRST), runs.traces(plan.run.output, 1)
    theirs = {row["seed"]: row["completion"] for row in runs.traces(unbroken[0], 1)}
    assert {tasks[row["index"]].seed: row["completion"] for row in rows} == theirs


def test_a_run_on_reused_traces_equals_one_that_sampled_them(unbroken, reasoner, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import math\ndef same(r):\n    return [math.exp(p.log_confidence) for p in r.probes]"
    )
    arguments = runs.small(
        reasoner, tmp_path / "run", f"reuse={unbroken[0]}", "objective=mine:same"
    )
    with runs.Session() as session:
        result = session.run(runs.BIN / "confsft", "train", *arguments, cwd=tmp_path)
    assert "Reused 12 of the 12" in result.stderr
    runs.assert_same_run(tmp_path / "run", unbroken[0], reasoner)


@pytest.mark.slow
@pytest.mark.parametrize("objective", [name for name in OBJECTIVES if name != "confidence"])
def test_every_objective_trains_a_round_of_quickstart(objective, tmp_path):
    result = runs.train([f"objective={objective}", "rounds=1", f"output={tmp_path}/run", "--json"])
    trained = json.loads(result.stdout)["rounds"][1]
    print(objective, trained)
    assert trained["examples"] > 0
    assert trained["loss"] != 0
    checkpoint = json.loads((tmp_path / "run/rounds/01/checkpoint.json").read_text())
    assert checkpoint["fingerprint"] != runs.traces(tmp_path / "run", 1)[0]["weights"]


@pytest.mark.slow
def test_a_length_penalty_shortens_traces_and_none_does_not(reasoner, tmp_path):
    def change(alpha):
        settings = (
            *("objective=length-penalty", f"length_penalty.alpha={alpha}", "problems.per_round=64"),
            *("rollouts.samples=8", "trainer.traces_per_step=16", "trainer.learning_rate=2e-4"),
            *("validation.max_problems=150", "workers.concurrency=64", "points.limit=1"),
        )
        runs.train(runs.small(reasoner, tmp_path / str(alpha), *settings))
        base, *_, last = (r["validation"] for r in runs.summary(tmp_path / str(alpha))["rounds"])
        print(alpha, base, last)
        return last["mean_tokens"] / base["mean_tokens"] - 1

    assert change(0.8) < -0.05 < change(0)
