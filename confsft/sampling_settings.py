"""The settings of `confsft eval`, `confsft probe` and `confsft serve`."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from confsft.confidence import ProbeSettings
from confsft.families import FamilySettings
from confsft.points import PointSettings
from confsft.records import Precision
from confsft.settings import Settings
from confsft.worker_settings import PlacementSettings, PoolSize, WorkerSettings

CODE_GRADERS = ("humaneval", "livecodebench")
_CODE_PROBE = ProbeSettings(cue="code", max_tokens=2048)  # An exit must return a whole program.


class ModelSettings(Settings):
    """How a model is run, asked and probed."""

    precision: Precision | None = None
    family: FamilySettings = FamilySettings()
    workers: WorkerSettings = WorkerSettings()
    placement: PlacementSettings = PlacementSettings()
    # Each source has a cap, an instruction and a grader of its own, which these replace.
    max_tokens: PositiveInt | None = None
    instruction: str | None = None
    grader: str | None = None
    points: PointSettings = PointSettings()
    probe: ProbeSettings = ProbeSettings()

    def probe_for(self, grader: str) -> ProbeSettings:
        code = grader in CODE_GRADERS and "probe" not in self.model_fields_set
        return _CODE_PROBE if code else self.probe


class EvalSettings(ModelSettings):
    samples: int = Field(default=16, ge=1, le=1024)
    seed: NonNegativeInt = 42


class TrajectorySettings(EvalSettings):
    samples: int = Field(default=1, ge=1, le=1024)
    signals: tuple[Literal["confidence", "eat", "stated", "hidden"], ...] = ("confidence",)
    free_form: bool = False
    reply_tokens: PositiveInt = 1024
    text: bool = True


class ServeSettings(ModelSettings):
    name: str | None = Field(default=None, min_length=1)  # By default, the model as it was given.
    replicas: PoolSize = PoolSize()
    context: PositiveInt | None = None
    queue: PositiveInt = 256
    body_bytes: PositiveInt = 2**22
    drain_seconds: PositiveFloat = 600
    audit: float = Field(default=0, ge=0, le=1)
    drift_limit: float | None = Field(default=None, gt=0, lt=1)
    reasoning_parser: str | None = None
    tool_parser: str | None = None
    upstream_model: str | None = None
