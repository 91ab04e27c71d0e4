"""Probe, calibrate and serve the tiny reasoner, and ask it through the official client."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest

from actors.workers import start_engine
from confsft import cpu_build
from confsft.arithmetic import sums
from confsft.errors import UserError
from confsft.prompts import INSTRUCTION
from confsft.sampling_settings import ServeSettings
from confsft.stopping.points import sigmoid
from confsft.stopping.rule import Rule, read_rule, write_json
from confsft.stopping.signals import HiddenProbe, Signal, signal_names
from confsft.stopping.table import Table
from confsft.stopping.thresholds import Lower
from confsft.trajectories import read_trajectories, writing_trajectories
from jobs import terms
from jobs.replay import replay
from jobs.sampling import Subject
from jobs.serve import serve
from tests import runs
from tests.servers import asked, metrics, serving, stock_vllm

PROBLEMS, RISK, KEY = 120, 0.1, "a-key-for-the-test"
QUESTION = [{"role": "user", "content": f"What is 3 + 9 + 4?\n\n{INSTRUCTION}"}]
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


def confsft(*arguments):
    with runs.Session() as session:
        return session.run(runs.BIN / "confsft", *arguments).stdout


@pytest.fixture(scope="module")
def recorded(reasoner, tmp_path_factory):
    out = tmp_path_factory.mktemp("serve") / "trajectories.jsonl.gz"
    problems = f"{{path: 'sums:validation', limit: {PROBLEMS}}}"
    settings = ("max_tokens=192", "signals=[eat, stated, hidden]")
    confsft("probe", reasoner, "--problems", problems, "--out", out, *settings)
    return read_trajectories(out)


@pytest.fixture(scope="module")
def rule_file(recorded, tmp_path_factory):
    out = tmp_path_factory.mktemp("rule") / "rule.json"
    confsft("calibrate", recorded.source, "--risk", RISK, "--out", out)
    return out


def assert_exits_as_replayed(server, rule, trajectories):
    def both(trajectory):
        usage = {"include_usage": True}
        chunks = list(server.ask(**asked(trajectory), stream=True, stream_options=usage))
        return server.ask(**asked(trajectory)), chunks

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(both, trajectories))
    for trajectory, (whole, chunks) in zip(trajectories, answers, strict=True):
        exit_, report = rule.decide(trajectory.probes, trajectory.budget), whole.early_exit
        message = whole.choices[0].message
        if exit_:
            probe = trajectory.probes[exit_.index]
            assert (report["point"], report["tokens"]["thinking"]) == (exit_.index, probe.position)
            assert "<think>" + message.reasoning == trajectory.text[: probe.offset]
            assert report["outcome"] == {"upper": "answered", "lower": "abstained"}[exit_.kind]
            assert message.content.endswith(f"{{{probe.answer}}}") == (exit_.kind == "upper")
        else:
            text = f"<think>{message.reasoning}\n</think>\n\n{message.content}<|im_end|>"
            assert (report["outcome"], text) == ("finished", trajectory.text)
        deltas = [chunk.choices[0].delta.model_dump() for chunk in chunks[:-1]]
        for field in ("reasoning", "content"):
            assert "".join(delta.get(field) or "" for delta in deltas) == getattr(message, field)
        assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
        assert chunks[-2].early_exit["outcome"] == report["outcome"]
    assert any(whole.early_exit["point"] is not None for whole, _ in answers)


def assert_departures_run_to_the_end(server):
    for request, cause in [
        ({"temperature": 0, "n": 1}, "temperature is 0"),
        ({"tools": [TOOL], "tool_choice": "none"}, "tools"),
        ({"messages": [{"role": "user", "content": "What is 3 + 9 + 4?"}]}, "instruction"),
    ]:
        whole = server.ask(**{"messages": QUESTION, "seed": 1} | request)
        assert (whole.early_exit["outcome"], whole.model) == ("off", "tiny")
        assert cause in whole.early_exit["reasons"][0]
        assert "let me check" in whole.choices[0].message.reasoning
        assert "\\boxed{" in whole.choices[0].message.content
    *_, last = server.ask(messages=QUESTION, max_tokens=5, stream=True)
    assert (last.choices[0].finish_reason, last.early_exit["outcome"]) == ("length", "off")


def assert_errors_are_the_clients_own(server):
    for request, kind, cause in [
        ({"model": "other"}, openai.NotFoundError, "no model 'other'"),
        ({"temperature": -1}, openai.BadRequestError, "temperature"),
        ({"seed": "one"}, openai.BadRequestError, "seed"),
        ({"messages": []}, openai.BadRequestError, "messages"),
        ({"messages": QUESTION * 300}, openai.BadRequestError, "context holds 2,048"),
        ({"messages": QUESTION * 300, "top_p": 0.5}, openai.BadRequestError, "2048"),
    ]:
        for stream in (False, True):
            with pytest.raises(kind, match=cause):
                server.ask(**{"messages": QUESTION} | request, stream=stream)


class TestOwnEngine:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, reasoner, rule_file):
        limits = ("workers.concurrency=16", "queue=16", "body_bytes=100000")
        with serving(reasoner, "--rule", rule_file, *limits, key=KEY) as server:
            yield server

    def test_exits_equal_replay_streamed_or_not(self, server, recorded, rule_file):
        assert_exits_as_replayed(server, read_rule(rule_file), recorded.trajectories[:24])

    def test_live_risk_on_fresh_problems_is_within_the_target(self, server, recorded):
        def answer(problem, seed, **more):
            messages = [{"role": "user", "content": f"{problem.question}\n\n{INSTRUCTION}"}]
            whole = server.ask(messages=messages, seed=seed, **more)
            boxes = re.findall(r"boxed\{(\d+)\}", whole.choices[0].message.content or "")
            return boxes[-1:] == [problem.gold], whole.usage.completion_tokens

        seen = {each.question for each in recorded.trajectories}
        fresh = [each for each in sums(900, 1, "validation") if each.question not in seen][-100:]
        with ThreadPoolExecutor(16) as pool:
            early = np.array(list(pool.map(answer, fresh, range(100))))
            # One token more in the budget turns the rule off, and leaves the sample as it was.
            full = np.array(
                list(pool.map(lambda *a: answer(*a, max_tokens=193), fresh, range(100)))
            )
        assert np.mean(full[:, 0] > early[:, 0]) <= RISK
        assert full[:, 0].mean() > 0.5
        assert early[:, 1].sum() < 0.9 * full[:, 1].sum()

    def test_a_departing_request_runs_to_the_end_and_says_why(self, server):
        assert_departures_run_to_the_end(server)

    def test_errors_are_the_clients_own(self, server):
        assert_errors_are_the_clients_own(server)
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="wrong").models.list()
        for body, status in [
            *((b"{", 400), (b"[]", 400), (b'{"user": "\\ud800"}', 400)),
            (b" " * 100_001, 413),
            (iter([b" " * 60_000] * 2), 413),
        ]:
            reply = httpx.post(
                f"{server.url}/v1/chat/completions", content=body, headers=server.headers
            )
            assert reply.status_code == reply.json()["error"]["code"] == status

    def test_a_full_queue_is_refused(self, server):
        async def crowd():
            async with openai.AsyncOpenAI(**server.options) as client:
                create = client.chat.completions.create
                request = {"max_tokens": 100, "extra_body": {"ignore_eos": True}}
                asks = [create(model="tiny", messages=QUESTION, **request) for _ in range(64)]
                return await asyncio.gather(*asks, return_exceptions=True)

        kinds = {type(each) for each in asyncio.run(crowd())}
        assert kinds == {openai.types.chat.ChatCompletion, openai.RateLimitError}

    def test_models_health_and_metrics(self, server):
        assert [model.id for model in server.client.models.list()] == ["tiny"]
        assert httpx.get(f"{server.url}/health").json() == {"replicas": 1, "drift": False}
        assert httpx.get(f"{server.url}/metrics").status_code == 401
        before = server.metrics()
        tokens = server.ask(messages=QUESTION).early_exit["tokens"]
        after = server.metrics()
        for kind, count in tokens.items():
            name = f'confsft_tokens_total{{kind="{kind}"}}'
            assert after[name] - before.get(name, 0) == count
        assert after["confsft_running_requests"] == 0
        assert 0 < after["confsft_changed_answer_limit"] < 1


def rules_for(name, table):
    """An upper and a lower threshold that some traces reach, far from every recorded value."""
    probe = HiddenProbe(weights=tuple(np.linspace(-0.1, 0.1, 128)), bias=0)
    if name == "blend":
        signal = Signal.blend(table.points)
    elif name == "learned":
        signal = Signal(name=name, weights=dict.fromkeys(table.points.features, 0.05))
    else:
        signal = Signal.single(name, probe if name.endswith("hidden") else None)
    scores = signal.scores(table.points)
    levels = np.unique(scores)
    # A signal that never varies gets a threshold on either side.
    middles = [levels[0] - 1, levels[0] + 1]
    if len(levels := levels[len(levels) // 3 :]) > 1:
        middles = [levels[np.diff(levels).argmax() :][:2].mean()] * 2
    upper, high = sigmoid(middles).tolist()
    lower = Lower(high=high, steepness=100, shift=-1)
    return Rule(signal=signal, upper=upper), Rule(signal=signal, lower=lower)


async def test_live_exits_equal_replay_for_every_signal_and_both_thresholds(
    reasoner, recorded, tmp_path, monkeypatch
):
    for variable, value in cpu_build.environment(1).items():
        monkeypatch.setenv(variable, value)
    trajectories, own = recorded.trajectories[:8], recorded.provenance
    with writing_trajectories(tmp_path / "few.jsonl", own) as append:
        for trajectory in trajectories:
            append(trajectory)
    table = Table.of(read_trajectories(tmp_path / "few.jsonl"))
    subject = Subject.of(str(reasoner), ServeSettings())
    requests = [asked(each) for each in trajectories]
    prompts = [(subject.card.prompter.prompt(r["messages"]), r["seed"]) for r in requests]
    engine = await start_engine(subject.engine_spec(512, ["eat"]))
    try:
        for name in signal_names(table.points):
            for rule in rules_for(name, table):
                live = terms.early_exit(rule, own, subject, 512)
                outcomes = await asyncio.gather(
                    *(live.complete(engine.decode, *p) for p in prompts)
                )
                exits = [rule.decide(each.probes, each.budget) for each in trajectories]
                assert [o.point for o in outcomes] == [e and e.index for e in exits], name
                replayed = replay(rule, tmp_path / "few.jsonl")
                endings = [outcome.ending for outcome in outcomes]
                shares = endings.count("answered") / 8, endings.count("abstained") / 8
                assert shares == (replayed.answered_early, replayed.gave_up) != (0, 0), name
                written = np.mean([o.thinking_tokens + o.answer_tokens for o in outcomes])
                assert written == replayed.mean_tokens - replayed.mean_probe_tokens, name
        await engine.ping()
        assert not engine.llm.output_processor.has_unfinished_requests()
    finally:
        engine.close()


@pytest.mark.slow
def test_eval_with_a_rule_measures_what_replay_does(reasoner, tmp_path):
    common = ("--problems", "{path: 'sums:validation', limit: 24}", "samples=2", "max_tokens=192")
    confsft("probe", reasoner, *common, "--out", tmp_path / "t.jsonl")
    replayed = replay("deer:0.9", tmp_path / "t.jsonl")
    shown = confsft(
        "eval", reasoner, *common, "--rule", "deer:0.9", "--out", tmp_path / "e", "--json"
    )
    scores = json.loads(shown)["benchmarks"][0]["scores"]
    assert scores["pass_at"]["1"] == pytest.approx(replayed.accuracy)
    for name in ("mean_tokens", "mean_probe_tokens", "answered_early"):
        assert scores[name] == pytest.approx(getattr(replayed, name)) != 0


@pytest.mark.slow
def test_in_front_of_a_stock_vllm_server(reasoner, recorded, tmp_path):
    signal = Signal(name="mixed", weights={"confidence": 0.5, "eat": 0.2, "stated": 0.1})
    rule = Rule(signal=signal, upper=0.95, provenance=recorded.provenance)
    write_json(tmp_path / "rule.json", rule)
    options = ("--reasoning-parser=qwen3", "--max-logprobs=-1")
    with stock_vllm(reasoner, tmp_path / "vllm.log", *options) as (url, kill):
        with pytest.raises(UserError, match="upstream_model=NAME"):
            serve(
                str(reasoner), upstream=url, settings=ServeSettings(upstream_model="x")
            ).__enter__()
        with serving(reasoner, "--rule", tmp_path / "rule.json", "--upstream", url) as server:
            assert_exits_as_replayed(server, rule, recorded.trajectories[:16])
            assert_departures_run_to_the_end(server)
            assert_errors_are_the_clients_own(server)

            def generated():
                return sum(v for k, v in metrics(url).items() if "generation_tokens_total" in k)

            before, endless = generated(), {"max_tokens": 2000, "extra_body": {"ignore_eos": True}}
            with server.ask(messages=QUESTION, stream=True, **endless) as chunks:
                next(iter(chunks))
            with pytest.raises(openai.APITimeoutError):
                server.ask(messages=QUESTION, timeout=0.3, **endless)
            running = 'vllm:num_requests_running{engine="0",model_name="%s"}' % reasoner  # noqa: UP031
            runs.wait_until(lambda: not metrics(url)[running], 30, "the requests to be freed")
            assert generated() - before < 1500

            kill()
            with pytest.raises(openai.InternalServerError, match="upstream"):
                server.ask(messages=QUESTION)


@pytest.mark.parametrize(
    ("changes", "settings", "cause"),
    [
        ({"weights": "0123"}, {}, "The rule is for the weights"),
        ({}, {"family": {"temperature": 1}}, "holds for sampler"),
        ({}, {"max_tokens": 100}, "holds for budget 192, not 100"),
        ({}, {"precision": "bfloat16"}, "holds for precision"),
        ({}, {"workers": {"vllm": {"quantization": "fp8"}}}, "would void the rule"),
        ({"grader": "os:abort"}, {}, "Pass grader=os:abort"),
        (None, {}, "can only be replayed"),
    ],
)
def test_a_rule_that_would_not_hold_is_refused_at_start(
    reasoner, rule_file, changes, settings, cause
):
    rule = read_rule(rule_file)
    own = None if changes is None else rule.provenance.model_copy(update=changes)
    rule = rule.model_copy(update={"provenance": own})
    with pytest.raises(UserError, match=cause):
        serve(str(reasoner), rule, settings=ServeSettings.model_validate(settings)).__enter__()


def test_an_address_that_others_can_reach_needs_a_key(monkeypatch):
    monkeypatch.delenv("CONFSFT_API_KEY", raising=False)
    with pytest.raises(UserError, match="needs an API key"):
        serve("any", host="0.0.0.0").__enter__()
