"""Continuing a trunk's branches on anything that streams tokens: an engine, or a server."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from confsft.records import Branch, Continuation, Tokens

Decode = Callable[[list[int], Branch], AsyncGenerator[Continuation, None]]
"""Takes a whole prompt, and yields its new tokens in pieces. Closing it stops the work."""

IsComplete = Callable[[Branch, Sequence[int]], bool]


async def answer(
    decode: Decode, trunk: Tokens, branches: Sequence[Branch], is_complete: IsComplete
) -> list[Continuation]:
    """Continue each branch, with raw log-probabilities, until it is complete."""
    tokens = trunk.tolist()
    running = {}
    async with asyncio.TaskGroup() as group:
        # Shortest first: on a cold cache, each branch prefills only what the last one did not.
        for branch in sorted(branches, key=lambda branch: branch.start):
            pieces = decode([*tokens[: branch.start], *branch.tokens], branch)
            running[branch] = group.create_task(_until_complete(pieces, branch, is_complete))
    return [running[branch].result() for branch in branches]


async def _until_complete(
    pieces: AsyncGenerator[Continuation, None], branch: Branch, is_complete: IsComplete
) -> Continuation:
    tokens: list[int] = []
    logprobs: list[float] = []
    async with aclosing(pieces):
        async for piece in pieces:
            logprobs += piece.logprobs
            # Token by token, since how many come in a piece depends on timing.
            for number, token in enumerate(piece.tokens, 1):
                tokens.append(token)
                if is_complete(branch, tokens):
                    ended = piece.ended and number == len(piece.tokens)
                    kept = tuple(logprobs[: len(tokens)])
                    return replace(piece, tokens=tuple(tokens), logprobs=kept, ended=ended)
    return replace(piece, tokens=tuple(tokens), logprobs=tuple(logprobs))
