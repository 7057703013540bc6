"""Fixtures: surveys written by the C code, and a browser that records errors and requests."""

import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest

INJECTION_STRINGS = (
    "</script><script>window.pwned=1</script>",
    '=HYPERLINK("http://example.invalid","x")',
    '<img src=x onerror="window.pwned=1"> <a href="http://example.invalid">y</a>',
    'a\\"} 1\nevil{x="$\\frac$ é {{7*7}} %{x} <!-- data -->',
)


@pytest.fixture(scope="session")
def make_fleet(build, tmp_path_factory):
    """Returns the file of a synthetic fleet, given bench_fleet's arguments. Do not edit it."""
    directory = tmp_path_factory.mktemp("fleets")

    def make_file(*arguments):
        path = directory / f"{'-'.join(map(str, arguments))}.h5"
        if not path.exists():
            subprocess.run([build / "tests/bench_fleet", path, *map(str, arguments)], check=True)
        return path

    return make_file


@pytest.fixture(scope="session")
def faulty_file(make_fleet):
    """Every mode, five node types and faults of many kinds."""
    return make_fleet(160, "faulty=0.15", "seed=3")


@pytest.fixture(scope="session")
def quick_file(make_fleet):
    return make_fleet(32, "quick", "faulty=0.15", "seed=3")


@pytest.fixture(scope="session")
def soak_file(build, tmp_path_factory):
    """A soak of three nodes of 4 GPUs. One GPU of node-hot fades, and one of node-dip dips."""
    directory = tmp_path_factory.mktemp("soaks")
    nodes = {"node-dip": (2, "dip=0.5 lasts=1"), "node-good": (0, ""), "node-hot": (1, "fade=0.8")}
    program = build / "bwsurvey-sim"
    for node, (faulty_slot, fault) in nodes.items():
        lines = [f"{node} h100 {fault * (gpu == faulty_slot)}\n" for gpu in range(4)]
        (directory / "node.txt").write_text("".join(lines))
        command = [program, "run", "--profile", "soak", "--duration", "5min", "-o", f"{node}.h5"]
        run = subprocess.run(command, cwd=directory, env={"BWSURVEY_SIM": "node.txt"}, check=False)
        assert run.returncode == bool(fault)
    subprocess.run(
        [program, "merge", "-o", "all.h5", *directory.glob("*.h5")], cwd=directory, check=True
    )
    return directory / "all.h5"


@pytest.fixture
def edit_copy(tmp_path):
    """Returns a copy of a survey after `edit` has been applied to the open file."""

    def copy_and_edit(path, edit, name="edited.h5"):
        copy = shutil.copy(path, tmp_path / name)
        with h5py.File(copy, "r+") as file:
            edit(file)
        return copy

    return copy_and_edit


def write_dataset(file, name, values, attrs=()):
    file.pop(name, None)
    values = np.asarray(values)
    file[name] = np.array(
        values.tolist(), h5py.string_dtype() if values.dtype.kind in "UO" else None
    )
    file[name].attrs.update(attrs)


@pytest.fixture
def detailed_file(make_fleet, edit_copy):
    """Four nodes of 8 GPUs with every hardware property, and a finding of each kind.

    nvidia-smi numbers the GPUs from 10. Index 9, GPU 11 of h100-00001, is the faulty one.
    """

    def edit(file):
        count, uuids, nodes = 32, file["gpu"].asstr()[:], file["node"].asstr()[:]
        serials = [f"1650{gpu_index:09}" for gpu_index in range(count)]
        width, up = np.full((count, 2), 16), np.ones((count, 4), int)
        errors = np.zeros((count, 4), int)
        width[9, 1], up[9, 2:], errors[9, 1] = 8, 0, 77
        columns = {
            "gpu_index": file["gpu_slot"][:] + 10,
            "gpu_serial": serials,
            "gpu_vbios": ["96.00.74.00.01"] * count,
            "gpu_driver": ["550.54"] * count,
            "gpu_xids": ["48,63" if gpu_index == 9 else "" for gpu_index in range(count)],
            "gpu_ecc_uncorrected": 3 * (np.arange(count) == 9),
            "gpu_remap_failed": 1 * (np.arange(count) == 9),
            "gpu_hops": [2] * count,
            "hop_pci": [["0000:18:00.0", "0000:15:00.0"]] * count,
            "hop_width": width,
            "hop_width_max": np.full((count, 2), 16),
            "hop_gen": np.full((count, 2), 5),
            "hop_gen_max": np.full((count, 2), 5),
            "hop_acs": [[-1, 1]] * count,
            "gpu_nvlinks": [4] * count,
            "nvlink_up": up,
            "nvlink_far_pci": [[""] * 4] * count,
            "nvlink_errors": errors,
            "not_judged/part": ["GPU links"],
            "not_judged/reason": ["no peer mode ran"],
            "not_judged/gpus": [32],
        }
        findings = {
            "node": [nodes[1], nodes[2], "", nodes[3]],
            "gpu": [uuids[9], "", "", uuids[24]],
            "index": [11, np.nan, np.nan, 10],
            "pci": ["0000:30:00.0", "", "", "0000:18:00.0"],
            "serial": [serials[9], "", "", serials[24]],
            "severity": ["fail", "fail", "fail", "warn"],
            "cause": ["link_width", "unmeasured", "driver", "link_gen"],
            "action": ["drain", "survey_again", "", ""],
            "accepted": ["", "", "", f"accept link_gen {nodes[3]}"],
            "modes": ["pinned_h2d", "", "", ""],
            "evidence": ["pinned_h2d gave 27.6 GB/s, expected 55.", "No rank.", "All low.", "Old."],
            "advice": ["Reseat it."] * 4,
            "peer": [""] * 4,
        }
        del file["findings"], file["not_judged"]
        for name, values in (
            columns | {f"findings/finding_{k}": v for k, v in findings.items()}
        ).items():
            write_dataset(file, name, values)
        flags = {"flag_values": [0, 1, 2, 3], "flag_meanings": "unknown gpu switch cpu"}
        write_dataset(file, "nvlink_far_end", np.full((count, 4), 2), flags)
        file.attrs["not_surveyed"] = "spare[07-09]"

    return edit_copy(make_fleet(32, "quick", "faulty=0"), edit, "detailed.h5")


@pytest.fixture
def injection_file(quick_file, edit_copy):
    """Returns a survey whose node names and other strings are INJECTION_STRINGS, and those."""

    def edit(file):
        names = dict(zip(file["node"].asstr()[:], INJECTION_STRINGS, strict=True))
        for path in ("node", "gpu_node", "findings/finding_node"):
            file[path][:] = [names.get(name, name) for name in file[path].asstr()[:]]
        string_fields = ("advice", "serial", "accepted")
        for path in (
            "gpu_model",
            "gpu_serial",
            "peer_group",
            *(f"findings/finding_{t}" for t in string_fields),
        ):
            file[path][:] = [INJECTION_STRINGS[2]] * len(file[path])
        file["modes/pinned_h2d"].attrs["description"] = INJECTION_STRINGS[2]
        file.attrs["label"] = " ".join(INJECTION_STRINGS)

    return edit_copy(quick_file, edit), INJECTION_STRINGS


@pytest.fixture
def analyze(tmp_path, capsys, monkeypatch):
    """Runs the command line in tmp_path. Returns the output file, or the error message."""
    from bwsurvey_analyze.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(command, *arguments, to, expect_error=False):
        status = main([command, *map(str, arguments), "-o", to])
        errors = capsys.readouterr().err
        assert status == (2 if expect_error else 0), errors
        assert not list(tmp_path.glob(".*partial"))
        if expect_error:
            assert errors.count("\n") == 1, errors
            return errors
        return tmp_path / to

    return run_command


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)  # Charts are drawn slowly on a loaded machine.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(analyze, browser):
    """Writes a report and opens it. Any console message or request fails the test."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page_url = re.compile(r"blob:|file:.*/page\.html($|#)")
    page.on("request", lambda request: page_url.match(request.url) or problems.append(request.url))

    def open_page(*arguments):
        page.goto(analyze("report", *arguments, to="page.html").as_uri())
        page.wait_for_selector("#search:enabled")
        return page

    yield open_page
    page.close()
    assert not problems


@pytest.fixture
def render_sections():
    """Scrolls a page until every section is drawn, and returns the sections' names."""

    def scroll_page(page):
        sections = page.query_selector_all(".views, #pairs")
        for section in sections:
            section.evaluate("section => section.scrollIntoView()")
            section.wait_for_selector("figure .main-svg, figure table")
        return [section.get_attribute("id") for section in sections]

    return scroll_page
