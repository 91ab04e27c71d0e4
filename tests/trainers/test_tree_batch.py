import numpy as np
import pytest
import torch

from confsft.records import Tail, Tree
from tests.trainers.examples import random_tree
from trainers.shares import balanced_shares
from trainers.tree_batch import TreeBatch, laid_out_length, separate

CPU = torch.device("cpu")


def test_tails_follow_the_trunk_with_the_positions_of_their_examples():
    tails = (Tail(3, (7, 8, 9), 2), Tail(1, (4, 5, 6), 1))
    tree = Tree(np.array([10, 11, 12, 13, 14], dtype=np.int32), tails)
    batch = TreeBatch(tree, CPU)
    assert batch.tokens.tolist() == [10, 11, 12, 7, 8, 4, 5]
    assert batch.positions.tolist() == [0, 1, 2, 3, 4, 1, 2]
    assert batch.label_rows.tolist() == [3, 4, 6]
    assert batch.labels.tolist() == [8, 9, 6]
    assert laid_out_length(tree) == 7


def test_an_example_alone_is_a_plain_sequence():
    for example in separate(random_tree(0)):
        batch = TreeBatch(example, CPU)
        assert batch.positions.tolist() == list(range(len(batch.tokens)))
        assert batch.trunk_length == len(batch.tokens)


@pytest.mark.parametrize(
    ("tails", "cause"),
    [
        ((), "at least one tail"),
        ((Tail(5, (1, 2), 1),), "outside its trunk"),
        ((Tail(-1, (1, 2), 1),), "outside its trunk"),
        ((Tail(0, (1, 2), 2),), "a token before it"),
        ((Tail(0, (1, 2), 0),), "needs a label"),
    ],
)
def test_malformed_trees_are_refused(tails, cause):
    with pytest.raises(ValueError, match=cause):
        TreeBatch(Tree(np.arange(4, dtype=np.int32), tails), CPU)


@pytest.mark.parametrize("ranks", [1, 2, 3, 12])
def test_shares_hold_each_tree_once_and_differ_by_one_tree_at_most(ranks):
    trees = [random_tree(seed, length=50 * seed + 10) for seed in range(9)]
    shares = balanced_shares(trees, ranks)
    assert sorted(id(tree) for share in shares for tree in share) == sorted(map(id, trees))
    loads = [sum(map(laid_out_length, share)) for share in shares]
    heaviest = shares[loads.index(max(loads))]
    assert max(loads) - min(loads) <= min(map(laid_out_length, heaviest))
