import re

import pytest

from confsft.errors import UserError
from confsft.recipe import Recipe
from jobs.recipe_files import BUNDLED, _keys, load_recipe
from tests.runs import ROOT


@pytest.mark.parametrize("name", BUNDLED)
def test_every_bundled_recipe_validates_and_states_its_zero_stage(name):
    assert "zero_stage" in load_recipe(name).trainer.model_fields_set


@pytest.mark.parametrize(
    ("name", "rate", "cap", "samples", "rounds"),
    [
        ("qwen3-4b", 1e-6, 16384, 8, 4),
        ("nemotron-nano-8b", 1e-6, 16384, 8, 4),
        ("gemma-4-e2b", 2e-6, 16384, 8, 3),
        ("gemma-4-e2b-paragraph", 1e-6, 16384, 8, 5),
        ("gpt-oss-20b", 2e-5, 8192, 2, 1),
    ],
)
def test_the_papers_recipes_have_its_settings(name, rate, cap, samples, rounds):
    recipe = load_recipe(name)
    found = recipe.trainer.learning_rate, recipe.rollouts.max_tokens, recipe.rollouts.samples
    assert (*found, recipe.rounds) == (rate, cap, samples, rounds)


def test_overrides_reach_into_short_forms_and_keep_text_as_text():
    recipe = load_recipe(
        "qwen3-4b",
        [
            *(
                "problems.train.limit=5",
                "workers.rollout=3",
                "workers.rollout.max=9",
                "output=2027",
            ),
            *("problems.instruction=Answer: no # box", "workers.vllm.enforce_eager=true"),
        ],
    )
    assert (recipe.problems.train.path, recipe.problems.train.limit) == ("aime2000-2023", 5)
    assert (recipe.workers.rollout.min, recipe.workers.rollout.max) == (3, 9)
    assert (recipe.output, recipe.problems.instruction) == ("2027", "Answer: no # box")
    assert recipe.workers.vllm == {"enforce_eager": True}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learning_rate=1", "Did you mean trainer.learning_rate"),
        ("trainer.rank=2", "no setting trainer.rank"),
        ("round=2", "Did you mean rounds"),
        ("rounds=0", "rounds: .*greater than or equal to 1"),
        ("trainer.learning_rate=NaN", "finite"),
        ("trainer.ranks=2", "trainer.traces_per_step=2"),
        ("rounds", "Write KEY=VALUE"),
        ("workers.vllm.hf_token=hunter2", "HF_TOKEN"),
        ("output=s3://key:hunter2@bucket/run", "environment"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(override, message):
    with pytest.raises(UserError, match=message) as error:
        load_recipe("quickstart", [override])
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a: [", "not a YAML file"), ("", "must be a mapping"), ("rounds: 1", "model is not set")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(str(tmp_path / "mine.yaml"))


def test_the_manual_lists_every_setting():
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/recipes.md").read_text()))
    keys = set(_keys(Recipe))
    leaves = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    described = (
        "problems.train.",
        "problems.validation.",
        "family.",
        "reproduce.",
        "workers.rollout.",
        "workers.probe.",
    )
    assert {key for key in leaves if not key.startswith(described)} <= listed
