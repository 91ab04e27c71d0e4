import asyncio

import pytest

from actors.labeler import Labeler
from confsft.errors import UserError
from confsft.run import Run
from confsft.schedule import Shelf
from tests.samples import VOCABULARY, probed, teacher

FIRST = Shelf(1, "training")


def labeler(folder, *overrides):
    return Labeler(Run(str(folder)), "base", teacher(*overrides))


def labels(batch):
    return [VOCABULARY.decode(t.tokens[-t.labelled :]) for tree in batch.trees for t in tree.tails]


async def test_a_step_waits_for_all_its_traces_and_keeps_their_seeded_order(tmp_path):
    subject = labeler(tmp_path, "trainer.traces_per_step=3")
    step = asyncio.ensure_future(subject.batch(1, 4, 0))
    await subject.add(FIRST, probed(2, probes=[(0.31, None)]))
    await subject.add(FIRST, probed(1, probes=[]))
    await asyncio.sleep(0.05)
    assert not step.done()
    await subject.add(FIRST, probed(0, probes=[(0.9, None)]))
    assert labels(await step) == ["90%", "32%"]
    assert (await step).progress == 3 / 4


async def test_the_first_trace_stored_wins_and_survives_a_restart(tmp_path):
    await labeler(tmp_path).add(FIRST, probed(0, probes=[(0.2, None)]))
    restarted = labeler(tmp_path)
    await restarted.add(FIRST, probed(0, probes=[(0.8, None)]))
    assert labels(await restarted.batch(1, 1, 0)) == ["20%"]


async def test_a_trace_made_by_other_weights_is_refused(tmp_path):
    with pytest.raises(UserError, match="made by the weights stale"):
        await labeler(tmp_path).add(FIRST, probed(weights="stale"))
    assert not Run(str(tmp_path)).traces(FIRST).indices()

    Run(str(tmp_path)).traces(FIRST).write(probed(weights="copied in"))
    with pytest.raises(UserError, match="made by the weights copied in"):
        await labeler(tmp_path).batch(1, 1, 0)


async def test_shuffled_labels_wait_for_the_round_and_are_the_same_after_a_restart(tmp_path):
    subject = labeler(tmp_path, "objective=shuffled")
    first = asyncio.ensure_future(subject.batch(1, 6, 0))
    for index in range(6):
        await asyncio.sleep(0.01)
        assert not first.done()
        await subject.add(FIRST, probed(index, probes=[(0.1 * index + 0.09, None)]))
    restarted = labeler(tmp_path, "objective=shuffled")
    batches = [await first, *[await restarted.batch(1, 6, step) for step in range(1, 6)]]
    found = [label for batch in batches for label in labels(batch)]
    assert sorted(found) == ["10%", "20%", "30%", "40%", "50%", "60%"] != found
    assert batches[-1].progress == 1
