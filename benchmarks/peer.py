"""The same rounds from stock parts: vLLM's offline `LLM`, TRL's `SFTTrainer`, and a restart.

It shares our code for finding points and making labels, so that both sides do the same work.
"""

import gc
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import stock
from benchmarks.workload import ROUNDS, Workload
from confsft import cpu_build, labels
from confsft.plan import Plan
from confsft.records import Continuation, ProbedTrace, Task, Trace
from confsft.schedule import Shelf


class Stages(defaultdict[str, float]):
    """Seconds by stage, and by stage and round."""

    @contextmanager
    def timing(self, stage: str, round_: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        for name in (stage, f"{stage} {round_}"):
            self[name] += time.perf_counter() - start


def rounds(workload: Workload, output: Path) -> dict[str, float]:
    plan, stages = workload.plan(output), Stages(float)
    model = Path(plan.recipe.model)
    for round_ in range(ROUNDS + 1):
        training = plan.tasks(Shelf(round_ + 1, "training")) if round_ < ROUNDS else []
        tasks = [*training, *plan.tasks(Shelf(round_, "validation"))]
        with stages.timing("start", round_):
            llm = stock.stock_llm(model, plan.prober.context, plan.recipe.workers.vllm)
        with stages.timing("rollouts", round_):
            traces = _sample(llm, plan, tasks)
        with stages.timing("probes", round_):
            probed = _probe(llm, plan, traces, len(training))
        _close(llm)
        del llm
        gc.collect()
        if training:
            trainer = _trainer(model, plan, probed[: len(training)], output)
            with stages.timing("training", round_):
                trainer.train()
            with stages.timing("saving", round_):
                trainer.save_model(str(model := output / f"round-{round_ + 1}"))
            stages["examples"] += len(trainer.train_dataset)
            del trainer
    sampled = [stages[f"rollouts {n}"] + stages[f"probes {n}"] for n in range(ROUNDS + 1)]
    return dict(stages) | {
        "second round": sampled[1] + stages["training 1"] + stages["saving 1"],
        "last validation": sampled[2],
        "second rollouts": stages["rollouts 1"],
        "restart": stages["start 1"],
    }


def _sample(llm: Any, plan: Plan, tasks: list[Task]) -> list[Trace]:
    sampling = asdict(plan.card.family.sampler) | {"max_tokens": plan.recipe.rollouts.max_tokens}
    written = stock.generate(llm, [(task.prompt.tolist(), sampling) for task in tasks])
    return [
        Trace(task, np.array(each.token_ids, np.int32), each.finish_reason == "stop", "")
        for task, each in zip(tasks, written, strict=True)
    ]


def _probe(llm: Any, plan: Plan, traces: list[Trace], training: int) -> list[ProbedTrace]:
    """Trace by trace, and shortest prefix first, so that each is prefilled once at most."""
    prober, requests, chosen = plan.prober, [], []
    for number, trace in enumerate(traces):
        trunk = [*trace.task.prompt.tolist(), *trace.completion.tolist()]
        chosen.append(prober.choose(trace)[0])
        for point in chosen[-1]:
            asked = {"}": prober.trial(trace, point)}
            asked |= {"%": prober.statement(trace, point)} if number >= training else {}
            for stop, branch in asked.items():
                prompt = [*trunk[: branch.start], *branch.tokens]
                requests.append((prompt, stock.greedy(prober.vocabulary, stop)))
    answers, probed = iter(stock.generate(llm, requests)), []
    for trace, points in zip(traces[:training], chosen, strict=False):
        probes = []
        for point, each in zip(points, answers, strict=False):
            scores = [
                s[token].logprob for token, s in zip(each.token_ids, each.logprobs, strict=True)
            ]
            probes.append(
                prober.read(point, Continuation(tuple(each.token_ids), tuple(scores), False, 0))
            )
        probed.append(ProbedTrace(trace, tuple(probes), len(trace.completion), 0, 0))
    return probed


def _close(llm: Any) -> None:
    from vllm.distributed import cleanup_dist_env_and_memory

    llm.llm_engine.engine_core.shutdown()
    cleanup_dist_env_and_memory()


def _trainer(model: Path, plan: Plan, traces: list[ProbedTrace], output: Path) -> Any:
    from datasets import Dataset
    from trl.trainer.sft_config import SFTConfig
    from trl.trainer.sft_trainer import SFTTrainer

    if cpu_build.installed():
        _use_every_core()
    rows = []
    for probed in traces:
        percents = [labels.label(probe.log_confidence) for probe in probed.probes]
        tree = labels.build_tree(probed, percents, plan.prober.vocabulary)
        for tail in tree.tails:
            ids = [*tree.trunk[: tail.start].tolist(), *tail.tokens]
            mask = [0] * (len(ids) - tail.labelled) + [1] * tail.labelled
            rows.append({"input_ids": ids, "completion_mask": mask})
    settings = plan.recipe.trainer
    config = SFTConfig(
        str(output),
        num_train_epochs=1,
        per_device_train_batch_size=1,  # With padding, attention would leave its causal kernel.
        pad_to_multiple_of=None,
        gradient_accumulation_steps=round(len(rows) / len(traces)),
        max_length=None,
        completion_only_loss=True,
        optim="adafactor",
        learning_rate=settings.learning_rate,
        gradient_checkpointing=settings.gradient_checkpointing,
        bf16=plan.precision == "bfloat16",
        use_cpu=cpu_build.installed(),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    return SFTTrainer(str(model), config, train_dataset=Dataset.from_list(rows))


def _use_every_core() -> None:
    """Have transformers repeat key heads. A CPU's backward pass gives each one to one thread."""
    from transformers.integrations import sdpa_attention

    sdpa_attention.use_gqa_in_sdpa = lambda *_, **__: False
