"""One of two ranks, which runs every multi-rank case: imports cost more than all of them.

Run as `python -m tests.trainers.two_ranks FOLDER`, with RANK, LOCAL_RANK and WORLD_SIZE set.
FOLDER holds a link to each model, and gets the results. Where there is a GPU, both use it.
"""

import json
import os
import shutil
import sys
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from confsft import cpu_build
from confsft.errors import UserError
from confsft.trainer_settings import Lora, TrainerSettings
from tests.trainers.examples import DEVICE, random_completion, random_tree

RATE = 1e-4
# Three trees put one pass on one rank and two on the other. Then one rank has nothing to do.
STEPS = [
    [random_tree(0, 200, 6), random_tree(1, 40, 1), random_tree(2, 70, 3)],
    [random_tree(3, 90, 2)],
]


def adamw(stage, **settings):
    # By default ZeRO-3 keeps tensors as small as these whole, and one bucket holds them all.
    zero = {
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
        "reduce_bucket_size": 100_000,
    }
    config = {"zero_optimization": zero}
    return TrainerSettings(optimizer="adamw", zero_stage=stage, deepspeed=config, **settings)


CASES = {
    **{f"adamw-{stage}": ("qwen3", adamw(stage)) for stage in range(4)},
    "adafactor-0": ("qwen3", TrainerSettings()),
    "gemma4-3": ("gemma4", adamw(3)),
    "separate-2": ("qwen3.5", adamw(2)),
    "separate-3": ("qwen3.5", adamw(3)),
    "lora-3": ("gpt-oss", adamw(3, lora=Lora())),
}
POLICIES = {"policy-3": adamw(3), "policy-lora-3": adamw(3, lora=Lora())}
COMPLETIONS = [
    [random_completion(0, 60, 1), random_completion(1, 5, -0.5), random_completion(2, 30, 0.2)],
    [random_completion(3, 40, -1)],
]
RESUMED = ["adamw-0", "adamw-1", "adamw-2", "adamw-3", "adafactor-0", "lora-3"]


def run_case(case, folder):
    from trainers.learner import Learner

    name, settings = CASES[case]
    out, rank = folder / case, distributed.get_rank()

    def start():
        return Learner(folder / name, settings, "float32", DEVICE, seed=0)

    learner = start()
    steps = [learner.step(STEPS[0], RATE)]
    learner.save(out / f"saved-by-{rank}")
    learner.offload()
    learner.onload()
    steps.append(learner.step(STEPS[1], RATE))
    learner.export(out / "unbroken")
    learner.close()
    result = {"steps": [asdict(step) for step in steps]}
    if case in RESUMED:
        for writer in range(2):
            shutil.copytree(out / f"saved-by-{writer}", out / f"union-{rank}", dirs_exist_ok=True)
        learner = start()
        learner.restore(out / f"union-{rank}")
        learner.step(STEPS[1], RATE)
        learner.export(out / "resumed")
        if rank == 1:  # A finite loss, and a gradient that one rank alone spoils.
            learner._model.lm_head.register_forward_hook(spoil_gradient)
        try:
            learner.step(STEPS[0], RATE)
        except UserError as error:
            result["error"] = str(error)
        learner.close()
    (out / f"rank-{rank}.json").write_text(json.dumps(result))


def policy_round(model, settings, out):
    """One step away from the base, then a round that is scored under both. Returns its losses."""
    from trainers.learner import Learner
    from trainers.losses import Anchor, PolicyGradient

    loss = PolicyGradient(clip=0.2, kl=0.5, temperature=0.8)
    learner = Learner(model, settings, "float32", DEVICE, 0, loss)
    learner.step(COMPLETIONS[0], RATE)
    sampled = [learner.score(trees, loss.logprobs) for trees in COMPLETIONS]
    with learner.base_scores() as score:
        base = [score(trees, loss.logprobs) for trees in COMPLETIONS]
    losses = [
        learner.step(trees, RATE, list(map(Anchor, *scores))).loss
        for trees, *scores in zip(COMPLETIONS, sampled, base, strict=True)
    ]
    learner.export(out)
    learner.close()
    return losses


def spoil_gradient(module, inputs, output):
    output.register_hook(lambda gradient: gradient * torch.nan)


def mend_gloo_on_a_gpu():
    """DeepSpeed stages Gloo's tensors on the host, and copies an input back over its output."""
    from deepspeed.runtime.comm import coalesced_collectives as collectives

    scatter = collectives._torch_reduce_scatter_fn
    collectives._torch_reduce_scatter_fn = lambda whole, *rest, **options: scatter(
        whole.clone(), *rest, **options
    )


if __name__ == "__main__":
    cpu_build.mend_imports()
    if DEVICE.type == "cuda":
        mend_gloo_on_a_gpu()
    torch.compiler.set_stance("force_eager")
    folder = Path(sys.argv[1])
    distributed.init_process_group(
        "gloo",
        init_method=f"file://{folder}/rendezvous",
        rank=int(os.environ["RANK"]),
        world_size=2,
        timeout=timedelta(seconds=120),
    )
    for case in CASES:
        run_case(case, folder)
    for case, settings in POLICIES.items():
        policy_round(folder / "qwen3", settings, folder / case)
    distributed.destroy_process_group()
