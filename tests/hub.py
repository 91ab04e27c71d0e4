"""Stand-ins for the Hub's data sets and models, laid out as the real ones are, for offline use."""

import json

import datasets
import yaml
from huggingface_hub import constants


def use(folder, monkeypatch):
    monkeypatch.chdir(folder)  # `datasets` takes a folder named owner/name for that data set.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "cache")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else "".join(json.dumps(r) + "\n" for r in text))


def publish(folder, repository, config, **splits):
    files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
    card = yaml.safe_dump({"configs": [{"config_name": config, "data_files": files}]})
    write(folder / repository / "README.md", f"---\n{card}---\n")
    for split, rows in splits.items():
        write(folder / repository / f"{split}.jsonl", rows)


def snapshot(folder, kind, repository):
    """Where the Hub client's cache keeps a repository's files."""
    cached = folder / "hub" / f"{kind}--{repository.replace('/', '--')}"
    write(cached / "refs/main", "0" * 40)
    return cached / "snapshots" / ("0" * 40)


def download(folder, repository, name, rows):
    write(snapshot(folder, "datasets", repository) / name, rows)


def numbered(count, question, **cells):
    return [{question: f"q{n}", **cells} for n in range(count)]


def contest(count, date):
    return numbered(count, "question_content", contest_date=date, public_test_cases="[]")


def publish_benchmarks(folder):
    for repository, config, split, rows in STAND_INS.values():
        publish(folder, repository, config, **{split: rows})
    for part in ("I", "II"):
        rows = numbered(15, "question", answer="7")
        download(folder, "opencompass/AIME2025", f"aime2025-{part}.jsonl", rows)
    for name, count in (("test5.jsonl", 7), ("test6.jsonl", 175)):
        download(folder, "livecodebench/code_generation_lite", name, contest(count, "2025-04-06"))


AIME = numbered(695, "Question", Year=2023, Answer="7") + numbered(9, "Question", Year=2024)
GPQA = {"Correct Answer": "x"} | {f"Incorrect Answer {n}": f"y{n}" for n in (1, 2, 3)}
CODE = {"entry_point": "f", "test": "pass"}
STAND_INS = {
    "aime2000-2023": ("di-zhang-fdu/AIME_1983_2024", "default", "train", AIME),
    "aime2024": (
        "HuggingFaceH4/aime_2024",
        "default",
        "train",
        numbered(30, "problem", answer="7"),
    ),
    "gsm8k": ("openai/gsm8k", "main", "test", numbered(1319, "question", answer="#### 7")),
    "math500": ("HuggingFaceH4/MATH-500", "default", "test", numbered(500, "problem")),
    "gpqa-diamond": ("Idavidrein/gpqa", "gpqa_diamond", "train", numbered(198, "Question", **GPQA)),
    "humaneval": ("openai/openai_humaneval", "code", "test", numbered(164, "prompt", **CODE)),
}
