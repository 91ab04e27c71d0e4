"""An engine with a fixed latency and no model, so that only coordination is left to measure."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from actors.engine_spec import EngineSpec
from confsft.records import Branch, Continuation, Sampler, Task, Tokens, Trace
from confsft.vocabulary import Vocabulary
from confsft.weights import Weights

NAME = "benchmarks.scripted:ScriptedEngine"


def byte_vocabulary() -> Vocabulary:
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return Vocabulary(tokenizer)


class ScriptedEngine:
    """The spec's options give `seconds` for a trace, and `reply`, the tokens of every answer."""

    cache_tokens = 400_000

    def __init__(self, spec: EngineSpec) -> None:
        self._spec = spec
        self.fingerprint = spec.base.fingerprint

    @classmethod
    async def start(cls, spec: EngineSpec) -> Self:
        return cls(spec)

    async def sample(self, task: Task, sampler: Sampler, max_tokens: int, keep: bool) -> Trace:
        fingerprint = self.fingerprint
        await asyncio.sleep(self._spec.options["seconds"])
        completion = np.random.default_rng(task.seed).integers(65, 90, max_tokens, np.int32)
        return Trace(task, completion, True, fingerprint)

    async def release(self, seed: int) -> None:
        pass

    async def answer(
        self,
        trunk: Tokens,
        branches: Sequence[Branch],
        is_complete: Callable[[Branch, Sequence[int]], bool],
    ) -> list[Continuation]:
        reply = tuple(self._spec.options["reply"])
        return [Continuation(reply, (-0.1,) * len(reply), False, len(b.tokens)) for b in branches]

    async def load(self, weights: Weights) -> None:
        self.fingerprint = weights.fingerprint

    async def ping(self) -> None:
        pass
