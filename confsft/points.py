"""Decision points: the places in a trace's thinking where the model is asked for its answer."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import PositiveInt

from confsft.families import Family
from confsft.records import Point
from confsft.settings import Settings
from confsft.vocabulary import Ids, Transcript, Vocabulary

# "Wait" needs the character after it: until that comes, it may yet turn into "Waiting".
_PATTERNS = {"wait": re.compile(r"\bWait(?=\W)"), "paragraph": re.compile("\n\n")}
_LONGEST_MATCH = len("Wait,")


class PointSettings(Settings):
    marker: Literal["wait", "paragraph", "tokens"] = "wait"
    every: PositiveInt = 256  # Tokens between points, for the marker `tokens`.
    limit: PositiveInt = 32  # The most points kept of a trace.


class PointFinder:
    """Finds points as a completion grows, reading each token once. It never takes one back."""

    def __init__(self, vocabulary: Vocabulary, family: Family, settings: PointSettings) -> None:
        self.transcript = Transcript(vocabulary)
        self.ended = False  # Whether the end marker has come.
        self.thinking_end = 0  # The text before this offset is certain to be thinking.
        self._end_marker = family.markers.end if family.markers else None
        self._settings = settings
        self._searched = 0  # Characters for a text marker, tokens for the marker `tokens`.

    def feed(self, ids: Ids) -> list[Point]:
        """Add the next tokens, and return the points that they settle."""
        self.transcript.extend(ids)
        self._follow_thinking()
        offsets = self._strides() if self._settings.marker == "tokens" else self._matches()
        return [self.transcript.point_at(offset) for offset in offsets]

    @property
    def settled(self) -> int:
        """No point that is yet to be found lies before this offset."""
        if self.ended and self.thinking_end + _LONGEST_MATCH <= len(self.transcript.text):
            return len(self.transcript.text)
        if self._settings.marker == "tokens":
            return self.thinking_end
        return min(self._searched, self.thinking_end)

    def _follow_thinking(self) -> None:
        text, marker = self.transcript.text, self._end_marker
        if marker is None:
            self.thinking_end = len(text)
        elif (found := text.find(marker, self.thinking_end)) >= 0:
            self.thinking_end, self.ended = found, True
        else:
            # An end marker of several tokens may be half written.
            begun = max(size for size in range(len(marker)) if text.endswith(marker[:size]))
            self.thinking_end = len(text) - begun

    def _matches(self) -> Iterator[int]:
        text = self.transcript.text
        for match in _PATTERNS[self._settings.marker].finditer(text, self._searched):
            if match.start() >= self.thinking_end:
                break
            self._searched = match.end()
            yield match.start()
        self._searched = max(self._searched, min(self.thinking_end, len(text) - _LONGEST_MATCH))

    def _strides(self) -> Iterator[int]:
        every = self._settings.every
        while (offset := self.transcript.offset_after(self._searched + every)) < self.thinking_end:
            # A stride that ends inside a character moves past it, and may overtake the next one.
            self._searched = self.transcript.point_at(offset).position // every * every
            yield offset


def find_points(
    completion: Ids, vocabulary: Vocabulary, family: Family, settings: PointSettings
) -> list[Point]:
    """Every point of the thinking, in order. A longer completion only adds to them."""
    return PointFinder(vocabulary, family, settings).feed(completion)


def thinking_length(completion: Ids, vocabulary: Vocabulary, family: Family) -> int:
    """The tokens before the end marker: all of them, where there is none."""
    transcript = Transcript(vocabulary, completion)
    end = transcript.text.find(family.markers.end) if family.markers else -1
    return transcript.tokens if end < 0 else transcript.point_at(end).position


def evenly_spaced(points: Sequence[Point], limit: int) -> list[Point]:
    """At most `limit` points, from the first to the last. A limit of one keeps the middle point."""
    if len(points) <= limit:
        return list(points)
    if limit == 1:
        return [points[len(points) // 2]]
    return [points[round(rank * (len(points) - 1) / (limit - 1))] for rank in range(limit)]


def count_paragraphs(completion: Ids, vocabulary: Vocabulary, family: Family) -> int:
    """The paragraphs of the thinking."""
    return len(find_points(completion, vocabulary, family, PointSettings(marker="paragraph"))) + 1


def explain_no_points(
    completions: Sequence[Ids], vocabulary: Vocabulary, family: Family, settings: PointSettings
) -> str:
    """Why `completions` gave no points and which marker would, to follow "No decision points: "."""
    count = max(len(completions), 1)
    paragraphs = sum(count_paragraphs(each, vocabulary, family) for each in completions) / count
    tokens = sum(thinking_length(each, vocabulary, family) for each in completions) / count
    lack = {
        "wait": 'contains "Wait" before its thinking ends',
        "paragraph": "contains a blank line before its thinking ends",
        "tokens": f"thinks for more than {settings.every} tokens",
    }[settings.marker]
    if paragraphs >= 2:
        advice = f"{paragraphs:.0f} paragraphs; try points.marker=paragraph"
    else:
        every = max(int(tokens) // 4, 1)
        advice = f"{tokens:.0f} tokens of thinking; try points.marker=tokens points.every={every}"
    return f"none of {len(completions)} traces {lack}. They average {advice}."
