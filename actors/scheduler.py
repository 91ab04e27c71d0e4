"""vLLM's scheduler, with two changes for rollouts that are wanted whole.

Their tokens leave the engine once, at the end, and not at every step. And the cache of a kept one
stays until it is released, so that a full engine does not evict a trace before it is probed.
"""

from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from actors.engine_spec import BRANCH_PRIORITY, KEPT, WHOLE, given_name


class RolloutScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._completions: dict[str, list[int]] = {}
        self._kept: dict[str, list[Any]] = {}

    def schedule(self, *arguments: Any, **options: Any) -> Any:
        step = super().schedule(*arguments, **options)
        stalled = self._kept and self.waiting and not self.running
        if stalled and self.waiting.peek_request().priority == BRANCH_PRIORITY:
            self._release(next(iter(self._kept)))  # Kept traces leave no room for their probes.
        return step

    def update_from_output(self, *arguments: Any) -> dict[int, Any]:
        messages = super().update_from_output(*arguments)
        for message in messages.values():
            message.outputs = [
                output
                for output in message.outputs
                if output.finished or not output.request_id.startswith(WHOLE)
            ]
            for output in message.outputs:
                output.new_token_ids = self._completions.pop(
                    output.request_id, output.new_token_ids
                )
        return {
            client: message
            for client, message in messages.items()
            if message.outputs or message.finished_requests or message.scheduler_stats
        }

    def finish_requests(self, request_ids: Any, finished_status: Any) -> Any:
        """Aborting a kept rollout by its given name releases it."""
        for name in self._kept.keys() & set(request_ids or ()):
            self._release(name)
        return super().finish_requests(request_ids, finished_status)

    def reset_prefix_cache(self, *arguments: Any, **options: Any) -> Any:
        for name in list(self._kept):
            self._release(name)
        return super().reset_prefix_cache(*arguments, **options)

    def _free_request(self, request: Any, *arguments: Any, **options: Any) -> Any:
        name = request.request_id
        if name.startswith(WHOLE) and request.status != RequestStatus.FINISHED_ABORTED:
            self._completions[name] = list(request.output_token_ids)
            if name.startswith(KEPT):
                self._keep(given_name(name), self.kv_cache_manager.get_blocks(name).blocks)
        return super()._free_request(request, *arguments, **options)

    def _keep(self, name: str, groups: list[list[Any]]) -> None:
        self._release(name)  # That of an earlier attempt.
        # Last blocks first, since those freed first are evicted first.
        self._kept[name] = [b for group in groups for b in reversed(group) if b.block_hash]
        self.kv_cache_manager.block_pool.touch(self._kept[name])

    def _release(self, name: str) -> None:
        self.kv_cache_manager.block_pool.free_blocks(self._kept.pop(name, ()))


class AsyncRolloutScheduler(RolloutScheduler, AsyncScheduler):  # type: ignore[misc]
    pass


def scheduler(vllm_config: Any, **options: Any) -> RolloutScheduler:
    """For vLLM's `scheduler_cls`, which is named before it has chosen how to schedule."""
    overlaps = vllm_config.scheduler_config.async_scheduling
    return (AsyncRolloutScheduler if overlaps else RolloutScheduler)(vllm_config, **options)
