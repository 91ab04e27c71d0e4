import pytest
import torch

from tests.trainers.examples import random_tree
from trainers.objective import label_logits
from trainers.pretrained import load_model
from trainers.tree_attention import TREE_ATTENTION
from trainers.tree_batch import TreeBatch

pytestmark = pytest.mark.usefixtures("one_thread")

CPU = torch.device("cpu")


def test_logits_are_computed_only_at_labels(tiny):
    model = load_model(tiny("gemma4"), torch.float32, frozen=True)
    model.set_attn_implementation(TREE_ATTENTION)
    rows = []
    model.lm_head.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].shape[1]))
    tree = random_tree(0)
    label_logits(model, TreeBatch(tree, CPU))
    assert rows == [sum(tail.labelled for tail in tree.tails)]


def test_several_tails_never_reach_ordinary_attention(tiny):
    model = load_model(tiny("llama"), torch.float32, frozen=True)
    with pytest.raises(NotImplementedError):
        label_logits(model, TreeBatch(random_tree(0), CPU))
