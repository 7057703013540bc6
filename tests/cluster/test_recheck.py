"""`bwsurvey recheck`: which surveys clear the failure in a drain reason."""

import pytest

NUMA_MODES = "--modes=numa_*,pinned_h2d"


@pytest.fixture
def survey_node(survey):
    """Surveys node `a`, with a GPU for each entry of `faults`, and returns the file."""

    def run(name, faults, *options, node="a"):
        lines = [f"{node} h100 numa_nodes=2 {fault}" for fault in faults]
        return survey(lines, *options, direct=True, output=f"{name}.h5").path

    return run


@pytest.fixture
def recheck(cli):
    return lambda reason, *arguments: cli("recheck", "--node=a", f"--reason={reason}", *arguments)


def assert_too_weak(result, message):
    assert result.returncode == 2 and message in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("faults", "min_seconds"),
    [(["fade=0.7", "missing"], 100), (["xid=79@soak at=30", ""], 90), (["miscompute at=30"], 90)],
)
def test_soak_failure_requires_equal_duration(survey_node, cli, recheck, faults, min_seconds):
    failed = survey_node("failed", faults, "--modes=soak", "--duration=100")
    reason = cli("check", "--reasons", failed).stdout
    options = recheck(reason).stdout.split()
    seconds = int(options[1].removeprefix("--duration="))
    assert options == ["--profile=soak", f"--duration={seconds}", "--modes=all"], reason
    assert seconds >= min_seconds
    short_soak = survey_node("shorter", [""], "--modes=soak", f"--duration={seconds - 1}")
    assert_too_weak(recheck(reason, short_soak), f"--duration {seconds}")
    assert recheck(reason, survey_node("equal", [""], *options)).returncode == 0


def test_numa_failure_requires_its_mode_and_a_reference(survey_node, recheck):
    reason = (
        "bwsurvey: link_width on GPU 1 at 0000:2a:00.0 (the worst of 2 findings): pinned_h2d gave "
        "13.9 GB/s, expected 55.3; a recheck needs pinned_h2d, numa_memory, other nodes"
    )
    healthy = survey_node("healthy", ["", ""], NUMA_MODES)
    without_numa = survey_node("without_numa", ["", ""], "--modes=pinned_h2d")
    unplaced = survey_node("unplaced", ["numa_full=1", ""], NUMA_MODES)
    assert recheck(reason).stdout == ""
    assert_too_weak(recheck(reason, without_numa, "--baseline", healthy), "numa_memory was not")
    assert_too_weak(recheck(reason, healthy), "--fleet")
    assert_too_weak(recheck(reason, healthy, "--fleet", healthy), "--fleet")
    assert_too_weak(recheck(reason, healthy, "--baseline", without_numa), "--fleet")
    assert_too_weak(recheck(reason, unplaced, "--baseline", healthy), "pages")
    assert recheck(reason, healthy, "--baseline", healthy).returncode == 0


def test_failure_at_a_size_requires_that_size(survey_node, recheck):
    reason = "corrupt on GPU 0: wrong data; a recheck needs pinned_h2d at 256 MiB, device_copy"
    default = survey_node("default", [""], "--profile=quick")
    assert_too_weak(recheck(reason, default), "pinned_h2d was not measured at 256 MiB")
    assert recheck(reason.replace("256 MiB", "64M"), default).returncode == 0
    options = recheck(reason).stdout.split()
    assert recheck(reason, survey_node("larger", [""], *options)).returncode == 0


@pytest.mark.parametrize("fault", ["width=4", "corrupt=pinned_h2d"])
def test_single_finding_requires_its_size(survey_node, cli, recheck, fault):
    failed = survey_node("failed", [fault], "--modes=pinned_h2d", "--sizes=128M")
    reason = cli("check", "--reasons", failed).stdout
    assert recheck(reason).stdout.split() == ["--modes=pinned_h2d", f"--sizes={128 << 20}"], reason


def test_counter_failure_requires_the_counters(survey_node, recheck):
    unread = survey_node("unread", ["nonvml"], "--modes=pinned_h2d")
    read = survey_node("read", [""], "--modes=pinned_h2d,device_write")
    link_only = survey_node("link_only", [""], "--modes=pinned_h2d")
    assert_too_weak(recheck("xid on GPU 0: Xid 79", link_only), "under load")
    for reason in ("xid on GPU 0: Xid 79", "remap on GPU 0", "a recheck needs health counters"):
        assert_too_weak(recheck(reason, unread), "health counters")
        assert recheck(reason, read).returncode == 0


def test_free_text_reason_requires_what_it_names(survey_node, recheck):
    quick = survey_node("quick", [""], "--profile=quick")
    for reason, message in {
        "Failed SOAK.": "soak",
        "fade": "soak",
        "A recheck needs  SOAK for\t60 s\r\n": "--duration 60",
        "socket_link": "numa_h2d",
        "nic_loopback": "nic_loopback was not measured",
        "net_slow on GPU 1": "--with",
        "hung; a recheck needs net_send at 128 MiB": "--with",
    }.items():
        assert_too_weak(recheck(reason, quick), message)
    assert recheck("fan's $broken * | dipped mode", quick).returncode == 0


def test_fleet_supplies_requirements_and_reference(survey_node, cli, recheck, tmp_path):
    options = ("--modes=device_copy", "--twice")
    others = [survey_node(node, ["", ""], *options, node=node) for node in "bcd"]
    failed = survey_node("failed", ["slow=0.85"] * 2, *options)
    cli("merge", "-o", "fleet.h5", failed, *others)
    weaker_survey = survey_node("weaker", ["", ""], "--modes=pinned_h2d")
    assert_too_weak(recheck("", "--fleet=fleet.h5", weaker_survey), "device_copy was not measured")

    unrepaired = survey_node("unrepaired", ["slow=0.85"] * 2, *options)
    result = recheck("", "--fleet=fleet.h5", unrepaired)
    assert result.returncode == 1 and "a must stay out of service" in result.stdout

    replaced = survey_node("replaced", ["from=spare"] * 2, *options)
    assert recheck("", "--fleet=fleet.h5", "-o", "merged.h5", replaced).returncode == 0
    assert cli("check", "--reasons", tmp_path / "merged.h5").stdout == ""


def test_inconclusive_survey_returns_no_node(survey_node, cli, recheck):
    unmeasured = survey_node("unmeasured", ["oom=open"], "--modes=pinned_h2d")
    assert_too_weak(recheck("", unmeasured), "could not be shown to be healthy")
    other_node = cli("recheck", "--node=b", unmeasured)
    assert other_node.returncode == 2 and "no node called 'b'" in other_node.stderr
