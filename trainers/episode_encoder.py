"""A text encoder, fine-tuned to give the episode category of each sentence in a window."""

import math
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file, save_model
from torch import Tensor, nn

from confsft import cpu_build
from confsft.analysis.episodes.windows import Window, cut_windows
from confsft.errors import UserError

SENTENCE_TOKENS = 96
WINDOW_TOKENS = 256
TRAINING_BATCH = 4
SCORING_BATCH = 16
WARM_UP = 0.06
LABEL_SMOOTHING = 0.05
MASKING = 0.1  # The share of tokens hidden in training, so that a small corpus is not memorised.
LAYER_DECAY = 0.9  # A layer's learning rate, beside that of the one above it.
HEAD_RATE = 1e-3  # The head starts from nothing, and a small corpus gives it few steps.
HEAD_FILE = "head.safetensors"

Progress: TypeAlias = Callable[[float, int], None]
"""Hears how much is done, and how much there is in all."""


class SentenceEncoder(nn.Module):
    def __init__(self, source: str | Path, categories: int) -> None:
        super().__init__()
        self.tokenizer = tokenizer = load_tokenizer(source)
        if None in (tokenizer.cls_token_id, tokenizer.pad_token_id, tokenizer.mask_token_id):
            raise UserError(f"{source} is not an encoder of BERT's kind. Name one that is.")
        self.body = _pretrained("AutoModel", source, dtype=torch.float32)
        self.head = nn.Linear(2 * self.body.config.hidden_size, categories)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.to("cuda" if torch.cuda.is_available() else "cpu")

    @classmethod
    def load(cls, folder: Path, categories: int) -> Self:
        encoder = cls(folder, categories)
        encoder.head.load_state_dict(load_file(folder / HEAD_FILE))
        return encoder

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        self.body.config.save_pretrained(folder)
        # The model's own `save_pretrained` imports DeepSpeed, which logs to standard output.
        save_model(self.body, str(folder / "model.safetensors"), {"format": "pt"})
        save_file(self.head.state_dict(), folder / HEAD_FILE)

    def forward(self, windows: Sequence[Window]) -> Tensor:
        """Logits: a row for each sentence of each window."""
        device = self.body.device
        ids, mask = self._inputs(windows)
        states = self.body(input_ids=ids.to(device), attention_mask=mask.to(device))[0]
        states = states.flatten(0, 1)
        spans = [torch.tensor(each.spans) + row * ids.shape[1] for row, each in enumerate(windows)]
        starts, ends = torch.cat(spans).to(device).T
        places = torch.arange(len(states), device=device)
        owned = ((starts[:, None] <= places) & (places <= ends[:, None])).to(states.dtype)
        mean = owned @ states / owned.sum(1, keepdim=True)
        # The first word ("Maybe", "Wait", "Let") often decides, and a mean would dilute it.
        logits: Tensor = self.head(torch.cat([states[starts + 1], mean], dim=-1))
        return logits

    def fit(
        self,
        traces: Sequence[Sequence[str]],
        labels: Sequence[Sequence[int]],
        *,
        epochs: int,
        learning_rate: float,
        seed: int,
        progress: Progress,
    ) -> None:
        if getattr(self.body.config, "max_position_embeddings", math.inf) < WINDOW_TOKENS:
            raise UserError(f"The encoder cannot read {WINDOW_TOKENS} tokens. Name one that can.")
        tokens = [self._tokenize(trace) for trace in traces]
        torch.manual_seed(seed)
        generator = random.Random(seed)
        optimizer = torch.optim.AdamW(self._groups(learning_rate), fused=True)
        rates = [group["lr"] for group in optimizer.param_groups]
        device = self.body.device
        bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.train()
        for epoch in range(epochs):
            batches = _shuffled_batches(tokens, labels, generator)
            for step, (windows, targets) in enumerate(batches):
                done = (epoch + (step + 0.5) / len(batches)) / epochs
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
                with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                    loss = nn.functional.cross_entropy(
                        self(windows), targets.to(device), label_smoothing=LABEL_SMOOTHING
                    )
                loss.backward()
                if not nn.utils.clip_grad_norm_(self.parameters(), 1.0).isfinite():
                    raise UserError(
                        f"Training diverged in epoch {epoch + 1}. Lower --learning-rate."
                    )
                optimizer.step()
                optimizer.zero_grad()
                progress(epoch + (step + 1) / len(batches), epochs)

    @torch.inference_mode()
    def scores(
        self, traces: Sequence[Sequence[str]], window_tokens: int, shift: float = 0
    ) -> NDArray[np.float64]:
        """Log-probabilities: a row for each sentence of each trace, a column a category."""
        self.eval()
        windows = [
            window
            for trace in traces
            for window in cut_windows(self._tokenize(trace), window_tokens, shift)
        ]
        # A trace that loops repeats its windows, and those of one length need no padding.
        distinct = sorted(dict.fromkeys(windows), key=lambda window: len(window.tokens))
        found: dict[Window, Tensor] = {}
        for start in range(0, len(distinct), SCORING_BATCH):
            batch = distinct[start : start + SCORING_BATCH]
            parts = self(batch).log_softmax(-1).cpu().split([len(each.sentences) for each in batch])
            found.update(zip(batch, parts, strict=True))
        return torch.cat([found[window] for window in windows]).double().numpy()

    def _tokenize(self, sentences: Sequence[str]) -> list[list[int]]:
        encoded = self.tokenizer(list(sentences), truncation=True, max_length=SENTENCE_TOKENS)
        return list(encoded["input_ids"])

    def _inputs(self, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
        rows = [window.tokens for window in windows]
        # A GPU plans its attention anew for each width, so there should be few.
        width = 8 * math.ceil(max(map(len, rows)) / 8)
        padding = [self.tokenizer.pad_token_id]
        ids = torch.tensor([row + padding * (width - len(row)) for row in rows])
        if self.training:
            words = ~torch.isin(ids, torch.tensor(self.tokenizer.all_special_ids))
            ids[words & (torch.rand(ids.shape) < MASKING)] = self.tokenizer.mask_token_id
        return ids, (torch.arange(width) < torch.tensor([[len(row)] for row in rows])).long()

    def _groups(self, learning_rate: float) -> list[dict[str, Any]]:
        # Words that the corpus lacks must stay comparable with those that it has.
        self.body.get_input_embeddings().requires_grad_(False)
        layers: dict[int, list[Tensor]] = {}
        for name, parameter in self.body.named_parameters():
            number = re.search(r"\.(\d+)\.", name)
            layers.setdefault(int(number[1]) if number else -1, []).append(parameter)
        groups = [
            {"params": parameters, "lr": learning_rate * LAYER_DECAY ** (max(layers) - layer)}
            for layer, parameters in layers.items()
        ]
        return [*groups, {"params": self.head.parameters(), "lr": HEAD_RATE}]


def load_tokenizer(source: str | Path) -> Any:
    return _pretrained("AutoTokenizer", source)


def _pretrained(kind: str, source: str | Path, **options: Any) -> Any:
    cpu_build.mend_imports()
    import transformers

    try:
        return getattr(transformers, kind).from_pretrained(
            str(source), trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"Cannot load {source}: {cause}. Name a model on the Hugging Face Hub, or its folder."
        ) from error


def _shuffled_batches(
    traces: Sequence[list[list[int]]], labels: Sequence[Sequence[int]], generator: random.Random
) -> list[tuple[list[Window], Tensor]]:
    """One epoch. Each cuts the traces at other places, so a sentence's context keeps changing."""
    examples: list[tuple[Window, Tensor]] = []
    for trace, targets in zip(traces, labels, strict=True):
        windows = cut_windows(trace, WINDOW_TOKENS, generator.random())
        parts = torch.tensor(targets).split([len(window.sentences) for window in windows])
        examples += zip(windows, parts, strict=True)
    generator.shuffle(examples)
    count = math.ceil(len(examples) / TRAINING_BATCH)
    return [
        ([window for window, _ in batch], torch.cat([part for _, part in batch]))
        for batch in (examples[start::count] for start in range(count))
    ]
