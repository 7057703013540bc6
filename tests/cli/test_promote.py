"""`bwsurvey promote`."""

import pytest
from surveys import Survey


@pytest.fixture
def survey_nodes(survey, cli, tmp_path):
    """Surveys each NODE=FAULT, with two GPUs, and merges the results into the file `name`."""

    def run(name, **faults):
        options = ("--modes=device_copy,pinned_h2d", "--twice", "--force")
        paths = [
            survey([f"{node} h100 {fault}"] * 2, *options, direct=True, output=f"{node}.h5").path
            for node, fault in faults.items()
        ]
        assert cli("merge", "-f", "-o", name, *paths).returncode == 0

    return run


def read_gpus(path):
    survey = Survey(path)
    return dict(zip(survey["gpu"], survey["gpu_node"], strict=True))


def test_only_nodes_that_passed_are_promoted(survey_nodes, cli, tmp_path):
    survey_nodes("delivery.h5", n1="", n2="width=4", n3="", n4="oom=open")
    refused = cli("promote", "--into=baseline.h5", "delivery.h5")
    assert refused.returncode == 1 and "Refused: n[2,4] did not pass" in refused.stdout
    assert not (tmp_path / "baseline.h5").exists()

    options = ("--into=baseline.h5", "--label=rack 7", "-w", "N[1,3]")
    assert cli("promote", *options, "delivery.h5").returncode == 0
    assert sorted(read_gpus(tmp_path / "baseline.h5").values()) == ["n1", "n1", "n3", "n3"]
    assert Survey(tmp_path / "baseline.h5").attrs["label"] == "rack 7"
    assert cli("check", "baseline.h5").returncode == 0


def test_promotion_replaces_a_node_and_keeps_the_others(survey_nodes, cli, tmp_path):
    survey_nodes("baseline.h5", n1="", n2="", n3="")
    old_gpus = read_gpus(tmp_path / "baseline.h5")
    survey_nodes("repaired.h5", n2="from=spare")
    assert "replaced" in cli("check", "--baseline=baseline.h5", "repaired.h5").stdout
    assert cli("promote", "--into=baseline.h5", "repaired.h5").returncode == 0
    kept_gpus = {uuid: node for uuid, node in old_gpus.items() if node != "n2"}
    assert read_gpus(tmp_path / "baseline.h5") == kept_gpus | read_gpus(tmp_path / "repaired.h5")
    assert "replaced" not in cli("check", "--baseline=baseline.h5", "repaired.h5").stdout


def test_node_slower_than_the_baselines_nodes_is_refused(survey_nodes, cli, tmp_path):
    survey_nodes("baseline.h5", n1="", n2="", n3="")
    original = (tmp_path / "baseline.h5").read_bytes()
    survey_nodes("slow.h5", n4="slow=0.85@device_*")
    assert cli("check", "slow.h5").returncode == 0
    result = cli("promote", "--into=baseline.h5", "slow.h5")
    assert result.returncode == 1 and "n4 did not pass among" in result.stdout
    for nodelist, message in {"n[4-5]": "matches 'n5'", "m*": "'m*'", "n[": "host list"}.items():
        result = cli("promote", "--into=baseline.h5", "-w", nodelist, "slow.h5")
        assert result.returncode == 2 and message in result.stderr
    assert (tmp_path / "baseline.h5").read_bytes() == original
