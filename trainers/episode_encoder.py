"""A frozen language model, whose hidden states describe each sentence of a trace."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from confsft import cpu_build
from confsft.analysis.episodes.likeness import Window
from confsft.errors import UserError

DEPTHS = (3 / 8, 1 / 2, 5 / 8, 3 / 4)  # Later layers say less of a sentence than of the next word.
SENTENCE_TOKENS = 96
OPENING_TOKENS = 4  # "Let me check" or "Maybe" often decides, and a mean would dilute it.
WINDOW_TOKENS = 2048


class SentenceEncoder:
    def __init__(self, source: str | Path, layers: Sequence[int] = ()) -> None:
        """It reads the outputs of `layers`, by default those at `DEPTHS`, and loads none above."""
        self.tokenizer = tokenizer = load_tokenizer(source)
        config = _pretrained("AutoConfig", source)
        marks = (tokenizer.bos_token_id, tokenizer.cls_token_id, tokenizer.eos_token_id)
        self._start = next((mark for mark in marks if mark is not None), None)
        if config.is_encoder_decoder or config.sub_configs or self._start is None:
            raise UserError(
                f"{source} is neither a plain language model nor an encoder of BERT's kind. "
                "Name one that is."
            )
        depths = {max(1, round(depth * config.num_hidden_layers)) for depth in DEPTHS}
        self.layers = list(layers) or sorted(depths)
        config.num_hidden_layers = self.layers[-1]
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: self.layers[-1]]
        positions = getattr(config, "max_position_embeddings", WINDOW_TOKENS)
        self._window = min(WINDOW_TOKENS, positions, tokenizer.model_max_length)
        self._stored = config.dtype or torch.float32
        self._body = _body(source, config).to("cuda" if torch.cuda.is_available() else "cpu")

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        self._body.config.save_pretrained(folder)
        # The model's own `save_pretrained` imports DeepSpeed, which logs to standard output.
        tensors = {
            name: tensor.to("cpu", self._stored).contiguous()
            for name, tensor in self._body.state_dict().items()
        }
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    def read(self, sentences: Sequence[str]) -> Iterator[Window]:
        """One trace, a window at a time. Each sentence is read as a line, after those before it."""
        newline, *texts = self.tokenizer(
            ["\n", *map(str.strip, sentences)],
            add_special_tokens=False,
            split_special_tokens=True,
            verbose=False,
        )["input_ids"]
        most = min(SENTENCE_TOKENS, self._window - 1 - len(newline))
        lines = [text[:most] + newline or [self._start] for text in texts]
        starts, room = [], 0
        for place, line in enumerate(lines):
            if len(line) > room:
                starts.append(place)
                room = self._window - 1
            room -= len(line)
        for start, end in pairwise([*starts, len(lines)]):
            yield Window(sentences[start:end], self._states(lines[start:end]).numpy())

    @torch.inference_mode()
    def _states(self, lines: list[list[int]]) -> Tensor:
        ids = torch.tensor([[self._start, *chain(*lines)]], device=self._body.device)
        hidden = self._body(ids, output_hidden_states=True, use_cache=False).hidden_states
        states = torch.cat([hidden[layer][0, 1:] for layer in self.layers], dim=1)
        return torch.stack(list(map(_pooled, states.split(list(map(len, lines)))))).cpu()


def _pooled(states: Tensor) -> Tensor:
    return torch.cat([states.mean(0), states[:OPENING_TOKENS].mean(0), states[-1]])


def _body(source: str | Path, config: Any) -> Any:
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # It would warn of each layer that is left out.
    try:
        body, loading = _pretrained(
            "AutoModel", source, config=config, dtype=torch.float32, output_loading_info=True
        )
    finally:
        logging.set_verbosity(verbosity)
    if missing := [name for name in loading["missing_keys"] if not name.startswith("pooler.")]:
        raise UserError(f"{source} lacks the tensor {min(missing)}. Name a whole model.")
    return body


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
