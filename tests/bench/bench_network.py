"""Measures the NCCL modes with real NCCL on one GPU, between network namespaces.

usage: PYTHONPATH=tests python3 tests/bench/bench_network.py --nccl-tests DIRECTORY [BENCHMARK...]

Each namespace has a data link that tc shapes, and an unshaped management link with the default
route. All are inside a namespace that has no route out. The benchmark needs root, iproute2,
Open MPI 4, NCCL, and nccl-tests built with MPI=1. BWSURVEY_BUILD names the build directory. It
prints a Markdown table, and exits with status 1 if a target is missed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from conftest import MPI_SETTINGS, ROOT
from surveys import Survey

BUILD = Path(os.environ.get("BWSURVEY_BUILD", ROOT / "build"))
IN_NAMESPACE_VARIABLE = "BWSURVEY_BENCH_INSIDE"
NODE_COUNT, SPARE_NODE = 4, 4  # the spare node has no partner in the first round
CONTROL_SUBNET, DATA_SUBNET = "10.215.0", "10.216.0"
# TCP with timestamps carries 1,448 bytes in a frame of 1,514.
PAYLOAD_RATIO = 1448 / 1514
SIZE, SAMPLE_COUNT = 32 << 20, 6
FIXED_SIZE = ("--sizes", SIZE, "--samples", SAMPLE_COUNT)
SMALL_SIZE = ("--sizes", "16M", "--samples", 6)
# Estimated seconds for what one GPU cannot show: starting eight workers on a node; NCCL's topology
# search of a larger node, per communicator; connecting 4,096 ranks; the messages of one step.
NODE_STARTUP, TOPOLOGY_SEARCH, JOB_CONNECTION, STEP_MESSAGES = 5.0, 0.5, 10.0, 0.02
# Runs a rank in its namespace. With NODE_NAME, all ranks have the same host name.
ENTER_NAMESPACE = """export NCCL_HOSTID=n$OMPI_COMM_WORLD_RANK
exec ip netns exec $NCCL_HOSTID unshare --uts sh -c \\
    'echo ${NODE_NAME-$NCCL_HOSTID} >/proc/sys/kernel/hostname && exec "$@"' sh "$@"
"""
# MPI must not use shared memory between the namespaces. It is given no interface.
SETTINGS = {
    "PMIX_MCA_ptl_base_if_include": "control",
    "PMIX_MCA_ptl_base_remote_connections": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "data",
}
SINGLE_NODE = {"NODE_NAME": "n0"}
missed_targets = []


def run_command(line):
    return subprocess.run(line.split(), check=True, capture_output=True, text=True).stdout


def print_row(subject, result, target="", is_met=True):
    print(f"| {subject} | {result} | {target}{'' if is_met else ': **missed**'} |", flush=True)
    missed_targets.extend([] if is_met else [subject])


def format_channels(channel_count):
    names = ("NCCL_NCHANNELS_PER_NET_PEER", "NCCL_MIN_P2P_NCHANNELS")
    return dict.fromkeys(names, str(channel_count)) if channel_count else {}


class Cluster:
    def __init__(self, directory, args):
        self.directory, self.mbits = directory, args.mbits
        self.program, self.nccl_tests = args.program.resolve(), args.nccl_tests
        Path("/run/netns").mkdir(exist_ok=True)
        run_command("mount -t tmpfs tmpfs /run/netns")
        run_command("ip link set lo up")
        for bridge in ("control", "data"):
            run_command(f"ip link add name {bridge} up type bridge")
        run_command(f"ip address add {CONTROL_SUBNET}.1/24 dev control")
        for node in range(NODE_COUNT + 1):
            self.add_node(node)

    @property
    def payload_rate(self):
        """GB/s of a healthy link."""
        return self.mbits / 8000 * PAYLOAD_RATIO

    def add_node(self, node):
        run_command(f"ip netns add n{node}")
        run_command(f"ip -n n{node} link set lo up")
        for bridge, subnet in (("data", DATA_SUBNET), ("control", CONTROL_SUBNET)):
            name = f"{bridge}{node}"
            run_command(f"ip link add {name}s type veth peer name {name} netns n{node}")
            run_command(f"ip link set {name}s master {bridge} up")
            run_command(f"ip -n n{node} address add {subnet}.{10 + node}/24 dev {name}")
            run_command(f"ip -n n{node} link set {name} up")
        run_command(f"ip -n n{node} route add default via {CONTROL_SUBNET}.1")
        self.shape_link(node)
        self.set_link(node, is_up=True)

    def shape_link(self, node, send=1.0, receive=1.0):
        qdisc = "root tbf rate {:.0f}mbit burst 256kb latency 20ms".format
        run_command(f"tc -n n{node} qdisc replace dev data{node} {qdisc(send * self.mbits)}")
        run_command(f"tc qdisc replace dev data{node}s {qdisc(receive * self.mbits)}")

    def set_link(self, node, is_up):
        """Changes the switch's port, and waits: NCCL accepts only an interface that is running."""
        run_command(f"ip link set data{node}s {'up' if is_up else 'down'}")
        while ("state UP" in run_command(f"ip -n n{node} link show data{node}")) != is_up:
            time.sleep(0.05)

    @staticmethod
    def read_sent_bytes(node):
        return int(re.search(rf"data{node}s:\s*(\d+)", Path("/proc/net/dev").read_text())[1])

    @staticmethod
    def start_job(rank_count, env, *command):
        arguments = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(rank_count)]
        arguments += ["sh", "-c", ENTER_NAMESPACE, "sh", *map(str, command)]
        return subprocess.Popen(
            arguments,
            env={**os.environ, **MPI_SETTINGS, **SETTINGS, **env},
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run_survey(self, name, *options, rank_count=NODE_COUNT, env=(), on_start=None):
        path = self.directory / f"{name}.h5"
        job = self.start_job(rank_count, dict(env), self.program, "run", "-f", "-o", path, *options)
        if on_start:
            on_start(job)
        path.with_suffix(".txt").write_text(output := job.communicate()[0])
        if job.returncode not in (0, 1) or not path.exists():
            sys.exit(output)
        return Survey(path)

    def run_nccl_test(self, name, rank_count=NODE_COUNT, env=()):
        """Returns the bus bandwidth in GB/s: the better of out-of-place and in-place."""
        options = ("-b", SIZE, "-e", SIZE, "-w", 1, "-n", SAMPLE_COUNT, "-c", 0)
        env = {"OMPI_MCA_btl_tcp_if_include": f"{CONTROL_SUBNET}.0/24", **dict(env)}
        output = self.start_job(rank_count, env, self.nccl_tests / name, *options).communicate()[0]
        with (self.directory / "nccl-tests.txt").open("a") as log:
            log.write(output)
        row = re.search(
            rf"^\s*{SIZE}\s+\d+(?:\s+\S+){{3}}\s+(\S+)(?:\s+\S+){{3}}\s+(\S+)", output, re.M
        )
        if not row:
            sys.exit(output)
        ratio = (rank_count - 1) / rank_count
        factor = {"all_reduce_perf": 2 * ratio, "alltoall_perf": ratio}.get(name, 1)
        return factor * SIZE / 1e3 / min(float(row[1]), float(row[2]))


def list_findings(file):
    columns = ("severity", "cause", "node", "direction")
    return sorted(zip(*(file.data.get(f"finding_{name}", []) for name in columns), strict=True))


def format_findings(file):
    findings = list_findings(file)
    return "; ".join(" ".join(filter(None, finding)) for finding in findings) or "no finding"


def list_medians(file, mode):
    values = file.medians(mode)
    return values[np.isfinite(values)]


def bench_rates(cluster):
    job = cluster.run_survey("job", "--modes", "net_*", *FIXED_SIZE)
    node = cluster.run_survey(
        "node", "--modes", "nic_*,node_*", "--share-gpus", *FIXED_SIZE, env=SINGLE_NODE
    )
    for file, mode in ((job, "net_send"), (node, "nic_loopback")):
        ratios = list_medians(file, mode) / cluster.payload_rate
        span = f"{ratios.min():.3f} to {ratios.max():.3f} x, over {len(ratios)} results"
        print_row(
            f"{mode} against the payload rate", span, "within 2%", abs(ratios - 1).max() <= 0.02
        )
    for program, modes in (
        ("sendrecv_perf", ((job, "net_send"), (job, "net_duplex"))),
        ("all_reduce_perf", ((job, "net_allreduce"), (node, "node_allreduce"))),
        ("alltoall_perf", ((job, "net_alltoall"), (node, "node_alltoall"))),
    ):
        reference = cluster.run_nccl_test(program)
        for file, mode in modes:
            ratio = np.median(list_medians(file, mode)) / reference
            subject = f"{mode} against {program} ({reference:.4f} GB/s)"
            print_row(subject, f"{ratio:.3f} x", "0.99 x", ratio >= 0.99)
    for file in (job, node):
        print_row("verdict", format_findings(file), "no fail", not file.failures())


def bench_fast_duplex(cluster):
    """Shows what limits duplex transfers at 8 Gbit/s: the number of ranks, or of channels."""
    nominal_mbits, cluster.mbits = cluster.mbits, 8000
    for node in range(NODE_COUNT):
        cluster.shape_link(node)
    for rank_count, channel_count in ((NODE_COUNT, 4), (NODE_COUNT, 8), (2, 4)):
        options = {"rank_count": rank_count, "env": format_channels(channel_count)}
        name = f"duplex-{rank_count}-{channel_count}"
        file = cluster.run_survey(name, "--modes", "net_duplex", *FIXED_SIZE, **options)
        duplex = np.median(list_medians(file, "net_duplex")) / cluster.payload_rate
        reference = cluster.run_nccl_test("sendrecv_perf", **options) / cluster.payload_rate
        print_row(
            f"net_duplex; sendrecv_perf at 8 Gbit/s, {rank_count} ranks, {channel_count} channels",
            f"{duplex:.3f}; {reference:.3f} x the payload rate",
        )
    cluster.mbits = nominal_mbits
    for node in range(NODE_COUNT):
        cluster.shape_link(node)


def check_single_failure(subject, file, cause, node, direction=""):
    reported = [f for f in list_findings(file) if f[0] == "fail" or f[2] not in (node, "")]
    is_met = reported == [("fail", cause, node, direction)] and file.attrs["complete"]
    print_row(subject, format_findings(file), "named, and nothing else", is_met)


def bench_slow_links(cluster):
    cluster.shape_link(1, 0.5, 0.5)
    file = cluster.run_survey("half", "--modes", "net_send", *SMALL_SIZE)
    check_single_failure("n1 at half rate", file, "net_slow", "n1", "both")
    cluster.shape_link(1)
    cluster.shape_link(2, receive=0.5)
    file = cluster.run_survey("one-way", "--modes", "net_send", *SMALL_SIZE)
    check_single_failure("n2 receives at half rate", file, "net_slow", "n2", "receive")
    cluster.shape_link(2)


def bench_slow_loopback(cluster):
    cluster.shape_link(1, 0.5, 0.5)
    options = ("--modes", "nic_loopback", "--share-gpus", *SMALL_SIZE)
    file = cluster.run_survey("loopback-half", *options, env=SINGLE_NODE)
    cluster.shape_link(1)
    check_single_failure("data1 of a single node at half rate", file, "net_slow", "n0", "both")
    nics = list(file.data.get("finding_nic", []))
    print_row("the NIC that is named", ", ".join(nics), "data1", nics == ["data1"])


def bench_link_down(cluster):
    """The link goes down during the first round, so that no kernel is left waiting for data."""
    initial_bytes = cluster.read_sent_bytes(0)

    def cut_link(job):
        while job.poll() is None and cluster.read_sent_bytes(0) < initial_bytes + 1e6:
            time.sleep(0.01)
        cluster.set_link(SPARE_NODE, is_up=False)

    options = ("--modes", "net_send", *SMALL_SIZE, "--timeout", 6)
    file = cluster.run_survey("down", *options, rank_count=NODE_COUNT + 1, on_start=cut_link)
    cluster.set_link(SPARE_NODE, is_up=True)
    subject = f"n{SPARE_NODE}'s link goes down before its round"
    check_single_failure(subject, file, "nic_down", f"n{SPARE_NODE}")


def bench_healthy_runs(cluster):
    files = [
        cluster.run_survey(f"healthy-{i}", "--modes", "net_send", *SMALL_SIZE) for i in range(10)
    ]
    fail_count = sum(bool(file.failures()) for file in files)
    finding_count = sum(bool(list_findings(file)) for file in files)
    result = f"{fail_count} fail, {finding_count} have a finding"
    print_row("ten healthy runs", result, "no fail", not fail_count)


def bench_stage_time(cluster):
    """Transfers of one byte leave only the time to start the workers and to connect."""
    file = cluster.run_survey("rounds", "--modes", "net_send", "--sizes", 1, "--samples", 1)
    round_starts = np.nanmin(file["net_send/start_time"], axis=(0, 2))
    round_seconds = np.diff(round_starts).max()
    start_seconds = float(file.attrs["network_time"]) - len(round_starts) * round_seconds
    print_row(
        "starting NCCL; a round without its data", f"{start_seconds:.2f}; {round_seconds:.3f} s"
    )
    # The loopback, the pairs and the collectives each start a worker. The communicators are two
    # for the loopback, 11 rounds, and one each for the node and for the job.
    start_count, near_rounds, pair_rounds, pass_count = 3, 3, 11, 11
    communicator_count = 2 + pair_rounds + 2
    # At 400 Gbit/s; the all-to-all over the job at that rate, the other collectives at 300 GB/s.
    pair_seconds = (2 * (pair_rounds + 1) + near_rounds) * 2**27 / 48e9
    data_seconds = pass_count * pair_seconds + (pass_count + 1) * (2**30 / 40e9 + 5 * 2**30 / 300e9)
    total = start_count * start_seconds + communicator_count * round_seconds + data_seconds
    print_row("512 nodes of 8, from those and 400 Gbit/s", f"{total:.1f} s", "30 s", total <= 30)
    allowance = (
        start_count * max(0, NODE_STARTUP - start_seconds)
        + communicator_count * (TOPOLOGY_SEARCH + 6 * STEP_MESSAGES)
        + JOB_CONNECTION
    )
    print_row("the same, with estimates for what one GPU cannot show", f"{total + allowance:.1f} s")


BENCHMARKS = {
    function.__name__.removeprefix("bench_"): function
    for function in (
        bench_rates,
        bench_slow_loopback,
        bench_link_down,
        bench_stage_time,
        bench_fast_duplex,
        bench_slow_links,
        bench_healthy_runs,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmarks", nargs="*", help=f"of {', '.join(BENCHMARKS)}; default all")
    parser.add_argument("--nccl-tests", type=Path, required=True, help="its build directory")
    parser.add_argument("--mbits", type=int, default=2000, help="the rate of a healthy link")
    parser.add_argument("--program", type=Path, default=BUILD / "bwsurvey")
    parser.add_argument("--keep", type=Path, help="a directory for the surveys")
    args = parser.parse_args()
    if IN_NAMESPACE_VARIABLE not in os.environ:
        command = ["unshare", "--net", "--mount", sys.executable, *sys.argv]
        os.execvpe(command[0], command, {**os.environ, IN_NAMESPACE_VARIABLE: "1"})
    with tempfile.TemporaryDirectory() as directory:
        cluster = Cluster((args.keep or Path(directory)).resolve(), args)
        print("| | Result | Target |\n|---|---|---|")
        for name in args.benchmarks or BENCHMARKS:
            BENCHMARKS[name](cluster)
    return bool(missed_targets)


if __name__ == "__main__":
    sys.exit(main())
