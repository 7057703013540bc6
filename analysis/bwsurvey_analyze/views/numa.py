"""Copy bandwidth by the NUMA distance between the GPU and the host buffer."""

from collections.abc import Iterator

from ..formatting import format_number, format_size
from .chart import BLUE, ORANGE, Chart, View
from .fleet import Fleet, Pool

_DISTANCE_LABELS = {"near": "next to the GPU", "no_cpus": "without CPUs"}


def _build_chart(pools: list[Pool]) -> Chart:
    series = pools[0].series
    near_median = next((pool.median for pool in pools if pool.category == "near"), None)
    chart = Chart(f"{series.name}, {format_size(pools[0].size_bytes)}", series.unit)
    chart.row_labels = [
        _DISTANCE_LABELS.get(p.category, p.category.replace("_", " ")) for p in pools
    ]
    chart.row_annotations = [
        format_number(pool.median) + (f" ({pool.median / near_median:.0%})" if near_median else "")
        for pool in pools
    ]
    for y, pool in enumerate(pools):
        colour = BLUE if pool.category == "near" else ORANGE
        chart.add_mark("bars", [pool.median], [y], colour, size=0.7)
    return chart


def build_numa_views(fleet: Fleet) -> Iterator[View]:
    for cohort in fleet.cohorts:
        modes = (fleet.get_pools(series, cohort) for series in fleet.series if series.is_numa)
        if charts := [_build_chart(pools) for pools in modes if len(pools) > 1]:
            yield View(cohort.title, charts)
