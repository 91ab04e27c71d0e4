"""vLLM's offline `LLM`, with the settings that our engines get, in a process of its own."""

import json
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confsft import cpu_build
from confsft.vocabulary import Vocabulary


@contextmanager
def another_process() -> Iterator[Callable[..., Any]]:
    """Yield a function that makes a call there. Its imports are its own, and so is its output."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, _prepare) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def _prepare() -> None:
    os.dup2(2, 1)
    os.environ |= cpu_build.environment(len(os.sched_getaffinity(0)), gives_way=True)
    os.environ |= {"VLLM_LOGGING_LEVEL": "ERROR", "VLLM_NO_USAGE_STATS": "1"}
    cpu_build.mend_imports()
    cpu_build.mend_children()


def stock_llm(model: Path, context: int, options: Mapping[str, Any]) -> Any:
    from vllm import LLM

    config = json.loads((model / "config.json").read_bytes())
    settings = {"dtype": cpu_build.default_precision(), "max_model_len": context}
    return LLM(str(model), **settings | cpu_build.engine_arguments(config, context) | dict(options))


def generate(llm: Any, requests: list[tuple[list[int], dict[str, Any]]]) -> list[Any]:
    """Each request is a prompt and its sampling parameters."""
    from vllm import SamplingParams

    prompts = [{"prompt_token_ids": prompt} for prompt, _ in requests]
    parameters = [SamplingParams(detokenize=False, **each) for _, each in requests]
    return [result.outputs[0] for result in llm.generate(prompts, parameters, use_tqdm=False)]


def greedy(vocabulary: Vocabulary, until: str) -> dict[str, Any]:
    stops = vocabulary.encode(until)
    return {"temperature": 0, "max_tokens": 16, "logprobs": 0, "stop_token_ids": stops}
