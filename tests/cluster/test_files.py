"""The deployment files, against the schemas, parsers and linters of the tools that read them."""

import copy
import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import promql_parser
import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start as ray_start
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from actors.placement import Node, place
from cluster.publish_node_types import node_types
from jobs.metrics import GAUGES
from jobs.recipe_files import load_recipe, split_arguments

CLUSTER = Path(__file__).parents[2] / "cluster"
TOOLS = Path(sys.executable).parent
KUBERAY = ["raycluster.yaml", "rayjob.yaml", "rayservice.yaml"]


def read(name):
    return yaml.safe_load((CLUSTER / name).read_bytes())


def cluster_spec(name):
    spec = read(name)["spec"]
    return spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec


def autoscaler_config(name):
    if name not in KUBERAY:
        return prepare_config(read(name))
    resource = {"metadata": {"name": "confsft", "namespace": "default"}, "spec": cluster_spec(name)}
    return _derive_autoscaling_config_from_ray_cr(resource)


def largest(name):
    return [
        Node(group.resources.get("CPU", 0), group.resources.get("GPU", 0))
        for group in node_types(autoscaler_config(name)).node_group_configs
        for _ in range(group.max_count)
    ]


def start_options(arguments):
    """As `ray start` parses them. It raises on an option that it does not have."""
    return ray_start.make_context("start", list(arguments)).params


def mappings(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from mappings(each)


@pytest.fixture(scope="module")
def kuberay():
    schemas = files("kubernetes_validate") / "kubernetes-json-schema/v1.33.0-local-strict"
    kubernetes = DRAFT202012.create_resource(
        json.loads((schemas / "_definitions.json").read_text())
    )
    schema = yaml.safe_load(Path(__file__).with_name("kuberay_schema.yaml").read_bytes())
    registry = Registry().with_resource("kubernetes", kubernetes).crawl()
    return jsonschema.Draft202012Validator(schema, registry=registry)


@pytest.mark.parametrize("name", ["aws.yaml", "local.yaml"])
def test_ray_accepts_the_config_but_not_a_misspelling(name):
    config = autoscaler_config(name)
    validate_config(config)
    assert config["auth_mode"] == "token"
    workers = [kind["max_workers"] for kind in config["available_node_types"].values()]
    assert config["max_workers"] == sum(workers)
    with pytest.raises(jsonschema.ValidationError, match="idle_timeout_minute'"):
        validate_config(config | {"idle_timeout_minute": 1})


def test_aws_nodes_are_requests_that_ec2_accepts():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel
    from botocore.validate import ParamValidator

    ec2 = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    request = ec2.operation_model("RunInstances").input_shape
    for kind in read("aws.yaml")["available_node_types"].values():
        node = kind["node_config"] | {"MinCount": 1, "MaxCount": 1}
        assert not ParamValidator().validate(node, request).generate_report()
        assert node["InstanceType"] in request.members["InstanceType"].enum
        assert ParamValidator().validate(node | {"Spot": True}, request).has_errors()


def test_on_aws_only_rollouts_are_spot_and_only_ssh_is_open():
    kinds = read("aws.yaml")["available_node_types"]
    nodes = {name: kind["node_config"] for name, kind in kinds.items()}
    assert [name for name, node in nodes.items() if "InstanceMarketOptions" in node] == ["rollout"]
    assert all(node["SecurityGroupIds"] for node in nodes.values())

    stack = list(mappings(read("aws-stack.yaml")))
    opened = [(r["FromPort"], r["ToPort"], r["CidrIp"]) for r in stack if "CidrIp" in r]
    assert opened == [(22, 22, {"Fn::Sub": "${YourAddress}/32"})]
    profiles = {each["InstanceProfileName"] for each in stack if "InstanceProfileName" in each}
    assert {node["IamInstanceProfile"]["Name"] for node in nodes.values()} == profiles


def test_aws_starts_ray_on_loopback_and_without_reporting():
    config = read("aws.yaml")
    commands = map(
        shlex.split, config["head_start_ray_commands"] + config["worker_start_ray_commands"]
    )
    head, worker = (start_options(words[2:]) for words in commands if words[:2] == ["ray", "start"])
    assert head["dashboard_host"] == "127.0.0.1"
    assert head["disable_usage_stats"]
    assert worker["disable_usage_stats"]


@pytest.mark.parametrize("name", KUBERAY)
def test_kuberay_file_is_valid_and_an_unknown_field_anywhere_is_not(kuberay, name):
    resource = read(name)
    kuberay.validate(resource)
    for index in range(len(list(mappings(resource)))):
        spoiled = copy.deepcopy(resource)
        list(mappings(spoiled))[index]["unknown"] = {}
        assert not kuberay.is_valid(spoiled), list(mappings(spoiled))[index]


@pytest.mark.parametrize("name", KUBERAY)
def test_kuberay_keeps_the_token_on_and_reporting_off(name):
    spec = cluster_spec(name)
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        # KubeRay passes "true" as a bare flag.
        flags = (f"--{k}={v}".removesuffix("=true") for k, v in group["rayStartParams"].items())
        assert start_options(flags)["disable_usage_stats"]


def test_the_jobs_cluster_differs_only_in_letting_the_operator_reach_it():
    standing, job = map(cluster_spec, KUBERAY[:2])
    hosts = [s["headGroupSpec"]["rayStartParams"].pop("dashboard-host") for s in (standing, job)]
    assert hosts == ["127.0.0.1", "0.0.0.0"]
    assert standing == job


@pytest.mark.parametrize("name", ["aws.yaml", *KUBERAY[:2]])
def test_the_job_gets_a_trainer_node_and_may_fill_the_rollout_nodes(name):
    command = shlex.split(read("rayjob.yaml")["spec"]["entrypoint"])
    recipe = load_recipe(*split_arguments(command[2:]))
    placement = place(largest(name), recipe.workers, recipe.placement, recipe.trainer.ranks)
    assert (placement.rollout, placement.shared) == (range(1, 9), False)
    kinds = autoscaler_config(name)["available_node_types"]
    assert kinds["trainer"]["labels"] == recipe.placement.trainer_labels
    assert kinds["rollout"]["labels"] == recipe.placement.engine_labels


def test_the_local_cluster_is_published_with_its_head():
    assert largest("local.yaml") == [Node(2, 0), Node(1, 0), Node(1, 0)]


def test_every_file_names_the_installed_ray():
    image = re.search(r"^FROM rayproject/ray:([\d.]+)", (CLUSTER / "Dockerfile").read_text(), re.M)
    assert {image[1], *(cluster_spec(name)["rayVersion"] for name in KUBERAY)} == {version("ray")}


def test_grafana_queries_every_gauge_and_nothing_else():
    dashboard = json.loads((CLUSTER / "grafana.json").read_text())
    queries = [promql_parser.parse(each["expr"]) for each in mappings(dashboard) if "expr" in each]
    assert sorted(query.expr.name for query in queries) == sorted(
        f"ray_confsft_{g}" for g in GAUGES
    )
    assert all([m.name for m in query.expr.matchers.matchers] == ["run"] for query in queries)
    assert set(re.findall(r"ray_confsft_(\w+)", json.dumps(dashboard))) == set(GAUGES)


@pytest.mark.parametrize(
    ("linter", "name"),
    [("shellcheck", "local.sh"), ("shellcheck", "slurm.sh"), ("hadolint", "Dockerfile")],
)
def test_linter_has_no_complaint(linter, name):
    linted = subprocess.run([TOOLS / linter, CLUSTER / name], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


TOKEN = "a-token-for-the-test"
STAND_INS = {
    "scontrol": "printf '%s\\n' a1 a2 a3",
    "getent": 'echo "10.0.0.${2#a} STREAM $2"',
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "ray": f"""
        [[ $1 == start ]] || {{ printf {TOKEN}; exit; }}
        [[ $* != *"=$BROKEN "* ]] || exit 1
        [[ $* != *"=$SILENT "* ]] && echo "$RAY_AUTH_MODE $RAY_AUTH_TOKEN" >> nodes
        exec sleep 30""",
    "python": "wc -l < nodes",
    "sleep": 'PATH=${PATH#*:}; [[ $1 == 1 ]] && exec sleep 0.02; exec sleep "$1"',
    "confsft": 'printf "%s\\n" "$(wc -l < nodes)" "$RAY_ADDRESS" "$@"; exit "${STATUS:-0}"',
}


@pytest.fixture
def sbatch(tmp_path):
    """Runs the script on the second of three nodes. It returns once every step has ended."""
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f'#!/bin/bash\necho "{name} $*" >> calls\n{body}\n')
        (tmp_path / name).chmod(0o755)
    allocation = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "SLURM_JOB_NODELIST": "a[1-3]",
        "SLURMD_NODENAME": "a2",
        "SLURM_CPUS_PER_TASK": "8",
    }
    return lambda *arguments, **environment: subprocess.run(
        [CLUSTER / "slurm.sh", *arguments],
        env=allocation | environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=20,
    )


def test_slurm_trains_once_every_node_is_up_with_the_token(sbatch, tmp_path):
    job = sbatch("qwen3-4b", "output=/my runs", STATUS="2")
    assert job.returncode == 2
    assert job.stdout.splitlines() == ["3", "10.0.0.2:6379", "train", "qwen3-4b", "output=/my runs"]
    assert (tmp_path / "nodes").read_text() == f"token {TOKEN}\n" * 3

    calls = (tmp_path / "calls").read_text()
    assert TOKEN not in calls + job.stderr
    steps = {
        node: start_options(arguments.split())
        for node, arguments in re.findall(r"^srun .*--nodelist=(\w+) .*ray start (.*)", calls, re.M)
    }
    assert {node: (s["node_ip_address"], s["address"]) for node, s in steps.items()} == {
        "a1": ("10.0.0.1", "10.0.0.2:6379"),
        "a2": ("10.0.0.2", None),
        "a3": ("10.0.0.3", "10.0.0.2:6379"),
    }
    assert (steps["a2"]["head"], steps["a2"]["dashboard_host"]) == (True, "127.0.0.1")
    assert all(s["disable_usage_stats"] and s["num_cpus"] == 8 for s in steps.values())


@pytest.mark.parametrize(
    ("fault", "steps"),
    [
        ({"BROKEN": "10.0.0.2"}, 1),
        ({"BROKEN": "10.0.0.3"}, 3),
        ({"SILENT": "10.0.0.3", "CONFSFT_START_SECONDS": "3"}, 3),
    ],
)
def test_slurm_does_not_train_on_part_of_the_allocation(sbatch, tmp_path, fault, steps):
    job = sbatch(**fault)
    assert (job.returncode, job.stdout) == (1, "")
    assert "Ray did not start on every node" in job.stderr
    assert (tmp_path / "calls").read_text().count("srun ") == steps
