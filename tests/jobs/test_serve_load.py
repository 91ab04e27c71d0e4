"""The server under load: bad clients, a killed replica, audits and autoscaling."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import httpx
import pytest
import yaml

from confsft.arithmetic import sums
from confsft.prompts import INSTRUCTION
from tests import runs
from tests.servers import Server, serving

pytestmark = pytest.mark.slow
PROBLEMS = sums(500, 0)
BAD = [b"", b"{", b'{"messages": 3}', b'{"messages": [{"role": "user"}], "n": 1e9}', b" " * 60_000]


async def one(client, number):
    """How a request ends. Anything but an answer or an error in OpenAI's shape fails the test."""
    draw = random.Random(number)
    kind = draw.choices(["whole", "stream", "departs", "bad", "leaves"], [3, 3, 1, 1, 2])[0]
    messages = [{"role": "user", "content": f"{draw.choice(PROBLEMS).question}\n\n{INSTRUCTION}"}]
    body = {"messages": messages, "stream": kind in ("stream", "leaves")}
    sent = {"content": draw.choice(BAD)} if kind == "bad" else {"json": body}
    if kind == "departs":
        body["max_tokens"] = 20
    try:
        async with asyncio.timeout(draw.random() * 0.5 if kind == "leaves" else 300):
            reply = await client.post("/v1/chat/completions", **sent)
    except TimeoutError:
        assert kind == "leaves"
        return "left"
    if reply.is_error:
        assert reply.json()["error"]["message"]
        assert reply.status_code in ((400, 413) if kind == "bad" else (429, 503)), reply.text
        return reply.status_code
    assert kind != "bad"
    if body["stream"]:
        assert reply.text.endswith("data: [DONE]\n\n")
        if '"error"' in reply.text:
            return 503
    assert '"early_exit"' in reply.text
    return "answered"


async def many(server, numbers, at_once=24):
    async def client_loop():
        return [await one(client, number) for number in numbers]

    async with httpx.AsyncClient(base_url=server.url, timeout=None) as client:
        ends = await asyncio.gather(*(client_loop() for _ in range(at_once)))
    return Counter(end for each in ends for end in each)


def megabytes(server):
    runs.wait_until(lambda: not server.metrics()["confsft_running_requests"], 30, "a quiet server")
    titles = ("ProxyActor", "confsft:gateway", "confsft:replica", "EngineCore")
    return {t: server.session.titled(t)[0].memory_full_info().uss / 1e6 for t in titles}


async def test_2000_requests_each_end_clearly_and_leave_memory_flat(reasoner):
    settings = ("--rule", "deer", "max_tokens=128", "body_bytes=50000", "audit=0.1")
    with serving(reasoner, *settings, "drift_limit=0.0001") as server:
        first = asyncio.create_task(many(server, iter(range(500))))
        await asyncio.sleep(3)
        server.session.titled("confsft:replica")[0].kill()
        ends = await first
        assert ends[503]
        before = megabytes(server)
        later = await many(server, iter(range(500, 2000)))
        after = megabytes(server)
        print(ends + later, before, after)
        assert later.keys() == {"answered", "left", 400, 413}
        assert len(server.session.titled("EngineCore")) == 1
        assert all(after[title] < 1.1 * before[title] + 10 for title in before), (before, after)

        found = server.metrics()
        changed, same = (
            found.get(f'confsft_audits_total{{changed="{c}"}}', 0) for c in ("true", "false")
        )
        assert 80 < changed + same < 200
        assert found["confsft_changed_answer_rate"] == pytest.approx(changed / (changed + same))
        assert found["confsft_drift"] == (changed > 1)


async def test_replicas_follow_the_load(reasoner):
    pools = ("replicas.max=2", "workers.concurrency=2", "workers.idle_seconds=1")
    with serving(
        reasoner, "--rule", "deer", "max_tokens=128", "body_bytes=50000", *pools
    ) as server:

        def replicas():
            return httpx.get(f"{server.url}/health").json()["replicas"]

        load = asyncio.create_task(many(server, iter(range(10**6)), at_once=8))
        await asyncio.to_thread(runs.wait_until, lambda: replicas() == 2, 200, "a second replica")
        load.cancel()
        await asyncio.to_thread(runs.wait_until, lambda: replicas() == 1, 200, "its release")


def test_the_rayservices_config_deploys_and_needs_its_key(reasoner, tmp_path):
    resource = yaml.safe_load((runs.ROOT / "cluster/rayservice.yaml").read_text())
    config = yaml.safe_load(resource["spec"]["serveConfigV2"])
    config["applications"][0]["args"] |= {"model": str(reasoner), "rule": "deer", "name": "tiny"}
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
    with runs.cluster("--num-cpus=3", CONFSFT_API_KEY="key") as session:
        session.run(runs.BIN / "serve", "deploy", tmp_path / "serve.yaml")
        server = Server(session, 8000, "key")

        def healthy():
            with suppress(httpx.TransportError):
                return httpx.get(f"{server.url}/health").is_success

        runs.wait_until(healthy, 150, "the application")
        question = {"role": "user", "content": f"What is 1 + 2 + 3?\n\n{INSTRUCTION}"}
        assert server.ask(messages=[question], seed=0).early_exit["tokens"]["probe"] > 0
        assert httpx.get(f"{server.url}/v1/models").status_code == 401
