"""Builds simulated clusters, and reads the verdict on their surveys."""

import json


def describe_cluster(node_count, gpus_per_node=1, common="", **faults):
    """Returns the simulator's lines. A fault of n1's GPU 0 is passed as n1_0.

    `common` has the keywords of every line, and may be a function of the node's number.
    """
    return [
        f"n{node} h100 {common(node) if callable(common) else common} "
        + faults.get(f"n{node}_{gpu}", "")
        for node in range(node_count)
        for gpu in range(gpus_per_node)
    ]


class Verdict:
    def __init__(self, cli, path, *options):
        self.path = path
        self.json = json.loads(cli("check", path, "--json", *options).stdout)
        self.findings = self.json["findings"]
        fields = ("severity", "cause", "node", "index")
        self.summary = sorted((tuple(f[k] for k in fields) for f in self.findings), key=str)
        self.drain, self.resurvey = (
            cli("check", path, option, *options).stdout.strip()
            for option in ("--hostlist", "--resurvey")
        )
        self.not_judged = self.list_gaps("network", "switches")

    def list_gaps(self, *components):
        return [gap for gap in self.json["not_judged"] if gap["part"] in components]
