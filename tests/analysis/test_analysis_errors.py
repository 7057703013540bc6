"""A corrupt file or an invalid request gets a one-line error, and existing output is kept."""

import random
import subprocess
import sys

import h5py
import numpy as np
import pytest

from bwsurvey_analyze import progress
from bwsurvey_analyze.cli import main

EXPORTS = ("out.csv", "out.json", "out.parquet", "out.prom")
MODE = "modes/pinned_h2d"


def replace_dataset(name, **options):
    def edit(file):
        del file[name]
        file.create_dataset(name, **options)

    return edit


def add_external_link(file):
    del file["gpu_model"]
    file["gpu_model"] = h5py.ExternalLink("other.h5", "/gpu_model")


CORRUPTIONS = {
    "format version 2": lambda file: file.attrs.create("format_version", 2),
    "not a bwsurvey file": lambda file: file.attrs.__delitem__("format_version"),
    "bwsurvey merge -o": lambda file: file.__delitem__("quantile"),
    "quantiles is missing": lambda file: file.__delitem__(f"{MODE}/quantiles"),
    "has the shape [3]": replace_dataset(f"{MODE}/quantiles", data=[1, 2, 3]),
    "does not hold text": replace_dataset("gpu_node", data=np.arange(32)),
    "does not hold numbers": replace_dataset(f"{MODE}/size", data=["large"]),
    "must hold integers": replace_dataset(f"{MODE}/reason", data=np.full((32, 2, 1), 999)),
    "exceeds the limit": replace_dataset("gpu", shape=(1 << 40,), dtype="S8", chunks=(8,)),
    "does not list the hosts": replace_dataset("node", data=["a", "b", "c", "d"]),
    "gpu_model is missing": add_external_link,
}


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_a_corrupt_file_is_rejected(analyze, quick_file, edit_copy, message):
    path = edit_copy(quick_file, CORRUPTIONS[message])
    for command, output in (("report", "page.html"), ("export", "out.csv")):
        line = analyze(command, path, to=output, expect_error=True)
        assert message in line and path.name in line


def test_a_file_that_is_not_a_survey_is_rejected(analyze, quick_file, tmp_path):
    (tmp_path / "text.h5").write_text("node,GB/s\n")
    (tmp_path / "cut.h5").write_bytes(quick_file.read_bytes()[:20000])
    for name, message in (
        ("text.h5", "not a readable survey"),
        ("cut.h5", "truncated"),
        ("none.h5", "No such file"),
        (".", "Is a directory"),
    ):
        assert message in analyze("report", name, to="page.html", expect_error=True)


def test_seeded_corruption_gives_a_result_or_one_line(make_fleet, edit_copy, tmp_path, capsys):
    source = make_fleet(8, "quick", "faulty=0.3")
    with h5py.File(source) as file:
        names = []
        file.visititems(lambda name, item: names.append(name) if hasattr(item, "shape") else None)
    names = [name for name in names if not name.startswith("modes/") or name.startswith(MODE)]
    for seed in range(12):
        rng = random.Random(seed)

        def edit(file, rng=rng):
            for name in rng.sample(names, 2):
                shape, attrs = file[name].shape, dict(file[name].attrs)
                del file[name]
                value = rng.choice([0, -1, 2**40, 0.0, -5.0, 1e38, np.nan, np.inf, b"", None])
                if value is not None:
                    file[name] = np.full(shape, value)
                    file[name].attrs.update({k: v for k, v in attrs.items() if k.islower()})

        path = edit_copy(source, edit)
        for command, output in (("report", "page.html"), ("export", rng.choice(EXPORTS))):
            status = main([command, str(path), "-o", str(tmp_path / output)])
            assert (status, capsys.readouterr().err.count("\n")) in ((0, 0), (2, 1)), seed


def test_a_failure_keeps_the_earlier_output(analyze, quick_file, edit_copy, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    path = edit_copy(quick_file, CORRUPTIONS["must hold integers"])
    analyze("export", quick_file, path, to="out.csv", expect_error=True)
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_invalid_requests_are_rejected(analyze, quick_file, edit_copy):
    assert "must end in .html" in analyze("report", quick_file, to="survey.h5", expect_error=True)
    assert "cannot write" in analyze(
        "report", quick_file, to="nowhere/page.html", expect_error=True
    )
    assert "--table" in analyze(
        "export", quick_file, "--table=gpus", to="out.prom", expect_error=True
    )
    assert "no results" in analyze(
        "figure", quick_file, "--kind=pairs", to="out.png", expect_error=True
    )
    misnamed = edit_copy(quick_file, lambda file: None, "survey.csv")
    assert "also an input" in analyze("export", misnamed, to="survey.csv", expect_error=True)


def test_simulated_and_real_surveys_cannot_be_combined(analyze, quick_file, edit_copy):
    real = edit_copy(quick_file, lambda file: file.attrs.create("simulated", 0))
    assert "is simulated" in analyze("report", quick_file, real, to="page.html", expect_error=True)


def test_no_verdict_is_not_an_empty_list_of_findings(analyze, quick_file, edit_copy):
    path = edit_copy(quick_file, lambda file: file.__delitem__("findings"))
    assert "no verdict" in analyze(
        "export", path, "--table=findings", to="o.csv", expect_error=True
    )


def test_help_loads_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "bwsurvey_analyze", "export", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--table" in result.stdout
    assert "numpy" not in result.stderr and "h5py" not in result.stderr


def test_progress_is_printed_only_after_a_delay(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    for _ in progress.ConsoleProgress()(range(4), "modes"):
        now[0] += 2
    assert capsys.readouterr().err == "modes: 2 of 4\n"
