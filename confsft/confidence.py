"""The probe: cue an answer at a point, and read the model's confidence from its greedy reply."""

import math
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import Field, PositiveInt, model_validator

from confsft.families import Family
from confsft.records import Point, Probe
from confsft.settings import Settings
from confsft.vocabulary import Transcript, Vocabulary

BOX_CUE = "\n**Final Answer**\n\nThe final answer is \\boxed{"
CODE_CUE = "\n```python\n"
CODE_SCORED_TOKENS = 50

_OPEN_FENCE = re.compile(r"```\w*\n\Z")
_CLOSING_FENCE = re.compile(r"(?:\A|\n)```")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]")


class ProbeSettings(Settings):
    """The cue's end says what an answer fills: an open box, an open code fence, or a line."""

    cue: str = Field(default=BOX_CUE, min_length=1)  # Or the name of one: `box` or `code`.
    max_tokens: PositiveInt = 16  # For code, the default is the 50 tokens that are scored.

    @model_validator(mode="before")
    @classmethod
    def _expand_named_cues(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(value.get("cue"), str):
            return value
        cue: str = value["cue"]
        cue = {"box": BOX_CUE, "code": CODE_CUE}.get(cue, cue)
        defaults = {"max_tokens": CODE_SCORED_TOKENS} if _OPEN_FENCE.search(cue) else {}
        return defaults | value | {"cue": cue}

    @property
    def asks_for_code(self) -> bool:
        return _OPEN_FENCE.search(self.cue) is not None


class _Stop(NamedTuple):
    """The span of text that ends an answer."""

    start: int
    end: int
    closes: bool  # False where the model broke off with its box or fence still open.


def probe_suffix(point: Point, vocabulary: Vocabulary, settings: ProbeSettings) -> list[int]:
    """The tokens that follow the prompt and `completion[: point.position]`."""
    return vocabulary.encode(point.lead + settings.cue)


def is_complete(
    ids: Sequence[int], vocabulary: Vocabulary, family: Family, settings: ProbeSettings
) -> bool:
    """Whether more tokens would leave the probe as it is."""
    if len(ids) >= settings.max_tokens or any(map(vocabulary.is_special, ids)):
        return True
    return _first_stop(vocabulary.decode(ids), family, settings) is not None


def read_probe(
    point: Point,
    ids: Sequence[int],
    logprobs: Sequence[float],
    vocabulary: Vocabulary,
    family: Family,
    settings: ProbeSettings,
    ended: bool,
) -> Probe:
    """Read the greedy continuation `ids`, whose last is an EOS if `ended`.

    Tokens decoded past the answer's end change nothing, so the result does not depend on how soon
    the engine was stopped.
    """
    if len(ids) != len(logprobs):
        raise ValueError(f"{len(ids)} tokens came with {len(logprobs)} log-probabilities")
    decoded = min(len(ids), settings.max_tokens)
    # Any special token ends an answer, as an EOS does: gpt-oss leaves its thinking with `<|end|>`.
    special = (index for index in range(decoded) if vocabulary.is_special(ids[index]))
    written = next(special, min(decoded, len(ids) - ended))
    transcript = Transcript(vocabulary, ids[:written])

    if stop := _first_stop(transcript.text, family, settings):
        answer, closed = transcript.text[: stop.start], stop.closes
        scored, spent = transcript.tokens_through(stop.start), transcript.tokens_through(stop.end)
    else:
        answer, closed = transcript.text, written < decoded and _is_line(settings)
        scored, spent = written, min(written + 1, decoded)

    if settings.asks_for_code:
        answer, scored = answer.rstrip(), min(scored, CODE_SCORED_TOKENS)
    else:
        answer = answer.strip()
    return Probe(point, answer, closed, spent, fmean(logprobs[:scored]) if answer else -math.inf)


def as_reply(answer: str, settings: ProbeSettings) -> str:
    """A trial answer as a message of its own: in its cue, with the box or the fence closed."""
    if settings.asks_for_code:
        return f"{settings.cue.lstrip()}{answer}\n```"
    if _is_line(settings):
        return f"{settings.cue.strip()} {answer}"
    return f"{settings.cue.lstrip()}{answer}}}"


def _is_line(settings: ProbeSettings) -> bool:
    return not settings.asks_for_code and not settings.cue.endswith("{")


def _first_stop(text: str, family: Family, settings: ProbeSettings) -> _Stop | None:
    breaks = [family.markers.end] if family.markers else []
    stops = []
    if settings.asks_for_code:
        if fence := _CLOSING_FENCE.search(text):
            stops.append(_Stop(*fence.span(), closes=True))
    else:
        breaks.append("\n")
        if settings.cue.endswith("{") and (brace := _closing_brace(text)):
            stops.append(_Stop(*brace.span(), closes=True))
    for mark in breaks:
        if (start := text.find(mark)) >= 0:
            stops.append(_Stop(start, start + len(mark), closes=_is_line(settings)))
    return min(stops, default=None)


def _closing_brace(text: str) -> re.Match[str] | None:
    depth = 1
    for match in _BRACE_OR_ESCAPE.finditer(text):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return match
    return None
