"""What can be trained: a label at each point, or whole completions. See docs/objectives.md."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import xxhash
from pydantic import Field

from confsft.plugins import load_function, names_function
from confsft.records import Probe, Problem
from confsft.settings import Settings

ON_POLICY_SFT, LENGTH_PENALTY = "on-policy-sft", "length-penalty"


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A probed trace, as a target sees it."""

    problem: Problem
    text: str
    thinking_tokens: int
    probes: tuple[Probe, ...]
    is_right: Callable[[str], bool]  # Grades a trial answer against the problem's gold.


Target = Callable[[Reasoning], Sequence[float]]
"""A value from 0 to 1 for each probe, which is rounded up to a label."""


def confidence(reasoning: Reasoning) -> list[float]:
    return [min(math.exp(probe.log_confidence), 1) for probe in reasoning.probes]


def position(reasoning: Reasoning) -> list[float]:
    return [probe.point.position / max(reasoning.thinking_tokens, 1) for probe in reasoning.probes]


def binary(reasoning: Reasoning) -> list[float]:
    return [probe.closed and reasoning.is_right(probe.answer) for probe in reasoning.probes]


@dataclass(frozen=True, slots=True)
class Objective:
    target: Target | None = None  # With none, the loss is on the completion itself.
    needs_golds: bool = False
    shuffles: bool = False  # The round's labels, over its examples.


OBJECTIVES = {
    "confidence": Objective(confidence),
    "position": Objective(position),
    "binary": Objective(binary, needs_golds=True),
    "shuffled": Objective(confidence, shuffles=True),
    ON_POLICY_SFT: Objective(needs_golds=True),
    LENGTH_PENALTY: Objective(needs_golds=True),
}


class LengthPenalty(Settings):
    """A&Z's settings, as the ConfSFT paper has them."""

    alpha: float = Field(default=0.2, ge=0, le=1)
    kl: float = Field(default=0.04, ge=0)
    clip: float = Field(default=0.2, gt=0, lt=1)


def known(name: str) -> str:
    if name not in OBJECTIVES and not names_function(name):
        raise ValueError(f"choose from {', '.join(OBJECTIVES)}, or name a module:function")
    return name


def objective(name: str) -> Objective:
    return OBJECTIVES.get(name) or Objective(load_function(name))


def code_fingerprint(name: str) -> dict[str, str]:
    """A hash of the module that defines a user's target, since its helpers count too."""
    if name in OBJECTIVES:
        return {}
    modules = inspect.getmodule(load_function(name)), sys.modules[name.partition(":")[0]]
    files = sorted({file for module in modules if (file := getattr(module, "__file__", None))})
    code = b"".join(Path(file).read_bytes() for file in files)
    return {"the objective's code": xxhash.xxh3_64_hexdigest(code)}
