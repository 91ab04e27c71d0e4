"""Everything that a user can set for a training run."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from confsft import objectives
from confsft.confidence import ProbeSettings
from confsft.families import FamilySettings
from confsft.objectives import LENGTH_PENALTY, OBJECTIVES, LengthPenalty
from confsft.points import PointSettings
from confsft.problems import ProblemSource
from confsft.records import MAX_TOKENS, Precision
from confsft.settings import Settings
from confsft.storage import is_uri
from confsft.trainer_settings import TrainerSettings
from confsft.worker_settings import PlacementSettings, WorkerSettings

PAPERS_BENCHMARKS = tuple(
    ProblemSource(path=name)
    for name in ("aime2025", "gsm8k", "gpqa-diamond", "livecodebench", "humaneval")
)


class Problems(Settings):
    train: ProblemSource
    validation: ProblemSource
    per_round: PositiveInt = 87
    instruction: str | None = None  # The source's own, which for maths asks for a box.


class Rollouts(Settings):
    samples: int = Field(default=8, ge=1, le=1024)
    max_tokens: PositiveInt = MAX_TOKENS
    temperature: PositiveFloat | None = None  # For training alone. By default, the family's.


class Validation(Settings):
    samples: int = Field(default=16, ge=1, le=1024)
    max_problems: PositiveInt | None = None
    margin: float = Field(default=0.03, ge=0, le=1)
    grader: str | None = None


class Monitor(Settings):
    dashboard: bool = False  # For the cluster that the command itself starts.
    tensorboard: bool = False
    wandb: str | None = None  # A project name.
    report_text: bool = True
    log_seconds: PositiveFloat = 10


class Reproduction(Settings):
    benchmarks: tuple[ProblemSource, ...] = Field(default=PAPERS_BENCHMARKS, min_length=1)
    samples: int = Field(default=16, ge=1, le=1024)
    limit: PositiveInt | None = None  # Problems of each benchmark.
    max_tokens: PositiveInt | None = None  # By default, each benchmark's own.
    baselines: tuple[Annotated[str, AfterValidator(objectives.known)], ...] = ()
    deer: float | None = Field(default=0.95, ge=0, le=1)
    risk: float | None = Field(default=0.02, gt=0, lt=1)  # Of the certified exit.
    calibration: ProblemSource | None = None  # By default, the problems left unused by training.


class Recipe(Settings):
    model: str
    output: str | None = None
    rounds: int = Field(default=4, ge=1, le=1000)
    objective: Annotated[str, AfterValidator(objectives.known)] = "confidence"
    length_penalty: LengthPenalty = LengthPenalty()
    reuse: str | None = None
    seed: NonNegativeInt = 42
    precision: Precision | None = None
    family: FamilySettings = FamilySettings()
    problems: Problems
    rollouts: Rollouts = Rollouts()
    points: PointSettings = PointSettings()
    probe: ProbeSettings = ProbeSettings()
    validation: Validation = Validation()
    trainer: TrainerSettings = TrainerSettings()
    workers: WorkerSettings = WorkerSettings()
    placement: PlacementSettings = PlacementSettings()
    monitor: Monitor = Monitor()
    reproduce: Reproduction = Reproduction()
    note: str | None = None  # Printed under the closing table.

    @property
    def trains_labels(self) -> bool:
        return self.objective not in OBJECTIVES or bool(OBJECTIVES[self.objective].target)

    @model_validator(mode="after")
    def _every_rank_has_a_tree(self) -> Self:
        ranks, examples = self.trainer.ranks, self.trainer.examples_per_step
        unit, trees = ("example", examples) if examples else ("trace", self.trainer.traces_per_step)
        if ranks > trees:
            raise ValueError(
                f"trainer.ranks is {ranks}, but a step has only {trees} {unit}(s) to share out. "
                f"Set trainer.{unit}s_per_step={ranks}, or use fewer ranks"
            )
        return self

    @model_validator(mode="after")
    def _suits_its_objective(self) -> Self:
        if self.trainer.examples_per_step and not self.trains_labels:
            raise ValueError(
                f"{self.objective} trains on whole traces. Set trainer.traces_per_step in place of "
                "trainer.examples_per_step"
            )
        sampled = self.rollouts.temperature or self.family.temperature != 0
        if self.objective == LENGTH_PENALTY and (self.rollouts.samples < 2 or not sampled):
            raise ValueError(
                "length-penalty compares a problem's samples with each other. Set rollouts.samples "
                "to 2 or more, and rollouts.temperature above 0"
            )
        return self

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        sources = (self.problems.train, self.problems.validation, *self.reproduce.benchmarks)
        paths = [source.path for source in (*sources, self.reproduce.calibration) if source]
        for location in filter(is_uri, (self.model, self.output or "", self.reuse or "", *paths)):
            parts = urlsplit(location)
            if parts.password or parts.query:
                raise ValueError(
                    f"the URI on {parts.hostname} has a password or a query, and a recipe is saved "
                    "with its run. Give credentials in the environment"
                )
        if "hf_token" in self.workers.vllm:
            raise ValueError("workers.vllm.hf_token would be saved with the run. Set HF_TOKEN")
        return self

    def method(self) -> dict[str, Any]:
        """The settings that decide a run's results, and so cannot change when it resumes.

        The model and the problems are left out: a run knows them by content, not by path.
        """
        return self.model_dump(
            mode="json",
            exclude={
                **dict.fromkeys(("model", "output", "rounds", "reuse", "reproduce", "note"), True),
                **dict.fromkeys(("workers", "placement", "monitor"), True),
                "problems": {"train": True, "validation": True},
                "validation": {"margin": True},
                "trainer": {"ranks": True, "gradient_checkpointing": True, "lora": {"merge": True}},
            },
        )
