"""What early exit costs and saves in time, at 32 concurrent requests on SmolLM2.

    python -m benchmarks.serving

Four ways answer the same requests, whose lengths and points are forced: plain vLLM, the server
with a rule that never fires, the server with exits, and DEER's loop of pause, probe and resume.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openai

from benchmarks import stock
from benchmarks.forcing import Shape, forcing
from benchmarks.measure import Measure
from confsft import arithmetic, weights
from confsft.confidence import BOX_CUE
from confsft.model_card import ModelCard
from confsft.prompts import INSTRUCTION, with_instruction
from confsft.records import Message
from confsft.sampling_settings import ServeSettings
from confsft.stopping.rule import Rule
from confsft.stopping.signals import Signal
from jobs.serve import serve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONCURRENT, BUDGET, CONTEXT = 32, 1200, 2048
LENGTHS, GAPS = (400, BUDGET), (100, 500)
EXIT_AFTER = 250  # Tokens. An exit that depends on nothing else is the same for every way.
NEVER = Rule.deer(1.0)
EXITS = Rule(signal=Signal.single("tokens"), upper=(EXIT_AFTER + 1) / (EXIT_AFTER + 1001))


@dataclass(frozen=True, slots=True)
class Timing:
    seconds: float
    tokens: int  # Probes included.


def offline(model: Path, shapes: list[Shape], options: dict[str, Any]) -> tuple[Timing, Timing]:
    """Plain vLLM, and then the lock-step loop."""
    card = ModelCard.read(str(model))
    llm = stock.stock_llm(model, CONTEXT, options | {"max_num_seqs": CONCURRENT})
    sampling = asdict(card.family.sampler) | {"max_tokens": BUDGET}
    stock.generate(llm, [(shapes[0].prompt, sampling | {"max_tokens": 4})])
    start = time.perf_counter()
    written = stock.generate(llm, [(shape.prompt, sampling) for shape in shapes])
    plain = Timing(time.perf_counter() - start, sum(len(each.token_ids) for each in written))
    llm.reset_prefix_cache()
    return plain, lock_step(llm, card, shapes, sampling)


def lock_step(llm: Any, card: ModelCard, shapes: list[Shape], sampling: dict[str, Any]) -> Timing:
    vocabulary = card.prompter.vocabulary
    (wait,), cue = vocabulary.encode(" Wait"), vocabulary.encode(" " + BOX_CUE)
    waiting: list[tuple[list[int], list[int]]] = [(shape.prompt, []) for shape in shapes]
    start, tokens = time.perf_counter(), 0
    while waiting:
        batch, waiting = waiting[:CONCURRENT], waiting[CONCURRENT:]
        requests = [(p + thought, sampling | {"stop_token_ids": [wait]}) for p, thought in batch]
        for (_, thought), more in zip(batch, stock.generate(llm, requests), strict=True):
            thought += more.token_ids
            tokens += len(more.token_ids)
        paused = [(prompt, thought) for prompt, thought in batch if thought[-1] == wait]
        probes = [(p + thought[:-1] + cue, stock.greedy(vocabulary, "}")) for p, thought in paused]
        tokens += sum(len(each.token_ids) for each in stock.generate(llm, probes))
        waiting = [each for each in paused if len(each[1]) <= EXIT_AFTER] + waiting
    return Timing(time.perf_counter() - start, tokens)


async def ask(url: str, conversations: list[tuple[Message, ...]]) -> Timing:
    async def client_loop() -> int:
        answers = [await create(model=MODEL, messages=messages) for messages in unasked]
        if off := [a.early_exit for a in answers if a.early_exit["outcome"] == "off"]:
            raise RuntimeError(f"The rule did not apply: {off[0]}")
        return sum(answer.usage.completion_tokens for answer in answers)

    async with openai.AsyncOpenAI(base_url=url, api_key="none", timeout=3600) as client:
        create: Any = client.chat.completions.create
        await create(model=MODEL, messages=conversations[0], max_tokens=4)
        unasked, start = iter(conversations), time.perf_counter()
        tokens = await asyncio.gather(*(client_loop() for _ in range(CONCURRENT)))
        return Timing(time.perf_counter() - start, sum(tokens))


def main(requests: int, folder: Path) -> None:
    card, random = ModelCard.read(MODEL), np.random.default_rng(0)
    problems = arithmetic.word_problems(requests, seed=0)
    conversations = [with_instruction(problem.messages, INSTRUCTION) for problem in problems]
    shapes = []
    for messages in conversations:
        length, places = int(random.integers(*LENGTHS)), random.integers(*GAPS, size=12).cumsum()
        prompt = card.prompter.prompt(messages).tolist()
        shapes.append(Shape(prompt, length, places[places < length - 3].tolist()))
    eos, vocabulary = card.config["eos_token_id"], card.prompter.vocabulary
    options = forcing(folder / "script.json", shapes, vocabulary, eos)
    options["kv_cache_memory_bytes"] = 3 * 2**30

    timings = {}
    with weights.opened(MODEL) as model, stock.another_process() as call:
        timings["plain"], timings["lock-step"] = call(offline, model, shapes, options)
    settings = {"max_tokens": BUDGET, "context": CONTEXT, "workers": {"vllm": options}}
    for name, rule in {"never": NEVER, "exits": EXITS}.items():
        with serve(MODEL, rule, settings=ServeSettings.model_validate(settings)) as endpoint:
            timings[name] = asyncio.run(ask(endpoint.url, conversations))
        print(timings, file=sys.stderr)

    plain, locked, never, exits = timings.values()
    saved = 1 - exits.tokens / plain.tokens
    measures = [
        Measure(
            "Throughput lost to a rule that never fires",
            [1 - plain.seconds / never.seconds],
            most=0.15,
        ),
        Measure("Tokens saved by the exits", [saved]),
        Measure(
            "Time saved, over tokens saved",
            [(1 - exits.seconds / plain.seconds) / saved],
            least=0.85,
        ),
        Measure("Speed against the lock-step loop", [locked.seconds / exits.seconds], least=2),
    ]
    ways = {name: asdict(timing) for name, timing in timings.items()}
    print(json.dumps({"ways": ways, "measures": [each.row() for each in measures]}, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=48)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().requests, Path(scratch))
