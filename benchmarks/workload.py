"""The model and the traces that `make bench` gives to both sides."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import yaml

from benchmarks.forcing import Shape, forcing
from confsft import cpu_build
from confsft.plan import Plan
from confsft.schedule import Shelf
from jobs.recipe_files import load_recipe

ROUNDS = 2
_SPREAD = 0.5  # Of log lengths, as in Qwen3-8B's traces on AIME 2024.
_CACHED = 0.7  # The share of a round's tokens that the KV cache holds.


@dataclass(frozen=True, slots=True)
class Traces:
    training: int
    validation: int
    median: int  # Tokens.
    cap: int
    gap: int  # The mean tokens between points.

    def lengths(self, count: int) -> list[int]:
        """Evenly spaced quantiles, so that a few traces have the spread of many."""
        scores = [NormalDist().inv_cdf((n + 0.5) / count) for n in range(count)]
        return [min(int(self.median * np.exp(_SPREAD * z)), self.cap) for z in scores]


LONG = Traces(training=8, validation=1, median=11_700, cap=16_384, gap=260)
SHORT = Traces(training=64, validation=16, median=400, cap=1024, gap=200)


@dataclass(frozen=True, slots=True)
class Workload:
    recipe: Path
    traces: Traces

    @classmethod
    def make(cls, folder: Path, model: Path, traces: Traces, in_turn: bool = False) -> Self:
        """With `in_turn`, our stages never overlap, so that each can be timed."""
        folder.mkdir()
        for name, count in {"train": ROUNDS * traces.training, "valid": traces.validation}.items():
            rows = [{"question": f"What is {name} {n}?", "answer": "204"} for n in range(count)]
            (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        sources = {"train": f"{folder}/train.jsonl", "validation": f"{folder}/valid.jsonl"}
        recipe: dict[str, Any] = {
            "model": str(model),
            "rounds": ROUNDS,
            "family": {"top_k": 20},
            "problems": sources | {"per_round": traces.training},
            "rollouts": {"samples": 1, "max_tokens": traces.cap},
            "validation": {"samples": 1},
            "trainer": {"gradient_checkpointing": not cpu_build.installed()},
            "placement": {"share_gpus": in_turn or None, "rehearse": False},
        }
        workload = cls(folder / "recipe.yaml", traces)
        workload.recipe.write_text(yaml.safe_dump(recipe))
        recipe["workers"] = {"vllm": workload._engine_options()}
        workload.recipe.write_text(yaml.safe_dump(recipe))
        return workload

    @property
    def script(self) -> Path:
        return self.recipe.with_name("script.json")

    def plan(self, output: Path) -> Plan:
        return Plan.of(load_recipe(str(self.recipe)), str(output))

    def _engine_options(self) -> dict[str, Any]:
        plan, random, shapes = (
            self.plan(self.recipe.with_name("unused")),
            np.random.default_rng(0),
            [],
        )
        for shelf in (Shelf(0, "validation"), *(Shelf(n + 1, "training") for n in range(ROUNDS))):
            tasks = plan.tasks(shelf)
            for task, length in zip(
                tasks, random.permutation(self.traces.lengths(len(tasks))), strict=True
            ):
                places = (2 + random.exponential(self.traces.gap, length).astype(int)).cumsum()
                shapes.append(
                    Shape(task.prompt.tolist(), int(length), places[places < length - 3].tolist())
                )
        config = plan.card.config
        options = forcing(self.script, shapes, plan.prober.vocabulary, config["eos_token_id"])
        if cpu_build.installed():  # A GPU's cache is smaller than a round as it is.
            tokens = sum(
                shape.length for shape in shapes[: self.traces.training + self.traces.validation]
            )
            numbers = (
                2 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
            )
            options["kv_cache_memory_bytes"] = int(_CACHED * tokens) * numbers * 4
        return options
