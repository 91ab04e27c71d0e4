"""Which rollouts to make, with which seeds, in which order."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from confsft.errors import UserError
from confsft.records import Task, Tokens

MOST_TRACES = 1_000_000


@dataclass(frozen=True, slots=True)
class Shelf:
    """The traces that round `round` trains on, or those that validate its result."""

    round: int
    purpose: Literal["training", "validation"]

    @property
    def sampled_by(self) -> int:
        """The round whose weights make these traces."""
        return self.round - 1 if self.purpose == "training" else self.round

    def __str__(self) -> str:
        return f"round {self.round} {self.purpose}"


def refuse_oversized(key: str, traces: int) -> None:
    if traces > MOST_TRACES:
        raise UserError(
            f"That would sample {traces:,} traces in one go, and the limit is {MOST_TRACES:,}. "
            f"Lower {key}."
        )


def hashed_seed(*name: object) -> int:
    digest = hashlib.blake2b(repr(name).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1  # vLLM takes a signed 64-bit seed.


def tasks(prompts: Sequence[tuple[str, Tokens]], samples: int, *name: object) -> list[Task]:
    """`samples` tasks for each (problem id, prompt), in an order and with seeds fixed by `name`."""
    pairs = [(prompt, sample) for prompt in prompts for sample in range(samples)]
    random.Random(hashed_seed(*name)).shuffle(pairs)
    return [
        Task(index, problem_id, sample, hashed_seed(*name, problem_id, sample), prompt)
        for index, ((problem_id, prompt), sample) in enumerate(pairs)
    ]


def warmed_up(progress: float, warmup: float) -> float:
    """The share of the full learning rate, for a step that ends at that share of its round."""
    return min(1.0, progress / warmup) if warmup else 1.0
