"""The advice of `show`, on files with known results."""

import numpy as np
import pytest
from site_files import MIB, make_mode, run_show_json, write_survey


@pytest.fixture
def get_advice(cli, tmp_path):
    def get_advice(modes=None, **columns):
        (advice,) = run_show_json(cli, write_survey(tmp_path / "a.h5", ["n1"], modes, **columns))[
            "advice"
        ]
        return "\n".join(advice["lines"])

    return get_advice


def make_cost_columns(**overrides):
    costs = {"bytes": 64 * MIB, "context": 0.2, "device_alloc": 0.001, "pin": 0.024}
    costs |= {"first_touch": 0.032, "first_copy": 0.01, "steady_copy": 0.009, "pinned_copy": 0.001}
    return {f"gpu_cost_{name}": [value] for name, value in (costs | overrides).items()}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "24 ms to allocate and fill, and a pageable one 32 ms"),
        ({}, "saves 8 ms per upload, so it pays off from the first upload"),
        ({"pinned_touch": 0.006, "first_touch": 0.01}, "so it pays off after 3 uploads"),
        ({"register": 0.009}, "existing 64 MiB buffer takes 9 ms, and pays off after 2 uploads"),
        ({"pinned_copy": 0.009}, "no faster here"),
        ({}, "first 64 MiB upload takes 243 ms"),
        ({"first_launch": 324e-6}, "first kernel launch takes 324 us"),
    ],
)
def test_one_off_costs_include_both_memory_kinds(get_advice, overrides, expected):
    assert expected in get_advice(**make_cost_columns(**overrides))


def test_block_size_and_store_width_are_separated(get_advice):
    rates = {"device_write": 4700, "device_write_naive": 1689, "device_write_naive_1024": 3389}
    modes = {name: make_mode([[rate]], [4096 * MIB]) for name, rate in rates.items()}
    advice = get_advice(modes)
    assert "blocks of 1,024 threads are 2.0 times faster than blocks of 256" in advice
    assert "16 bytes a thread is 1.4 times faster than one int" in advice and "2.8" not in advice
    del modes["device_write_naive_1024"]
    assert "in large blocks is 2.8 times faster than with one int" in get_advice(modes)


def test_small_pinned_uploads_are_compared_by_the_host_clock(get_advice):
    modes = {
        "pinned_h2d": make_mode([[20]], [10**5], host_time=np.full((1, 1, 1, 5), 10e-6)),
        "pageable_h2d": make_mode([[4]], [10**5]),
    }
    assert "2.5 times faster than from pageable memory" in get_advice(modes)


def test_prefetch_to_host_includes_the_work_on_cold_pages(get_advice):
    modes = {
        "managed_fault_d2h": make_mode([[4]], [16 * 10**6], resident_time=[[[0.001]]]),
        "managed_prefetch_d2h": make_mode([[16]], [16 * 10**6]),
    }
    assert "to the host is at best 2.0 times faster" in get_advice(modes)
    modes["roundtrip_managed"] = make_mode([[5]], host_work_time=[[[0.0044]]])
    modes["roundtrip_prefetch"] = make_mode(
        [[8]], download_time=[[[0.001]]], host_work_time=[[[0.003]]]
    )
    assert "to the host is 1.1 times faster" in get_advice(modes)


@pytest.mark.parametrize(
    ("batch_rate", "kernel_rate", "expected"),
    [
        (3, 48, "use one kernel on mapped memory: 48.0 GB/s, 24.0 times faster than a loop"),
        (40, 41, "use cudaMemcpyBatchAsync: 40.0 GB/s"),
        (2, 1, "use a loop of cudaMemcpyAsync"),
    ],
)
def test_the_simplest_of_the_fastest_chunk_methods_is_named(
    get_advice, batch_rate, kernel_rate, expected
):
    rates = {"loop": 2, "batch": batch_rate, "kernel": kernel_rate}
    modes = {f"chunked_{name}_h2d": make_mode([[rate]], [4096]) for name, rate in rates.items()}
    assert f"To upload scattered chunks of 4 KiB, {expected}" in get_advice(modes)


def test_only_equal_sizes_are_compared(get_advice):
    modes = {
        "staged_h2d": make_mode([[20, 40]], [MIB, 64 * MIB]),
        "pageable_h2d": make_mode([[5]], [MIB]),
        "pinned_h2d": make_mode([[50]], [64 * MIB]),
    }
    expected = "Staging pageable memory makes uploads 4.0 times faster than cudaMemcpy."
    assert get_advice(modes) == expected
