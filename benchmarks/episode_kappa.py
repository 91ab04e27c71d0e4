"""The episode classifier's kappa on traces that it was not trained on.

python -m benchmarks.episode_kappa CORPUS [--encoder MODEL] [--folds 6]

It scores the held-out traces of `confsft episodes train`, then cross-validates by trace.
"""

import argparse
import random
import time
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from confsft.analysis.episodes.agreement import agreement
from confsft.analysis.episodes.corpus import LabelledTrace, categories_of, hold_out, read_corpus
from confsft.analysis.episodes.likeness import Window
from confsft.analysis.episodes.tables import agreement_table
from trainers.episode_classifier import EpisodeClassifier, Training
from trainers.episode_encoder import SentenceEncoder

Split: TypeAlias = tuple[list[LabelledTrace], list[LabelledTrace]]


class ReadingOnce(SentenceEncoder):
    """States do not depend on labels, so every split can have the same."""

    def __init__(self, source: str, traces: Sequence[LabelledTrace]) -> None:
        super().__init__(source)
        read = super().read
        self.windows = {trace.sentences: list(read(trace.sentences)) for trace in traces}

    def read(self, sentences: Sequence[str]) -> Iterator[Window]:
        return iter(self.windows[tuple(sentences)])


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


def report(title: str, encoder: SentenceEncoder, splits: Sequence[Split]) -> None:
    labels, predictions = [], []
    for taught, held in splits:
        classifier = EpisodeClassifier.fit(categories_of(taught), encoder, taught)
        labels += [trace.labels for trace in held]
        predictions += [classifier.label(trace.sentences) for trace in held]
    print(f"\n{title}. {agreement_table(agreement(labels, predictions))}")


def main(corpus: str, encoder: str, count: int) -> None:
    traces, default, start = read_corpus(corpus), Training(), time.perf_counter()
    reader = ReadingOnce(encoder, traces)
    print(f"{encoder} read the corpus in {time.perf_counter() - start:.0f} s")
    report("Held out", reader, [hold_out(traces, default.held_out, default.seed)])
    report(f"Pooled over {count} folds", reader, folds(traces, count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--encoder", default=Training().encoder)
    parser.add_argument("--folds", dest="count", type=int, default=6)
    main(**vars(parser.parse_args()))
