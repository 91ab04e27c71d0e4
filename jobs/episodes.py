"""Train the episode classifier, score it, and measure the episode shares of traces."""

import random
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from confsft.analysis.episodes.agreement import Agreement, agreement
from confsft.analysis.episodes.corpus import LabelledTrace, categories_of, hold_out, read_corpus
from confsft.analysis.episodes.shares import Profile, Shift, Tally, profile, shift
from confsft.analysis.episodes.thinking import (
    Thinking,
    count_tokens,
    read_thinking,
    split_sentences,
)
from confsft.errors import UserError
from confsft.storage import is_uri
from trainers.episode_classifier import EpisodeClassifier, Training
from trainers.episode_encoder import SentenceEncoder, load_tokenizer

_Trace = TypeVar("_Trace")


@dataclass(frozen=True, slots=True)
class Measurement:
    base: Profile
    other: Profile | None = None
    shift: Shift | None = None


def train(
    corpus: str | Path, out: str | Path, training: Training | None = None
) -> Agreement | None:
    """Write a classifier to the folder `out`, and return its score on the held-out traces."""
    training = training or Training()
    taught, held = hold_out(read_corpus(corpus), training.held_out, training.seed)
    categories, folder = categories_of(taught), _vacant_folder(out)
    random.Random(training.seed).shuffle(taught)
    encoder = SentenceEncoder(training.encoder)
    classifier = EpisodeClassifier.fit(categories, encoder, _progress("Training", taught))
    result = _agreement(classifier, held) if held else None
    record = {"training": training.model_dump(), "held_out": result and asdict(result)}
    classifier.save(folder, record)
    return result


def score(classifier: str | Path, corpus: str | Path) -> Agreement:
    """A classifier's agreement with every trace of a corpus, which it should not have seen."""
    traces = read_corpus(corpus)
    return _agreement(EpisodeClassifier.load(Path(classifier).expanduser()), traces)


def measure(
    classifier: str | Path,
    base: str | Path,
    other: str | Path | None = None,
    *,
    tokenizer: str | Path | None = None,
    benchmark: str | None = None,
    limit: int | None = None,
) -> Measurement:
    """Shares of the first `limit` traces of each set, in `tokenizer`'s tokens or the encoder's."""
    sources = [str(source) for source in (base, other) if source is not None]
    # Both sets are read first, so that a bad row in the second does not cost an hour.
    sets = [_read_traces(source, benchmark, limit) for source in sources]
    model = EpisodeClassifier.load(Path(classifier).expanduser())
    counter = model.encoder.tokenizer if tokenizer is None else load_tokenizer(tokenizer)
    if not counter.is_fast:
        raise UserError(
            "The tokenizer gives no offsets. Set --tokenizer to one with tokenizer.json."
        )
    tallies = [_tally_all(model, counter, traces) for traces in sets]
    profiles = [
        profile(source, model.categories, each)
        for source, each in zip(sources, tallies, strict=True)
    ]
    if other is None:
        return Measurement(profiles[0])
    return Measurement(profiles[0], profiles[1], shift(model.categories, *tallies))


def _vacant_folder(out: str | Path) -> Path:
    """Checked before training, so that an hour's work cannot be lost at the end."""
    if is_uri(out):
        raise UserError(f"A classifier is written to a local folder, and {out} is not. Name one.")
    folder = Path(out).expanduser().resolve()
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UserError(f"{out} is not empty. Name another folder, or remove it.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder.parent).close()
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Name another folder.") from error
    return folder


def _agreement(classifier: EpisodeClassifier, traces: Sequence[LabelledTrace]) -> Agreement:
    predictions = [classifier.label(trace.sentences) for trace in _progress("Labelling", traces)]
    return agreement([trace.labels for trace in traces], predictions)


def _read_traces(source: str, benchmark: str | None, limit: int | None) -> list[Thinking]:
    traces = list(islice(read_thinking(source, benchmark), limit))
    if benchmark is not None and not traces:
        raise UserError(f"No row of {source} has the `benchmark` {benchmark!r}. Check the name.")
    if not any(split_sentences(trace.text) for trace in traces):
        raise UserError(
            f"{source} holds no thinking. Give completions that a model wrote with thinking on."
        )
    return traces


def _tally_all(
    classifier: EpisodeClassifier, tokenizer: Any, traces: Sequence[Thinking]
) -> list[Tally]:
    tallies = []
    for trace in _progress("Labelling", traces):
        tokens = np.zeros(len(classifier.categories), np.int64)
        if sentences := split_sentences(trace.text):
            labels = classifier.label(sentences)
            counts = count_tokens(sentences, _token_ends(tokenizer, trace.text))
            np.add.at(tokens, [classifier.categories.index(label) for label in labels], counts)
        tallies.append(Tally(tokens, trace.problem_id, trace.ended))
    return tallies


def _token_ends(tokenizer: Any, text: str) -> list[int]:
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    return [end for _, end in encoded["offset_mapping"]]


def _progress(title: str, traces: Sequence[_Trace]) -> Iterable[_Trace]:
    return track(traces, title, console=Console(stderr=True))
