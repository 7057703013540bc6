// The network endpoints by node and slot: all of them on a canvas, and the worst in a table.

// Returns a function of (node, slot, direction). The fields are those of _pack_endpoints in
// report/page.py.
function makeEndpointReader({slotCount, directions, mode}, packed) {
  return (node, slot, direction) => {
    const [medianCode, permille, state, hasFinding] = [0, 1, 2, 3].map((field) => packed.get(
      ((field * metadata.nodes.length + node) * slotCount + slot) * directions.length + direction));
    const median = decodeFourDigits(medianCode);
    const ratio = decodePermille(permille);
    const value = state === State.measured ?
      `${formatNumber(median)} ${metadata.modes[mode].unit}` : STATE_STYLES[state].label;
    const comparison = ratio >= 0 ? `, ${formatPercentChange(ratio, 1)}% against its cohort` : "";
    const title = `${metadata.nodes[node]}, slot ${slot}, ${directions[direction]}: ${value}${comparison}`;
    return {median, ratio, state, title, hasFinding: hasFinding > 0};
  };
}

function getEndpointColour({state, ratio}) {
  if (state === State.fault) return FOREGROUND;
  const defaults = {[State.measured]: "#f1f3f5", [State.absent]: "#fff"};
  return findColourStep(ratio)?.[1] ?? defaults[state] ?? "#8a949e";
}

// Each node is a column with its slots from the top. The columns wrap into rows.
function drawEndpoints(canvas, {order, slotCount, directions, mode}, getEndpoint) {
  const squareSize = order.length > 600 ? 4 : order.length > 100 ? 8 : 14;
  const pitch = squareSize + 1;
  const columnCount = Math.max(16, Math.floor(canvas.parentElement.clientWidth / pitch));
  const rowHeight = slotCount * pitch + 6;
  const directionHeight = squareSize / directions.length;
  canvas.width = Math.min(columnCount, order.length) * pitch;
  canvas.height = Math.ceil(order.length / columnCount) * rowHeight;
  const context = canvas.getContext("2d");
  order.forEach((node, position) => {
    const x = (position % columnCount) * pitch;
    const top = Math.floor(position / columnCount) * rowHeight;
    for (let slot = 0; slot < slotCount; slot++)
      for (const direction of directions.keys()) {
        context.fillStyle = getEndpointColour(getEndpoint(node, slot, direction));
        context.fillRect(x, top + slot * pitch + direction * directionHeight, squareSize, directionHeight);
      }
  });
  canvas.onmousemove = ({offsetX, offsetY}) => {
    const node = order[Math.floor(offsetY / rowHeight) * columnCount + Math.floor(offsetX / pitch)];
    const slot = Math.floor((offsetY % rowHeight) / pitch);
    const isOverEndpoint = node !== undefined && slot < slotCount;
    canvas.title = isOverEndpoint ?
      directions.map((_, direction) => getEndpoint(node, slot, direction).title).join("\n") : "";
    Object.assign(canvas.dataset, {node: isOverEndpoint ? node : "", mode});
  };
}

function createEndpointRows({slotCount, directions, worstNodes, mode}, getEndpoint) {
  const slots = [...Array(slotCount).keys()];
  const createCells = (node) => slots.flatMap((slot) => directions.map((_, direction) => {
    const {median, ratio, state, title, hasFinding} = getEndpoint(node, slot, direction);
    const text = state === State.measured ? formatNumber(median, 3) : null;
    const cell = createShadedCell(state, ratio, text, title);
    cell.classList.toggle("flagged", hasFinding);
    Object.assign(cell.dataset, {node, mode});
    return cell;
  }));
  const slotHeaders = slots.map((slot) => createElement("th", {colSpan: directions.length}, `slot ${slot}`));
  const directionHeaders = slots.flatMap(() => directions.map((name) => createHeaderCell(name)));
  return [
    createElement("tr", {}, createHeaderCell(), slotHeaders),
    createElement("tr", {}, createHeaderCell(), directionHeaders),
    ...worstNodes.map(
      (node) => createElement("tr", {}, createHeaderCell(createNodeLink(node)), createCells(node))),
  ];
}

async function initialiseNetwork() {
  const section = $("#network");
  if (!section) return;
  const getEndpoint = makeEndpointReader(metadata.network, await unpackIntegers("endpoints", 4));
  section.querySelector("table.cells").append(...createEndpointRows(metadata.network, getEndpoint));
  const canvas = section.querySelector("canvas");
  if (canvas) drawEndpoints(canvas, metadata.network, getEndpoint);
}
