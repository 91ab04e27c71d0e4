import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actors.placement import Node, place
from confsft.errors import UserError
from confsft.worker_settings import PlacementSettings, WorkerSettings


def placed(nodes, ranks=1, share=None, **workers):
    return place(nodes, WorkerSettings(**workers), PlacementSettings(share_gpus=share), ranks)


def test_engines_take_the_gpus_that_the_trainer_leaves():
    placement = placed([Node(64, 8)], ranks=2, tensor_parallel=2)
    assert (placement.shared, placement.rollout, placement.engine.gpus) == (False, range(1, 4), 2)


@pytest.mark.parametrize(("gpus", "width", "engines"), [(1, 1, 1), (2, 1, 2), (2, 2, 1)])
def test_too_few_gpus_are_shared(gpus, width, engines):
    placement = placed([Node(8, gpus)], ranks=gpus, tensor_parallel=width)
    assert placement.shared
    assert (list(placement.rollout), placement.engine.gpus, placement.rank.gpus) == (
        [engines],
        0,
        1,
    )


def test_idle_engines_are_released_only_where_their_nodes_can_go():
    assert placed([Node(64, 8)]).kept == 7
    assert placed([Node(8, 1, up=False)] * 8).kept == 1


def test_cores_are_taken_in_turn_only_on_request():
    assert not placed([Node(2, 0)]).turns
    asked = placed([Node(2, 0)], share=True)
    assert (asked.turns, asked.shared) == (True, False)


def test_a_cpu_pool_grows_only_when_asked_to():
    assert list(placed([Node(16, 0)]).rollout) == [1]
    assert list(placed([Node(4, 0)], rollout={"min": 1, "max": 9}).rollout) == [1, 2, 3]


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ([Node(2, 0)], {"rollout": 2}, "2 engine.*has 2 CPU and 0 GPU"),
        ([Node(8, 2)], {"ranks": 3}, "3 rank.*has 8 CPU and 2 GPU"),
        ([Node(8, 1)] * 4, {"tensor_parallel": 2}, "2 GPU.*4 node"),
        ([Node(8, 1)], {"share": False}, "1 GPU, on 1 node"),
    ],
)
def test_an_impossible_plan_says_what_is_needed_and_what_exists(nodes, options, message):
    with pytest.raises(UserError, match=message):
        placed(nodes, **options)


@settings(derandomize=True, max_examples=200)
@given(
    st.lists(st.builds(Node, st.integers(0, 8), st.integers(0, 4)), min_size=1, max_size=4),
    st.integers(0, 4),
    st.integers(1, 3),
    st.integers(1, 2),
    st.booleans(),
)
def test_a_plan_at_its_largest_never_takes_more_than_the_cluster_has(
    nodes, ranks, least, width, own
):
    try:
        placement = placed(
            nodes,
            ranks,
            rollout={"min": least, "max": 50},
            tensor_parallel=width,
            probe_engines=own,
        )
    except UserError:
        return
    engines = placement.rollout[-1] + own * placement.probe[-1]
    assert placement.rollout[0] >= least
    for kind in ("cpus", "gpus"):
        taken = engines * getattr(placement.engine, kind) + ranks * getattr(placement.rank, kind)
        assert taken <= sum(getattr(node, kind) for node in nodes)
    assert not placement.shared or engines * width <= ranks
