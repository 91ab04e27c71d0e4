"""The episode classifier's kappa with the default settings, and what each of its parts adds.

python benchmarks/episode_kappa.py CORPUS [--folds 6] [--workers 1]

It scores the held-out traces of `confsft episodes train`, then cross-validates by trace.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import torch

from confsft.analysis.episodes.agreement import agreement
from confsft.analysis.episodes.corpus import LabelledTrace, hold_out, read_corpus
from confsft.analysis.episodes.tables import agreement_table
from trainers.episode_classifier import EpisodeClassifier, Training

WHOLE = "The classifier"
Split: TypeAlias = tuple[list[LabelledTrace], list[LabelledTrace]]
Predictions: TypeAlias = dict[str, list[list[str]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--folds", type=int, default=6, help="6 hold out about the default share")
    parser.add_argument("--workers", type=int, default=1, help="trainings at once")
    arguments = parser.parse_args()
    training, traces = Training(), read_corpus(arguments.corpus)
    splits = [hold_out(traces, training.held_out, training.seed), *folds(traces, arguments.folds)]
    print(training, torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", sep="\n")

    start = time.perf_counter()
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        predictions = list(pool.map(predict, splits))
    print(f"{len(splits)} classifiers in {time.perf_counter() - start:.0f} s")
    report("Held out", splits[:1], predictions[:1])
    report(f"Pooled over {arguments.folds} folds", splits[1:], predictions[1:])


def folds(traces: Sequence[LabelledTrace], count: int) -> list[Split]:
    """Each trace is held out once, together with its copies."""
    texts = list(dict.fromkeys(trace.sentences for trace in traces))
    random.Random(0).shuffle(texts)
    return [
        (
            [trace for trace in traces if trace.sentences not in held],
            [trace for trace in traces if trace.sentences in held],
        )
        for held in (set(texts[fold::count]) for fold in range(count))
    ]


def predict(split: Split) -> Predictions:
    taught, held = split
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "classifier")
        EpisodeClassifier.fit(taught, Training(), lambda done, total: None).save(folder, {})
        whole = EpisodeClassifier.load(folder)

    def reading(**changes: float) -> EpisodeClassifier:
        return replace(whole, reading=whole.reading.model_copy(update=changes))

    parts = {
        WHOLE: whole,
        "One member": replace(whole, encoders=whole.encoders[:1]),
        "No context model": reading(context_weight=0),
        "Encoders alone": reading(word_weight=0, context_weight=0),
        "Words alone": reading(word_weight=1, context_weight=0),
    }
    return {name: part.label([trace.sentences for trace in held]) for name, part in parts.items()}


def report(title: str, splits: Sequence[Split], predictions: Sequence[Predictions]) -> None:
    labels = [trace.labels for _, held in splits for trace in held]
    results = {
        name: agreement(labels, [trace for split in predictions for trace in split[name]])
        for name in predictions[0]
    }
    print(f"\n{title}. {agreement_table(results.pop(WHOLE))}\n")
    for name, result in results.items():
        print(f"{name}: kappa {result.kappa:.3f}")


if __name__ == "__main__":
    main()
