"""The episode classifier: a frozen encoder, a regression on its features, and their folder."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from confsft.analysis.episodes.corpus import LabelledTrace
from confsft.analysis.episodes.likeness import Landmarks, Window
from confsft.analysis.episodes.regression import Regression
from confsft.errors import UserError
from confsft.settings import Settings
from trainers.episode_encoder import SentenceEncoder

FORMAT_VERSION = 3
MANIFEST, ENCODER = "classifier.json", "encoder"
REGRESSION, SENTENCES = "regression.safetensors", "landmarks.json"


class Training(Settings):
    encoder: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    held_out: float = Field(default=0.15, ge=0, lt=1)  # The share of traces kept for scoring.
    seed: int = Field(default=0, ge=0, lt=2**63)


@dataclass(frozen=True, slots=True, eq=False)
class EpisodeClassifier:
    categories: tuple[str, ...]
    encoder: SentenceEncoder
    regression: Regression

    @classmethod
    def fit(
        cls, categories: tuple[str, ...], encoder: SentenceEncoder, traces: Iterable[LabelledTrace]
    ) -> Self:
        """The first `traces` give the regression its landmarks, so shuffle them."""

        def examples() -> Iterator[tuple[Window, list[int]]]:
            for trace in traces:
                labels = map(categories.index, trace.labels)
                for window in encoder.read(trace.sentences):
                    yield window, list(islice(labels, len(window.sentences)))

        return cls(categories, encoder, Regression.fit(examples(), len(categories)))

    def label(self, sentences: Sequence[str]) -> list[str]:
        """The category of each sentence of one trace."""
        return [
            self.categories[best]
            for window in self.encoder.read(sentences)
            for best in self.regression.scores(window).argmax(1)
        ]

    def save(self, folder: Path, record: dict[str, Any]) -> None:
        """`folder` appears whole or not at all. `record` says how the classifier was made."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "categories": self.categories,
            "layers": self.encoder.layers,
            **record,
        }
        windows = self.regression.landmarks.windows
        states = {str(number): window.states for number, window in enumerate(windows)}
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            self.encoder.save(draft / ENCODER)
            save_file({"weights": self.regression.weights, **states}, draft / REGRESSION)
            (draft / SENTENCES).write_text(json.dumps([window.sentences for window in windows]))
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
            draft.replace(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] != FORMAT_VERSION:
                raise UserError(
                    f"The classifier in {folder} has format version {manifest['format_version']}, "
                    f"and this confsft reads {FORMAT_VERSION}. Train it again."
                )
            arrays: dict[str, Any] = load_file(folder / REGRESSION)
            texts = json.loads((folder / SENTENCES).read_bytes())
            landmarks = Landmarks([Window(each, arrays[str(n)]) for n, each in enumerate(texts)])
            encoder = SentenceEncoder(folder / ENCODER, manifest["layers"])
            return cls(
                tuple(manifest["categories"]), encoder, Regression(landmarks, arrays["weights"])
            )
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise UserError(
                f"{folder} does not hold a whole episode classifier ({error}). "
                "Give the --out folder of `confsft episodes train`."
            ) from error
