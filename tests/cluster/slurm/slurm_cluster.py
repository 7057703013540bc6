"""A real Slurm cluster on this machine, with each node in namespaces of its own."""

import os
import re
import subprocess
import time
from pathlib import Path

TEST_DIRECTORY = Path(__file__).resolve().parent
DEVICES = Path("/sys/fs/cgroup/devices")
UNPRIVILEGED_USER = "nobody"

# Name: host name, and the simulated model behind each GPU.
NODES = {
    "n1": ("n1", ["a100"] * 4),
    "n2": ("n2", ["v100"] * 2),
    "n3": ("rack7-3", ["h100", "a100", "a100"]),
    "n4": ("n4", ["a100"] * 2),
    "mig1": ("mig1", ["a100"] * 3),
    "cpu1": ("cpu1", []),
}

SLURM_CONF = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={directory}/munge
StateSaveLocation={directory}/state
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/%n/slurmd.pid
SlurmdSpoolDir={directory}/%n/spool
TmpFS={directory}/%n/tmp
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin={task_plugin}
Epilog={directory}/epilog
MailProg=/bin/true
KillWait=10
GresTypes=gpu,gpu_mem,scratch
NodeName=DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=16000
NodeName=n1 Gres=gpu:a100:4 Features=ampere,ib
NodeName=n2 Gres=gpu_mem:no_consume:16G,gpu:2,scratch:100 Features=volta,ib
NodeName=n3 NodeHostname=rack7-3 Gres=gpu:h100:1,gpu:a100:2 Features=hopper,ampere
NodeName=n4 Gres=gpu:a100:2 Features=ampere
NodeName=n5 NodeAddr=10.213.0.99 Gres=gpu:a100:2 State=DOWN Reason=unplugged
NodeName=mig1 Gres=gpu:1g.10gb:2,gpu:3g.40gb:1 Sockets=1 CoresPerSocket=2
NodeName=cpu1
PartitionName=short Nodes=n[1-2] MaxNodes=1 MaxTime=1-0
PartitionName=gpu Nodes=n[1-5],cpu1 Default=YES
PartitionName=mig Nodes=mig1
"""

GRES_CONF = """
NodeName=n1 Name=gpu Type=a100 File={directory}/dev/gpu[0-3] Cores=0-7
NodeName=n2 Name=gpu File={directory}/dev/gpu0 Cores=0-3
NodeName=n2 Name=gpu File={directory}/dev/gpu1 Cores=4-7
NodeName=n2 Name=gpu_mem Count=16G Flags=CountOnly
NodeName=n2 Name=scratch Count=100 Flags=CountOnly
NodeName=n3 Name=gpu Type=h100 File={directory}/dev/gpu0 Cores=0-3
NodeName=n3 Name=gpu Type=a100 File={directory}/dev/gpu[1-2] Cores=4-7
NodeName=n[4-5] Name=gpu Type=a100 File={directory}/dev/gpu[0-1]
NodeName=mig1 Name=gpu Type=1g.10gb File={directory}/dev/gpu[0-1]
NodeName=mig1 Name=gpu Type=3g.40gb File={directory}/dev/gpu2
"""

# A site with two separate fabrics, cloud nodes and a HealthCheckProgram.
SPLIT_SITE = """
PrivateData=cloud
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
NodeName=cloud[1-2] Gres=gpu:a100:2 State=CLOUD
PartitionName=hybrid Nodes=n[1-2],cloud[1-2]
HealthCheckProgram={directory}/health
HealthCheckInterval=2
TopologyPlugin=topology/{topology}
"""
TOPOLOGIES = {
    "tree": "SwitchName=a Nodes=n1\nSwitchName=b Nodes=n[2,4-5]\nSwitchName=ab Switches=a,b\n"
    "SwitchName=c Nodes=n3,mig1,cpu1\nSwitchName=d Nodes=cloud[1-2]\n",
    "block": "BlockName=ab Nodes=n[1-2,4]\nBlockName=c Nodes=n3,mig1,cpu1\n"
    "BlockName=d Nodes=n5,cloud[1-2]\nBlockSizes=3\n",
}


def get_slurm_version():
    stdout = subprocess.check_output(["slurmd", "-V"], text=True)
    return tuple(map(int, re.findall(r"\d+", stdout)[:2]))


def wait_until(condition, description, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.1)
    return result


def find_devices_cgroup():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "devices" in controllers.split(","):
            directory = DEVICES / path.lstrip("/")
            return directory if os.access(directory, os.W_OK) else None
    return None


def list_children(pid):
    pgrep = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True, check=False)
    return [int(token) for token in pgrep.stdout.split()]


class Cluster:
    def __init__(self, directory, constrain_devices, extra_config="", topology=None):
        self.directory = directory
        self.cgroup = None
        self.ready = False
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLURM", "SBATCH", "BWSURVEY", "CUDA_VISIBLE"))
        }
        self.env["SLURM_CONF"] = str(directory / "slurm.conf")
        task_plugin = "task/cgroup" if constrain_devices else "task/none"
        if topology:
            extra_config += SPLIT_SITE.format(directory=directory, topology=topology)
            (directory / "topology.conf").write_text(TOPOLOGIES[topology])
        (directory / "slurm.conf").write_text(
            SLURM_CONF.format(directory=directory, task_plugin=task_plugin) + extra_config
        )
        (directory / "gres.conf").write_text(GRES_CONF.format(directory=directory))
        (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nConstrainDevices=yes\n")
        self.set_script("epilog", "")
        self.set_script("health", "")
        if constrain_devices:
            self.cgroup = find_devices_cgroup() / f"bwsurvey-test-{os.getpid()}"
            self.cgroup.mkdir()
        namespaces = ["--pid", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc"]
        nodes = [f"{name}:{host}:{len(gpus)}" for name, (host, gpus) in NODES.items()]
        with (directory / "daemons.log").open("w") as log:
            self.process = subprocess.Popen(
                [
                    "unshare",
                    *namespaces,
                    TEST_DIRECTORY / "boot.sh",
                    directory,
                    self.cgroup or "",
                    *nodes,
                ],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self.env,
            )

    def wait_for_nodes(self):
        def are_registered():
            log = (self.directory / "daemons.log").read_text()
            assert self.process.poll() is None, log
            return log.count("slurmd started on") == len(NODES)

        wait_until(are_registered, "slurmd to start")
        (self.init_pid,) = list_children(self.process.pid)
        idle = ["sinfo", "-Nh", "-t", "idle", "-o", "%N"]
        wait_until(
            lambda: set(self.check_output(*idle).split()) >= set(NODES), "the nodes to register"
        )
        self.reset()
        self.ready = True

    def stop(self):
        self.process.stdin.close()
        self.process.wait(60)
        if self.cgroup:
            for directory, _, _ in os.walk(self.cgroup, topdown=False):
                os.rmdir(directory)

    def set_script(self, name, command):
        """Atomically replaces the `epilog` or `health` script, which slurmd may start at any
        time."""
        (self.directory / "script.tmp").write_text(f"#!/bin/sh\n{command}\n")
        (self.directory / "script.tmp").chmod(0o755)
        (self.directory / "script.tmp").rename(self.directory / name)

    def list_processes(self, node):
        """Returns the PIDs of a node's processes in this machine's PID namespace."""
        login = self.init_pid
        for slurmd in list_children(login):
            if Path(f"/proc/{slurmd}/cmdline").read_text().endswith(f"\0-N\0{node}\0"):
                pgrep = ["pgrep", "--ns", str(slurmd), "--nslist", "uts"]
                return [slurmd, *set(map(int, subprocess.check_output(pgrep).split())) - {slurmd}]
        raise LookupError(node)

    def start(self, *command, node=None, cwd="/", env=None):
        """Starts a command on a node, or on the login node."""
        target = self.list_processes(node)[0] if node else self.init_pid
        enter = ["nsenter", f"--target={target}", "--root", "-p", "-m", "-n", "-u", "-i"]
        return subprocess.Popen(
            [*enter, "env", f"--chdir={cwd}", *map(str, command)],
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, **options):
        process = self.start(*command, **options)
        stdout, stderr = process.communicate(timeout=180)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def check_output(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def wait_for_empty_queue(self):
        wait_until(lambda: not self.check_output("squeue", "-h"), "the queue to empty")

    def reset(self):
        self.set_script("epilog", "")
        self.set_script("health", "")
        for user in ("root", UNPRIVILEGED_USER):
            self.check_output("scancel", f"--user={user}")
        self.wait_for_empty_queue()
        for node in set(self.check_output("sinfo", "-Nh", "-t", "drain", "-o", "%N").split()) - {
            "n4"
        }:
            self.undrain(node)
        self.check_output(
            "scontrol", "update", "NodeName=n4", "State=DRAIN", "Reason=fan's $broken | 2"
        )
        for name in re.findall(
            r"ReservationName=\S+", self.check_output("scontrol", "show", "reservation")
        ):
            self.check_output("scontrol", "delete", name)
        self.check_output("scontrol", "update", "PartitionName=mig", "State=UP")

    def undrain(self, node):
        self.check_output("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")
        wait_until(
            lambda: self.check_output("sinfo", "-h", "--responding", "-Nn", node), "it to respond"
        )

    def reserve(self, name, nodes, *flags):
        settings = ["StartTime=now", "Duration=60", "Users=root", f"Nodes={nodes}", *flags]
        self.check_output("scontrol", "create", "reservation", f"ReservationName={name}", *settings)

    def get_drain_reason(self, node):
        return self.check_output("sinfo", "-h", "-n", node, "-t", "drain", "-o", "%E")
