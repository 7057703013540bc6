"""Fixtures for the tests on a real Slurm. The install prefix contains shell metacharacters."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import h5py
import pytest
from slurm_cluster import NODES, Cluster, find_devices_cgroup, get_slurm_version, wait_until

# The fastest options that still detect a faulty GPU.
FAST_OPTIONS = ["--modes", "pinned_h2d", "--samples", "10"]


def skip_unless_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must run the Slurm tests: {reason}")
    pytest.skip(reason)


@contextlib.contextmanager
def create_public_directory():
    """Unlike pytest's temporary directories, this one is accessible to an unprivileged user."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o1777)
        yield Path(name)


@pytest.fixture(scope="session")
def clusters():
    """Starts a cluster on first request: with or without ConstrainDevices, or with a topology."""
    if os.geteuid() != 0:
        skip_unless_ci("a Slurm cluster in namespaces needs root")
    for tool in ("slurmctld", "slurmd", "sbatch", "munged", "ip", "pgrep"):
        if not shutil.which(tool):
            skip_unless_ci(f"{tool} is not installed")
    if subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode:
        skip_unless_ci("this machine allows no namespaces")
    started = {}

    def get_cluster(variant):
        topology = variant if isinstance(variant, str) else None
        if variant is True and not find_devices_cgroup():
            pytest.skip("ConstrainDevices is tested only where the devices cgroup is version 1")
        if variant == "block" and get_slurm_version() < (23, 11):
            pytest.skip("topology/block needs Slurm 23.11")
        if variant not in started:
            # A short path, because it holds UNIX sockets.
            directory = Path(tempfile.mkdtemp(prefix="slurm"))
            directory.chmod(0o755)
            started[variant] = Cluster(directory, variant is True, topology=topology)
            started[variant].wait_for_nodes()
        assert started[variant].ready, "the cluster did not start"
        return started[variant]

    yield get_cluster
    for cluster in started.values():
        cluster.stop()
        shutil.rmtree(cluster.directory)


@pytest.fixture(scope="session")
def prefix(clusters, build):
    with create_public_directory() as parent:
        directory = parent / "it's $here"
        subprocess.run(["cmake", "--install", build, "--prefix", directory], check=True)
        yield directory


class Operator:
    """Runs commands as an operator on the login node."""

    def __init__(self, cluster, prefix, directory):
        self.cluster, self.prefix, self.directory = cluster, prefix, directory
        self.jobs = prefix / "share/bwsurvey/jobs"
        self.program = prefix / "bin/bwsurvey-sim"
        self.env = {"BWSURVEY_SITE": str(directory / "site.sh")}
        self.set_faults()
        self.set_site("")

    def set_site(self, lines):
        """Jobs get the simulator through site.sh alone, as they would get a site's modules."""
        (self.directory / "site.sh").write_text(
            f"export BWSURVEY_SIM={self.directory}/cluster.txt BWSURVEY_SIM_SEES=host\n"
            f"export BWSURVEY_SIM_DEVICES={self.cluster.directory}/dev/gpu\n"
            f"BWSURVEY=$jobs_directory/../../../bin/bwsurvey-sim\n{lines}\n"
            f"healthcheck_options+=(--keep {self.directory}/kept)\n"
        )

    def set_faults(self, **faults):
        """Takes NODE={GPU_INDEX: FAULT}. A fault of None removes the GPU from the description."""
        lines = [
            f"{node} {model} {fault}\n"
            for node, (_, models) in NODES.items()
            for gpu, model in enumerate(models)
            if (fault := faults.get(node, {}).get(gpu, "")) is not None
        ]
        (self.directory / "cluster.txt").write_text("".join(lines))

    def run(self, *command, node=None, **env):
        return self.cluster.run(*command, node=node, cwd=self.directory, env={**self.env, **env})

    def submit(self, *options, **env):
        return self.run(self.jobs / "submit", *options, **env)

    def survey(self, *options, **env):
        return self.submit("-o", "survey.h5", *FAST_OPTIONS, *options, **env)

    def start_other_job(self, node, *options):
        """Starts an unrelated job, and returns its ID."""
        sbatch = ["sbatch", "--parsable", "-o", "/dev/null", "-w", node, "--mem=100", *options]
        job = self.cluster.check_output(*sbatch, "--wrap", "sleep 600")
        wait_until(
            lambda: self.cluster.check_output("squeue", "-h", "-j", job, "-t", "R"), "it to start"
        )
        return job

    def get_measured_models(self, name="survey.h5"):
        """Returns the models of the distinct GPUs that have samples, by node."""
        matches = {}
        with h5py.File(self.directory / name) as file:
            columns = (file[name].asstr()[:] for name in ("gpu", "gpu_node", "gpu_model"))
            samples = file.get("modes/pinned_h2d/bandwidth")
            for gpu_index, (uuid, node, model) in enumerate(zip(*columns, strict=True)):
                if samples is not None and (samples[gpu_index] > 0).any():
                    matches.setdefault(node, {})[uuid] = model
        return {node: list(models.values()) for node, models in matches.items()}

    def count_measured_gpus(self, name="survey.h5"):
        return {node: len(models) for node, models in self.get_measured_models(name).items()}

    def get_attribute(self, key, name="survey.h5"):
        with h5py.File(self.directory / name) as file:
            value = file.attrs[key]
        return value.decode() if isinstance(value, bytes) else value

    def list_nodes(self, option, name="survey.h5"):
        """Returns the nodes of `check --hostlist` or `--resurvey`."""
        hosts = self.run(self.program, "check", option, name).stdout.strip()
        return (
            self.cluster.check_output("scontrol", "show", "hostnames", hosts).split()
            if hosts
            else []
        )

    def drain(self, node, reason="repair"):
        self.cluster.check_output(
            "scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"
        )

    def get_failures(self, name="survey.h5"):
        findings = json.loads(self.run(self.program, "check", "--json", name).stdout)["findings"]
        return {(f["node"], f["cause"]) for f in findings if f["severity"] == "fail"}


@pytest.fixture
def operator(request, clusters, prefix):
    """With ConstrainDevices where this machine can, unless a test's parameter says otherwise."""
    cluster = clusters(getattr(request, "param", bool(find_devices_cgroup())))
    with create_public_directory() as directory:
        yield Operator(cluster, prefix, directory)
        for log in sorted(directory.rglob("*.log")) + sorted(directory.glob("*.out")):
            print(f"--- {log.name}\n{log.read_text()}")
        cluster.reset()
