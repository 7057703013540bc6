"""The verdict on simulated telemetry, such as PCIe hops, NVLink states and ECC errors."""

import json

import pytest
from clusters import get_findings

MODE_OPTIONS = (
    "--modes",
    "pinned_[hd]*,zerocopy_[hd]2?,device_copy,peer_copy_write",
    "--samples",
    "5",
)
H100 = "a h100"


def summarize_findings(reported):
    """Returns sorted "severity cause node/GPU" strings, with `fleet` for a fleet-wide finding."""
    locations = [f"{f['node']}/{f['index']}" if f["node"] else "fleet" for f in reported]
    return sorted(
        f"{f['severity']} {f['cause']} {location}"
        for f, location in zip(reported, locations, strict=True)
    )


def expand_slots(prefix, slots, node="a"):
    return [f"{prefix} {node}/{slot}" for slot in slots]


def describe_nodes(model, gpus_per_node, names="bc"):
    return [f"{name} {model}" for name in names for _ in range(gpus_per_node)]


@pytest.fixture(autouse=True)
def disable_sigkill_timeout(monkeypatch):
    """Disables the 2 s SIGKILL timeout that mpirun waits for after each failed survey."""
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")


@pytest.fixture
def evaluate(cli, survey):
    return lambda lines, *options: get_findings(cli, survey(lines, *MODE_OPTIONS).path, *options)


HEALTHY_CLUSTERS = {
    "a single SXM card in a virtual machine": ["a h100 vm"],
    "four SXM cards in a virtual machine": ["a h100 vm"] * 4,
    "narrow uplinks": ["a h100 uplink=4x8"] * 4 + ["b h100 uplink=4x8"] * 4,
    "one card behind the chipset": ["a rtx3090 slot=8 uplink=4x4"] + ["a rtx3090 slot=8"] * 2,
    "a DGX-1": ["a dgx1"] * 8,
    "four GPUs of a DGX-1": ["a dgx1"] * 4,
    "three GPUs of a DGX-1": ["a dgx1"] * 3,
    "cards without bridges": ["a a6000"] * 4,
    "two bridged cards and one unbridged card": ["a a6000 bridge"] * 2 + ["a a6000"],
    "mixed GPU models": ["a b200", "a b200", "b gh200", "c jetson", "d v100", "d v100"],
    "corrected errors": ["a h100 ecc_corrected"],
}


@pytest.mark.parametrize("lines", HEALTHY_CLUSTERS.values(), ids=HEALTHY_CLUSTERS)
def test_healthy_hardware_has_no_finding(evaluate, lines):
    assert summarize_findings(evaluate(lines)) == []


FAULTY_CLUSTERS = [
    ([H100] * 6 + ["a h100 nopeer"] * 2, expand_slots("fail peer_gpu", (6, 7))),
    (["a h100 nopeer"] * 4, expand_slots("fail peer_gpu", range(4))),
    ([H100] * 6 + ["a h100 nonvlink"] * 2, expand_slots("fail nvlink_down", (6, 7))),
    (["a h100 nonvlink"] * 4, expand_slots("fail nvlink_down", range(4))),
    (["a h100 nonvlink hidden"] * 2, expand_slots("warn nvlink_down", range(2))),
    (describe_nodes("h100 nonvlink", 2, "ab") + describe_nodes("h100", 2, "c"),
     expand_slots("fail nvlink_down", range(2)) + expand_slots("fail nvlink_down", range(2), "b")),
    (describe_nodes("h100 nonvlink", 2, "abc"), ["fail nvlink_down fleet"]),
    ([H100] * 3 + ["a h100 nvlinks_down=1"], ["fail nvlink_down a/3"]),
    (["a dgx1"] * 3 + ["a dgx1 nvlinks_down=2"] + ["a dgx1"] * 4, ["fail nvlink_down a/3"]),
    (["a h100 slow=0.1@peer*"] * 4, expand_slots("fail peer_gpu", range(4))),
    (["a gh200 slow=0.05@pinned*"], ["fail slow a/0"]),
    (["a gh200 c2c_down=2"], ["fail c2c_down a/0"]),
    (["a h100 nonvml width=2"] * 2, expand_slots("fail link_width", range(2))),
    (["a h100 uplink=5x16 uplink_gen=3"], ["fail link_gen a/0"]),
    ([H100, "a h100 uplink=5x16 uplink_width=8"], ["fail link_width a/1"]),
    (["a h100 uplink=4x8 hidden"] * 4, ["fail slow fleet"]),
    ([H100] * 3 + ["a h100 slot=4"] + describe_nodes("h100", 4), ["warn link_width a/3"]),
    ([H100] * 3 + ["a h100 slot=8 slow=0.8@device_*"] + describe_nodes("h100", 4),
     ["fail slow a/3", "warn link_width a/3"]),
    ([H100] * 3 + ["a h100 slot=8 slow=0.3@peer_*"] + describe_nodes("h100", 4),
     ["fail peer_gpu a/3", "warn link_width a/3"]),
    (["a h100 nvlinks_down=6"], ["fail nvlink_down a/0"]),
    (["a h100 slow=0.1@peer*"] * 2 + describe_nodes("h100 nonvml", 2, "b"), ["fail peer_link a/0"]),
    (["a h100 slot=8"] * 2 + ["b h100 nonvml nosysfs"] * 2, []),
    (["a l40s acs"] * 2, ["warn peer_link a/0"]),
    (["a l40s"] * 3 + ["a l40s nopeer"], ["warn peer_gpu a/3"]),
    (["a h100 ecc", "b h100 remap_failed", "c h100 remap_pending", "d h100 xid=79", "e h100 xid=13",
      "f h100 fabric", "g h100 nvlink_errors"],
     ["fail ecc a/0", "fail remap b/0", "warn remap c/0", "fail xid d/0", "warn xid e/0",
      "fail fabric f/0", "warn nvlink_errors g/0"]),
]  # fmt: skip


@pytest.mark.parametrize(
    ("lines", "expected"), FAULTY_CLUSTERS, ids=lambda values: ",".join(sorted({*values}))
)
def test_fault_is_attributed_to_the_faulty_gpu(evaluate, lines, expected):
    assert summarize_findings(evaluate(lines)) == sorted(expected)


def test_findings_identify_the_hop_acs_and_card(evaluate):
    uplink, acs = evaluate(["a h100 uplink=5x16 uplink_gen=3", "b l40s acs", "b l40s acs"])
    assert "uplink of 5151:" in uplink["evidence"] and "PCIe 3" in uplink["evidence"]
    assert uplink["serial"] and uplink["pci"] and uplink["action"] == "drain"
    assert "ACS is on" in acs["evidence"] and "IOMMU" in acs["advice"]


@pytest.mark.parametrize(
    ("healthy", "faulty"),
    [("l40s", "l40s nopeer"), ("a6000 bridge", "a6000"), ("h100 vm", "h100 vm nopeer")],
)
def test_link_lost_since_baseline_fails_until_restored(cli, survey, healthy, faulty):
    baseline_path = survey([f"a {healthy}"] * 2, *MODE_OPTIONS, output="good.h5").path
    assert survey([f"a {faulty}"] * 2, *MODE_OPTIONS, output="again.h5").returncode == 0
    assert survey([f"a {faulty}"] * 2, *MODE_OPTIONS, "--baseline", baseline_path).returncode == 1
    survey([f"a {faulty}"] * 2, *MODE_OPTIONS, "--force", output="again.h5")
    cli("merge", "-o", "still.h5", "survey.h5", "again.h5")
    assert cli("check", "still.h5", "--hostlist").stdout == "a\n"
    survey([f"a {healthy}"] * 2, *MODE_OPTIONS, output="repaired.h5")
    cli("merge", "-o", "back.h5", "survey.h5", "repaired.h5")
    assert get_findings(cli, "back.h5") == []


def test_nodes_without_bridges_among_nodes_with_them_fail_unless_accepted(evaluate, cli, tmp_path):
    reported = evaluate(["a a6000"] * 2 + describe_nodes("a6000 bridge", 2))
    assert summarize_findings(reported) == expand_slots("fail nvlink_down", range(2))
    (tmp_path / "rules.txt").write_text("accept a nvlink_down\n")
    assert summarize_findings(
        get_findings(cli, "survey.h5", "--rules", "rules.txt")
    ) == expand_slots("warn nvlink_down", range(2))


@pytest.mark.parametrize(
    ("lines", "modes", "components"),
    [
        (["a h100 fenced"] * 2, MODE_OPTIONS, ["GPU links"]),
        (["a h100 nonvml nosysfs width=2"], MODE_OPTIONS, ["health counters", "host link"]),
        (
            ["a h100 nonvml nosysfs width=2"] * 4,
            MODE_OPTIONS,
            ["health counters", "host link", "GPU links"],
        ),
        ([H100] * 2, ("--modes", "launch_latency"), ["device memory", "host link", "GPU links"]),
    ],
)
def test_passing_verdict_lists_unevaluated_components(cli, survey, lines, modes, components):
    result = survey(lines, *modes, "--brief")
    assert result.returncode == 0 and result.stdout.endswith(
        f"not judged: {', '.join(components)}\n"
    )
    coverage_gaps = json.loads(cli("check", result.path, "--json").stdout)["not_judged"]
    assert [item["part"] for item in coverage_gaps] == components


@pytest.mark.parametrize("slowdown", ["0.85", "0.7", "0.93@device*", "0.6@pinned_h2d"])
def test_transient_slowdown_of_a_separately_surveyed_node_passes(cli, survey, slowdown):
    lines = [f"a h100 blip={slowdown}", "b h100", "c h100"]
    paths = [survey([line], *MODE_OPTIONS, output=f"{line[0]}.h5").path for line in lines]
    cli("merge", "-o", "m.h5", *paths)
    assert cli("check", "m.h5").returncode == 0


def test_corruption_still_warns_after_a_clean_rerun(cli, survey):
    runs = [
        survey([line], *MODE_OPTIONS, output=f"{i}.h5").path
        for i, line in enumerate(["a h100 corrupt=pinned_d2h", H100, H100])
    ]
    cli("merge", "-o", "m.h5", *runs[:2])
    cli("merge", "-o", "later.h5", "m.h5", runs[2])
    [finding] = get_findings(cli, "later.h5")
    assert (finding["severity"], finding["cause"]) == ("warn", "corrupt")
    assert "pinned_d2h" in finding["evidence"]


def test_throttle_reason_and_clock_come_from_one_telemetry_sample(evaluate):
    [finding] = evaluate([H100, "a h100 throttle=device_copy"])
    assert (finding["severity"], finding["cause"]) == ("fail", "throttled")
    assert "thermal slowdown, at 900 of 1800 MHz" in finding["evidence"]


@pytest.mark.parametrize("model", ["h100", "l40s"])
def test_transient_slowdown_of_all_gpus_of_a_node_passes(cli, survey, model):
    lines = [f"a {model} blip=0.6"] * 2
    assert survey(lines + describe_nodes(model, 2), *MODE_OPTIONS).returncode == 0
    survey(lines, *MODE_OPTIONS, output="a.h5")
    survey(describe_nodes(model, 2), *MODE_OPTIONS, output="others.h5")
    cli("merge", "-o", "m.h5", "a.h5", "others.h5")
    assert cli("check", "m.h5").returncode == 0


def test_pair_without_nvml_is_compared_with_its_node_type(evaluate):
    reported = evaluate(["a h100 nonvml slow=0.2@peer*"] * 2 + describe_nodes("h100", 2))
    assert [(f["severity"], f["cause"], f["node"]) for f in reported] == [
        ("fail", "peer_link", "a")
    ]


def test_missing_bridge_does_not_mask_a_slow_pair(evaluate):
    lines = (
        describe_nodes("a6000 bridge", 2, "a")
        + describe_nodes("a6000", 2)
        + ["d a6000", "d a6000 slow=0.1@peer*"]
    )
    assert "fail peer_link d/0" in summarize_findings(evaluate(lines))


def test_unsteady_pairs_warn(cli, survey):
    result = survey(["a h100 dips=0.1@peer*"] + [H100] * 3, *MODE_OPTIONS, "--sizes", "64M")
    assert summarize_findings(get_findings(cli, result.path)) == ["warn unsteady a/0"]
