"""What the gateway and the replicas share. Nothing here imports vLLM."""

from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from actors.engine_spec import EngineSpec
from confsft.model_card import ModelCard
from confsft.sampling_settings import ServeSettings
from confsft.serving.exits import EarlyExit
from confsft.weights import Weights

Payload = dict[str, Any]
"""A response, a chunk of one, or an error, as the API has it."""

Emit = Callable[[Payload], None]


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(status, message, param)
        kind = HTTPStatus(status).phrase.replace(" ", "").removesuffix("Error") + "Error"
        self.payload: Payload = {
            "error": {"message": message, "type": kind, "param": param, "code": status}
        }


@dataclass(frozen=True, slots=True)
class UpstreamModel:
    url: str
    name: str
    context: int
    key: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Service:
    """All that a replica needs."""

    name: str
    card: ModelCard
    weights: Weights
    source: EngineSpec | UpstreamModel
    early_exit: EarlyExit | None
    settings: ServeSettings
