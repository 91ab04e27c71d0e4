"""Jobs on clusters that the tests start: submitted, autoscaled, on shared GPUs and on S3."""

import json
import re
import shutil
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import fsspec
import psutil
import pytest

from tests import runs
from tests.runs import BIN, ROOT

pytestmark = pytest.mark.slow
SUBMIT = (BIN / "ray", "job", "submit", "--address=http://127.0.0.1:8265")
SCRIPT = ("--working-dir", ".", "--", "python", "jobs/confsft_round.py")
STANDING_REQUESTS = (
    "from ray.autoscaler.v2.sdk import get_cluster_resource_state as state; "
    "cluster = state(ray._private.worker.global_worker.gcs_client); "
    "print(sum(len(each.resource_requests) for each in cluster.cluster_resource_constraints))"
)
ON_PATH = {"PATH": f"{BIN}:/usr/bin:/bin"}


def in_cluster(session, code):
    """The JSON that a few lines of Python print, when run as another driver."""
    prelude = "import json, ray; ray.init(log_to_driver=False); "
    return json.loads(session.run(sys.executable, "-c", prelude + code).stdout.splitlines()[-1])


def test_the_job_as_typed_runs_the_quickstart_and_says_where_its_results_are(tmp_path):
    (tmp_path / "jobs").symlink_to(ROOT / "jobs")
    with runs.Session(RAY_AUTH_TOKEN=uuid.uuid4().hex) as session:
        session.run(BIN / "ray", "start", "--head", "--num-cpus=2", cwd=tmp_path)
        log = session.run(
            BIN / "ray", "job", "submit", "jobs/confsft_round.py", cwd=tmp_path
        ).stdout
    assert f"Run: {tmp_path}/runs/quickstart" in log
    assert "shows the machinery" in log
    base, *_, last = (r["validation"] for r in runs.summary(tmp_path / "runs/quickstart")["rounds"])
    assert last["confidence_mae"] < base["confidence_mae"]


def test_a_job_with_a_working_dir_trains_on_gsm8k(shared_data, tmp_path):
    train, test = (shared_data / f"problems/gsm8k_{n}" for n in ("train.jsonl.gz", "test.jsonl"))
    sources = ("quickstart", f"problems.train={train}", f"problems.validation={test}")
    with runs.cluster("--num-cpus=2", **ON_PATH) as session:
        lost = session.run(*SUBMIT, *SCRIPT, *sources, "output=relative", status=1)
        assert "deleted with the job" in lost.stdout
        session.run(*SUBMIT, *SCRIPT, *sources, f"output={tmp_path}/run")
        export = tmp_path / "run/rounds/02/model"
        session.run(
            *(BIN / "confsft", "eval", export, "--problems", f"{{path: {test}, limit: 2}}"),
            *("--out", tmp_path / "eval", "samples=1", "max_tokens=16"),
        )
    base, *_, last = (each["validation"] for each in runs.summary(tmp_path / "run")["rounds"])
    assert last["confidence_mae"] < base["confidence_mae"]
    from transformers import AutoModelForCausalLM

    assert not any(
        AutoModelForCausalLM.from_pretrained(export, output_loading_info=True)[1].values()
    )


def test_a_job_grows_on_the_local_autoscaler_and_shrinks_again(unbroken, reasoner, tmp_path):
    elastic = (
        "workers.rollout={min: 1, max: 2}",
        "workers.idle_seconds=3",
        "workers.concurrency=1",
    )
    arguments = runs.small(
        reasoner, tmp_path / "run", *elastic, "placement.engine_labels.pool=rollout"
    )
    nodes, requests = [], None
    # Rollouts wait until a second worker has taken one, and the last step until it has gone again.
    pacing = {"PYTHONPATH": str(ROOT / "tests/jobs/paced"), "CONFSFT_PACE": str(tmp_path)}
    with runs.Session(RAY_AUTH_TOKEN=uuid.uuid4().hex, **ON_PATH, **pacing) as session:
        session.run(ROOT / "cluster/local.sh")
        job = session.start(*SUBMIT, "--", "jobs/confsft_round.py", *arguments)
        while job.poll() is None:
            count = len(session.titled("raylet/raylet")) - 1
            nodes += [count] * (nodes[-1:] != [count])
            if requests is None and (tmp_path / "last step").exists():
                requests = in_cluster(session, STANDING_REQUESTS)
            if nodes[-2:] == [2, 1] and (tmp_path / "last step").exists():
                (tmp_path / "shrunk").touch()
            time.sleep(0.5)
        runs.finish(job)
    assert (tmp_path / "shrunk").exists(), nodes
    assert requests == 0  # One would keep the first rollout node, if that were the idle one.
    assert len(list(tmp_path.glob("worker *"))) >= 2
    runs.assert_same_run(tmp_path / "run", unbroken[0], reasoner)


def test_two_gpus_each_hold_a_rank_and_an_engine_that_wakes_right(unbroken, reasoner, tmp_path):
    settings = ("trainer.ranks=2", "placement.rehearse=true")
    name, *overrides = runs.small(reasoner, tmp_path / "run", *settings)
    script = (
        "from jobs.recipe_files import load_recipe; from jobs.train import train; "
        f"train(load_recipe({name!r}, {overrides!r}), engine='tests.engines:ForgetfulEngine')"
    )
    with runs.cluster("--num-cpus=2", "--num-gpus=2", "--include-dashboard=false") as session:
        job = session.start(sys.executable, "-c", script)
        runs.wait_until((tmp_path / "run/rounds/00/done.json").exists, 400, "validation", job)
        pinned = [each.environ()["CUDA_VISIBLE_DEVICES"] for each in session.titled("EngineCore")]
        free = in_cluster(session, "print(json.dumps(ray.available_resources()))")
        assert len(session.titled("ray::RayTrainWorker")) == 2
        log = runs.finish(job).stderr
    assert sorted(pinned) == ["0", "1"]
    assert "GPU" not in free
    assert "taking turns" in log
    assert "Rehearsing" in log
    runs.assert_same_run(tmp_path / "run", unbroken[0], reasoner)


def test_a_tensor_parallel_engine_syncs(unbroken, reasoner, tmp_path):
    runs.train(runs.small(reasoner, tmp_path / "run", "workers.tensor_parallel=2"))
    runs.assert_same_run(tmp_path / "run", unbroken[0], reasoner)


@pytest.fixture
def bucket(tmp_path):
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS (`weed`) is not on the PATH")
    (tmp_path / "s3").mkdir()
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex}
    endpoint = "http://127.0.0.1:8333"
    with runs.Session(**keys) as server:
        options = ("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-master.volumeSizeLimitMB=64")
        command = [weed, "server", f"-dir={tmp_path}/s3", "-master.telemetry=false", *options]
        subprocess.Popen(command, env=server.environment, stderr=subprocess.DEVNULL)
        s3 = fsspec.filesystem(
            "s3", endpoint_url=endpoint, key="tester", secret=keys["AWS_SECRET_ACCESS_KEY"]
        )

        def is_up():
            try:
                s3.exists("bucket") or s3.mkdir("bucket")
                s3.pipe("bucket/up", b"up")
            except Exception:
                return False
            return True

        runs.wait_until(is_up, 90, "SeaweedFS")
        yield s3, keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_DEFAULT_REGION": "us-east-1"}


def test_two_nodes_complete_and_resume_on_s3(bucket, unbroken, reasoner, tmp_path):
    s3, variables = bucket
    s3.put(f"{reasoner}/", "bucket/model/", recursive=True)
    sums = runs.Session().run(BIN / "confsft", "problems", "sums:train").stdout
    s3.pipe("bucket/sums.jsonl", sums.encode())
    arguments = runs.small(
        "s3://bucket/model", "s3://bucket/run", "problems.train=s3://bucket/sums.jsonl"
    )
    hidden = tmp_path / "only on the head"
    hidden.mkdir()
    with runs.cluster("--num-cpus=1", "--include-dashboard=false", **variables) as session:
        join = f"{BIN}/ray start --address=127.0.0.1:6379 --num-cpus=1"
        second = f"mount -t tmpfs tmpfs '{hidden}' && {join}"
        session.run("unshare", "--mount", "sh", "-c", second)
        unseen = session.run(BIN / "confsft", "train", *runs.small(reasoner, hidden), status=2)
        assert "cannot see" in unseen.stderr

        job = session.start(BIN / "confsft", "train", *arguments)
        marker = "bucket/run/rounds/01/done.json"
        runs.wait_until(lambda: s3.invalidate_cache() or s3.exists(marker), 300, "a round", job)
        psutil.Process(job.pid).kill()
        assert "done up to round 1" in session.run(BIN / "confsft", "train", *arguments).stderr
    s3.invalidate_cache()
    s3.get("bucket/run/", f"{tmp_path}/run/", recursive=True)
    runs.assert_same_run(tmp_path / "run", unbroken[0], reasoner)
    secret = variables["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in f.read_bytes() for f in (tmp_path / "run").rglob("*") if f.is_file())


def test_the_dashboard_shows_the_job_and_every_grafana_metric_is_live(reasoner, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    wanted = set(re.findall(r"ray_confsft_\w+", (ROOT / "cluster/grafana.json").read_text()))
    reporters = ("rounds=200", "monitor.tensorboard=true", "monitor.wandb=test")
    variables = ON_PATH | {"WANDB_MODE": "offline", "WANDB_DIR": str(tmp_path)}

    def scraped():
        request = urllib.request.Request("http://127.0.0.1:9464/metrics", headers=headers)
        with urllib.request.urlopen(request) as reply:
            return set(re.findall(r"^(ray_confsft_\w+)\{", reply.read().decode(), re.MULTILINE))

    with runs.cluster("--num-cpus=2", "--metrics-export-port=9464", **variables) as session:
        headers = {"Authorization": f"Bearer {session.environment['RAY_AUTH_TOKEN']}"}
        arguments = runs.small(reasoner, tmp_path / "run", *reporters)
        job = session.start(*SUBMIT, "--submission-id=confsft", *SCRIPT, *arguments)
        runs.wait_until((tmp_path / "run/rounds/01/done.json").exists, 300, "a round", job)
        runs.wait_until(lambda: time.sleep(1) or wanted <= scraped(), 60, "every metric")
        with sync_playwright() as playwright:
            flags = ["--disable-background-networking", "--disable-component-update"]
            browser = playwright.chromium.launch(executable_path=chromium, args=flags)
            page = browser.new_page(viewport={"width": 1600, "height": 940})
            assert page.request.get("http://127.0.0.1:8265/api/jobs/").status == 401
            page.request.post("http://127.0.0.1:8265/api/authenticate", headers=headers)
            page.goto("http://127.0.0.1:8265/#/jobs")
            expect(page.get_by_text("confsft_round.py").first).to_be_visible(timeout=60_000)
            page.goto("http://127.0.0.1:8265/#/actors")
            page.get_by_role("checkbox").first.click()  # The oldest first.
            for name in ("rollout-0", "probe-0", "labeler", "trainer"):
                expect(page.get_by_text(name, exact=True).first).to_be_visible(timeout=60_000)
            page.screenshot(path=tmp_path / "dashboard.png")
        session.run(BIN / "ray", "job", "stop", "--address=http://127.0.0.1:8265", "confsft")
        runs.wait_until(
            lambda: not session.titled("ray::(RolloutWorker|rollout-)"), 60, "the engine to end"
        )
    assert len(wanted) > 8
    assert b"validation_tokens" in next((tmp_path / "run/tensorboard").iterdir()).read_bytes()
    assert any(Path(tmp_path, "wandb").glob("offline-run-*"))
