import json

import pytest

from confsft.errors import UserError
from confsft.estimates import Shape
from confsft.schedule import Shelf
from jobs.recipe_files import load_recipe
from tests.samples import probed


def test_the_plan_shows_the_prompt_an_example_and_the_counts(checked, tmp_path):
    result = checked()
    assert result.prompt.count("\\boxed{}") == 1
    assert result.example.startswith(result.prompt)
    assert result.example.endswith("my confidence in the answer so far is 72%")
    assert "988 left unused" in result.facts["Problems"]
    assert "up to 6 updates" in result.facts["Rounds"]
    assert not result.warnings
    assert not (tmp_path / "run").exists()


def test_training_problems_in_the_validation_set_are_pointed_out(checked):
    result = checked("problems.train.limit=12", "problems.validation=sums:train")
    assert "4 validation problem(s)" in result.warnings[0]


def test_more_rounds_leave_earlier_rounds_as_they_were(checked):
    short, long = (checked(f"rounds={n}").plan.tasks(Shelf(2, "training")) for n in (2, 5))
    assert [(t.problem_id, t.seed) for t in short] == [(t.problem_id, t.seed) for t in long]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=/no/such/model", "does not exist"),
        ("problems.train=/no/such/file.jsonl", "/no/such/file.jsonl"),
        ("rollouts.max_tokens=12", "The prompt of problem"),
        ("output=/proc/run", "cannot be written"),
        (
            "output=/tmp/ray/session_1/runtime_resources/working_dir_files/x/run",
            "deleted with the job",
        ),
        ("workers.rollout=999", "can never be placed"),
        ("validation.grader=nowhere:grade", "nowhere"),
    ],
)
def test_a_mistake_is_caught_before_any_work(checked, override, message):
    with pytest.raises(UserError, match=message):
        checked(override)


def test_a_job_in_rays_temporary_folder_writes_to_the_home_folder(checked, tmp_path, monkeypatch):
    copy = tmp_path / "ray/session_1/runtime_resources/working_dir_files/package"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert checked("output=null").plan.run.output == str(tmp_path / "confsft-runs/run")


def test_an_empty_problem_file_is_refused(checked, tmp_path):
    (tmp_path / "empty.csv").write_text("question,answer\n")
    with pytest.raises(UserError, match=r"empty\.csv"):
        checked(f"problems.train={tmp_path / 'empty.csv'}")


def test_a_folder_of_other_files_is_not_taken_for_a_run(checked, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/thesis.tex").touch()
    with pytest.raises(UserError, match=r"thesis\.tex"):
        checked()


def test_a_run_knows_its_problems_by_content_and_may_change_its_workers(checked, tmp_path):
    for name, last in (("first", 2), ("moved", 2), ("edited", 3)):
        (tmp_path / f"{name}.csv").write_text(f"question\nWhat is 1 + 1?\nWhat is 1 + {last}?\n")
    first = checked(f"problems.train={tmp_path}/first.csv")
    first.plan.run.begin(first.plan.recipe, first.fingerprints, first.plan.started)
    checked("seed=1")  # Nothing is stored yet, so nothing can be mixed.
    first.plan.run.traces(Shelf(1, "training")).write(probed())

    checked(f"problems.train={tmp_path}/moved.csv", "rounds=9", "workers.concurrency=2")
    with pytest.raises(UserError, match=r"problems\.train: '\w+' -> '\w+'"):
        checked(f"problems.train={tmp_path}/edited.csv")
    assert load_recipe(str(tmp_path / "run/recipe.yaml")) == first.plan.recipe


@pytest.mark.parametrize(
    ("name", "published"),
    [("Qwen--Qwen3-0.6B", 0.6e9), ("Qwen--Qwen3-8B", 8.2e9), ("openai--gpt-oss-20b", 20.9e9)],
)
def test_the_estimated_size_is_near_the_published_one(shared_data, name, published):
    config = json.loads((shared_data / f"model-configs/{name}_config.json").read_text())
    assert Shape.of(config).parameters == pytest.approx(published, rel=0.03)
