"""The episode classifier: encoders, a word model and a context model, and their folder."""

import json
import tempfile
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from confsft.analysis.episodes.corpus import LabelledTrace, categories_of
from confsft.analysis.episodes.linear import ContextModel, Scores, WordModel
from confsft.errors import UserError
from confsft.settings import Settings
from trainers.episode_encoder import WINDOW_TOKENS, Progress, SentenceEncoder

FORMAT_VERSION = 2
MANIFEST = "classifier.json"


class Training(Settings):
    encoder: str = "FacebookAI/roberta-base"
    # Copies of the encoder, each trained apart. On a CPU, two more cost an hour for little gain.
    members: int = Field(
        default_factory=lambda: 3 if torch.cuda.is_available() else 1, ge=1, le=100
    )
    epochs: int = Field(default=8, ge=1, le=1000)
    learning_rate: float = Field(default=6e-5, gt=0, le=1)
    held_out: float = Field(default=0.15, ge=0, lt=1)  # The share of traces kept for scoring.
    seed: int = Field(default=0, ge=0, lt=2**63)


class Reading(Settings):
    """How a classifier labels. Its folder keeps this, so that its labels never change."""

    window_tokens: int = Field(default=WINDOW_TOKENS, ge=0)
    word_weight: float = 0.35
    context_weight: float = 0.5  # It learns from true neighbours, and is given guessed ones.


# Version 1 had one encoder, which read each sentence alone.
VERSION_1 = {
    "members": 1,
    "reading": {"window_tokens": 0, "word_weight": 0.5, "context_weight": 0.5},
}


@dataclass(frozen=True, slots=True, eq=False)
class EpisodeClassifier:
    categories: tuple[str, ...]
    encoders: list[SentenceEncoder]
    words: WordModel
    context: ContextModel
    reading: Reading

    @classmethod
    def fit(cls, traces: Sequence[LabelledTrace], training: Training, progress: Progress) -> Self:
        categories = categories_of(traces)
        sentences = [trace.sentences for trace in traces]
        labels = [[categories.index(label) for label in trace.labels] for trace in traces]
        pretrained = SentenceEncoder(training.encoder, len(categories))
        encoders = [pretrained, *(deepcopy(pretrained) for _ in range(training.members - 1))]
        words = WordModel.fit(list(chain(*sentences)), list(chain(*labels)))

        def report(member: int, done: float, total: int) -> None:
            progress(member * total + done, len(encoders) * total)

        for member, encoder in enumerate(encoders):
            encoder.fit(
                sentences,
                labels,
                epochs=training.epochs,
                learning_rate=training.learning_rate,
                seed=training.seed + member,
                progress=partial(report, member),
            )
        return cls(categories, encoders, words, ContextModel.fit(labels), Reading())

    def label(self, traces: Sequence[Sequence[str]]) -> list[list[str]]:
        """The category of each sentence of each trace."""
        filled = [[sentence.strip() for sentence in trace] for trace in traces if trace]
        if not filled:
            return [[] for _ in traces]
        weight = self.reading.word_weight
        words = self.words.scores(list(chain(*filled)))
        scores = (1 - weight) * self._encoder_scores(filled) + weight * words
        starts = list(accumulate(map(len, traces[:-1])))
        return [self._in_context(part) if len(part) else [] for part in np.split(scores, starts)]

    def _encoder_scores(self, traces: Sequence[Sequence[str]]) -> Scores:
        # Each member cuts the traces elsewhere, so no sentence is at a window's edge for all.
        views = [
            encoder.scores(traces, self.reading.window_tokens, member / len(self.encoders))
            for member, encoder in enumerate(self.encoders)
        ]
        return np.asarray(np.mean(views, axis=0))

    def _in_context(self, scores: Scores) -> list[str]:
        scores = scores + self.reading.context_weight * self.context.scores(scores)
        return [self.categories[best] for best in scores.argmax(1)]

    def save(self, folder: Path, record: dict[str, Any]) -> None:
        """`folder` appears whole or not at all. `record` says how the classifier was made."""
        arrays = {
            f"{part}.{name}": np.ascontiguousarray(value)
            for part, model in (("words", self.words), ("context", self.context))
            for name, value in asdict(model).items()
            if isinstance(value, np.ndarray)
        }
        manifest = {
            "format_version": FORMAT_VERSION,
            "categories": self.categories,
            "members": len(self.encoders),
            "reading": self.reading.model_dump(),
            **record,
        }
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            for member, encoder in enumerate(self.encoders):
                encoder.save(_encoder_folder(draft, member))
            save_file(arrays, draft / "linear.safetensors")
            (draft / "terms.json").write_text(json.dumps(self.words.terms))
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
            draft.replace(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] == 1:
                manifest |= VERSION_1
            elif manifest["format_version"] != FORMAT_VERSION:
                raise UserError(
                    f"The classifier in {folder} has format version {manifest['format_version']}, "
                    f"and this confsft reads up to {FORMAT_VERSION}. Upgrade confsft."
                )
            categories = tuple(manifest["categories"])
            terms = json.loads((folder / "terms.json").read_bytes())
            arrays = load_file(folder / "linear.safetensors")
            return cls(
                categories,
                [
                    SentenceEncoder.load(_encoder_folder(folder, member), len(categories))
                    for member in range(manifest["members"])
                ],
                WordModel(
                    terms, arrays["words.rarity"], arrays["words.weights"], arrays["words.bias"]
                ),
                ContextModel(arrays["context.weights"], arrays["context.bias"]),
                Reading(**manifest["reading"]),
            )
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise UserError(
                f"{folder} does not hold a whole episode classifier ({error}). "
                "Give the --out folder of `confsft episodes train`."
            ) from error


def _encoder_folder(folder: Path, member: int) -> Path:
    return folder / (f"encoder-{member + 1}" if member else "encoder")
