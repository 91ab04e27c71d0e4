"""The ranks' placement group, which outlives a killed `fit()` until its job ends.

Unless it is freed, the next trainer waits for it.
"""

from ray import PlacementGroupID
from ray.experimental import internal_kv
from ray.util.placement_group import (
    PlacementGroup,
    get_current_placement_group,
    remove_placement_group,
)


def record(output: str) -> None:
    """Call from a rank."""
    if group := get_current_placement_group():
        internal_kv._internal_kv_put(_key(output), group.id.binary())


def release(output: str) -> None:
    if recorded := internal_kv._internal_kv_get(_key(output)):
        remove_placement_group(PlacementGroup(PlacementGroupID(recorded)))
        internal_kv._internal_kv_del(_key(output))


def _key(output: str) -> str:
    return f"confsft ranks {output}"
