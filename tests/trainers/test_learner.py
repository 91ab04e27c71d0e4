import gc
import json
import os
import shutil
import subprocess
import sys
import weakref
from dataclasses import asdict
from pathlib import Path

import deepspeed
import pytest
import torch
from peft import PeftModel
from pydantic import ValidationError
from safetensors.torch import load_file, save_file
from transformers import Adafactor

from confsft.errors import UserError
from confsft.trainer_settings import Lora, TrainerSettings
from tests.trainers.examples import distance, plain_logprobs, plain_loss, plain_policy_loss
from tests.trainers.two_ranks import (
    CASES,
    COMPLETIONS,
    POLICIES,
    RATE,
    RESUMED,
    STEPS,
    policy_round,
)
from trainers.learner import Learner
from trainers.pretrained import add_adapter, load_model

pytestmark = [
    pytest.mark.usefixtures("one_thread", "uncompiled"),
    pytest.mark.filterwarnings("ignore:.*torch.distributed.*deprecated:FutureWarning"),
]


@pytest.fixture(scope="module", autouse=True)
def one_rank(tmp_path_factory, device):
    with pytest.MonkeyPatch.context() as patch:
        environment = {
            "RANK": "0",
            "LOCAL_RANK": "0",
            "WORLD_SIZE": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        for key, value in environment.items():
            patch.setenv(key, value)
        # DeepSpeed remembers the group. These go back to None when it is destroyed.
        patch.setattr(deepspeed.comm.comm, "cdb", None)
        patch.setattr(deepspeed.utils.groups, "_WORLD_GROUP", None)
        store = f"file://{tmp_path_factory.mktemp('group')}/rendezvous"
        backend = torch.distributed.get_default_backend_for_device(device)
        torch.distributed.init_process_group(backend, init_method=store, rank=0, world_size=1)
        yield
        torch.distributed.destroy_process_group()


@pytest.fixture
def start(device):
    learners = []

    def start(model, settings=None, precision="float32"):
        settings = settings or TrainerSettings()
        learners.append(Learner(model, settings, precision, device, seed=0))
        return learners[-1]

    yield start
    for learner in learners:
        learner.close()


@pytest.fixture(scope="module")
def two_ranks(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-ranks")
    for name in {name for name, _ in CASES.values()}:
        (folder / name).symlink_to(tiny(name))
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.trainers.two_ranks", folder],
            cwd=Path(__file__).parents[2],
            env=os.environ
            | {"RANK": r, "LOCAL_RANK": "0", "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"},
        )
        for r in "01"
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


def weights(folder):
    (file,) = folder.glob("*.safetensors")
    return load_file(file)


def exported(learner, folder):
    learner.export(folder)
    return weights(folder)


def update(before, after):
    return torch.cat([(after[name].float() - before[name].float()).flatten() for name in before])


@pytest.mark.parametrize(
    ("name", "optimizer"), [("qwen3", "adafactor"), ("llama", "adamw"), ("qwen3.5", "adamw")]
)
def test_steps_equal_a_plain_torch_loop(tiny, start, tmp_path, name, optimizer):
    learner = start(tiny(name), TrainerSettings(optimizer=optimizer))
    assert (learner.separate_examples is not None) == (name == "qwen3.5")
    model = load_model(tiny(name), torch.float32, frozen=False)
    plain = {
        "adamw": torch.optim.AdamW(model.parameters(), lr=RATE, weight_decay=0),
        "adafactor": Adafactor(
            model.parameters(), RATE, scale_parameter=False, relative_step=False
        ),
    }[optimizer]
    for trees in STEPS:
        step = learner.step(trees, RATE)
        plain.zero_grad()
        loss = plain_loss(model, trees)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        plain.step()
        assert (step.loss, step.gradient_norm) == pytest.approx(
            (loss.item(), norm.item()), rel=1e-4
        )
        assert step.examples == sum(len(tree.tails) for tree in trees)
    base = weights(tiny(name))
    found = update(base, exported(learner, tmp_path))
    assert distance(found, update(base, model.state_dict())) < 1e-3


def test_adafactors_first_step_moves_each_tensor_by_the_rate(tiny, start, tmp_path):
    learner = start(tiny("qwen3"))
    learner.step(STEPS[0], 1e-6)
    base = weights(tiny("qwen3"))
    for name, tensor in exported(learner, tmp_path).items():
        size = (tensor - base[name].float()).square().mean().sqrt()
        assert 0.9e-6 < size < 1.1e-6, name


def test_bf16_computes_in_bf16_and_keeps_updates_that_its_export_rounds_away(tiny, start, tmp_path):
    base = weights(tiny("qwen3"))
    learner, exact = start(tiny("qwen3"), precision="bfloat16"), start(tiny("qwen3"))
    assert 1e-5 < abs(learner.step(STEPS[0], 1e-6).loss - exact.step(STEPS[0], 1e-6).loss) < 0.05
    rounded = exported(learner, tmp_path / "rounded")
    assert {tensor.dtype for tensor in rounded.values()} == {torch.bfloat16}
    assert (update(base, rounded) != 0).float().mean() < 0.02
    learner.save(tmp_path / "state")
    exact.restore(tmp_path / "state")
    assert (update(base, exported(exact, tmp_path / "masters")) != 0).float().mean() > 0.95


@pytest.mark.parametrize(
    ("name", "precision", "stage"),
    [
        ("gemma4", "float32", 0),
        ("qwen3.5", "bfloat16", 2),
        ("gpt-oss-mxfp4", "float32", 0),
        ("gpt-oss-mxfp4", "bfloat16", 3),
    ],
)
def test_peft_reads_the_adapter_as_the_trained_model(tiny, start, tmp_path, name, precision, stage):
    settings = TrainerSettings(lora=Lora(), optimizer="adamw", zero_stage=stage)
    learner = start(tiny(name), settings, precision)
    first = learner.step(STEPS[1], 1e-3).loss
    assert not any("vis" in key for key in exported(learner, tmp_path))
    second = learner.step(STEPS[1], 1e-3).loss
    assert second < first - 0.2
    model = PeftModel.from_pretrained(load_model(tiny(name), torch.float32, frozen=True), tmp_path)
    tolerance = 1e-4 if precision == "float32" else 0.05
    assert plain_loss(model, STEPS[1]).item() == pytest.approx(second, abs=tolerance)


def bytes_in_tensors():
    gc.collect()
    if torch.cuda.is_available():
        torch._C._cuda_clearCublasWorkspaces()
        return torch.cuda.memory_allocated()
    kinds = (torch.Tensor, torch.nn.Parameter)
    storages = (value.untyped_storage() for value in gc.get_objects() if type(value) in kinds)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize("stage", range(4))
def test_offloading_and_closing_leave_no_tensor_behind(tiny, device, stage):
    source, before = tiny("qwen3"), bytes_in_tensors()
    settings = TrainerSettings(optimizer="adamw", zero_stage=stage)
    learner = Learner(source, settings, "float32", device, seed=0)
    learner.step(STEPS[1], RATE)
    held = bytes_in_tensors() - before
    assert held > 4_000_000
    learner.offload()
    assert bytes_in_tensors() - before < 10_000
    learner.step(STEPS[1], RATE)
    model = weakref.ref(learner._model)
    learner.close()
    assert bytes_in_tensors() - before < 10_000
    assert model() is None


def test_a_loss_that_is_not_finite_is_reported(tiny, start, tmp_path):
    source = shutil.copytree(tiny("llama"), tmp_path / "source")
    tensors = weights(tiny("llama"))
    tensors["model.norm.weight"] = torch.full_like(tensors["model.norm.weight"], torch.nan)
    save_file(tensors, source / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(UserError, match="finite"):
        start(source).step(STEPS[1], RATE)


def test_state_that_does_not_fit_is_refused(tiny, start, tmp_path):
    learner = start(tiny("qwen3"))
    with pytest.raises(UserError, match="holds no trainer state"):
        learner.restore(tmp_path)
    learner.save(tmp_path)
    with pytest.raises(UserError, match=r"trainer\.optimizer=adafactor"):
        start(tiny("qwen3"), TrainerSettings(optimizer="adamw")).restore(tmp_path)
    next(tmp_path.rglob("*.pt")).unlink()
    with pytest.raises(UserError, match="missing or cut short"):
        learner.restore(tmp_path)
    (tmp_path / "state.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="newer format"):
        learner.restore(tmp_path)


@pytest.mark.parametrize(
    "config", [{"bf16": {"enabled": True}}, {"zero_optimization": {"stage": 2}}, {"optimizer": {}}]
)
def test_deepspeed_keys_that_the_trainer_sets_cannot_be_passed_through(config):
    with pytest.raises(ValidationError, match="Set "):
        TrainerSettings(deepspeed=config)


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_with_uneven_work_equal_one_rank(tiny, start, two_ranks, tmp_path, case):
    name, settings = CASES[case]
    learner = start(tiny(name), settings.model_copy(update={"zero_stage": 0}))
    before = exported(learner, tmp_path / "before")
    steps = [pytest.approx(asdict(learner.step(trees, RATE)), rel=1e-4) for trees in STEPS]
    for rank in range(2):
        assert json.loads((two_ranks / case / f"rank-{rank}.json").read_text())["steps"] == steps
    expected = update(before, exported(learner, tmp_path / "after"))
    assert distance(update(before, weights(two_ranks / case / "unbroken")), expected) < 1e-3


@pytest.mark.parametrize("case", POLICIES)
def test_a_policy_gradient_on_one_rank_or_two_equals_a_plain_loop(
    tiny, two_ranks, device, tmp_path, case
):
    settings = POLICIES[case]
    losses = policy_round(tiny("qwen3"), settings.model_copy(update={"zero_stage": 0}), tmp_path)
    model = load_model(tiny("qwen3"), torch.float32, frozen=bool(settings.lora))
    torch.manual_seed(0)
    saved = (add_adapter(model, settings.lora) if settings.lora else model).to(device)
    saved.save_pretrained(tmp_path / "before")
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0)

    def scores():
        return {t: plain_logprobs(model, t, 0.8).detach() for trees in COMPLETIONS for t in trees}

    def step(trees, sampled):
        loss = sum(
            plain_policy_loss(plain_logprobs(model, t, 0.8), sampled[t], base[t], t.advantage, 0.5)
            for t in trees
        ) / len(trees)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    base = scores()
    step(COMPLETIONS[0], base)
    sampled = scores()
    assert losses == pytest.approx([step(trees, sampled) for trees in COMPLETIONS], rel=1e-4)
    saved.save_pretrained(tmp_path / "plain")
    before = weights(tmp_path / "before")
    expected = update(before, weights(tmp_path / "plain"))
    for folder in (tmp_path, two_ranks / case):
        assert distance(update(before, weights(folder)), expected) < 2e-3


@pytest.mark.parametrize("case", RESUMED)
def test_two_ranks_with_no_shared_disk_resume_bit_for_bit(two_ranks, case):
    out = two_ranks / case
    torch.testing.assert_close(weights(out / "resumed"), weights(out / "unbroken"), rtol=0, atol=0)
    first, second = (
        {path.name for path in (out / f"saved-by-{rank}").rglob("*.*")} for rank in range(2)
    )
    assert not first & second


@pytest.mark.parametrize("case", RESUMED)
def test_one_ranks_bad_gradient_stops_both(two_ranks, case):
    for rank in range(2):
        result = json.loads((two_ranks / case / f"rank-{rank}.json").read_text())
        assert "no longer finite" in result["error"]


def test_only_stage_0_resumes_on_another_number_of_ranks(tiny, start, two_ranks, tmp_path):
    learner = start(tiny("qwen3"), CASES["adafactor-0"][1])
    learner.restore(two_ranks / "adafactor-0" / "union-0")
    learner.step(STEPS[1], RATE)
    expected = weights(two_ranks / "adafactor-0" / "unbroken")
    torch.testing.assert_close(exported(learner, tmp_path), expected, rtol=0, atol=1e-6)
    with pytest.raises(UserError, match=r"Resume with trainer\.ranks=2"):
        start(tiny("qwen3"), CASES["adamw-2"][1]).restore(two_ranks / "adamw-2" / "union-0")
