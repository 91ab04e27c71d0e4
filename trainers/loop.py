"""What each Ray Train rank runs, from the first round of a job to the last."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray
import ray.train.torch
import torch
from torch import distributed

from confsft import cpu_build, schedule, storage, trained_on
from confsft.errors import UserError, is_disk_full
from confsft.objectives import LENGTH_PENALTY
from confsft.records import Batch, Seat, Tail, Tree
from confsft.summary import Checkpoint
from confsft.weights import Weights, adapter_config, fingerprint, verified
from trainers.learner import Learner, Score
from trainers.losses import Anchor, Imitation, Labels, Loss, PolicyGradient
from trainers.orders import Assignment, Progress, Rehearse, Train

_REHEARSAL_RATE = 1e-4  # Large enough to change most bf16 weights.


class Rank:
    def __init__(self, assignment: Assignment, host: Any) -> None:
        self._assignment, self._host = assignment, host
        self._run, self._settings = assignment.run, assignment.recipe.trainer
        self._number = distributed.get_rank()
        self._learner: Learner | None = None
        self._loss = _loss(assignment)
        self._holds = -1  # The round whose weights the learner has.
        self._files = ExitStack()

    def serve(self) -> None:
        gpus = tuple(map(str, ray.get_gpu_ids()))
        seat = Seat(ray.get_runtime_context().get_node_id(), gpus)
        ray.get(self._host.enlist.remote(self._number, seat))
        if not self._assignment.shared:  # Load while the engines start.
            self._learner_after(0)
        order = None
        while order := ray.get(self._host.next_order.remote(order)):
            result = self._train(order) if isinstance(order, Train) else self._rehearse(order)
            if self._assignment.shared and self._learner:
                self._learner.offload()
            distributed.barrier()
            if self._number == 0:
                ray.get(self._host.finish.remote(result))

    def _train(self, order: Train) -> Checkpoint:
        learner = self._learner_after(order.round - 1)
        seconds: dict[str, float] = defaultdict(float)
        steps, examples, loss = 0, 0, 0.0
        anchors = self._anchors(learner, order, seconds)
        for batch in self._batches(order):
            progress = Progress(order.round, round(batch.progress * order.traces), None, None)
            if batch.trees:
                warmth = schedule.warmed_up(batch.progress, self._settings.warmup)
                rate = warmth * self._settings.learning_rate
                with _timed(seconds, "training"):
                    step = learner.step(batch.trees, rate, anchors[steps] if anchors else ())
                steps, examples = steps + 1, examples + step.examples
                loss += step.loss * step.examples
                progress = replace(progress, loss=step.loss, gradient_norm=step.gradient_norm)
            if self._number == 0:
                self._host.report.remote(progress)
        while not examples and self._assignment.recipe.trains_labels:
            time.sleep(1)  # The driver has seen these traces too, and stops the run with advice.

        with _timed(seconds, "checkpoint"):
            exported = self._export(learner, self._run.model(order.round), order.trained_on)
            with storage.publishing(self._run.trainer_state(order.round)) as folder:
                learner.save(folder)
        self._holds = order.round
        return Checkpoint(
            fingerprint=exported.fingerprint,
            adapter=exported.adapter,
            steps=steps,
            examples=examples,
            loss=loss / examples if examples else None,
            separate_examples=learner.separate_examples,
            seconds=seconds,
        )

    def _batches(self, order: Train) -> Iterator[Batch]:
        """Each step's trees, with the next step's already on their way."""
        labeler: Any = ray.get_actor(self._assignment.labeler)
        ask = partial(labeler.batch.remote, order.round, order.traces)
        coming, step = ask(0), 0
        while coming:
            batch, step = ray.get(coming), step + 1
            coming = ask(step) if batch.progress < 1 else None
            yield batch

    def _anchors(
        self, learner: Learner, order: Train, seconds: dict[str, float]
    ) -> list[list[Anchor]]:
        """For a policy gradient, score the round before its first step: no second model stays."""
        if not isinstance(self._loss, PolicyGradient):
            return []
        logprobs = self._loss.logprobs

        def scored(score: Score) -> list[list[torch.Tensor]]:
            rows = []
            for batch in self._batches(order):
                with _timed(seconds, "training"):
                    rows.append(score(batch.trees, logprobs))
            return rows

        sampled = base = scored(learner.score)
        if order.round > 1 and self._loss.kl:
            with learner.base_scores() as score:
                base = scored(score)
        return [list(map(Anchor, *step)) for step in zip(sampled, base, strict=True)]

    def _rehearse(self, order: Rehearse) -> Weights:
        learner = self._learner_after(self._assignment.first_round - 1)
        tail = tuple(range(32))
        length = self._assignment.example_limit - len(tail)
        starts = np.linspace(1, length, self._assignment.recipe.points.limit + 1, dtype=int)[1:]
        tails = tuple(Tail(int(start), tail, 3) for start in starts)
        if not self._assignment.recipe.trains_labels:
            tails = (Tail(1, tuple(token % 251 for token in range(length)), length - 1),)
        tree = Tree(np.arange(length, dtype=np.int32) % 251, tails, advantage=1)
        learner.step([tree] * self._settings.ranks, _REHEARSAL_RATE)
        exported = self._export(learner, order.folder, frozenset())
        learner.close()
        self._learner = None
        return exported

    def _learner_after(self, round_: int) -> Learner:
        assignment = self._assignment
        if self._learner is None:
            base = self._files.enter_context(verified(assignment.base))
            device = torch.device("cpu") if cpu_build.installed() else ray.train.torch.get_device()
            self._learner = Learner(
                base,
                self._settings,
                assignment.precision,
                device,
                assignment.recipe.seed,
                self._loss,
            )
            self._holds = 0
        if self._holds != round_:
            with storage.fetched(self._run.trainer_state(round_)) as folder:
                self._learner.restore(folder)
            self._holds = round_
        return self._learner

    def _export(self, learner: Learner, location: str, seen: frozenset[str]) -> Weights:
        """Only rank 0 writes, and only its result has a fingerprint."""
        adapter = self._settings.lora is not None
        with storage.publishing(location) as folder:
            learner.export(folder)
            if self._number != 0:
                return Weights(location, "", adapter)
            trained_on.write(folder, seen)
            if adapter:
                # peft records the path of this machine's copy.
                named = {"base_model_name_or_path": self._assignment.base.location}
                text = json.dumps(adapter_config(folder) | named, indent=2)
                (folder / "adapter_config.json").write_text(text)
            return Weights(location, fingerprint(folder), adapter)


def serve(assignment: Assignment, host: Any) -> None:
    """Ray Train restarts the ranks after a failure. These two kinds would only come again."""
    try:
        Rank(assignment, host).serve()
    except UserError as error:
        ray.get(host.fail.remote(UserError(*getattr(error, "cause", error).args)))
    except OSError as error:
        if not is_disk_full(error):
            raise
        ray.get(host.fail.remote(error))


def _loss(assignment: Assignment) -> Loss:
    recipe, settings = assignment.recipe, assignment.recipe.length_penalty
    if recipe.objective == LENGTH_PENALTY:
        return PolicyGradient(settings.clip, settings.kl, assignment.temperature)
    return Labels() if recipe.trains_labels else Imitation()


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] += time.perf_counter() - start
