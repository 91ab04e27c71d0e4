"""What flows through a round. Records carry token ids, which are never decoded and re-encoded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

Tokens: TypeAlias = NDArray[np.int32]
Precision: TypeAlias = Literal["float32", "bfloat16"]

MAX_TOKENS = 16_384  # The paper's cap on a completion, and the default here.
ROLLOUT = "rollout"  # The kind of branch that is a whole completion, and is not scored.


class Message(TypedDict):
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Problem:
    """A conversation that ends with the user's question."""

    id: str
    messages: tuple[Message, ...]
    gold: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)  # The source row, for graders.

    @property
    def question(self) -> str:
        return self.messages[-1]["content"]


@dataclass(frozen=True, slots=True)
class Sampler:
    temperature: float
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token.


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    """One rollout to make. Running it again gives the same trace, so any worker may take it."""

    index: int  # Its place in the seeded order of its set.
    problem_id: str
    sample: int
    seed: int
    prompt: Tokens

    def __str__(self) -> str:
        return f"sample {self.sample} of problem {self.problem_id}"


@dataclass(frozen=True, slots=True, eq=False)
class Trace:
    """A task's completion, and the fingerprint of the weights that sampled it."""

    task: Task
    completion: Tokens
    finished: bool  # False when the token cap cut it off.
    weights: str


@dataclass(frozen=True, slots=True)
class Branch:
    """A request to continue from a trunk's first `start` tokens, then `tokens`."""

    kind: str
    start: int
    tokens: tuple[int, ...]
    max_tokens: int
    sampler: Sampler = Sampler(temperature=0)
    seed: int | None = None
    inspect: bool = False


@dataclass(frozen=True, slots=True)
class Inspection:
    """The model at a branch's last token."""

    entropy: float  # Of the next token, in nats.
    state: tuple[float, ...]  # The final hidden state.


@dataclass(frozen=True, slots=True)
class Continuation:
    """An engine's answer to a branch, or a piece of it."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    ended: bool  # Whether the last token is an end of text.
    prefilled: int  # Prompt tokens that were not in the cache.
    inspection: Inspection | None = None


@dataclass(frozen=True, slots=True)
class Point:
    """A place in the thinking: `position` completion tokens, then the text `lead`.

    A marker can begin inside a token (`.\\n\\n`); the token's text before it is the lead.
    """

    position: int
    lead: str = ""


@dataclass(frozen=True, slots=True)
class Probe:
    """The answer that the model would give if it stopped thinking at `point`."""

    point: Point
    answer: str
    closed: bool  # Whether its box or fence closed.
    tokens: int  # Decoded for this answer.
    log_confidence: float  # Useful thresholds lie within 1e-7 of 1. An empty answer has -inf.
    stated: str | None = None  # The greedy reply to the priming sentence, where it was asked.


@dataclass(frozen=True, slots=True, eq=False)
class ProbedTrace:
    trace: Trace
    probes: tuple[Probe, ...]
    thinking_tokens: int
    dropped_points: int  # Those whose example would not fit the context.
    prefilled_tokens: int  # What the probes cost beyond the engine's cache.


@dataclass(frozen=True, slots=True)
class Tail:
    """An example: the trunk's first `start` tokens, then `tokens`.

    The last `labelled` of `tokens` carry the loss, and at least one token comes before them.
    """

    start: int
    tokens: tuple[int, ...]
    labelled: int


@dataclass(frozen=True, slots=True, eq=False)
class Tree:
    """A trace's examples, which share the prompt and completion in `trunk`."""

    trunk: Tokens
    tails: tuple[Tail, ...]
    advantage: float = 0  # For a policy gradient.


@dataclass(frozen=True, slots=True)
class Batch:
    """One step's trees."""

    trees: list[Tree]
    progress: float  # The share of the round that is done after it: 1 for the last.


@dataclass(frozen=True, slots=True)
class Seat:
    """A node, and the GPUs on it that a trainer rank has reserved."""

    node: str
    gpus: tuple[str, ...]
