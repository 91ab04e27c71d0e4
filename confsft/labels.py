"""From confidences to labels, from labels to a trace's examples, and back from a stated reply."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

import numpy as np

from confsft.records import Point, ProbedTrace, Tail, Tokens, Tree
from confsft.vocabulary import Vocabulary

PRIMING = "From 0% (very low) to 100% (very high), my confidence in the answer so far is"
STATED_TOKENS = 8  # Enough for a reply such as " **100%**", with a token for each digit.

_PERCENTS = range(101)
_STATED = re.compile(r"[\s:*_$~]*([0-9]{1,3}(?:\.[0-9]+)?) ?\\?%")


def label(log_confidence: float) -> int:
    return percent(math.exp(log_confidence))


def percent(share: float) -> int:
    """Rounded up to 2, 4, ..., 100."""
    # Without the rounding, 0.56 * 50 is 28.000000000000004 and would go up to 58%.
    steps = math.ceil(round(share * 50, 9))
    return 2 * min(max(steps, 1), 50)


def priming(completion: Tokens, point: Point, vocabulary: Vocabulary) -> list[int]:
    """The tokens between `completion[: point.position]` and the label's own."""
    # A character has four bytes at most, so four tokens hold the last one.
    last_tokens = completion[max(point.position - 4, 0) : point.position]
    space = "" if (vocabulary.decode(last_tokens) + point.lead)[-1:].isspace() else " "
    example = vocabulary.encode(f"{point.lead}{space}{PRIMING} 0%")
    return example[: -len(_label_tokens(vocabulary)[0])]


@lru_cache(maxsize=4)
def _label_tokens(vocabulary: Vocabulary) -> dict[int, tuple[int, ...]]:
    """Each label's tokens, as they come out after the priming sentence.

    The space before the number belongs to the label only where the tokenizer joins the two.
    """
    examples = [vocabulary.encode(f"{PRIMING} {percent}%") for percent in _PERCENTS]
    columns = zip(*examples, strict=False)
    shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
    return {percent: tuple(examples[percent][shared:]) for percent in _PERCENTS}


def longest_tail(completion: Tokens, point: Point, vocabulary: Vocabulary) -> int:
    """The most tokens that an example can add to `completion[: point.position]`."""
    longest_label = max(map(len, _label_tokens(vocabulary).values()))
    return len(priming(completion, point, vocabulary)) + longest_label


def build_tree(probed: ProbedTrace, labels: Sequence[int], vocabulary: Vocabulary) -> Tree:
    """A trace's examples, one for each probe and its label (a whole percent)."""
    prompt, completion = probed.trace.task.prompt, probed.trace.completion
    tails = []
    for probe, percent in zip(probed.probes, labels, strict=True):
        if percent not in _PERCENTS:
            raise ValueError(f"a label is a whole percent from 0 to 100, not {percent!r}")
        labelled = _label_tokens(vocabulary)[percent]
        tokens = (*priming(completion, probe.point, vocabulary), *labelled)
        tails.append(Tail(len(prompt) + probe.point.position, tokens, len(labelled)))
    used = max((probe.point.position for probe in probed.probes), default=0)
    return Tree(np.concatenate([prompt, completion[:used]], dtype=np.int32), tuple(tails))


def stated_percent(reply: str) -> int | None:
    """The percentage with which a reply to the priming sentence begins, if it does."""
    match = _STATED.match(reply)
    return round(float(match[1])) if match and float(match[1]) <= 100 else None


def stated_error(reply: str, label: int) -> float:
    """The distance from the label, 0 to 1. A reply with no percentage is as far as can be."""
    stated = stated_percent(reply)
    return (max(label, 100 - label) if stated is None else abs(stated - label)) / 100
