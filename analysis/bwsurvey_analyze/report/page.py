"""Writes the report: one HTML page that embeds its scripts, styles and data."""

import base64
import hashlib
from typing import Any, BinaryIO

import numpy as np
from plotly.offline import get_plotlyjs

from ..history.timeline import list_software_changes
from ..progress import Progress
from ..reader import Array
from ..selection import Selection
from ..survey import Survey
from ..views.fleet import Fleet
from ..views.heat_map import COLOUR_SCALE, HeatMap, build_heat_map
from ..views.inputs import Inputs
from ..views.network import EndpointGrid, build_endpoint_grid, list_network_medians
from ..views.sections import SECTIONS
from ..views.verdict import format_verdict, list_warning_labels
from .coverage import count_results, list_caveats, list_omissions
from .findings import describe_findings, group_by_cause
from .node_details import Block, describe_mode, list_properties, make_blocks, pack_blocks
from .packing import encode_four_digits, pack_bytes, pack_integers, pack_json
from .sign_off import MAX_REJECTION_ROWS, MAX_RULES, build_sign_off
from .templates import read_asset, render_template

# Sample payloads are omitted where they would make the page larger than this.
MAX_PAGE_BYTES = 24_000_000
_MAX_NETWORK_TABLE_NODES = 12
_SCRIPTS = ("data", "dom", "charts", "shading", "cluster", "network", "node", "main")
_VENDOR_SECTIONS = ("trends", "soak")


def write_report(
    stream: BinaryIO, surveys: list[Survey], progress: Progress, for_vendor: bool = False
) -> None:
    """With `for_vendor`, `surveys` are excerpts, and the page shows their nodes' details inline."""
    inputs = Inputs(surveys, Selection(surveys), progress, newest_only=True)
    fleet = inputs.fleets[0]
    heat_map = build_heat_map(fleet)
    blocks = make_blocks(fleet, heat_map)
    findings = describe_findings(fleet.survey, for_vendor)
    endpoints = None if for_vendor else build_endpoint_grid(fleet)
    payloads = {
        "metadata": pack_json(_build_metadata(fleet, heat_map, blocks, endpoints)),
        **({"endpoints": _pack_endpoints(endpoints)} if endpoints else {}),
        "heat-map": _pack_heat_map(heat_map),
        "plotly": pack_bytes(get_plotlyjs().encode()),
    }
    sections = {}
    for name in progress(_VENDOR_SECTIONS if for_vendor else list(SECTIONS), "charts"):
        titles = []
        for index, view in enumerate(SECTIONS[name].build_views(inputs)):
            payloads[f"view-{name}-{index}"] = pack_json(view.charts)
            titles.append(view.title)
        if titles:
            sections[name] = (SECTIONS[name], titles)
    required, optional = pack_blocks(fleet, heat_map.modes, blocks, findings, progress)
    html = _render_page(
        inputs, heat_map, findings, for_vendor, sections=sections, endpoints=endpoints
    )
    head, _, tail = html.partition("<!-- data -->")
    remaining_bytes = MAX_PAGE_BYTES - stream.write(head.encode()) - len(tail.encode())
    for name, payload in (payloads | required | optional).items():
        element = f'<script type="text/plain" id="{name}">{payload}</script>\n'.encode()
        if name not in optional or len(element) <= remaining_bytes:
            remaining_bytes -= stream.write(element)
    stream.write(tail.encode())


def _build_metadata(
    fleet: Fleet, heat_map: HeatMap, blocks: list[Block], endpoints: EndpointGrid | None
) -> dict[str, Any]:
    survey = fleet.survey
    return {
        "nodes": survey.nodes,
        "nodeTypes": survey.node_types,
        "nodeStatuses": heat_map.node_statuses,
        "uuids": [survey.uuids[gpus] for gpus in survey.node_gpus],
        "serials": [survey.get_gpu_strings("serial")[gpus] for gpus in survey.node_gpus],
        "order": heat_map.order,
        "blocks": [block.nodes for block in blocks],
        "modes": [*map(describe_mode, heat_map.modes)],
        "reasons": survey.reasons,
        "properties": list_properties(survey),
        "colourScale": COLOUR_SCALE,
        "warningLabels": list_warning_labels([survey]),
        "network": endpoints
        and {
            "mode": heat_map.modes.index(endpoints.series),
            "slotCount": endpoints.states.shape[1],
            "directions": endpoints.series.variants,
            "order": endpoints.order,
            "worstNodes": endpoints.sort_worst_first()[:_MAX_NETWORK_TABLE_NODES],
        },
    }


def _encode_permille(ratios: Array) -> Array:
    """NaN becomes -1."""
    return np.asarray(np.nan_to_num(np.rint(1000 * ratios).clip(0, 30000), nan=-1))


def _pack_endpoints(grid: EndpointGrid) -> str:
    fields = [encode_four_digits(grid.medians), _encode_permille(grid.ratios)]
    return pack_integers(np.array([*fields, grid.states, grid.has_finding], np.int32))


def _pack_heat_map(heat_map: HeatMap) -> str:
    fields = [_encode_permille(heat_map.ratios), heat_map.states, heat_map.has_finding]
    return pack_integers(np.array(fields, np.int16))


def _render_page(
    inputs: Inputs,
    heat_map: HeatMap,
    findings: list[dict[str, Any]],
    for_vendor: bool,
    **variables: Any,
) -> str:
    fleet = inputs.fleets[0]
    survey = fleet.survey
    sources = "\n".join(read_asset(f"{name}.js") for name in _SCRIPTS)
    script = f'"use strict";\n{{\n{sources}}}'
    is_single_gpu = survey.count_gpus() == 1 and len(survey.nodes) == 1 and not for_vendor
    has_sign_off = not (for_vendor or is_single_gpu)
    advice = "\n".join(survey.read_optional_strings("group_advice")).splitlines()
    return render_template(
        "page.html",
        survey=survey,
        surveys=inputs.surveys,
        fleet=fleet,
        for_vendor=for_vendor,
        format_verdict=format_verdict,
        warning_labels=list_warning_labels([survey]),
        caveats=list_caveats(inputs),
        sign_off=build_sign_off(fleet, heat_map, findings) if has_sign_off else None,
        max_rejection_rows=MAX_REJECTION_ROWS,
        max_rules=MAX_RULES,
        advice=list(filter(None, advice)) if is_single_gpu else [],
        cause_groups=group_by_cause(survey, findings),
        result_counts=count_results(fleet),
        omissions=list_omissions(fleet),
        has_ratios=bool(np.isfinite(heat_map.ratios).any()),
        has_pairs=not for_vendor and any(s.is_pair and s.measured.any() for s in fleet.series),
        network_medians=list_network_medians(fleet) if variables["endpoints"] else [],
        max_network_table_nodes=_MAX_NETWORK_TABLE_NODES,
        colour_scale=COLOUR_SCALE,
        changes=list_software_changes(inputs.timeline) if len(inputs.surveys) > 1 else [],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **variables,
    )
