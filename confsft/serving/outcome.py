"""How a completion ended, and what it cost."""

from dataclasses import dataclass
from typing import Literal, Self

from confsft import recording
from confsft.families import Family
from confsft.grading import Grade, Grader
from confsft.points import thinking_length
from confsft.records import Problem, Tokens
from confsft.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class Outcome:
    ending: Literal["answered", "abstained", "finished", "cut_off"]
    text: str  # What the model wrote, up to the exit if there was one.
    thinking_tokens: int
    answer_tokens: int  # A trial answer's count among the probes'.
    probe_tokens: int = 0
    discarded_tokens: int = 0  # Decoded past the exit while it was being decided.
    point: int | None = None  # The index of the exit's point.
    answer: str | None = None  # The trial answer, where that is what is returned.
    reply: str = ""  # What follows an exit.
    changed: bool | None = None  # Of an audit: whether the rule would have changed the answer.

    @classmethod
    def whole(
        cls, completion: Tokens | list[int], finished: bool, vocabulary: Vocabulary, family: Family
    ) -> Self:
        text, thinking = (
            vocabulary.decode(completion),
            thinking_length(completion, vocabulary, family),
        )
        return cls(
            "finished" if finished else "cut_off", text, thinking, len(completion) - thinking
        )

    @property
    def exit(self) -> Literal["answered", "abstained"] | None:
        return self.ending if self.ending in ("answered", "abstained") else None

    @property
    def tokens(self) -> int:
        """What `confsft replay` charges."""
        return self.thinking_tokens + self.answer_tokens + self.probe_tokens

    async def grade(self, grader: Grader, problem: Problem) -> Grade:
        if self.ending == "abstained" or self.answer is not None:
            return await recording.grade(grader, problem, self.answer or "", bare=True)
        text = self.reply if self.ending == "answered" else self.text
        return await recording.grade(grader, problem, text, bare=False)
