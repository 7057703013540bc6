"""Every fault becomes a finding, and the other measurements are kept."""

import numpy as np
import pytest
from processes import list_job_processes
from surveys import Survey

QUICK = ("--profile", "quick")
SHORT_TIMEOUT = ("--timeout", 3)


def test_simultaneous_faults_affect_only_their_gpus(survey, tmp_path):
    faults = {
        ("a", 0): ("hang=zerocopy_h2d", "hung"),
        ("a", 2): ("crash=device_write", "crashed"),
        ("b", 0): ("corrupt=pinned_d2h", "corrupt"),
        ("b", 1): ("error=duplex_h2d", "error"),
        ("b", 3): ("fatal=device_copy", "error"),
        ("c", 1): ("oom=device_read", "error"),
        ("c", 2): ("error=open", "error"),
        ("c", 3): ("crash=open", "crashed"),
    }
    gpus = [(node, slot) for node in "abc" for slot in range(4)]
    run = survey([f"{p[0]} a100 {faults.get(p, [''])[0]}" for p in gpus], *SHORT_TIMEOUT)
    file = Survey(run.path)
    assert run.returncode == 1 and file.attrs["complete"]
    assert file.failures() == {(*gpu, cause) for gpu, (_, cause) in faults.items()}
    assert file.has_numbers_only_where_measured()
    for gpu_index, gpu in enumerate(gpus):
        assert gpu in faults or file.statuses(gpu_index, peers=False) - {"skipped"} == {"ok"}
    assert "zerocopy_h2d" in file["gpu_reason"][0]
    assert "out of memory" in file.reasons("device_read", 9)
    assert (file["duplex_d2h/status"][0] == "ok").all()
    assert (file["zerocopy_d2h/status"][0] == "lost").all()
    assert (file["duplex_d2h/status"][4:6] == "ok").all()
    assert list(file["peer_copy_read/status"][1, :, 0]) == ["lost", "absent", "lost", "ok"]
    assert list_job_processes(tmp_path) == []


def test_corrupt_measurement_has_no_value_in_any_mode(survey):
    file = Survey(survey(["a h100 corrupt=*", "b h100 corrupt=*", "b h100"]).path)
    for mode in file.modes:
        gpu_indices = [1] if mode.startswith(("peer_", "nic_", "node_")) else [0, 1]
        # A GPU with faulty memory is excluded from the NCCL modes, to protect its partners.
        expected = "lost" if mode.startswith(("net_", "nic_", "node_")) else "corrupt"
        assert set(np.ravel(file[f"{mode}/status"][gpu_indices])) - {"absent"} == {expected}, mode
        assert np.isnan(file.values(mode)[gpu_indices]).all()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "missing"),
        ("error=init", "error"),
        ("crash=init", "crashed"),
        ("hang=init", "hung"),
    ],
)
def test_gpu_that_is_not_enumerated_fails_its_node(survey, fault, cause):
    run = survey([f"a v100 {fault}", "a v100", "b v100"], *QUICK, "--timeout", 1.5)
    file = Survey(run.path)
    assert run.returncode == 1
    assert file.failures() == {("a", None, cause)}
    assert file.statuses([0, 2]) == {"ok"}


@pytest.mark.parametrize(
    ("arguments", "env"), [(["--expect-gpus", 4], {}), ([], {"SLURM_GPUS_ON_NODE": "4"})]
)
def test_three_of_four_gpus_never_pass(survey, arguments, env):
    lines = ["a a100"] * 3 + ["a a100 missing"]
    run = survey(lines, *QUICK, *arguments, env={"BWSURVEY_SIM_SEES": "all", **env})
    assert run.returncode == 1 and "3 of 4" in run.stdout
    assert Survey(run.path).failures() == {("a", None, "missing")}


def test_a_gpu_without_a_rank_never_passes(survey):
    run = survey(["a a100"] * 3, *QUICK, ranks=2, env={"BWSURVEY_SIM_SEES": "all"})
    assert run.returncode == 1
    assert Survey(run.path).failures() == {("a", 2, "unmeasured")}


def test_slow_measurement_is_not_a_hang(survey):
    """A sample of a gibibyte may take longer than the timeout."""
    run = survey(
        ["a h100 slow=50", "a h100"],
        "--modes",
        "pinned_h2d",
        "--sizes",
        "1G",
        "--timeout",
        1,
        env={"BWSURVEY_SIM_PACE": "1.2"},
    )
    file = Survey(run.path)
    assert file.statuses() == {"ok"}
    assert file.medians("pinned_h2d")[0] == pytest.approx(55.3 / 50, rel=0.02)


def test_each_fault_gets_its_cause(survey):
    causes = {
        "width=4": "link_width",
        "gen=3": "link_gen",
        "numa": "remote_numa",
        "throttle": "throttled",
        "unsteady": "unsteady",
        "replays": "replays",
        "busy": "busy",
        "slow=0.8": "slow",
    }
    lines = [f"faulty{i} h100 {fault}" for i, fault in enumerate(causes)]
    run = survey(lines + [f"healthy{i} h100" for i in range(10)], *QUICK)
    expected = {(f"faulty{i}", 0, cause) for i, cause in enumerate(causes.values())}
    assert Survey(run.path).failures() == expected


def test_retest_keeps_both_results(survey):
    run = survey(
        ["a h100 blip=0.5", "a h100", "a h100", "b h100", "b h100", "c h100 blip=0.5"], *QUICK
    )
    assert run.returncode == 0, run.stdout
    file = Survey(run.path)
    for gpu in (0, 5):
        is_retest = (file["pinned_h2d/retest_gpu"] == gpu) & (file["pinned_h2d/retest_lane"] == 0)
        assert file.medians("pinned_h2d")[gpu, 0] == pytest.approx(27.6, rel=0.02)
        assert file["pinned_h2d/retest_median"][is_retest] == pytest.approx([55.1], rel=0.02)


def test_faulty_link_is_distinguished_from_faulty_gpu(survey):
    lines = ["a h100 badlink=2"] + ["a h100"] * 3 + ["b h100"] * 3 + ["b h100 slow=0.5@peer_*"]
    failures = Survey(survey(lines, "--modes", "peer_*").path).failures()
    assert {(node, cause) for node, _, cause in failures} == {("a", "peer_link"), ("b", "peer_gpu")}
    assert ("b", 3, "peer_gpu") in failures


def test_baseline_detects_a_loss_of_the_whole_cohort(survey):
    baseline = survey(["a h100", "b h100"], *QUICK, output="before.h5")
    run = survey(
        ["a h100 slow=0.75@*2[dh]", "b h100 slow=0.75@*2[dh]"],
        *QUICK,
        "--baseline",
        baseline.path,
    )
    assert Survey(run.path).failures() == {("a", 0, "regressed"), ("b", 0, "regressed")}


@pytest.mark.parametrize("ranks", [4, 3])
def test_gpu_that_breaks_cuda_initialization_is_isolated(survey, ranks):
    lines = ["a a100"] * 3 + ["a a100 error=init"]
    file = Survey(survey(lines, *QUICK, ranks=ranks, env={"BWSURVEY_SIM_SEES": "all"}).path)
    assert list(file["gpu_status"]) == ["ok", "ok", "ok", "error"]
    assert file.statuses([0, 1, 2]) == {"ok"}


def test_gpus_in_cuda_visible_devices_are_expected(survey):
    env = {"BWSURVEY_SIM_SEES": "host", "CUDA_VISIBLE_DEVICES": "0,1,2", "SLURMD_NODENAME": "a"}
    run = survey(["a a100", "a a100", "a a100 missing"], *QUICK, env=env)
    assert Survey(run.path).failures() == {("a", None, "missing")}


@pytest.mark.parametrize(
    ("fault", "cause"), [("hangs_peers", "hung"), ("corrupts_peers", "corrupt")]
)
def test_peer_failures_are_attributed_to_the_common_gpu(survey, fault, cause):
    lines = ["a h100"] * 5 + [f"a h100 {fault}"]
    file = Survey(survey(lines, "--modes", "peer_copy_????,peer_all_to_one", "--timeout", 1.5).path)
    assert file.failures() == {("a", 5, cause)}
    assert list(file["gpu_status"]).count("ok") >= 4


@pytest.mark.parametrize(
    ("lines", "failure"),
    [
        (["a l40s"] * 3 + ["b l40s", "b l40s nopeer", "b l40s"], ("b", 1, "peer_gpu")),
        (["a h100"] * 2 + ["b h100", "b h100 nonvlink"], ("b", 1, "nvlink_down")),
        (["a h100"] * 3 + ["a h100 nonvlink"], ("a", 3, "nvlink_down")),
    ],
)
def test_lost_peer_access_or_nvlink_fails(survey, lines, failure):
    assert Survey(survey(lines, "--modes", "peer_copy_read").path).failures() == {failure}


def test_a_node_with_a_failed_gpu_has_no_total(survey):
    file = Survey(survey(["a h100", "a h100 crash=pinned_h2d", "b h100", "b h100"], *QUICK).path)
    assert list(np.isnan(file["pinned_d2h/node_total"][:, 0])) == [True, False]


def test_a_survey_that_skipped_everything_does_not_pass(survey):
    run = survey(["a h100 wsl"], "--modes", "pinned_h2d", "--sizes", "2G")
    assert run.returncode == 1 and "nothing was measured" in run.stdout
