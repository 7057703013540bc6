// The node dialog: findings, samples, medians, pair matrices and hardware.
//
// A selection is {mode, variant, size}, as indices. In a pair mode, `variant` is the position of
// the GPU that runs the transfer.

async function loadNode(nodeIndex, modes) {
  const blockInfo = locateNode(nodeIndex);
  const [properties, ...results] = await Promise.all([
    unpackJson(`properties-${blockInfo.block}`),
    ...modes.map((mode) => loadResults(blockInfo, mode)),
  ]);
  const [slots, numbers, names] = [properties.columns.slot, properties.numbers, properties.names]
    .map((values) => blockInfo.gpus.map((gpu) => values[gpu]));
  return {blockInfo, properties, results, slots, numbers, names};
}

function getMeasurements({blockInfo, results}, selection) {
  const {getMeasurement, mode} = results[selection.mode];
  const {variant, size} = selection;
  return mode.isPair ?
    mode.variants.map((_, partner) => getMeasurement(blockInfo.gpus[variant], partner, size)) :
    blockInfo.gpus.map((gpu) => getMeasurement(gpu, variant, size));
}

const getRowId = ({mode, variant, size}) => `result-${mode}-${variant}-${size}`;

function listSelections(node, mode) {
  const {sizes, isPair, variants} = metadata.modes[mode];
  return [...sizes.keys()]
    .flatMap((size) => (isPair ? node.slots : variants).map((_, variant) => ({mode, variant, size})))
    .filter((selection) => getMeasurements(node, selection).some(isRequested));
}

// Returns the first variant within 3% of the worst, at the largest size that has a result.
function findWorstSelection(node, mode) {
  const selections = listSelections(node, mode);
  const measured =
    selections.filter((selection) => getMeasurements(node, selection).some(({median}) => median >= 0));
  const getMinRatio = (selection) =>
    Math.min(0.95, ...getMeasurements(node, selection).map(({ratio}) => ratio || 1));
  const largest = measured.filter(({size}) => size === measured.at(-1).size);
  const minRatio = Math.min(...largest.map(getMinRatio));
  return largest.find((selection) => getMinRatio(selection) < minRatio + 0.03) ?? selections[0];
}

function buildSampleMarks(measurements, getSamples, unit) {
  const makeMark = (kind, name, colour, options) =>
    ({kind, name, colour, x: [], y: [], size: 2, ...options});
  const marks = {
    limit: makeMark("line", "physical limit", FOREGROUND, {is_dashed: true, size: 1.5}),
    expected: makeMark("line", "cohort", "#e69f00"),
    median: makeMark("line", "median", FOREGROUND, {size: 1.5}),
    samples: makeMark("points", "samples, in order", "#0072b2", {size: 5, symbol: "circle", text: []}),
    retest: makeMark("points", "measured again", "#a63603", {size: 5, symbol: "diamond", text: []}),
  };
  measurements.forEach((measurement, x) => {
    for (const [key, values] of Object.entries(getSamples?.(measurement) ?? {}))
      values.forEach((value, i) => {
        marks[key].x.push(x - 0.36 + (0.72 * (i + 0.5)) / values.length);
        marks[key].y.push(value);
        marks[key].text.push(`sample ${i + 1}: about ${formatNumber(value, 3)} ${unit}`);
      });
    for (const key of ["median", "expected", "limit"].filter((name) => measurement[name] >= 0)) {
      const halfWidth = key === "median" ? 0.4 : 0.5;
      marks[key].x.push(x - halfWidth, x + halfWidth, null);
      marks[key].y.push(measurement[key], measurement[key], null);
    }
  });
  return Object.values(marks).filter(({x}) => x.length);
}

// `columns` has a {measurement, name} for each position on the x axis.
function buildSampleChart(title, unit, columns, getSamples) {
  const measurements = columns.map(({measurement}) => measurement);
  // An invisible line reserves the columns without a result, and makes the y axis span at least 6%.
  const median = measurements.find((measurement) => measurement.median > 0)?.median;
  const extent = {x: [-0.5, columns.length - 0.5], y: median ? [0.97 * median, 1.03 * median] : [0, 1]};
  const formatValue = ({median, status}) => (median >= 0 ? formatNumber(median) : status);
  return {
    title,
    y_label: unit,
    fit_y_axis: true,
    height: 240,
    x_ticks: columns.map(({measurement, name}, x) => [x, `${name}: ${formatValue(measurement)}`]),
    marks: [
      ...buildSampleMarks(measurements, getSamples, unit),
      {kind: "line", colour: "#00000000", size: 0, ...extent},
    ],
  };
}

async function showSamples(node, selection, container) {
  const mode = metadata.modes[selection.mode];
  const {logStep} = node.properties;
  $("#node .selected")?.classList.remove("selected");
  $(`#${getRowId(selection)}`)?.classList.add("selected");
  const names =
    mode.isPair ? mode.variants.map((slot) => `with GPU ${getPartnerNumber(node, slot)}`) : node.names;
  const columns = getMeasurements(node, selection)
    .map((measurement, i) => ({measurement, name: names[i]}))
    .filter(({measurement}) => isRequested(measurement));
  const getSamples = await loadSamples(node.blockInfo, node.results[selection.mode], logStep);
  const variant = (mode.isPair ? node.names : mode.variants)[selection.variant];
  const title =
    [mode.name, variant, !mode.isLatency && mode.sizeNames[selection.size]].filter(Boolean).join(", ");
  if (!(await drawCharts(container, [buildSampleChart(title, mode.unit, columns, getSamples)]))) return;
  const sentences = [
    mode.description && `${mode.name}: ${mode.description}.`,
    ...columns.map(({measurement: {reason}, name}) => reason && `${name}: ${reason}.`),
    getSamples ?
      `Samples are drawn to within ${(50 * logStep + 0.05).toPrecision(1)}%.` :
      "The samples are omitted to limit the page's size; bwsurvey-analyze export --table samples has them.",
  ];
  container.append(createElement("p", {className: "caption"}, sentences.filter(Boolean).join(" ")));
}

// Returns "8 of 9 partners" within a node, or "over 32 GPUs" for a collective between nodes.
function formatPartnerCount(node, mode, measurements) {
  const counts = measurements.map(({partnerCount}) => partnerCount).filter(Boolean);
  if (!counts.length) return "";
  if (mode.isNetwork) return `over ${formatCount(Math.max(...counts) + 1, "GPU")}`;
  const range = [...new Set([Math.min(...counts), Math.max(...counts)])].join(" to ");
  return `${range} of ${formatCount(node.slots.length - 1, "partner")}`;
}

function createResultRow(node, selection, onSelect) {
  const mode = metadata.modes[selection.mode];
  const measurements = getMeasurements(node, selection);
  const labels = [
    createElement("button", {className: "link", title: mode.description}, mode.name),
    mode.variants[selection.variant],
    mode.isLatency ? "" : mode.sizeNames[selection.size],
    mode.unit,
  ];
  return createElement(
    "tr", {id: getRowId(selection), onclick: () => onSelect(selection)},
    labels.map((label) => createHeaderCell(label)),
    measurements.map((measurement) => createResultCell(measurement, mode)),
    createElement("th", {className: "cohort"}, formatCohortMedian(measurements)),
    createHeaderCell(formatPartnerCount(node, mode, measurements)));
}

function createResultTable(node, onSelect) {
  const rows = metadata.modes
    .flatMap(({isPair}, mode) => (isPair ? [] : listSelections(node, mode)))
    .map((selection) => createResultRow(node, selection, onSelect));
  const headers = [...node.names, "cohort median"].map((name) => createHeaderCell(name));
  const headerRow = createElement("tr", {}, createElement("th", {colSpan: 4}), headers);
  return createElement(
    "table", {className: "cells results"},
    createElement("thead", {}, headerRow), createElement("tbody", {}, rows));
}

const BOOLEAN_PROPERTIES = /^(remap_|remote_|path_whole|not_seen|silent|net_gpudirect|net_roce|xids_watched|memory_unrepairable)/;

function formatProperty(name, value, unit) {
  if (value === null || value === "") return "";
  if (typeof value === "string") return value.replaceAll("; ", "\n");
  if (BOOLEAN_PROPERTIES.test(name)) return value ? "yes" : "no";
  if (name === "throttle_reasons") return `0x${value.toString(16)}`;
  return `${value.toLocaleString("en", {maximumSignificantDigits: 15})} ${unit}`;
}

// Returns a list of one row, or of none if every value is unknown. Equal values share one cell.
function createPropertyRow(label, values) {
  if (!values.some(Boolean)) return [];
  const cells = values.every((value) => value === values[0]) ?
    [createElement("td", {colSpan: values.length}, values[0])] :
    values.map((value) => createElement("td", {}, value));
  return [createElement("tr", {}, createHeaderCell(label), cells)];
}

function createPropertyTable({blockInfo, properties, names}) {
  const rows = metadata.properties.flatMap(([heading, columns], sectionIndex) => {
    const sectionRows = columns.flatMap(([name, label, unit]) => createPropertyRow(
      label, blockInfo.gpus.map((gpu) => formatProperty(name, properties.columns[name][gpu], unit))));
    if (sectionIndex === 0) sectionRows.push(...createPropertyRow("UUID", metadata.uuids[blockInfo.node]));
    const headers = [heading, ...names].map((text) => createHeaderCell(text));
    return sectionRows.length ? [createElement("tr", {className: "heading"}, headers), ...sectionRows] : [];
  });
  return createElement("table", {className: "list"}, rows);
}

function createFindingParagraph({severity, name, identity, cause, remark, evidence, advice}) {
  const className = `badge ${severity === "fail" ? "fail" : "warn"}`;
  const gpu = name + (identity && ` (${identity})`);
  const heading = [gpu, cause].filter(Boolean).join(", ") + (remark && `. ${remark}`);
  return createElement(
    "p", {className: "finding"}, createElement("span", {className}, severity),
    createElement("b", {}, ` ${heading}. `), `${evidence} `, createElement("i", {}, advice));
}

// Returns the elements below the sample chart.
function createNodeSections(node, onSelect) {
  const makeScrollable = (table) => createElement("div", {className: "scroll"}, table);
  const caption = createElement(
    "p", {className: "caption"},
    "Select a row to see its samples. Orange marks a result over 5% worse than its cohort's median, " +
      "and * buffers that fit in a cache.");
  const matrices = createPairMatrices(node, onSelect);
  const sections = [
    ["Medians", caption, makeScrollable(createResultTable(node, onSelect))],
    matrices.length && ["GPU-to-GPU links", createElement("div", {className: "matrices"}, matrices)],
    ["Hardware, placement and telemetry", makeScrollable(createPropertyTable(node))],
  ];
  return sections.filter(Boolean)
    .flatMap(([heading, ...content]) => [createElement("h3", {}, heading), ...content]);
}

// `initial` is a selection, only its mode, or empty for the worst mode of the first finding.
async function openNode(nodeIndex, initial = {}) {
  const dialog = $("#node");
  const node = await loadNode(nodeIndex, [...metadata.modes.keys()]);
  const findings = node.properties.findings[nodeIndex] ?? [];
  const samples = createElement("div", {id: "samples"});
  const onSelect = (selection) =>
    showSamples(node, selection, samples).then(() => samples.scrollIntoView({block: "nearest"}));
  const header = createElement(
    "header", {}, createElement("h2", {}, metadata.nodes[nodeIndex]), createBadge(nodeIndex),
    metadata.nodeTypes[nodeIndex],
    metadata.warningLabels.map((label) => createElement("span", {className: "warning-label"}, label)),
    createElement("button", {onclick: () => dialog.close()}, "Close"));
  clearCharts(dialog);
  dialog.append(header, ...findings.map(createFindingParagraph), samples, ...createNodeSections(node, onSelect));
  if (isVendorPage) {
    dialog.open = true;
  } else {
    if (!dialog.open) dialog.showModal();
    history.replaceState(null, "", `#${new URLSearchParams({node: metadata.nodes[nodeIndex]})}`);
  }
  dialog.scrollTop = 0;
  const findingModes =
    findings.map(({modes}) => metadata.modes.findIndex(({name}) => name === modes.split(",")[0]));
  const mode = [initial.mode, ...findingModes, ...metadata.modes.keys()]
    .find((candidate) => candidate >= 0 && listSelections(node, candidate).length);
  if (mode === undefined) samples.remove();
  else await showSamples(node, "variant" in initial ? initial : findWorstSelection(node, mode), samples);
}
