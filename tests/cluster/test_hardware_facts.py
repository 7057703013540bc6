"""The values of the simulated NVML and sysfs are stored in the survey file."""

import os

import numpy as np
import pytest
from surveys import Survey


def get_repeated_column(file, name, gpu_index):
    """Returns a GPU's entries of a dataset that is indexed by hop or by NVLink."""
    count = file["gpu_hops" if name.startswith("hop") else "gpu_nvlinks"][gpu_index]
    return file[name][gpu_index, : int(count)].tolist()


def test_pcie_path_with_and_without_sysfs_and_nvml(survey):
    # Each hop is (generation, width, maximum generation, maximum width).
    paths = {
        "": [(5, 16, 5, 16)],
        "slot=8 acs": [(5, 8, 5, 8)],
        "nonvml width=2": [(5, 2, 5, 16)],
        "uplink=4X8": [(5, 16, 5, 16), (4, 8, 4, 8)],
        "uplink_gen=3 uplink_width=8 nonvml": [(5, 16, 5, 16), (3, 8, 5, 16)],
        "uplink=4x8 hidden": [(5, 16, 5, 16)],
        "gen=4 nosysfs": [],
        "nonvml nosysfs": [],
    }
    lines = [f"n{i} h100 {keywords}" for i, keywords in enumerate(paths)]
    file = Survey(survey(lines, "--modes", "pinned_h2d").path)
    fields = ("gen", "width", "gen_max", "width_max")
    gpu_links = list(zip(*(file[f"gpu_link_{name}"] for name in fields), strict=True))
    for gpu_index, hops in enumerate(paths.values()):
        assert (
            list(
                zip(
                    *(get_repeated_column(file, f"hop_{n}", gpu_index) for n in fields), strict=True
                )
            )
            == hops
        )
        assert not hops or gpu_links[gpu_index] == hops[0]
    assert gpu_links[6:] == [(4, 16, 5, 16), (0, 0, 0, 0)]
    assert list(file["gpu_path_whole"]) == [1, 1, 1, 1, 1, 0, 0, 0]
    assert [get_repeated_column(file, "hop_acs", gpu_index) for gpu_index in (0, 1, 5)] == [
        [0],
        [1],
        [-1],
    ]
    assert get_repeated_column(file, "hop_pci", 3) == [file["gpu_pci"][3], "5151:00:02.0"]
    ratios = [1, 1 / 2, 1 / 8, 1 / 4, 1 / 8, 1 / 4, 1 / 2, 1]
    assert file.medians("pinned_h2d")[:, 0] == pytest.approx(55.2 * np.array(ratios), rel=0.01)


def test_a_card_behind_the_chipset_slows_its_pairs(survey):
    """As published for three RTX 3090s: 6.5 GB/s with the first, 13.2 between the others."""
    lines = ["a rtx3090 slot=8 uplink=4x4"] + ["a rtx3090 slot=8"] * 2
    file = Survey(survey(lines, "--modes", "pinned_h2d,peer_copy_write").path)
    assert file.medians("pinned_h2d")[:, 0] == pytest.approx([6.5, 13.2, 13.2], rel=0.03)
    assert file.medians("peer_copy_write")[1, [0, 2]] == pytest.approx([6.5, 13.2], rel=0.07)
    assert get_repeated_column(file, "nvlink_up", 0) == [0] * 4


def test_nvlinks_are_recorded_for_any_mode(survey):
    # Link count, links up, GB/s per link, remote device type, fabric state.
    expected_links = {
        "v100 nvlink_errors": (6, 6, 25, "gpu", "none"),
        "a100 nopeer": (12, 12, 25, "switch", "none"),
        "h100 nvlinks_down=3 nvlink_errors": (18, 15, 25, "switch", "ready"),
        "b200 nvlink_errors fabric": (18, 18, 50, "switch", "failed"),
        "gh200 c2c_down=1": (18, 18, 25, "gpu", "none"),
        "h100 nonvlink": (18, 0, np.nan, "unknown", "ready"),
    }
    lines = [f"n{i} {keywords}" for i, keywords in enumerate([*expected_links, "h100 vm", "l40s"])]
    file = Survey(survey(lines, "--modes", "launch_latency").path)
    for gpu_index, (keywords, (count, up, rate, far_end, fabric)) in enumerate(
        expected_links.items()
    ):
        assert get_repeated_column(file, "nvlink_up", gpu_index) == [1] * up + [0] * (count - up)
        assert file["gpu_nvlink_rate"][gpu_index] == pytest.approx(rate, nan_ok=True)
        assert (file["nvlink_far_end"][gpu_index, 0], file["gpu_fabric"][gpu_index]) == (
            far_end,
            fabric,
        )
        errors = get_repeated_column(file, "nvlink_errors", gpu_index)[:up]
        assert errors == ([250 * ("errors" in keywords)] + [0] * up)[:up]
    assert list(file["gpu_nvlinks"][6:]) == [-1, -1]
    assert list(file["gpu_c2c_links"][3:5]) == [-1, 10] and file["gpu_c2c_links_up"][4] == 9
    assert file["gpu_c2c_rate"][4] == pytest.approx(9 * 44.712)
    assert list(file["gpu_link_gen_max"][:4]) == [3, 4, 5, 5] and not file["gpu_link_gen"].any()


def test_a_dgx1_with_two_dead_links(survey):
    lines = ["a dgx1"] * 3 + ["a dgx1 nvlinks_down=2"] + ["a dgx1"] * 4
    file = Survey(survey(lines, "--modes", "peer_copy_write").path)
    mesh = [
        ".1112---",
        "1.21-2--",
        "12.1--1-",
        "111.---1",
        "2---.112",
        "-2--1.21",
        "--1-12.2",
        "---1212.",
    ]
    pci = list(file["gpu_pci"])
    for gpu_index, letters in enumerate(mesh):
        counts = [int(letter) if letter.isdigit() else 0 for letter in letters]
        assert [
            get_repeated_column(file, "nvlink_far_pci", gpu_index).count(address) for address in pci
        ] == counts
        rates = np.nan_to_num(file.medians("peer_copy_write")[gpu_index])
        assert rates == pytest.approx(24.2 * np.array(counts), rel=0.01)
        links = file["peer_copy_write/link"][gpu_index, :, 0]
        assert [link == "none" for link in links] == [letter == "-" for letter in letters]
    assert [sum(get_repeated_column(file, "nvlink_up", gpu_index)) for gpu_index in range(8)] == [
        5,
        6,
        5,
        4,
        6,
        6,
        6,
        6,
    ]


@pytest.mark.parametrize("visibility", ["own", "all"])
def test_pairs_follow_bridges_and_links_that_are_down(survey, visibility):
    lines = ["a a6000 bridge", "a a6000 bridge", "a a6000", "a a6000 acs"]
    lines += ["b b200", "b b200 nvlinks_down=9", "b b200 nonvlink", "b b200 nopeer"]
    file = Survey(
        survey(lines, "--modes", "peer_copy_read", env={"BWSURVEY_SIM_SEES": visibility}).path
    )
    rates, links = file.medians("peer_copy_read"), file["peer_copy_read/link"][..., 0]
    assert list(links[0, 1:]) == ["nvlink", "pcie", "pcie"]
    assert rates[0, 1:] == pytest.approx([52.4, 24.7, 12.3], rel=0.02)
    assert list(links[4, 1:]) == ["nvlink", "pcie", "none"]
    assert rates[4, 1:3] == pytest.approx([370, 52.6], rel=0.03)
    assert file["gpu_nvlink_rate"][0] == pytest.approx(14.062)


def test_health_is_read_at_the_end_and_after_errors_and_hangs(survey):
    # Corrected and uncorrectable errors, a remap that is pending or failed, Xids.
    expected_health = {
        "h100": (0, 0, 0, 0, ""),
        "h100 ecc_corrected remap_pending xid=63@device_write": (5, 0, 1, 0, "63"),
        "h100 ecc remap_failed fatal=pinned_h2d xid=48 xid=64 xid=48": (0, 2, 0, 1, "48,64"),
        "h100 hang=device_write xid=119@device_write": (0, 0, 0, 0, "119"),
        "v100 remap_pending": (0, 0, 1, -1, ""),
        "h100 nonvml ecc": (-1, -1, -1, -1, ""),
    }
    lines = [f"n{i} {keywords}" for i, keywords in enumerate(expected_health)]
    arguments = ("--modes", "pinned_h2d,device_write", "--sizes", "64M", "--timeout", 2)
    file = Survey(survey(lines, *arguments).path)
    names = ("ecc_corrected", "ecc_uncorrected", "remap_pending", "remap_failed", "xids")
    actual = zip(*(file[f"gpu_{name}"].tolist() for name in names), strict=True)
    assert list(actual) == list(expected_health.values())
    assert list(file["gpu_status"][2:4]) == ["error", "hung"]


def test_clocks_come_from_the_worst_sample(survey):
    run = survey(["a h100 throttle=device_write", "b h100"], "--profile", "quick")
    file = Survey(run.path)
    names = ("throttle_reasons", "sm_mhz", "memory_mhz", "temperature")
    throttled, unthrottled = [0x40, 900, 2000, 92], [0, 1800, 2000, 41]
    assert [[file[f"gpu_{name}"][gpu_index] for name in names] for gpu_index in (0, 1)] == [
        throttled,
        unthrottled,
    ]
    for mode, telemetry in (
        ("device_write", throttled),
        ("device_copy", unthrottled),
        ("pinned_h2d", unthrottled),
    ):
        assert [file[f"{mode}/{name}"][0, -1, -1] for name in (*names, "power")] == [
            *telemetry,
            280,
        ]


def test_identifiers_and_nvidia_smi_index(survey, tmp_path):
    lines = ["a h100"] * 3 + ["a h100 driver=535.104.05 vbios=96.00.74", "a h100 nonvml"]
    env = {"BWSURVEY_SIM_SEES": "host", "SLURMD_NODENAME": "a", "CUDA_VISIBLE_DEVICES": "4,3,1"}
    file = Survey(survey(lines, "--modes", "launch_latency", ranks=3, env=env).path)
    assert list(file["gpu_index"]) == [1, 3, 4]
    assert list(file["gpu_driver"]) == ["simulated", "535.104.05", ""]
    assert list(file["gpu_vbios"]) == ["simulated", "96.00.74", ""]
    assert len(set(file["gpu_serial"])) == 3 and file["gpu_part_number"][0]
    assert (file["gpu_module_id"][1], file["gpu_power_limit"][1]) == (4, 700)
    assert set(file["gpu_kernel"]) == set(file["gpu_bios"]) == {"simulated"}

    # If Slurm denies access to the other GPUs, this one's NVML index is 0.
    (tmp_path / "gpu2").touch()
    env |= {"BWSURVEY_SIM_DEVICES": str(tmp_path / "gpu"), "CUDA_VISIBLE_DEVICES": "0"}
    run = survey(lines, "--modes", "launch_latency", ranks=1, env=env, output="fenced.h5")
    assert list(Survey(run.path)["gpu_index"]) == [2]


def test_dips_slow_launches_and_a_renamed_node(survey):
    modes = ("--modes", "device_copy,launch_latency")
    baseline = Survey(survey(["n1 h100", "n2 h100"], *modes, output="before.h5").path)
    after = Survey(survey(["N1.example h100 from=n1 dips=0.1@device_* launch=1.06"], *modes).path)
    assert list(after["gpu_node"]) == ["N1.example"]
    for name in ("gpu", "gpu_serial"):
        assert baseline[name][1] != baseline[name][0] == after[name][0]
    ratios = after.values("device_copy")[0, 0, 0] / baseline.values("device_copy")[0, 0, 0]
    assert ratios[:10] == pytest.approx([1, 1, 1, 0.1, 0.1] * 2, rel=0.01)
    ratio = after.medians("launch_latency")[0, 0] / baseline.medians("launch_latency")[0, 0]
    assert ratio == pytest.approx(1.06, rel=1e-3)


def test_corruption_reason_has_offset_and_values(survey):
    lines = ["a h100 corrupt=*", "b h100", "b h100 corrupts_peers"]
    modes = "pageable_d2h,device_read,peer_copy_write"
    file = Survey(survey(lines, "--modes", modes, "--sizes", 4099, "--samples", 7).path)
    for mode, gpu_index, keywords in [
        ("pageable_d2h", 0, "1 wrong byte in the target (host memory)"),
        ("device_read", 0, "7 wrong bytes in all passes over the source (device memory)"),
        ("peer_copy_write", 1, "1 wrong byte in the target (the partner's memory)"),
    ]:
        tokens = (
            file.reasons(mode, gpu_index)
            .split(f"{keywords}, the first at offset 2049: ")[1]
            .split()
        )
        assert int(tokens[0].rstrip(","), 16) ^ int(tokens[2], 16) == 1 and tokens[1] == "expected"


@pytest.mark.parametrize(
    ("line", "keywords"),
    [
        ("a h100 uplink=8", "such as 4x8"),
        ("a h100 uplink=4x8x", "such as 4x8"),
        ("a h100 nvlinks_down=19", "h100 lacks the hardware for nvlinks_down=19"),
        ("a l40s bridge", "l40s lacks the hardware for bridge"),
        ("a h100 driver", "needs a version"),
        ("a h100 ecc=2", "takes no value"),
    ],
)
def test_invalid_description_keyword_is_rejected(cli, tmp_path, line, keywords):
    (tmp_path / "cluster.txt").write_text(line)
    run = cli("run", env={**os.environ, "BWSURVEY_SIM": "cluster.txt"})
    assert run.returncode == 2 and "line 1" in run.stderr and keywords in run.stderr


def test_fabric_health_recovery_action_and_link_error_counters(survey):
    expected_values = {
        "b200": {"fabric": "ready", "recovery_action": "none", "nvlink_ber": 0, "xids_watched": 1},
        "b200 fabric_unhealthy": {"fabric": "unhealthy"},
        "h100 fabric_degraded": {"fabric": "degraded"},
        "b200 fabric_misconfigured": {"fabric": "misconfigured"},
        "b200 fabric_recovering": {"fabric": "recovering"},
        "h100 recovery=2 unrepairable": {
            "recovery_action": "node_reboot",
            "memory_unrepairable": 1,
        },
        "h100 recovery=99": {"recovery_action": "other"},
        "b200 nvlink_ber=9 nvlink_symbol_errors": {"nvlink_ber": pytest.approx(1e-9)},
        "b200 xid=149 xid_fatal=4": {"xids": "149", "xid_subcodes": "149.4 fatal"},
        "gh200 c2c_errors": {"c2c_errors": 30},
        "h100 nonvml": {"xids_watched": 0, "recovery_action": "unknown"},
    }
    lines = [f"a {keywords}" for keywords in expected_values]
    file = Survey(survey(lines, "--modes", "launch_latency", direct=True).path)
    for gpu_index, expected in enumerate(expected_values.values()):
        assert {name: file[f"gpu_{name}"][gpu_index] for name in expected} == expected
    assert list(file["nvlink_errors"][[0, 7], 0]) == [0, 40]
