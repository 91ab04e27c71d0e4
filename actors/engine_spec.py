"""What an engine is started with. The driver builds one without importing vLLM."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from confsft.errors import UserError
from confsft.records import Precision
from confsft.trainer_settings import Lora
from confsft.weights import Weights

BRANCH_PRIORITY, ROLLOUT_PRIORITY = 0, 1  # Lower goes first, so a trace's cache is soon free again.
# How the names of requests begin, for their engine's scheduler and workers to notice them.
INSPECTED, WHOLE, KEPT = "inspected", "whole", "whole_kept"


def given_name(request_id: str) -> str:
    """A request's name, without the random ending that vLLM adds."""
    return request_id.partition("-")[0]


@dataclass(frozen=True, slots=True)
class EngineSpec:
    DEFAULT: ClassVar[str] = "actors.engine:Engine"

    base: Weights
    precision: Precision
    context: int
    tensor_parallel: int = 1
    adapter: Lora | None = None  # The shape of the adapters that it will be given.
    reloads: bool = False  # Whether it will be given other full weights.
    sleeps: bool = False
    inspects: bool = False  # Whether branches may ask for the entropy and the hidden state.
    threaded: bool = False  # Whether vLLM's core runs on a thread, and not in its own process.
    options: Mapping[str, Any] = field(default_factory=dict)  # The user's, for vLLM.
    engine: str = DEFAULT  # By name, so that only workers import vLLM.

    def __post_init__(self) -> None:
        if self.inspects and self.options.get("speculative_config"):
            raise UserError(
                "The signals eat and hidden cannot be read from an engine that speculates. "
                "Leave out workers.vllm.speculative_config."
            )
