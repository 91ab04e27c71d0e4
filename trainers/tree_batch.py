"""A tree laid out as one row of tokens, with what each token may attend to."""

import torch
from torch import Tensor

from confsft.records import Tree


class TreeBatch:
    """The trunk, then each tail with positions that continue from its start.

    The trunk is cut at the last start, and the tail there continues it. So a tree with one tail
    is a plain sequence. A tail's final token is only predicted, and is not laid out.
    """

    def __init__(self, tree: Tree, device: torch.device) -> None:
        _validate(tree)
        *branches, last = sorted(range(len(tree.tails)), key=lambda i: tree.tails[i].start)
        tokens: list[int] = tree.trunk[: tree.tails[last].start].tolist()
        positions = list(range(len(tokens)))
        own_from = [0] * len(tokens)
        trunk_seen = [0] * len(tokens)
        ends = {}
        for index in (last, *branches):
            tail = tree.tails[index]
            length = len(tail.tokens) - 1
            own_from += [0 if index == last else len(tokens)] * length
            trunk_seen += [tail.start] * length
            positions += range(tail.start, tail.start + length)
            tokens += tail.tokens[:-1]
            ends[index] = len(tokens)

        rows: list[int] = []
        labels: list[int] = []
        for index, tail in enumerate(tree.tails):
            rows += range(ends[index] - tail.labelled, ends[index])
            labels += tail.tokens[-tail.labelled :]

        self.trunk_length = ends[last]
        self.longest_example = max(positions) + 1
        self.tokens = torch.tensor(tokens, device=device)
        self.positions = torch.tensor(positions, device=device)
        self.label_rows = torch.tensor(rows, device=device)  # In the order of the tree's tails.
        self.labels = torch.tensor(labels, device=device)
        self._own_from = torch.tensor(own_from, device=device)
        self._trunk_seen = torch.tensor(trunk_seen, device=device)

    def keys_near(self, span: slice, window: int | None = None) -> Tensor:
        """Rows that include all that the tokens in `span` see, found without comparing pairs."""
        keys = torch.arange(span.stop, device=self.tokens.device)
        near = (keys >= self._own_from[span].min()) | (keys < self._trunk_seen[span].max())
        if window:
            near &= self.positions[: span.stop] > self.positions[span].min() - window
        return keys[near]

    def visible(self, span: slice, keys: Tensor, window: int | None = None) -> Tensor:
        """Which of the rows `keys` each token in `span` sees, as [tokens, keys]."""
        queries = torch.arange(span.start, span.stop, device=keys.device)[:, None]
        own = (keys >= self._own_from[span, None]) & (keys <= queries)
        visible = own | (keys < self._trunk_seen[span, None])
        if window:
            visible &= self.positions[keys] > self.positions[span, None] - window
        return visible


def laid_out_length(tree: Tree) -> int:
    """The number of tokens that the model runs for `tree`."""
    return max(tail.start for tail in tree.tails) + sum(len(tail.tokens) - 1 for tail in tree.tails)


def separate(tree: Tree) -> list[Tree]:
    """Each of the tree's examples as a plain sequence."""
    return [Tree(tree.trunk, (tail,), tree.advantage) for tail in tree.tails]


def _validate(tree: Tree) -> None:
    if not tree.tails:
        raise ValueError("A tree needs at least one tail.")
    for tail in tree.tails:
        if not 0 <= tail.start <= len(tree.trunk):
            raise ValueError(f"{tail} starts outside its trunk of {len(tree.trunk)} tokens.")
        if not 0 < tail.labelled < len(tail.tokens):
            raise ValueError(f"{tail} needs a label, and a token before it.")
