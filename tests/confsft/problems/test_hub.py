"""The real `datasets` and Hub client, offline, on stand-ins laid out as the real sets are."""

from functools import partial

import datasets
import pytest

from confsft.errors import UserError
from confsft.problems import ProblemSource, conventions, read_problems
from tests import hub
from tests.hub import STAND_INS, contest, numbered


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    hub.use(tmp_path, monkeypatch)


@pytest.fixture
def publish(tmp_path):
    return partial(hub.publish, tmp_path)


@pytest.fixture
def download(tmp_path):
    return partial(hub.download, tmp_path)


@pytest.mark.parametrize(
    ("name", "count", "grader"),
    [
        ("aime2000-2023", 695, "math"),
        ("aime2024", 30, "math"),
        ("gsm8k", 1319, "math"),
        ("math500", 500, "math"),
        ("gpqa-diamond", 198, "choice"),
        ("humaneval", 164, "humaneval"),
    ],
)
def test_a_benchmark_loads_by_name(publish, name, count, grader):
    repository, config, split, rows = STAND_INS[name]
    publish(repository, config, **{split: rows, "other": rows[:1]})
    problems = read_problems(name)
    assert (len(problems), conventions(name, problems).grader) == (count, grader)


def test_livecodebench_is_both_releases_from_2025(download):
    fifth = contest(5, "2024-12-31T23:00:00") + contest(7, "2025-01-04T00:00:00")
    download("livecodebench/code_generation_lite", "test5.jsonl", fifth)
    download("livecodebench/code_generation_lite", "test6.jsonl", contest(175, "2025-04-06"))
    assert len(read_problems("livecodebench")) == 182
    assert (
        len(read_problems(ProblemSource(path="livecodebench", filter="contest_date < '2025-02'")))
        == 7
    )


def test_a_benchmark_that_changed_size_is_refused(download):
    download("opencompass/AIME2025", "aime2025-I.jsonl", numbered(15, "question"))
    download("opencompass/AIME2025", "aime2025-II.jsonl", numbered(15, "question"))
    assert len(read_problems("aime2025")) == 30
    download("opencompass/AIME2025", "aime2025-II.jsonl", numbered(14, "question"))
    with pytest.raises(UserError, match=r"30 problems as published.*now gives 29"):
        read_problems("aime2025")
    source = ProblemSource(path="opencompass/AIME2025", files=["aime2025-II.jsonl"])
    assert len(read_problems(source)) == 14


def test_a_split_is_never_guessed(publish):
    publish("lab/sums", "default", train=numbered(3, "question"), test=numbered(2, "question"))
    with pytest.raises(UserError, match="splits train, test"):
        read_problems("lab/sums")
    assert len(read_problems(ProblemSource(path="lab/sums", split="test"))) == 2


def test_a_data_set_saved_to_disk_is_read():
    datasets.Dataset.from_list(numbered(2, "question", answer="080")).save_to_disk("saved")
    assert [problem.gold for problem in read_problems("saved")] == ["080", "080"]


@pytest.mark.parametrize("name", ["gpqa-diamond", "aime2025", "lab/absent"])
def test_a_data_set_out_of_reach_gets_the_ways_in(name):
    with pytest.raises(UserError, match=r"downloaded copy.*gated.*hf auth login"):
        read_problems(name)
