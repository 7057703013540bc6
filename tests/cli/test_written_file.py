"""The file that the writer makes, as other tools see it."""

import os
import shutil
import subprocess
import time

import h5py
import numpy as np
import pytest
import xarray as xr
from site_files import run_show_json, write_survey


@pytest.fixture(scope="module", params=[1, 150])
def written_file(request, build, tmp_path_factory):
    """A synthetic fleet, with the verdict of `merge`."""
    directory = tmp_path_factory.mktemp("written")
    subprocess.run(
        [build / "tests/bench_fleet", "fleet.h5", str(request.param)], cwd=directory, check=True
    )
    merge = [build / "bwsurvey-sim", "merge", "-o", "survey.h5", "fleet.h5"]
    assert subprocess.run(merge, cwd=directory, capture_output=True, check=False).returncode in (
        0,
        1,
    )
    return directory / "survey.h5"


@pytest.mark.parametrize("engine", ["h5netcdf", "netCDF4"])
def test_xarray_labels_every_axis(written_file, engine):
    pytest.importorskip(engine)
    with xr.open_datatree(written_file, engine=engine.lower()) as tree:
        pinned = tree["modes/pinned_h2d"]
        assert pinned.bandwidth.dims == ("gpu", "phase", "size", "sample")
        assert pinned.reason.dims == ("gpu", "phase", "size")
        assert pinned.bandwidth.sel(phase="solo").attrs["units"] == "GB/s"
        assert tree["findings"].finding_cause.dims == ("finding",)
        assert not [dim for node in tree.subtree for dim in node.dims if "phony" in dim]


def test_stored_quantiles_equal_those_of_numpy(written_file):
    with h5py.File(written_file) as file:
        group, levels = file["modes/pinned_h2d"], file["quantile"][:]
        values, nodes = group["bandwidth"][:], file["gpu_node"][:]
        assert [dim[0].name for dim in group["node_quantiles"].dims] == [
            "/node",
            "/modes/pinned_h2d/phase",
            "/modes/pinned_h2d/size",
            "/quantile",
        ]
        assert h5py.h5ds.is_attached(group["bandwidth"].id, file["gpu"].id, 0)
        for index, node in enumerate(file["node"][:]):
            pooled = values[nodes == node, 1, 0]
            if not np.isnan(pooled).all():
                expected = np.nanquantile(pooled, levels)
                assert group["node_quantiles"][index, 1, 0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.skipif(not shutil.which("h5dump"), reason="h5dump is not installed")
def test_h5dump_reads_it(written_file):
    command = [
        "h5dump",
        "-a",
        "format_version",
        "-g",
        "modes/pinned_h2d",
        "-g",
        "findings",
        written_file,
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert 'DATASET "bandwidth"' in result.stdout and result.stderr == ""


def test_it_can_be_edited_in_place(cli, written_file, tmp_path):
    with h5py.File(shutil.copy(written_file, tmp_path / "edited.h5"), "r+") as file:
        file["modes/pinned_h2d/bandwidth"][0] = 7
    assert run_show_json(cli, "edited.h5", "--all")["modes"][0]["cells"][0]["median"] == 7


def test_a_slow_pager_loses_nothing(build, written_file):
    command = [build / "bwsurvey-sim", "show", "--json", written_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=4096) as process:
        time.sleep(0.3)
        assert process.stdout.read().endswith(b"}\n") and process.wait() == 0


def test_a_closed_pipe_gets_no_message(build, written_file):
    reader, writer = os.pipe()
    os.close(reader)
    command = [build / "bwsurvey-sim", "show", written_file]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert result.stderr == b"" and result.returncode != 0


def test_a_full_disk_keeps_the_existing_file(build, written_file, tmp_path):
    """On a small file system in a mount namespace private to the test."""
    unshare_command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=64k none disk"
    (tmp_path / "disk").mkdir()
    if subprocess.run(
        [*unshare_command, mount], cwd=tmp_path, capture_output=True, check=False
    ).returncode:
        pytest.skip("this user cannot mount a file system in a namespace")
    existing = write_survey(tmp_path / "existing.h5")
    script = f"""{mount} && cp existing.h5 disk/out.h5 && "$0" merge --force -o disk/out.h5 "$1"
        echo "status $?" && cmp existing.h5 disk/out.h5 && ls -A disk"""
    command = [*unshare_command, script, build / "bwsurvey-sim", written_file]
    result = subprocess.run(
        command, cwd=existing.parent, capture_output=True, text=True, check=True
    )
    assert result.stdout.endswith("status 2\nout.h5\n")
    assert "disk/out.h5: No space left on device" in result.stderr


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_it_needs_neither_hard_links_nor_locks(cli, build, tmp_path):
    """strace makes those calls fail, as some file systems do."""
    if subprocess.run(["strace", "-o", os.devnull, "true"], check=False).returncode:
        pytest.skip("this user cannot trace a process")
    write_survey(tmp_path / "site.h5")
    command = ["strace", "-f", "-o", os.devnull, "-e", "inject=?link,linkat,flock:error=ENOSYS"]
    command += [build / "bwsurvey-sim", "merge", "-o", "out.h5", "site.h5"]
    environment = {**os.environ, "LSAN_OPTIONS": "detect_leaks=0"}  # LeakSanitizer uses ptrace too.
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert sorted(os.listdir(tmp_path)) == ["out.h5", "site.h5"]
    assert run_show_json(cli, "out.h5")["modes"][0]["nodes"][0]["median"] == 25


@pytest.mark.parametrize("name", [b"node17", b"GPU-1"])
def test_a_flipped_bit_in_a_host_name_or_uuid_is_detected(cli, tmp_path, name):
    cli("merge", "-o", "intact.h5", write_survey(tmp_path / "site.h5", nodes=("node16", "node17")))
    intact = (tmp_path / "intact.h5").read_bytes()
    offset = intact.index(name) + len(name) - 1
    for bit in range(8):
        damaged = bytearray(intact)
        damaged[offset] ^= 1 << bit
        (tmp_path / "damaged.h5").write_bytes(damaged)
        result = cli("check", "damaged.h5")
        assert result.returncode == 2 and "does not match its checksum" in result.stderr


def test_a_host_name_can_be_edited(cli, written_file, tmp_path):
    """The new name differs in one bit, as a damaged one would."""
    with h5py.File(shutil.copy(written_file, tmp_path / "edited.h5"), "r+") as file:
        names = list(file["gpu_node"].asstr())
        new_name = chr(ord(names[0][0]) ^ 1) + names[0][1:]
        for index in range(names.count(names[0])):
            file["gpu_node"][index] = new_name
        uuids = [f"GPU-{index}" for index in range(len(names))]
        del file["gpu"]
        file["gpu"] = uuids
    gpu = run_show_json(cli, "edited.h5")["gpus"][0]
    assert (gpu["node"], gpu["uuid"]) == (new_name, "GPU-0")
