"""Totals over a round's traces, and an early stop where they have no decision points."""

from confsft.errors import UserError
from confsft.points import explain_no_points
from confsft.prober import Prober
from confsft.records import ProbedTrace, Tokens
from confsft.summary import Sampling

_ENOUGH_TO_TELL = 64


class Tally:
    def __init__(self, prober: Prober, round_: int, planned: int, probed: bool = True) -> None:
        self.sampling = Sampling()
        self._prober, self._round, self._planned = prober, round_, planned
        self._first: list[Tokens] = []
        self._probed = probed

    def add(self, probed: ProbedTrace) -> None:
        sampling, trace = self.sampling, probed.trace
        sampling.traces += 1
        sampling.tokens += len(trace.completion)
        sampling.points += len(probed.probes)
        sampling.dropped_points += probed.dropped_points
        sampling.prefilled_tokens += probed.prefilled_tokens
        if probed.probes:
            sampling.probed_tokens += len(trace.task.prompt) + len(trace.completion)
        # Short traces finish first, so only the first in the seeded order are a fair sample.
        if self._probed and trace.task.index < _ENOUGH_TO_TELL:
            self._first.append(trace.completion)
        if not sampling.points and len(self._first) == min(self._planned, _ENOUGH_TO_TELL):
            raise UserError(f"No decision points in round {self._round}: {self._why()}")

    def _why(self) -> str:
        prober = self._prober
        if dropped := self.sampling.dropped_points:
            return (
                f"all {dropped} came too late for an example of {prober.example_limit} tokens. "
                "Raise rollouts.max_tokens, and use a new output."
            )
        advice = explain_no_points(self._first, prober.vocabulary, prober.family, prober.points)
        return f"{advice} Use a new output with it."
