"""The ConfSFT paper's figures (arXiv 2609.31619): averages over its five benchmarks."""

from typing import NamedTuple

BASE, DEER = "base", "deer"
SAMPLES, DEER_THRESHOLD = 16, 0.95


class Published(NamedTuple):
    accuracy: float  # In percent.
    token_change: float | None = None  # In percent of the base model's tokens.


PUBLISHED = {
    "Qwen/Qwen3-4B": {
        BASE: Published(69.4),
        "confidence": Published(69.5, -19.2),
        "on-policy-sft": Published(69.3, -17.2),
        DEER: Published(49.8, -55.0),
    },
    "nvidia/Llama-3.1-Nemotron-Nano-8B-v1": {
        BASE: Published(64.1),
        "confidence": Published(65.2, -11.1),
        "on-policy-sft": Published(62.3, -11.0),
        "length-penalty": Published(63.3, -5.5),
        DEER: Published(48.7, -49.8),
    },
    "google/gemma-4-E2B-it": {
        BASE: Published(60.8),
        "confidence": Published(60.1, -10.3),
        "on-policy-sft": Published(58.9, 0.5),
        "length-penalty": Published(60.6, -1.8),
        DEER: Published(53.1, -21.3),
    },
    "openai/gpt-oss-20b": {
        BASE: Published(71.4),
        "confidence": Published(70.8, -11.1),
        DEER: Published(69.9, -2.5),
    },
}
