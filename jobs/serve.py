"""Serve a model behind an OpenAI-compatible endpoint, stopping its thinking by a rule."""

import ipaddress
import logging
import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ray import serve as ray_serve
from ray.serve.exceptions import RayServeException

from actors.engine_spec import EngineSpec
from actors.placement import place
from actors.server.gateway import REPLICA, Gateway, key_digest
from actors.server.replica import Replica
from actors.server.service import Service, UpstreamModel
from actors.worker_pool import engine_options
from confsft.errors import UserError
from confsft.prompts import INSTRUCTION
from confsft.records import MAX_TOKENS
from confsft.sampling_settings import ServeSettings
from confsft.serving.drift import expected_limit
from confsft.stopping.rule import Rule, read_rule
from jobs import ray_cluster, terms
from jobs.progress import Progress
from jobs.recipe_files import validated
from jobs.sampling import Subject

logger = logging.getLogger(__name__)
KEY, UPSTREAM_KEY = "CONFSFT_API_KEY", "CONFSFT_UPSTREAM_API_KEY"
_APPLICATION = "confsft"
_CONCURRENCY = 64
_BUSY = 0.75  # The share of a replica's places at which another is started.
_QUIET = {"enable_access_log": False}


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str  # The base URL for an OpenAI client.
    model: str


@contextmanager
def serve(
    model: str,
    rule: Rule | str | None = None,
    *,
    upstream: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    settings: ServeSettings | None = None,
) -> Iterator[Endpoint]:
    """Serve for as long as the block lasts."""
    _require_key(host)
    service = _service(model, rule, upstream, settings or ServeSettings())
    with Progress(), ray_cluster.connected():
        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        application = _application(service)
        logger.info("Starting. Ray and vLLM log to %s", ray_cluster.logs())
        was_running = _start_proxy(host, port)
        try:
            _deploy(application)
            yield Endpoint(f"http://{f'[{host}]' if ':' in host else host}:{port}/v1", service.name)
        finally:
            if was_running:
                ray_serve.delete(_APPLICATION)
            else:
                ray_serve.shutdown()


def application(arguments: dict[str, Any]) -> ray_serve.Application:
    """For a Serve config: `model`, `rule`, `upstream` and any settings. It always needs a key."""
    settings = dict(arguments)
    model, rule, upstream = (settings.pop(name, None) for name in ("model", "rule", "upstream"))
    _require_key("0.0.0.0")
    if model is None:
        raise UserError("The application's args have no model. Add one.")
    return _application(_service(model, rule, upstream, validated(ServeSettings, settings, ())))


def _service(
    model: str, rule: Rule | str | None, upstream: str | None, settings: ServeSettings
) -> Service:
    rule = read_rule(rule) if isinstance(rule, str) else rule
    settings = terms.with_defaults(settings, rule)
    subject = Subject.of(model, settings)
    agreed = None
    if rule:
        own = rule.provenance
        here = subject.provenance(
            INSTRUCTION if settings.instruction is None else settings.instruction,
            settings.grader or (own.grader if own and ":" not in own.grader else "math"),
            settings.max_tokens or MAX_TOKENS,
        )
        agreed = terms.terms_of(rule, subject, here)
    reads = rule.reads if rule else frozenset()
    source: EngineSpec | UpstreamModel
    if upstream:
        if "hidden" in reads:
            raise UserError(
                "The rule reads hidden states, which no completions API gives. Leave out "
                "--upstream, or calibrate with another --signal."
            )
        from actors.server.upstream import find_model

        locations = {model, subject.weights.location}
        key = os.environ.get(UPSTREAM_KEY) or "none"
        source = find_model(upstream, key, locations, settings.upstream_model)
    else:
        source = subject.engine_spec(settings.context or subject.card.context, reads)
    early_exit = (
        terms.early_exit(rule, agreed, subject, source.context) if rule and agreed else None
    )
    name = settings.name or model
    return Service(name, subject.card, subject.weights, source, early_exit, settings)


def _application(service: Service) -> ray_serve.Application:
    settings, size = service.settings, service.settings.replicas
    options: dict[str, Any] = {"num_cpus": 0}
    most = size.max or size.min
    if isinstance(service.source, EngineSpec):
        workers = settings.workers.model_copy(update={"rollout": size})
        placement = place(ray_cluster.nodes(), workers, settings.placement, ranks=0)
        ray_cluster.require_visible([service.source.base.location, service.weights.location])
        options, most = engine_options(placement), size.max or placement.rollout[-1]
    places = settings.workers.concurrency or _CONCURRENCY
    replicas = ray_serve.deployment(
        Replica,
        name=REPLICA,
        ray_actor_options=options,
        max_ongoing_requests=places,
        max_queued_requests=settings.queue,
        autoscaling_config={
            "min_replicas": size.min,
            "max_replicas": most,
            "target_ongoing_requests": math.ceil(_BUSY * places),
            "upscale_delay_s": 10,
            "downscale_delay_s": settings.workers.idle_seconds,
        },
        health_check_timeout_s=settings.workers.hang_seconds,
        graceful_shutdown_timeout_s=settings.drain_seconds,
        max_constructor_retry_count=1,
    ).bind(service)
    key, rule = os.environ.get(KEY), service.early_exit and service.early_exit.rule
    gateway = ray_serve.deployment(
        Gateway,
        name="gateway",
        ray_actor_options={"num_cpus": 0},
        # Requests that Serve itself queues or refuses would not get our errors.
        max_ongoing_requests=4 * (most * places + settings.queue) + 1024,
    )
    return gateway.bind(
        replicas,
        {"id": service.name, "owned_by": "confsft", "max_model_len": service.source.context},
        key_digest(key) if key else None,
        settings.body_bytes,
        settings.drift_limit or expected_limit(rule.guarantee if rule else None),
    )


def _start_proxy(host: str, port: int) -> bool:
    """Return whether Serve was running already."""
    running = ray_serve.context._get_global_client(raise_if_no_controller_running=False)
    if running is None:
        _require_free(host, port)
        http = {"host": host, "port": port}
        ray_serve.start("HeadOnly", http, logging_config=_QUIET)
        return False
    http = running.http_config.model_dump()
    if (http["host"], http["port"]) != (host, port) or ray_serve.status().applications:
        raise UserError(
            f"Ray Serve is in use on this cluster, at {http['host']}:{http['port']}. Run `serve "
            "shutdown`, or add jobs.serve:application to its config."
        )
    return True


def _deploy(application: ray_serve.Application) -> None:
    try:
        ray_serve.run(application, name=_APPLICATION, logging_config=_QUIET)
    except (RuntimeError, RayServeException) as error:
        cause = str(error).strip().rpartition("UserError: ")[2]
        raise UserError(f"The server could not start: {cause}") from None


def _require_key(host: str) -> None:
    try:
        private = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        private = False
    if not (private or os.environ.get(KEY)):
        raise UserError(f"Other machines can reach {host}, so it needs an API key. Set {KEY}.")


def _require_free(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {error}. Change --host or --port."
        ) from None
