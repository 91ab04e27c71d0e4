"""Starting `confsft serve` and a stock vLLM server, and asking them questions."""

import json
import os
import signal
import sys
from contextlib import contextmanager, suppress

import httpx
import openai

from confsft import cpu_build
from confsft.prompts import INSTRUCTION
from confsft.schedule import hashed_seed
from tests import runs


def asked(trajectory):
    """The request that samples this trajectory again."""
    return {
        "messages": [{"role": "user", "content": f"{trajectory.question}\n\n{INSTRUCTION}"}],
        "seed": hashed_seed(42, trajectory.problem_id, trajectory.sample),
    }


def metrics(url, **options):
    lines = httpx.get(f"{url}/metrics", **options).text.splitlines()
    return {k: float(v) for k, v in (line.rsplit(" ", 1) for line in lines if line[:1] != "#")}


class Server:
    def __init__(self, session, port, key):
        self.session, self.url = session, f"http://127.0.0.1:{port}"
        self.headers = {"authorization": f"Bearer {key}"}
        self.options = {"base_url": f"{self.url}/v1", "api_key": key, "max_retries": 0}
        self.client = openai.OpenAI(**self.options)

    def ask(self, **request):
        return self.client.chat.completions.create(**{"model": "tiny"} | request)

    def metrics(self):
        return metrics(self.url, headers=self.headers)


@contextmanager
def serving(model, *arguments, port=8100, key="none"):
    with runs.Session(**({} if key == "none" else {"CONFSFT_API_KEY": key})) as session:
        command = (runs.BIN / "confsft", "serve", model, "name=tiny", "--port", port, *arguments)
        job = session.start(*command)
        assert job.stdout.readline().startswith("Serving tiny"), runs.finish(job, None).stderr
        yield Server(session, port, key)
        job.send_signal(signal.SIGTERM)
        assert "Traceback" not in runs.finish(job, status=130, seconds=60).stderr
        runs.wait_until(lambda: not session.processes(), 20, "every process of the server to end")


@contextmanager
def stock_vllm(model, log, *arguments, port=8200):
    config = json.loads((model / "config.json").read_text())
    options = []
    for name, value in cpu_build.engine_arguments(config, 2048).items():
        flag = name.replace("_", "-")
        options.append({True: f"--{flag}", False: f"--no-{flag}"}.get(value, f"--{flag}={value}"))
    variables = cpu_build.environment(1) | {"PYTHONPATH": str(runs.ROOT / "confsft/cpu_site")}
    url = f"http://127.0.0.1:{port}"

    def healthy():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    with runs.Session(**variables) as session:
        job = session.start(
            *("sh", "-c", f'exec "$@" >{log} 2>&1', "-", sys.executable),
            *(
                "-m",
                "vllm.entrypoints.launchers.api_server.entry",
                "--model",
                model,
                "--host=127.0.0.1",
            ),
            *(f"--port={port}", "--dtype=float32", *options, *arguments),
        )
        runs.wait_until(healthy, 300, "vLLM's server", job)
        yield url, lambda: os.killpg(job.pid, signal.SIGKILL)
