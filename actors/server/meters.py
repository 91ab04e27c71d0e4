"""The endpoint's Prometheus metrics, counted from what it sends."""

import logging
import math

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from actors.server.service import Payload
from confsft.serving.drift import Drift

logger = logging.getLogger("ray.serve")
_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Meters:
    def __init__(self, drift_limit: float | None) -> None:
        self.drift = drift = Drift(drift_limit)
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, label: str) -> Counter:
            return Counter(f"confsft_{name}", meaning, [label], registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"confsft_{name}", meaning, registry=registry)

        self._requests = counter("requests", "Completions, by how they ended", "outcome")
        self._errors = counter("errors", "Errors, by status", "status")
        self._tokens = counter("tokens", "Tokens decoded under the rule", "kind")
        self._audits = counter("audits", "Requests run to the end", "changed")
        self.running = gauge("running_requests", "Requests queued or being answered")
        self.seconds = Histogram(
            "confsft_request_seconds", "Time to the last token", buckets=_SECONDS, registry=registry
        )
        gauge("changed_answer_rate", "Among recent audits").set_function(lambda: _known(drift.rate))
        gauge("changed_answer_limit", "What calibration allows").set(_known(drift.limit))
        gauge("drift", "1 if the rate is over the limit").set_function(lambda: drift.flagged)

    def count(self, payload: Payload) -> None:
        if error := payload.get("error"):
            self._errors.labels(error["code"]).inc()
        if report := payload.get("early_exit"):
            self._requests.labels(report["outcome"]).inc()
            for kind, tokens in report.get("tokens", {}).items():
                self._tokens.labels(kind).inc(tokens)
            if audit := report.get("audit"):
                self._audit(audit["changed"])

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def _audit(self, changed: bool) -> None:
        self._audits.labels(str(changed).lower()).inc()
        flagged = self.drift.flagged
        self.drift.add(changed)
        if self.drift.flagged and not flagged:
            logger.warning(
                "The rule changes %.1f%% of audited answers, more than calibration allows. "
                "Calibrate it again on problems like today's.",
                100 * _known(self.drift.rate),
            )


def _known(value: float | None) -> float:
    return math.nan if value is None else value
