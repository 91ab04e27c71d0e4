import json
from dataclasses import replace

import pytest

from confsft.errors import UserError
from confsft.evaluation import read_completions, read_evaluation
from confsft.evaluation.comparison import compare
from confsft.published import PUBLISHED
from jobs.cli import main
from jobs.recipe_files import load_recipe
from jobs.reproduce import Reproduced
from jobs.reproduction_plan import plan_reproduction
from tests import hub, runs
from tests.evaluations import write_evaluation
from tests.tiny_models import tiny_model

ARCHITECTURES = {
    "qwen3-4b": "qwen3",
    "nemotron-nano-8b": "llama",
    "gemma-4-e2b": "gemma4",
    "gpt-oss-20b": "gpt-oss",
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """The papers' data sets and models by name and layout, with made-up contents."""
    folder = tmp_path_factory.mktemp("hub")
    hub.publish_benchmarks(folder)
    maths = [{"question": f"d{n}", "final_answer": "1"} for n in range(40)]
    hub.publish(folder, "zwhe99/DeepMath-103K", "default", train=maths)
    for recipe, architecture in ARCHITECTURES.items():
        model = hub.snapshot(folder, "models", load_recipe(recipe).model)
        tiny_model(architecture, model)
    return folder


@pytest.fixture
def offline(stand_ins, monkeypatch):
    hub.use(stand_ins, monkeypatch)


@pytest.mark.parametrize("recipe", ARCHITECTURES)
def test_check_accepts_the_reproduction_of_each_of_the_papers_models(offline, capsys, recipe):
    baselines = [name for name in PUBLISHED[load_recipe(recipe).model] if "-" in name]
    with pytest.raises(SystemExit) as stop:
        main(
            [
                "check",
                recipe,
                "--reproduce",
                "placement.cpus=0.1",
                f"reproduce.baselines={baselines}",
            ]
        )
    shown = capsys.readouterr()
    assert stop.value.code == 0, shown.err
    ways, tokens = 3 + len(baselines), 16 * (16384 * (30 + 1319 + 198 + 164) + 32768 * 182)
    assert f"{ways * tokens:,}  Evaluate {ways} ways" in shown.out
    assert "will not be shown" not in shown.out


@pytest.mark.parametrize(
    "subset", ["reproduce.samples=4", "reproduce.limit=10", "reproduce.benchmarks=[gsm8k]"]
)
def test_a_subset_is_never_set_beside_the_published_average(offline, subset):
    assert len(plan_reproduction("qwen3-4b", [subset]).departures) == 1


def test_every_data_set_that_is_missing_is_named_before_any_work(tmp_path, monkeypatch):
    hub.use(tmp_path, monkeypatch)
    with pytest.raises(UserError, match=r"(?s)aime2025.*gpqa-diamond.*accept its terms.*humaneval"):
        plan_reproduction("qwen3-4b")


def test_the_table_sets_each_model_beside_its_own_published_figure(tmp_path):
    base = write_evaluation(tmp_path / "a", {"x": [(2, 100), (1, 100)]})
    ours = write_evaluation(tmp_path / "b", {"x": [(1, 80), (1, 80)]}, model="b")
    comparison = compare(base, ours, names=["base", "confidence"])
    reproduced = Reproduced(comparison, PUBLISHED["Qwen/Qwen3-4B"], None, [], "")
    assert "confidence 50.0% 69.5% -20.0% -19.2%" in " ".join(str(reproduced).split())
    assert "69.5" not in str(replace(reproduced, published={}))


@pytest.mark.slow
def test_the_whole_reproduction_runs_on_the_tiny_reasoner_and_resumes(reasoner, tmp_path):
    settings = [
        *("rounds=1", "workers.concurrency=32", "reproduce.benchmarks=['sums:validation']"),
        *("reproduce.limit=20", "reproduce.samples=2", "reproduce.max_tokens=192"),
        *("reproduce.baselines=[on-policy-sft]", "reproduce.risk=0.1", "problems.train.limit=100"),
    ]
    command = (runs.BIN / "confsft", "reproduce", *runs.small(reasoner, tmp_path, *settings))
    with runs.Session() as session:
        first = session.run(*command, "--json")
        stored = {
            p: p.stat().st_mtime_ns
            for p in tmp_path.rglob("*")
            if p.suffix in (".parquet", ".jsonl", ".gz")
        }
        again = session.run(*command).stdout
    print(first.stderr, again)
    assert stored == {path: path.stat().st_mtime_ns for path in stored}
    assert first.stderr.index("In all") < first.stderr.index("Round 0")
    assert "Reused 12 of the 12" in first.stderr

    result = json.loads(first.stdout)
    models = {
        m["name"]: m["average"]
        for table in ("comparison", "together")
        for m in result[table]["models"]
    }
    assert list(models) == ["base", "confidence", "on-policy-sft", "deer", "confidence+exit"]
    for name, average in models.items():
        rows = list(read_completions(tmp_path / "eval" / name))
        assert average["accuracy"] == pytest.approx(sum(row.correct for row in rows) / 40)
        assert average["mean_tokens"] == pytest.approx(sum(row.tokens for row in rows) / 40)
        assert any(row.exit for row in rows) == (name in ("deer", "confidence+exit"))
    weights = {name: read_evaluation(tmp_path / "eval" / name).weights for name in models}
    assert weights["deer"] == weights["base"] != weights["confidence"] == weights["confidence+exit"]
    assert result["published"] == {}
    assert "The published average does not apply" in again
    assert (tmp_path / "report.html").exists()
