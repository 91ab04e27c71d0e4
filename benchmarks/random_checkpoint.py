"""A random model on disk, whose tokenizer spells the cue and the priming about as Qwen3's does."""

from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer

from benchmarks.tree_work import QWEN3_4B, Shape, random_model
from confsft import cpu_build
from confsft.confidence import BOX_CUE
from confsft.labels import PRIMING
from confsft.prompts import INSTRUCTION

# isort: split
# After `trainers`, which mends the imports of the CPU build.
from transformers import PreTrainedTokenizerFast

SMALL = Shape(1, 256, 768, 8, 1, 32, 512)
_EOS = "<|end|>"
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_checkpoint(folder: Path, gpu: bool) -> Path:
    bpe = ByteLevelBPETokenizer()
    texts = [INSTRUCTION, BOX_CUE, f" {PRIMING}", " Wait"]
    bpe.train_from_iterator(texts, min_frequency=1, special_tokens=[_EOS], show_progress=False)
    PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, eos_token=_EOS, pad_token=_EOS, chat_template=_TEMPLATE
    ).save_pretrained(folder)
    model = random_model(QWEN3_4B if gpu else SMALL, torch.device("cpu"))
    model.config.eos_token_id = bpe.token_to_id(_EOS)
    model.to(getattr(torch, cpu_build.default_precision())).save_pretrained(folder)
    return folder
