"""The baselines' losses against a plain forward pass with all its logits."""

import pytest
import torch

from confsft.errors import UserError
from tests.trainers.examples import (
    DEVICE,
    distance,
    plain_logprobs,
    plain_policy_loss,
    random_completion,
)
from trainers.losses import Anchor, Imitation, PolicyGradient
from trainers.objective import token_logprobs
from trainers.pretrained import load_model
from trainers.tree_attention import TREE_ATTENTION
from trainers.tree_batch import TreeBatch

pytestmark = pytest.mark.usefixtures("one_thread")
TREE = random_completion(0, 70, 0)
BATCH = TreeBatch(TREE, DEVICE)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("trainers.objective.CHUNK_LOGITS", 4000)


def assert_same(model, ours, theirs):
    found = []
    for attention, loss in (("eager", theirs), (TREE_ATTENTION, ours)):
        model.set_attn_implementation(attention)
        model.zero_grad()
        (value := loss()).backward()
        grads = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        found.append((value.item(), torch.cat(grads)))
    assert found[1][0] == pytest.approx(found[0][0], rel=1e-5)
    assert distance(found[1][1], found[0][1]) < 1e-4


@pytest.mark.parametrize("name", ["qwen3", "gemma4", "gpt-oss"])
def test_imitation_is_cross_entropy_on_the_completion(tiny, name):
    model, loss = load_model(tiny(name), torch.float32, frozen=False).to(DEVICE), Imitation()
    assert_same(
        model,
        lambda: loss(model, BATCH, 0, None) / loss.size(TREE),
        lambda: -plain_logprobs(model, TREE).mean(),
    )


@pytest.mark.parametrize("advantage", [0.7, -0.4])
def test_the_policy_gradient_is_clipped_and_held_to_the_base(tiny, advantage):
    model = load_model(tiny("qwen3"), torch.float32, frozen=False).to(DEVICE)
    noise = 0.3 * torch.randn(2, 70, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    sampled, base = plain_logprobs(model, TREE, 0.6).detach() + noise
    assert 10 < (noise[0].abs() > 0.23).sum() < 60

    def reference():
        return plain_policy_loss(plain_logprobs(model, TREE, 0.6), sampled, base, advantage, 0.04)

    loss = PolicyGradient(clip=0.2, kl=0.04, temperature=0.6)
    assert_same(model, lambda: loss(model, BATCH, advantage, Anchor(sampled, base)), reference)


def test_no_more_than_a_chunk_of_logits_exists_at_once(tiny):
    model, sizes = load_model(tiny("qwen3"), torch.float32, frozen=False).to(DEVICE), []
    model.lm_head.register_forward_hook(lambda _, __, out: sizes.append(out.numel()))
    token_logprobs(model, BATCH).sum().backward()
    assert max(sizes) < 5000 < sum(sizes) / 4


def test_a_model_that_scales_its_logits_is_refused(tiny):
    model = load_model(tiny("qwen3"), torch.float32, frozen=False).to(DEVICE)
    model.register_forward_hook(lambda _, __, out: setattr(out, "logits", out.logits / 2))
    with pytest.raises(UserError, match="changes its logits"):
        token_logprobs(model, BATCH)
