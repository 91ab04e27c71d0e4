"""Fitting engines and ranks to a cluster, or saying at once why they cannot fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from confsft import cpu_build
from confsft.errors import UserError
from confsft.worker_settings import PlacementSettings, PoolSize, WorkerSettings


@dataclass(frozen=True, slots=True)
class Node:
    cpus: float
    gpus: float
    up: bool = True  # Or else the autoscaler may start it.


@dataclass(frozen=True, slots=True)
class Placement:
    """What each engine and rank reserves, and how many workers of each kind there may be."""

    rollout: range
    kept: int  # Rollout workers that stay, with or without work.
    probe: range
    engine: Node
    rank: Node
    shared: bool  # Engines reserve no GPU: they take turns with the ranks on theirs.
    turns: bool  # Sampling and training are never at once: they have the same GPUs, or cores.
    threads: tuple[int, int]  # Of an engine, and of a rank.
    engine_labels: dict[str, str]

    def __str__(self) -> str:
        device = "GPUs" if self.shared else "cores"
        sharing = f", taking turns on the trainer's {device}" if self.turns else ""
        return f"{_count(self.rollout)} rollout and {_count(self.probe)} probe workers{sharing}"


def place(
    nodes: Sequence[Node], workers: WorkerSettings, settings: PlacementSettings, ranks: int
) -> Placement:
    """`nodes` are all that the cluster has or may start. With no ranks, nothing is trained."""
    gpus = sum(node.gpus for node in nodes)
    if not gpus and not cpu_build.installed():
        raise UserError(
            "The cluster has no GPU, and this is the CUDA build of confsft. Add a GPU node, or "
            "install the cpu extra."
        )
    rank = Node(settings.cpus, 1 if gpus else 0)
    engine = Node(settings.cpus, workers.tensor_parallel * rank.gpus)
    least = workers.rollout.min + workers.probe_engines * workers.probe.min
    too_few = gpus < ranks + least * engine.gpus
    shared = bool(gpus and ranks) and (
        too_few if settings.share_gpus is None else settings.share_gpus
    )
    room = (
        _seats(nodes, rank, ranks, workers.tensor_parallel)
        if shared
        else _room(nodes, rank, ranks, engine)
    )
    if room < least:
        raise UserError(_refusal(nodes, rank, ranks, least, workers, shared))

    probe = _sized(workers.probe, room - workers.rollout.min if workers.probe_engines else math.inf)
    probe_engines = workers.probe_engines * probe[-1]
    rollout = _sized(workers.rollout, room - probe_engines, fills=bool(gpus))
    if shared:  # A seat cannot be given back to the cluster, so there is nothing to scale.
        engine, rollout, probe = Node(0, 0), rollout[-1:], probe[-1:]
    # Releasing an engine saves nothing where no node can go, and a restart takes minutes.
    stays = workers.rollout.max is None and all(node.up for node in nodes)

    # On one machine, each side may use the cores that the other leaves idle.
    cores = nodes[0].cpus if len(nodes) == 1 else 0
    engine_threads, rank_threads = (
        max(math.ceil(settings.cpus), int(cores // max(count, 1)))
        for count in ((rollout[-1] + probe_engines) * workers.tensor_parallel, ranks)
    )
    return Placement(
        rollout=rollout,
        kept=rollout[-1] if stays else rollout[0],
        probe=probe,
        engine=engine,
        rank=rank,
        shared=shared,
        turns=shared or bool(settings.share_gpus and ranks),
        threads=(engine_threads, rank_threads),
        engine_labels=settings.engine_labels,
    )


def _sized(size: PoolSize, room: float, fills: bool = False) -> range:
    return range(size.min, int(min(size.max or (room if fills else size.min), room)) + 1)


def _fitting(node: Node, need: Node) -> int:
    shares = [node.cpus / need.cpus, node.gpus / need.gpus if need.gpus else math.inf]
    return int(min(shares) + 1e-9)


def _seat_ranks(nodes: Sequence[Node], rank: Node, ranks: int) -> list[tuple[Node, int]] | None:
    """How many ranks each node takes, packed as Ray Train packs them."""
    seated = []
    for node in sorted(nodes, key=lambda node: _fitting(node, rank), reverse=True):
        count = min(_fitting(node, rank), ranks)
        seated.append((node, count))
        ranks -= count
    return None if ranks else seated


def _room(nodes: Sequence[Node], rank: Node, ranks: int, engine: Node) -> int:
    """How many engines fit beside the ranks."""
    return sum(
        _fitting(
            replace(node, cpus=node.cpus - n * rank.cpus, gpus=node.gpus - n * rank.gpus), engine
        )
        for node, n in _seat_ranks(nodes, rank, ranks) or []
    )


def _seats(nodes: Sequence[Node], rank: Node, ranks: int, tensor_parallel: int) -> int:
    """How many engines fit on the ranks' own GPUs."""
    return sum(count // tensor_parallel for _, count in _seat_ranks(nodes, rank, ranks) or [])


def _refusal(
    nodes: Sequence[Node],
    rank: Node,
    ranks: int,
    engines: int,
    workers: WorkerSettings,
    shared: bool,
) -> str:
    width = workers.tensor_parallel * rank.gpus
    needs = f"{engines} engine(s) of {rank.cpus:g} CPU and {width:g} GPU"
    if ranks:
        needs = f"{ranks} rank(s) of {rank.cpus:g} CPU and {rank.gpus:g} GPU, and {needs}"
    if shared:
        needs += " on the ranks' GPUs"
    has = f"{sum(n.cpus for n in nodes):g} CPU and {sum(n.gpus for n in nodes):g} GPU"
    return (
        f"This plan can never be placed. It needs {needs}. At its largest the cluster has {has}, "
        f"on {len(nodes)} node(s). Add nodes, or change trainer.ranks, workers.rollout, "
        "workers.tensor_parallel or placement.cpus. If an autoscaler can add nodes, run "
        "cluster/publish_node_types.py on the head, so that jobs know of them."
    )


def _count(size: range) -> str:
    return f"{size[0]} to {size[-1]}" if len(size) > 1 else str(size[0])
