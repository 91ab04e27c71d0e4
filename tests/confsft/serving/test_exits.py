"""Live exits on a scripted model whose timing is random."""

import asyncio
import math
import random
from contextlib import suppress

import numpy as np
import pytest

from benchmarks.scripted import byte_vocabulary
from confsft.confidence import BOX_CUE
from confsft.families import FAMILIES
from confsft.observer import Observer
from confsft.records import ROLLOUT, Continuation
from confsft.serving.exits import ABSTENTION, EarlyExit
from confsft.stopping.rule import Rule
from confsft.stopping.signals import Signal
from confsft.stopping.thresholds import Lower
from confsft.trajectories import Provenance

VOCABULARY = byte_vocabulary()
PROMPT = np.array(VOCABULARY.encode("Q:"), np.int32)
STEPS = [
    "<think>\nOne é. ",
    "Wait, two. Waiting. ",
    "Wait, three.\n\n",
    "Wait. Four.\n</think>\n\n",
]
TEXT = "".join(STEPS) + "Wait, it is \\boxed{4}."
REPLY = "It is \\boxed{9}."


class Model:
    """Its trial answer is the number of steps so far, with that step's confidence."""

    def __init__(self, confidences, seed=0):
        self.confidences, self.random = confidences, random.Random(seed)
        self.running = self.probes = 0

    async def decode(self, prompt, branch):
        if branch.kind == "trial":
            self.probes += 1
            step = VOCABULARY.decode(prompt).count("Wait,") + 1
            text, logprob = f"{step}}} and on", math.log(self.confidences[step - 1])
        else:
            text, logprob = (TEXT if branch.kind == ROLLOUT else REPLY) + "$", 0
        tokens = VOCABULARY.encode(text)  # The last stands for an EOS.
        self.running += 1
        try:
            for _ in range(self.random.choice([0, 3, 200]) * (branch.kind == "trial")):
                await asyncio.sleep(0)
            while tokens:
                await asyncio.sleep(0)
                size = self.random.randint(1, 4)
                piece, tokens = tuple(tokens[:size]), tokens[size:]
                yield Continuation(piece, (logprob,) * len(piece), not tokens, 0)
        finally:
            self.running -= 1


def under(rule, **changes):
    terms = Provenance(
        **dict.fromkeys(("model", "weights", "instruction"), ""),
        precision="float32",
        marker="wait",
        cue=BOX_CUE,
        grader="math",
        **{"sampler": FAMILIES["qwen3"].sampler, "budget": 200, "max_points": 32} | changes,
    )
    return EarlyExit(rule, terms, Observer.of(terms, (), VOCABULARY, FAMILIES["qwen3"], 1000))


async def complete(early_exit, model):
    shown, reply = [], []
    outcome = await early_exit.complete(model.decode, PROMPT, 0, shown.append, reply.append)
    assert model.running == 0
    assert "".join(reply) == outcome.reply
    return outcome, "".join(shown)


@pytest.mark.parametrize("seed", range(40))
async def test_the_first_confident_point_is_the_exit_whatever_the_timing(seed):
    confidences = random.Random(seed).choices([0.5, 0.99], k=3)
    outcome, shown = await complete(under(Rule.deer()), Model(confidences, seed))
    if 0.99 not in confidences:
        assert (outcome.ending, shown, outcome.probe_tokens) == ("finished", TEXT, 6)
        assert outcome.thinking_tokens + outcome.answer_tokens == len(TEXT.encode()) + 1
        return
    steps = confidences.index(0.99) + 1
    assert shown == outcome.text == "".join(STEPS[:steps])
    assert (outcome.ending, outcome.point, outcome.answer) == ("answered", steps - 1, str(steps))
    assert outcome.reply.endswith(f"\\boxed{{{steps}}}")
    assert outcome.tokens == len(shown.encode()) + 2 * steps
    assert outcome.discarded_tokens >= len("Wait,")


async def test_probing_stops_at_the_limit_and_a_rule_with_no_signal_never_starts():
    for early_exit, probes in ((under(Rule.deer(), max_points=2), 2), (under(Rule()), 0)):
        model = Model([0.5, 0.5, 0.99])
        outcome, shown = await complete(early_exit, model)
        assert (outcome.ending, shown, model.probes) == ("finished", TEXT, probes)


async def test_a_lower_exit_abstains():
    rule = Rule(signal=Signal.single("confidence"), lower=Lower(high=0.9, steepness=1, shift=0))
    outcome, shown = await complete(under(rule), Model([0.8, 0.1, 0.8]))
    assert (outcome.ending, outcome.answer, outcome.reply) == ("abstained", None, ABSTENTION)
    assert shown == "".join(STEPS[:2])


async def test_a_free_form_exit_returns_the_models_reply():
    rule = Rule.deer().model_copy(update={"free_form": True})
    outcome, _ = await complete(under(rule, free_form=True, reply_tokens=50), Model([0.99] * 3))
    assert (outcome.reply, outcome.answer, outcome.answer_tokens) == (REPLY, None, len(REPLY) + 1)


@pytest.mark.parametrize(("confidence", "changed"), [(0.99, True), (0.5, False)])
async def test_an_audit_runs_to_the_end_and_says_if_the_exit_differs(confidence, changed):
    shown = []
    outcome = await under(Rule.deer()).audit(
        Model([confidence] * 3).decode, PROMPT, 0, shown.append
    )
    assert (outcome.ending, "".join(shown), outcome.changed) == ("finished", TEXT, changed)


@pytest.mark.parametrize("turns", range(1, 60, 4))
async def test_cancelling_frees_the_request_and_its_probes(turns):
    model = Model([0.5] * 3, turns)
    request = asyncio.create_task(under(Rule.deer()).complete(model.decode, PROMPT, 0))
    for _ in range(turns):
        await asyncio.sleep(0)
    request.cancel()
    with suppress(asyncio.CancelledError):
        await request
    assert model.running == 0
