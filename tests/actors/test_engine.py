"""The engine on real vLLM, judged by transformers and by a freshly started engine."""

import asyncio
import shutil
from dataclasses import replace

import numpy as np
import pytest
import pytest_asyncio
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import ks_2samp
from transformers import AutoModelForCausalLM

from actors.engine_spec import EngineSpec
from confsft import cpu_build
from confsft.arithmetic import sums
from confsft.confidence import BOX_CUE, ProbeSettings
from confsft.errors import UserError
from confsft.model_card import ModelCard
from confsft.points import PointSettings
from confsft.prober import Prober
from confsft.prompts import INSTRUCTION
from confsft.records import Branch, Sampler, Task
from confsft.weights import describe
from tests.tiny_models import tiny_model

pytestmark = pytest.mark.asyncio(loop_scope="module")
CONTEXT = 256


async def start(folder, precision="float32", **options):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in cpu_build.environment(threads=2).items():
            patch.setenv(name, value)
        from actors.engine import Engine

        spec = EngineSpec(describe(str(folder)), precision, CONTEXT, options=options)
        return await Engine.start(spec)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def started(reasoner):
    engine = await start(reasoner)
    yield engine
    engine.close()


@pytest_asyncio.fixture(loop_scope="module")
async def engine(started):
    await started.load(started.spec.base)
    return started


@pytest.fixture(scope="module")
def card(reasoner):
    return ModelCard.read(str(reasoner))


@pytest.fixture(scope="module")
def task(card):
    problem = max(sums(20, 0, split="validation"), key=lambda problem: len(problem.question))
    return Task(0, problem.id, 0, 7, card.prompt(problem, INSTRUCTION, CONTEXT))


async def probe(engine, card, trace):
    points = PointSettings(marker="paragraph")
    prober = Prober(
        card.prompter.vocabulary, card.family, points, ProbeSettings(), CONTEXT, CONTEXT
    )
    return await prober.probe(
        trace, lambda trunk, branches: engine.answer(trunk, branches, prober.is_complete), True
    )


def edited(source, folder, edit):
    shutil.copytree(source, folder)
    tensors = edit(load_file(folder / "model.safetensors"))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return describe(str(folder))


def nudged(size, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return lambda tensors: {
        name: (tensor + size * torch.randn(tensor.shape, generator=generator).sign()).to(dtype)
        for name, tensor in tensors.items()
    }


async def test_probe_confidence_equals_a_transformers_forward_pass(engine, card, task, reasoner):
    trace = await engine.sample(task, Sampler(0.6), 150)
    probed = await probe(engine, card, trace)
    model, vocabulary = AutoModelForCausalLM.from_pretrained(reasoner), card.prompter.vocabulary
    assert len(probed.probes) > 3
    for each in probed.probes:
        prefix = [*task.prompt.tolist(), *trace.completion[: each.point.position].tolist()]
        tokens, scores = prefix + vocabulary.encode(each.point.lead + BOX_CUE), []
        while True:
            score, token = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).max(-1)
            if "}" in vocabulary.decode([token.item()]):
                break
            tokens.append(token.item())
            scores.append(score.item())
        assert each.answer == vocabulary.decode(tokens[-len(scores) :])
        assert each.log_confidence == pytest.approx(np.mean(scores), abs=1e-4)
        assert each.stated.endswith("%")


async def test_a_seed_gives_the_same_trace_and_another_seed_another(engine, task):
    traces = [await engine.sample(replace(task, seed=seed), Sampler(1.5), 60) for seed in (1, 1, 2)]
    first, again, other = (trace.completion.tolist() for trace in traces)
    assert first == again != other


# The CPU build never chooses the second, which is the one that GPUs get.
@pytest.mark.parametrize(
    "scheduler", ["scheduler", pytest.param("AsyncRolloutScheduler", marks=pytest.mark.slow)]
)
async def test_a_full_engine_keeps_each_trace_until_it_is_released(
    scheduler, engine, card, reasoner
):
    async def again(task, keep):
        trace = await small.sample(task, Sampler(1.0), 150, keep)
        await asyncio.sleep(0.2)  # Waiting rollouts have time to take its place.
        trunk = np.concatenate([task.prompt, trace.completion])
        branch = Branch("next", len(trunk) - 1, (), 1)
        (answer,) = await small.answer(trunk, [branch], lambda *_: False)
        await small.release(task.seed)
        return trace.completion.tolist(), answer.prefilled

    tasks = [
        Task(n, problem.id, 0, n, card.prompt(problem, INSTRUCTION, CONTEXT))
        for n, problem in enumerate(sums(24, 0, split="validation"))
    ]
    roomy = await asyncio.gather(*(engine.sample(task, Sampler(1.0), 150) for task in tasks))
    small = await start(
        reasoner, num_gpu_blocks_override=16, scheduler_cls=f"actors.scheduler.{scheduler}"
    )
    try:
        async with asyncio.timeout(120):
            kept, lost = [
                await asyncio.gather(*(again(task, keep) for task in tasks))
                for keep in (True, False)
            ]
            await small.sample(tasks[0], Sampler(1.0), 150, keep=True)
            await small._forget_cache()  # A sync does not wait for a release that never came.
    finally:
        small.close()
    assert [tokens for tokens, _ in kept] == [trace.completion.tolist() for trace in roomy]
    within_a_block = [sum(prefilled <= 32 for _, prefilled in each) for each in (kept, lost)]
    assert within_a_block[0] >= 20 > 12 >= within_a_block[1]


@pytest.mark.slow
async def test_speculation_changes_no_probe_and_no_distribution(engine, card, task, reasoner):
    async def sampled_lengths(engine):
        tasks, sampler = [replace(task, seed=seed) for seed in range(300)], Sampler(1.5, 0.95, 20)
        sampled = await asyncio.gather(*(engine.sample(each, sampler, 150) for each in tasks))
        return [len(trace.completion) for trace in sampled]

    ngrams = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 2}
    drafting = await start(reasoner, speculative_config=ngrams | {"prompt_lookup_max": 4})
    try:
        traces = [await each.sample(task, Sampler(0), 150) for each in (engine, drafting)]
        plain, drafted = [await probe(each, card, traces[0]) for each in (engine, drafting)]
        lengths = [await sampled_lengths(each) for each in (engine, drafting)]
    finally:
        drafting.close()
    assert traces[0].completion.tolist() == traces[1].completion.tolist()
    assert [each.answer for each in drafted.probes] == [each.answer for each in plain.probes]
    confidences = ([each.log_confidence for each in side.probes] for side in (drafted, plain))
    assert next(confidences) == pytest.approx(next(confidences), abs=1e-4)
    assert len(set(lengths[0])) > 2  # How often it checks its sum is left to chance.
    assert ks_2samp(*lengths).pvalue > 0.01


async def test_synced_engine_matches_fresh_engine_on_a_warm_cache(
    engine, card, task, reasoner, tmp_path
):
    trace = await engine.sample(task, Sampler(0.6), 150)
    before = await probe(engine, card, trace)
    weights = edited(reasoner, tmp_path / "next", nudged(0.01))
    await engine.load(weights)
    fresh = await start(weights.location)
    try:
        synced, expected = [await probe(each, card, trace) for each in (engine, fresh)]
        samples = [await each.sample(task, Sampler(1.0), 60) for each in (engine, fresh)]
    finally:
        fresh.close()
    old, new, right = (
        [p.log_confidence for p in each.probes] for each in (before, synced, expected)
    )
    assert new == pytest.approx(right, abs=1e-5)
    assert new != pytest.approx(old, abs=1e-3)
    assert samples[0].completion.tolist() == samples[1].completion.tolist()
    assert samples[0].weights == weights.fingerprint


async def test_tied_embeddings_sync_on_both_sides(tmp_path):
    base = tiny_model("qwen3", tmp_path / "tied")
    weights, prompt = (
        edited(base, tmp_path / "next", nudged(0.01)),
        np.arange(5, 60, dtype=np.int32),
    )
    engine = await start(base)
    try:
        await engine.load(weights)
        (answer,) = await engine.answer(prompt, [Branch("next", 55, (), 1)], lambda *_: False)
    finally:
        engine.close()
    model = AutoModelForCausalLM.from_pretrained(weights.location, dtype=torch.float32)
    assert model.config.tie_word_embeddings
    best = model(torch.tensor(prompt)[None]).logits[0, -1].log_softmax(-1).max().item()
    assert answer.logprobs[0] == pytest.approx(best, abs=1e-4)


async def test_a_reload_that_changes_the_answers_is_caught(engine, monkeypatch):
    async def scrambling(method, **arguments):
        return await rpc("reset_weights" if method == "reload_folder" else method)

    await engine._try_reloading()
    rpc = engine._rpc
    with monkeypatch.context() as patch:
        patch.setattr(engine, "_rpc", scrambling)
        with pytest.raises(UserError, match="cannot be synced"):
            await engine._try_reloading()
    engine.weights = replace(engine.spec.base, fingerprint="zeroed")


async def test_an_export_that_lacks_a_tensor_is_an_error(engine, reasoner, tmp_path):
    def without_one(tensors):
        return {name: each for name, each in tensors.items() if "1.mlp.down_proj" not in name}

    with pytest.raises(UserError, match=r"1 tensors, such as .*1\.mlp\.down_proj"):
        await engine.load(edited(reasoner, tmp_path / "short", without_one))


async def test_files_that_changed_since_their_export_are_refused(engine, reasoner, tmp_path):
    weights = edited(reasoner, tmp_path / "next", nudged(0.01))
    with pytest.raises(UserError, match="fingerprint"):
        await engine.load(replace(weights, fingerprint="0" * 16))


async def test_a_skipped_reload_is_caught_in_bf16_at_the_papers_rate(
    reasoner, tmp_path, monkeypatch
):
    async def skip(folder):
        pass

    weights = edited(reasoner, tmp_path / "next", nudged(1e-6, torch.bfloat16))
    engine = await start(reasoner, "bfloat16")
    try:
        with monkeypatch.context() as patch:
            patch.setattr(engine, "_reload", skip)
            with pytest.raises(UserError, match="differ between an engine"):
                await engine.load(weights)
        await engine.load(weights)
    finally:
        engine.close()


async def test_an_engine_that_speculates_cannot_be_inspected():
    with pytest.raises(UserError, match="speculative_config"):
        EngineSpec(None, "float32", 8, inspects=True, options={"speculative_config": {"a": 1}})
