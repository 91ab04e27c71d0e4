"""Random trees, and the plain way to train on their examples, which uses nothing of `trainers`."""

import numpy as np
import torch

from confsft.records import Tail, Tree

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def random_tree(seed, length=100, tails=5):
    """Tails in no order and of uneven size, over ids that are no tiny model's special tokens."""
    random = np.random.default_rng(seed)

    def tail():
        tokens = random.integers(256, size=random.integers(4, 12)).tolist()
        return Tail(int(random.integers(length + 1)), tuple(tokens), int(random.integers(1, 4)))

    trunk = random.integers(256, size=length, dtype=np.int32)
    return Tree(trunk, tuple(tail() for _ in range(tails)))


def random_completion(seed, length, advantage):
    """A prompt of ten tokens, and a completion that carries loss throughout."""
    ids = np.random.default_rng(seed).integers(256, size=10 + length, dtype=np.int32)
    return Tree(ids[:10], (Tail(9, tuple(ids[9:].tolist()), length),), advantage)


def plain_logprobs(model, completion, temperature=1):
    ids = torch.tensor([*completion.trunk[:9].tolist(), *completion.tails[0].tokens])
    ids = ids.to(model.device)
    logits = model(ids[None]).logits[0, 9:-1] / temperature
    return logits.log_softmax(-1).gather(1, ids[10:, None])[:, 0]


def plain_policy_loss(now, sampled, base, advantage, kl):
    ratio = torch.exp(now - sampled)
    bounded = ratio.clamp(max=1.2) if advantage > 0 else ratio.clamp(min=0.8)
    return (-advantage * bounded + kl * (torch.expm1(base - now) - (base - now))).mean()


def plain_loss(model, trees):
    """The mean over examples of the summed loss on each one's label, an example at a time."""
    losses = []
    for tree in trees:
        for tail in tree.tails:
            ids = torch.tensor([*tree.trunk[: tail.start].tolist(), *tail.tokens])
            ids = ids.to(model.device)
            log_probs = model(input_ids=ids[None]).logits[0, :-1].log_softmax(-1)
            losses.append(-log_probs.gather(1, ids[1:, None])[-tail.labelled :].sum())
    return torch.stack(losses).mean()


def gradients(model):
    """Take them off the model."""
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    model.zero_grad()
    return found


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()
