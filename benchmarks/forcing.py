"""Making any model write traces of given lengths, with a "Wait" at given places.

The model still computes and samples every token, so the work is that of real traces of that shape.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from confsft.confidence import BOX_CUE
from confsft.labels import priming
from confsft.records import Point
from confsft.vocabulary import Vocabulary

ANSWER, STATED = "204}", "72%"


@dataclass(frozen=True, slots=True)
class Shape:
    prompt: list[int]
    length: int
    points: list[int]


def forcing(
    path: Path, shapes: Sequence[Shape], vocabulary: Vocabulary, eos: int
) -> dict[str, Any]:
    """vLLM's options for these shapes. A greedy request gets a fixed answer or statement."""
    (wait,), (comma,) = vocabulary.encode(" Wait"), vocabulary.encode(",")
    cues = {
        ANSWER: vocabulary.encode(BOX_CUE),
        STATED: priming(np.zeros(0, np.int32), Point(0), vocabulary),
    }
    replies = [(cue[-1], vocabulary.encode(reply)) for reply, cue in cues.items()]
    script = {"wait": wait, "comma": comma, "eos": eos, "replies": replies}
    path.write_text(json.dumps(script | {"shapes": list(map(asdict, shapes))}))
    return {
        "logits_processors": ["benchmarks.forcer:Forcer"],
        "additional_config": {"script": str(path)},
    }


def probe_steps(script: Path) -> list[list[float]]:
    """The end and the length of each engine step that has held a probe, since the last call."""
    log = script.with_suffix(".log")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [list(map(float, line.split())) for line in lines]
