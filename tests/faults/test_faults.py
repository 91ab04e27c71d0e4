"""Real runs that lose a process at a seeded moment must end as the unbroken run does."""

import random
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests import runs

TITLES = {
    "rollout worker": "ray::(RolloutWorker|rollout-)",
    "probe worker": "ray::(ProbeWorker|probe-)",
    "labeler": "ray::Labeler",
    "trainer host": "ray::TrainerHost",
    "trainer rank": "ray::RayTrainWorker",
}
CALLS = {"rollout": 24, "probe": 24, "step": 10, "checkpoint": 2, "sync": 2}  # At least, in a run.
VICTIMS = [*TITLES, "node", "driver"]
IN_CI = {("rollout worker", "probe"), ("driver", "checkpoint"), ("trainer rank", "step")}


def cases():
    for victim in VICTIMS:
        for moment in CALLS:
            marks = [] if (victim, moment) in IN_CI else [pytest.mark.slow]
            yield pytest.param(
                victim, moment, marks=marks, id=f"{victim.replace(' ', '_')}-{moment}"
            )


def tripwire(folder, moment, seed):
    count = random.Random(f"{seed} {moment}").randint(1, CALLS[moment]) if moment in CALLS else 100
    site = Path(__file__).parent / "site"
    return {"CONFSFT_FAULT": f"{moment},{count},{folder}", "PYTHONPATH": str(site)}


def start_until_reached(session, arguments, folder):
    job = session.start(runs.BIN / "confsft", "train", *arguments)
    runs.wait_until((folder / "reached").exists, 300, "the moment to strike", job)
    return job


def kill(processes):
    assert processes
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def stored(output):
    return {path: path.stat().st_mtime_ns for path in output.glob("rounds/*/*/*.parquet")}


def add_node(session):
    session.run(runs.BIN / "ray", "start", "--address=127.0.0.1:6379", "--num-cpus=2")


@pytest.mark.parametrize(("victim", "moment"), list(cases()))
def test_a_killed_process_changes_nothing(victim, moment, unbroken, reasoner, tmp_path):
    output, variables = tmp_path / "run", tripwire(tmp_path, moment, victim)
    arguments = runs.small(reasoner, output)
    with ExitStack() as stack:
        if victim == "node":
            options = ("--num-cpus=0", "--include-dashboard=false")
            session = stack.enter_context(runs.cluster(*options, **variables))
            add_node(session)
        else:
            session = stack.enter_context(runs.Session(**variables))
        job = start_until_reached(session, arguments, tmp_path)
        before = stored(output)

        if victim == "node":
            raylet = max(session.titled("raylet/raylet"), key=psutil.Process.create_time)
            kill([raylet, *raylet.children(recursive=True)])
            add_node(session)
        elif victim == "driver":
            kill([psutil.Process(job.pid)])
        else:
            kill(runs.wait_until(lambda: session.titled(TITLES[victim]), 60, victim))
        (tmp_path / "struck").touch()

        if victim == "driver":
            # Ray's two agents outlast a cluster that was killed. They hold nothing of the job's.
            runs.wait_until(
                lambda: not session.titled(r"^(?!ray::\w+Agent)."), 60, "the job to end"
            )
            runs.train(arguments)
        else:
            runs.finish(job)
            if victim != "node":
                runs.wait_until(lambda: not session.processes(), 20, "the job's processes to end")
    runs.assert_same_run(output, unbroken[0], reasoner)
    assert before.items() <= stored(output).items()
    assert not list(output.rglob(".draft-*"))


@pytest.mark.slow
def test_a_frozen_worker_is_replaced(unbroken, reasoner, tmp_path):
    title = TITLES["rollout worker"]
    arguments = runs.small(reasoner, tmp_path / "run", "workers.hang_seconds=15")
    with runs.Session(**tripwire(tmp_path, "probe", title)) as session:
        job = start_until_reached(session, arguments, tmp_path)
        (frozen,) = session.titled(title)
        frozen.suspend()
        (tmp_path / "struck").touch()
        runs.train(arguments, status=2)  # The first job lives, so a second is refused.
        assert "rollout-0 was lost" in runs.finish(job).stderr
        runs.wait_until(lambda: not session.processes(), 20, "the frozen process to end too")
    runs.assert_same_run(tmp_path / "run", unbroken[0], reasoner)


@pytest.mark.slow
@pytest.mark.parametrize("crashes", [False, True], ids=["hung", "crashed"])
def test_a_live_worker_whose_engine_has_stopped_is_replaced(crashes, unbroken, reasoner, tmp_path):
    arguments = runs.small(reasoner, tmp_path / "run", "workers.hang_seconds=15")
    with runs.Session(**tripwire(tmp_path, "decode", 0)) as session:
        job = start_until_reached(session, arguments, tmp_path)
        if crashes:
            (tmp_path / "crash").touch()
            (tmp_path / "struck").touch()
        assert "rollout-0 was lost" in runs.finish(job).stderr
    runs.assert_same_run(tmp_path / "run", unbroken[0], reasoner)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["rollout", "step"])
def test_a_full_disk_stops_the_run_and_it_resumes(moment, unbroken, reasoner, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        arguments = runs.small(reasoner, disk / "run")
        with runs.Session(**tripwire(tmp_path, moment, "disk")) as session:
            job = start_until_reached(session, arguments, tmp_path)
            with pytest.raises(OSError, match="No space"):
                (disk / "ballast").write_bytes(bytes(2**26))
            (tmp_path / "struck").touch()
            result = runs.finish(job, status=2)
        assert "The disk is full" in result.stderr
        assert "Traceback" not in result.stderr
        (disk / "ballast").unlink()
        runs.train(arguments)
        runs.assert_same_run(disk / "run", unbroken[0], reasoner)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
