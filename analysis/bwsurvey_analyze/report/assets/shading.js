// Table cells coloured by a result's ratio to its cohort's median, and pair matrices of such cells.

const STATE_STYLES = {
  [State.absent]: {className: "", symbol: "", label: "not requested"},
  [State.skipped]: {className: "skipped", symbol: "–", label: "does not apply"},
  [State.measured]: {className: "no-cohort", symbol: "•", label: "measured, no cohort"},
  [State.unmeasured]: {className: "unmeasured", symbol: "?", label: "not all measured"},
  [State.fault]: {className: "fault", symbol: "✕", label: "fault"},
};

function formatPercentChange(ratio, decimals) {
  const percent = Number((100 * (ratio - 1)).toFixed(decimals));
  return `${percent < 0 ? "−" : percent > 0 ? "+" : ""}${Math.abs(percent).toFixed(decimals)}`;
}

// Returns [minimum ratio, background, text colour, label], or undefined for NaN.
const findColourStep = (ratio) => metadata.colourScale.find(([minRatio]) => ratio >= minRatio);

// A `text` of null shows the state's symbol.
function createShadedCell(state, ratio, text, title) {
  const {className, symbol} = STATE_STYLES[state];
  const cell = createElement("td", {className, title}, text ?? symbol);
  const step = findColourStep(ratio);
  if (step) Object.assign(cell.style, {backgroundColor: step[1], color: step[2]});
  return cell;
}

function formatTooltip(measurement, mode) {
  const {state, status, reason, median, expected, limit, isCached, link, partnerCount} = measurement;
  if (state !== State.measured) return [status, reason].filter(Boolean).join(": ");
  const phrases = [
    `median ${formatNumber(median)} ${mode.unit}`,
    expected > 0 ? `cohort ${formatNumber(expected)}` : "no cohort",
    isCached ? "in cache" : limit > 0 && `${((100 * median) / limit).toFixed(0)}% of the limit`,
    link,
    partnerCount > 0 && formatCount(partnerCount, "partner"),
  ];
  return phrases.filter(Boolean).join(", ");
}

function createResultCell(measurement, mode) {
  const {state, status, ratio, median, isCached} = measurement;
  let text = null;
  if (state === State.measured) text = formatNumber(median) + (isCached ? "*" : "");
  else if (state !== State.absent && !mode.isPair) text = status;
  return createShadedCell(state, ratio, text, formatTooltip(measurement, mode));
}

const isRequested = (measurement) => measurement.state !== State.absent;

// Returns the cohort's median, or a range if the measurements are in different cohorts.
function formatCohortMedian(measurements) {
  const values = measurements.map(({expected}) => expected).filter((value) => value > 0);
  const bounds = values.length ? [Math.min(...values), Math.max(...values)] : [];
  return [...new Set(bounds.map((value) => formatNumber(value)))].join(" to ");
}

const getPartnerNumber = (node, slot) => node.numbers[node.slots.indexOf(Number(slot))] ?? slot;

// Returns a list of one figure, or of none. `onSelect` gets the GPU's position on the node.
function createPairMatrix(node, {mode, getMeasurement}, size, onSelect) {
  const {gpus} = node.blockInfo;
  const partners = [...mode.variants.keys()].filter(
    (partner) => node.slots.includes(Number(mode.variants[partner])) ||
      gpus.some((gpu) => isRequested(getMeasurement(gpu, partner, size))));
  const matrix = gpus.map((gpu) => partners.map((partner) => getMeasurement(gpu, partner, size)));
  const requested = matrix.flat().filter(isRequested);
  if (!requested.length) return [];
  const rows = matrix.map((row, position) => createElement(
    "tr", {onclick: () => onSelect(position)}, createHeaderCell(`${node.numbers[position]}`),
    row.map((measurement) => createResultCell(measurement, mode))));
  const links = [...new Set(requested.map(({link}) => link).filter(Boolean))].join(" and ");
  const cohortMedian = formatCohortMedian(requested);
  const phrases =
    [mode.unit, !mode.isLatency && mode.sizeNames[size], links, cohortMedian && `cohort ${cohortMedian}`];
  const subtitle = createElement("small", {}, phrases.filter(Boolean).join(", "));
  const headers =
    partners.map((partner) => createHeaderCell(`${getPartnerNumber(node, mode.variants[partner])}`));
  const headerRow = createElement("tr", {}, createHeaderCell(), headers);
  const table = createElement("table", {className: "cells"}, headerRow, rows);
  return [createElement("figure", {}, createElement("figcaption", {}, mode.name, subtitle), table)];
}

// Returns a matrix for each pair mode, at the largest size that the node ran.
function createPairMatrices(node, onSelect) {
  return node.results.filter(({mode}) => mode.isPair).flatMap((results) => {
    for (let size = results.mode.sizes.length - 1; size >= 0; size--) {
      const selectGpu = (variant) => onSelect({mode: results.modeIndex, variant, size});
      const matrix = createPairMatrix(node, results, size, selectGpu);
      if (matrix.length) return matrix;
    }
    return [];
  });
}
