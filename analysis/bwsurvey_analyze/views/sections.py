"""The chart sections. Each is a section of the report and a `--kind` of figure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from .chart import View
from .contention import build_contention_views
from .distributions import (
    build_hardware_views,
    build_histogram_views,
    build_latency_views,
    build_overview_views,
)
from .fleet import Fleet
from .inputs import Inputs
from .methods import build_cost_views, build_method_views, build_roundtrip_views
from .nodes import build_node_views
from .numa import build_numa_views
from .sizes import build_size_views
from .soak import build_soak_views
from .trends import build_trend_views

Selector = Literal["Mode", "Hardware"]


@dataclass(frozen=True)
class Section:
    title: str
    selector: Selector  # what distinguishes its views
    caption: str
    build_views: Callable[[Inputs], Iterator[View]]


def _make_per_file_section(
    title: str, selector: Selector, caption: str, build_views: Callable[[Fleet], Iterator[View]]
) -> Section:
    """Returns a section that applies `build_views` to each file, and merges views of one mode."""

    def build_labelled_views(inputs: Inputs, fleet: Fleet) -> Iterator[View]:
        prefix = inputs.get_file_prefix(fleet)
        for view in build_views(fleet):
            for titled in view.charts if selector == "Mode" else [view]:
                titled.title = prefix + titled.title
            for mark in (mark for chart in view.charts for mark in chart.marks if prefix):
                mark.nodes = None  # The page resolves node indices against the newest file.
            yield view

    def build_merged_views(inputs: Inputs) -> Iterator[View]:
        if len(inputs.fleets) == 1:
            yield from build_views(inputs.fleets[0])
            return
        views: dict[str, View] = {}
        for fleet in inputs.fleets:
            for view in build_labelled_views(inputs, fleet):
                views.setdefault(view.title, View(view.title, [])).charts += view.charts
        yield from views.values()

    return Section(title, selector, caption, build_merged_views)


_BOX_CAPTION = "Boxes span 25 to 75% of the samples, and whiskers 5 to 95%."

SECTIONS = {
    "trends": Section(
        "Trends",
        "Mode",
        "The median GPU of each survey, with a band from 5 to 95%. The axis does not start at "
        "zero. Dashed lines mark a new driver, VBIOS, BIOS or kernel. A second chart shows the "
        "GPUs that are decaying or have had a finding in this mode.",
        build_trend_views,
    ),
    "nodes": _make_per_file_section(
        "Distribution of each node",
        "Mode",
        f"Each node's pooled samples, worst median first. {_BOX_CAPTION} The axis does not start "
        "at zero. A triangle marks a node whose median or worse whisker is beyond the axis.",
        build_node_views,
    ),
    "hardware": Section(
        "Node types side by side",
        "Mode",
        f"The pooled samples of each node type. {_BOX_CAPTION}",
        build_hardware_views,
    ),
    "soak": _make_per_file_section(
        "Under sustained load",
        "Hardware",
        "Each batch's mean rate and power, maximum temperature and minimum clock. A triangle marks "
        "a second that was over 5% slower than its batch. Of more than 8 GPUs, those with a "
        "finding or else the slowest are drawn, over the median and a band from 5 to 95%.",
        build_soak_views,
    ),
    "overview": _make_per_file_section(
        "Every mode",
        "Hardware",
        f"{_BOX_CAPTION} The worst outlier of each mode is named.",
        build_overview_views,
    ),
    "distributions": _make_per_file_section(
        "Distributions",
        "Mode",
        "One mode on each node type. The worst outliers are named.",
        build_histogram_views,
    ),
    "contention": _make_per_file_section(
        "Solo against together",
        "Mode",
        "Each node's total with all its GPUs busy, against the sum of the same GPUs alone. "
        "A loss is normal where GPUs share an uplink; a larger one than on other nodes is not. "
        "Nodes with one GPU, and nodes and modes for which the file has no total, are omitted.",
        build_contention_views,
    ),
    "sizes": _make_per_file_section(
        "Bandwidth against size",
        "Hardware",
        "The median, with a band from 5 to 95%. At a hollow point the buffers fit in a cache.",
        build_size_views,
    ),
    "methods": _make_per_file_section(
        "Transfer methods",
        "Hardware",
        "Alternative ways to move the same data, by their medians, in the solo phase if it ran.",
        build_method_views,
    ),
    "numa": _make_per_file_section(
        "Across sockets",
        "Hardware",
        "Copies by the NUMA node of their host buffer. A remote node is normally slower.",
        build_numa_views,
    ),
    "roundtrips": _make_per_file_section(
        "Round trips",
        "Hardware",
        "Data starts on the host, is processed by the GPU and then by the host. Shorter is better.",
        build_roundtrip_views,
    ),
    "costs": _make_per_file_section(
        "One-off costs", "Hardware", "Setup times, beside a repeated copy.", build_cost_views
    ),
    "latencies": _make_per_file_section(
        "Latencies", "Hardware", f"Shorter is better. {_BOX_CAPTION}", build_latency_views
    ),
}
