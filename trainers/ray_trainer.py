"""Ray Train's trainer, without three helpers that cost a process each and that a run does not use.

One of them also does harm. It holds a standing request for the ranks' resources, which the
autoscaler counts against any node that could hold a rank, so an idle rollout node is kept. The
ranks' placement group asks for their nodes anyway, and `reservation` frees it.
"""

from typing import Any

from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2._internal.execution.scaling_policy.fixed import FixedScalingPolicy
from ray.train.v2.torch.torch_trainer import TorchTrainer


class _NoRequests(FixedScalingPolicy):
    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class RayTrainer(TorchTrainer):
    def _initialize_and_run_controller(self, **options: Any) -> Any:
        unused = (DatasetsCallback, PlacementGroupCleanerCallback)
        callbacks = [each for each in options["callbacks"] if not isinstance(each, unused)]
        options["callbacks"] = [*callbacks, _NoDatasets()]
        options["scaling_policy"] = _NoRequests(options["scaling_policy"].scaling_config)
        return super()._initialize_and_run_controller(**options)
