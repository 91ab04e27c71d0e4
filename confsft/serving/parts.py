"""Dividing a completion into reasoning and content while it is still being written."""

from typing import Literal, NamedTuple

from confsft.families import Markers


class Part(NamedTuple):
    reasoning: str = ""
    content: str = ""


class Parts:
    """Holds back whatever may yet turn out to be a marker."""

    def __init__(self, markers: Markers | None, prompt: str) -> None:
        self._markers = markers or Markers("", "", "")
        self._opened = prompt.rstrip().endswith(self._markers.start.strip())
        self._stage: Literal["start", "thinking", "end", "reply"] = "start" if markers else "reply"
        self._held = ""

    def feed(self, text: str, last: bool = False) -> Part:
        start, end, closing = self._markers.start, self._markers.end, self._markers.closing
        before, _, after = closing.partition(end or " ")
        held, reasoning, content = self._held + text, "", ""
        if self._stage == "start" and (last or len(held.lstrip()) >= max(len(start), len(end))):
            if held.lstrip().startswith(start) and start:
                self._stage, held = "thinking", held.lstrip().removeprefix(start)
            else:  # A model may skip its thinking.
                self._stage = "thinking" if self._opened or held.startswith(end) else "reply"
        if self._stage == "thinking":
            if end in held:
                reasoning, _, held = held.partition(end)
                self._stage, reasoning = "end", reasoning.removesuffix(before)
            else:
                safe = len(held) if last else max(len(held) - len(before + end), 0)
                reasoning, held = held[:safe], held[safe:]
        if self._stage == "end" and (last or len(held) >= len(after)):
            self._stage, held = "reply", held.removeprefix(after)
        if self._stage == "reply":
            content, held = held, ""
        self._held = held
        return Part(reasoning, content)
