"""Strides on real vLLM, judged by its own steps."""

import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from actors.engine_spec import EngineSpec
from confsft import cpu_build
from confsft.records import Branch, Sampler, Task
from confsft.trainer_settings import Lora
from confsft.weights import describe
from tests.tiny_models import tiny_model

CONTEXT, TARGETS = 256, ["q_proj", "v_proj", "down_proj"]


async def both_ways(folder, blocks, adapter):
    from actors import strides
    from actors.engine import Engine

    async def probed(task):
        await asyncio.sleep(task.seed % 3 / 50)  # Some arrive in the middle of a stride.
        trace = await engine.sample(task, Sampler(1.0, 0.95, 200), 1 + 13 * task.seed, keep=True)
        trunk = np.concatenate([task.prompt, trace.completion])
        branch = Branch("next", len(trunk) - 1, (), 1)
        (answer,) = await engine.answer(trunk, [branch], lambda *_: False)
        await engine.release(task.seed)
        return trace.completion.tolist(), trace.finished, answer.logprobs[0], answer.prefilled

    options = {"num_gpu_blocks_override": blocks}
    spec = EngineSpec(describe(folder), "float32", CONTEXT, threaded=True, options=options)
    spec = replace(spec, adapter=adapter and Lora(rank=8, targets=TARGETS))
    engine, random, found = await Engine.start(spec), np.random.default_rng(0), []
    if adapter:
        await engine.load(describe(adapter))
    scheduler = engine.llm.engine_core._client.engine_core.scheduler
    tasks = [Task(n, "", 0, n, random.integers(20, 250, 3 + n, np.int32)) for n in range(18)]
    for longest in (strides.LONGEST, 0):
        strides.LONGEST = longest
        await engine._forget_cache()
        before = scheduler.current_step
        rows = await asyncio.gather(*map(probed, tasks))
        found.append((*zip(*rows, strict=True), scheduler.current_step - before))
    engine.close()
    return found


def in_its_own_process(*arguments):
    """An engine on a thread changes torch for its whole process."""
    os.environ.update(cpu_build.environment(threads=2))
    cpu_build.mend_imports()
    return asyncio.run(both_ways(*arguments))


@pytest.mark.skipif(not cpu_build.installed(), reason="Only a CPU's engine strides.")
@pytest.mark.parametrize(
    ("name", "blocks", "adapted"),
    [
        ("qwen3", 24, False),  # Too few for all, so that some are preempted.
        pytest.param("llama", 200, True, marks=pytest.mark.slow),
        pytest.param("gemma4", 200, False, marks=pytest.mark.slow),
        pytest.param("gpt-oss", 200, False, marks=pytest.mark.slow),
    ],
)
def test_strides_give_the_same_traces_and_cache_in_fewer_steps(name, blocks, adapted, tmp_path):
    folder, adapter = str(tiny_model(name, tmp_path / "base")), None
    if adapted:
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM

        config = LoraConfig(r=8, target_modules=TARGETS, init_lora_weights=False)
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config)
        model.save_pretrained(adapter := str(tmp_path / "adapter"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(in_its_own_process, folder, blocks, adapter).result()
    (tokens, ended, scores, prefilled, steps), stepped = found
    assert (tokens, ended) == stepped[:2]
    assert set(ended) == {True, False}
    assert scores == pytest.approx(stepped[2], abs=1e-4)
    assert np.equal(prefilled, stepped[3]).sum() >= 15  # A full cache may lose a few.
    assert steps < stepped[4] / 2
