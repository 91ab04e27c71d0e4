"""Whether audited requests change their answers more often than calibration allows."""

from collections import deque

from scipy.special import bdtrc, betaincinv

from confsft.stopping.rule import Guarantee

WINDOW = 1000
FALSE_ALARM = 1e-3  # For each look at a window.


def expected_limit(guarantee: Guarantee | None) -> float | None:
    """The certified rate of changed answers, or else an upper bound on that of calibration."""
    if guarantee is None:
        return None
    if "changed-answer" in guarantee.goal.risks:
        return guarantee.goal.risks["changed-answer"]
    if guarantee.changed_answers is None or guarantee.changed_answers == 1:
        return guarantee.changed_answers
    changed = guarantee.changed_answers * guarantee.problems
    return float(betaincinv(changed + 1, guarantee.problems - changed, 1 - guarantee.goal.delta))


class Drift:
    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self._recent: deque[bool] = deque(maxlen=WINDOW)

    def add(self, changed: bool) -> None:
        self._recent.append(changed)

    @property
    def rate(self) -> float | None:
        return sum(self._recent) / len(self._recent) if self._recent else None

    @property
    def flagged(self) -> bool:
        """Whether so many changes would be rare at the limit, by an exact binomial test."""
        changed = sum(self._recent)
        if self.limit is None or not changed:
            return False
        return bool(bdtrc(changed - 1, len(self._recent), self.limit) < FALSE_ALARM)
