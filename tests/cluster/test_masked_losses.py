"""A loss stays reported despite a weaker rerun, an accepted cause or an unrelated warning."""

import itertools

import pytest
from test_network_helpers import Verdict

NET_SEND = ("--modes", "net_send")
NODE_ALLTOALL = ("--modes", "node_alltoall")


@pytest.fixture
def run_survey(survey):
    """Surveys the lines, which ";" separates, into a new file, and returns its path."""
    counter = itertools.count()

    def run_lines(lines, *options, direct=True):
        result = survey(lines.split(";"), *options, output=f"{next(counter)}.h5", direct=direct)
        assert result.returncode in (0, 1), result.stderr
        return result.path

    return run_lines


@pytest.fixture
def merge_surveys(cli, tmp_path):
    def merge_paths(*paths):
        assert cli("merge", "-o", "merged.h5", *paths).returncode == 0
        return Verdict(cli, tmp_path / "merged.h5")

    return merge_paths


def test_a_rerun_of_its_partners_clears_no_slow_sender(run_survey, merge_surveys):
    faulty = run_survey("n1 h100 slow_send=0.3;n2 h100;n3 h100", *NET_SEND, direct=False)
    partners = run_survey("n2 h100;n3 h100", *NET_SEND, direct=False)
    assert merge_surveys(faulty, partners).drain == "n1"


def test_a_rerun_on_some_gpus_clears_no_slow_collective(run_survey, merge_surveys):
    faulty = run_survey(";".join(["n1 h100 slow=0.2@node_*"] * 3), *NODE_ALLTOALL)
    assert merge_surveys(faulty, run_survey("n1 h100;n1 h100", *NODE_ALLTOALL)).drain == "n1"


def test_a_health_warning_hides_no_slow_collective(run_survey, cli):
    path = run_survey("n1 h100 remap_pending slow=0.2@node_*;n1 h100", *NODE_ALLTOALL)
    assert ("fail", "slow", "n1", None) in Verdict(cli, path).summary


@pytest.mark.parametrize(
    ("fault", "drain"), [("slow=0.5@pinned_*", ""), ("slow=0.1@pinned_*", "n1")]
)
def test_accepted_replays_excuse_a_bounded_loss(run_survey, cli, tmp_path, fault, drain):
    (tmp_path / "rules.txt").write_text("accept n1 replays\n")
    path = run_survey(f"n1 h100 replays {fault}", "--profile", "quick", "--rules", "rules.txt")
    assert Verdict(cli, path).drain == drain


def test_a_shorter_soak_clears_no_fault_of_the_warm_up(run_survey, merge_surveys):
    soak = ("--profile", "soak", "--modes", "soak", "--duration")
    paths = run_survey("n1 h100 miscompute", *soak, "60"), run_survey("n1 h100", *soak, "10")
    assert merge_surveys(*paths).drain == "n1"


def test_a_warning_of_one_node_hides_no_slow_allreduce(run_survey, cli):
    lines = "n1 h100 slow=0.1@net_allreduce;n2 h100;n3 h100;n4 h100 slow_send=0.9"
    path = run_survey(lines, "--modes", "net_send,net_allreduce", direct=False)
    assert Verdict(cli, path).summary == [
        ("warn", "net_slow", "n4", 0),
        ("warn", "net_slow", None, None),
    ]


def test_a_slot_with_a_gross_loss_on_every_node_is_one_warning(run_survey, cli):
    lines = ";".join(f"n{node} h100;n{node} h100 slow=0.7@pinned_*" for node in range(3))
    path = run_survey(lines, "--modes", "pinned_h2d,pinned_d2h", direct=False)
    assert Verdict(cli, path).summary == [("warn", "slow", None, None)]
