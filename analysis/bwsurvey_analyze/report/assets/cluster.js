// The cluster-wide views: the node map, the heat map, the search and the pair matrices.

const NODES_PER_PAGE = 20;
const MAX_SEARCH_MATCHES = 10;
const MAX_PAIR_NODES = 200;
const MIN_SCREEN_ZOOM = 0.7;
const PRINT_WIDTH = 660;  // pixels, within the margins of A4
// With more modes, the heat map's cells are narrow and show only changes over 5%.
const MAX_WIDE_COLUMNS = 24;

function drawNodeMap() {
  const nodeCount = metadata.nodes.length;
  if (nodeCount <= NODES_PER_PAGE) return;
  const nodesByType = new Map(metadata.nodeTypes.map((type) => [type, []]));
  for (const [node, type] of metadata.nodeTypes.entries()) nodesByType.get(type).push(node);
  const map = $("#map");
  map.style.setProperty("--square", `${nodeCount > 6000 ? 4 : nodeCount > 600 ? 8 : 16}px`);
  for (const [type, nodes] of nodesByType) {
    const squares = nodes.map((node) => {
      const [className, label] = NODE_STATUSES[metadata.nodeStatuses[node]];
      const square = createElement("i", {className, title: `${metadata.nodes[node]}: ${label}`});
      square.dataset.node = node;
      return square;
    });
    const failedCount = squares.filter((square) => square.className === "fail").length;
    const summary = `${formatCount(nodes.length, "node")}, ${failedCount} failed`;
    const heading = createElement("span", {}, type, createElement("small", {}, summary));
    map.append(createElement("div", {}, heading, createElement("span", {className: "squares"}, squares)));
  }
  const labels = {pass: "pass", warn: "warning", fail: "failure", unknown: "unmeasured, or no verdict"};
  const legendEntries = Object.entries(labels).map(
    ([className, label]) => createElement("span", {}, createElement("i", {className}), label));
  map.append(createElement("p", {className: "legend"}, "A square for each node:", legendEntries));
}

function createHeatMapHeader() {
  const families = [];
  for (const {family} of metadata.modes) {
    if (families.at(-1)?.title === family) families.at(-1).colSpan++;
    else families.push(createElement("th", {colSpan: 1, title: family}, family));
  }
  const names = metadata.modes.map(
    (mode) => createElement("th", {title: mode.description}, createElement("span", {}, mode.name)));
  const createRow = (className, cells) =>
    createElement("tr", {className}, createHeaderCell(), createHeaderCell(), cells);
  return createElement("thead", {}, createRow("families", families), createRow("modes", names));
}

function createHeatMapCell({ratio, state, hasFinding}, node, mode) {
  const isCompared = ratio >= 0 && state === State.measured;
  const showsValue = metadata.modes.length <= MAX_WIDE_COLUMNS || ratio < 0.95 || ratio >= 1.05;
  const text = isCompared ? (showsValue ? formatPercentChange(ratio, 0) : "") : null;
  const phrases = [
    ratio >= 0 && `${formatPercentChange(ratio, 1)}% against its cohort`,
    !isCompared && STATE_STYLES[state].label,
  ];
  const title =
    `${metadata.nodes[node]}, ${metadata.modes[mode].name}: ${phrases.filter(Boolean).join("; ")}`;
  const cell = createShadedCell(state, ratio, text, title);
  cell.classList.toggle("flagged", hasFinding);
  Object.assign(cell.dataset, {node, mode});
  return cell;
}

// Scales the table so that every mode is visible without scrolling, on screen and on paper.
function fitHeatMap(table) {
  table.style.width = "max-content";
  const getZoom = (width) => Math.min(1, width / table.offsetWidth);
  const [screenZoom, printZoom] = [table.parentElement.clientWidth - 4, PRINT_WIDTH].map(getZoom);
  table.style.setProperty("--screen-zoom", Math.max(screenZoom, MIN_SCREEN_ZOOM));
  table.style.setProperty("--print-zoom", printZoom);
}

// Returns a function that sets the list of nodes to show.
function initialiseHeatMap(getEntry) {
  const body = createElement("tbody", {});
  const cellWidth = metadata.modes.length <= MAX_WIDE_COLUMNS ? "44px" : "17px";
  $("#heatmap").style.setProperty("--cell", cellWidth);
  $("#heatmap").append(createHeatMapHeader(), body);
  let nodes = [];
  let offset = 0;
  const createRow = (node) => createElement(
    "tr", {}, createHeaderCell(createNodeLink(node)), createHeaderCell(createBadge(node)),
    metadata.modes.map((_, mode) => createHeatMapCell(getEntry(node, mode), node, mode)));
  const showPage = (newOffset) => {
    offset = newOffset;
    const page = nodes.slice(offset, offset + NODES_PER_PAGE);
    body.replaceChildren(...page.map(createRow));
    const suffix = nodes.length < metadata.nodes.length ? " that match the search" : "";
    const range = page.length ? `${offset + 1} to ${offset + page.length} of ` : "";
    fitHeatMap($("#heatmap"));
    $("#pager").hidden = page.length === metadata.nodes.length;
    $("#pager span").textContent = range + formatCount(nodes.length, "node") + suffix;
    $("#previous").disabled = offset === 0;
    $("#next").disabled = offset + NODES_PER_PAGE >= nodes.length;
  };
  $("#previous").onclick = () => showPage(offset - NODES_PER_PAGE);
  $("#next").onclick = () => showPage(offset + NODES_PER_PAGE);
  return (newNodes) => {
    nodes = newNodes;
    showPage(0);
  };
}

// Returns an exact name, then partial names; or else matches of UUID, serial or node type.
function findNodes(query) {
  const containsQuery = (text) => text.toLowerCase().includes(query);
  const matchesHardware = (node) =>
    // A short query would match some UUID of most nodes.
    (query.length >= 8 && [...metadata.uuids[node], ...metadata.serials[node]].some(containsQuery)) ||
    (query.length >= 3 && containsQuery(metadata.nodeTypes[node]));
  const isExact = (node) => metadata.nodes[node].toLowerCase() === query;
  const byName = metadata.order.filter((node) => containsQuery(metadata.nodes[node]));
  if (byName.length) return byName.sort((a, b) => isExact(b) - isExact(a));
  return metadata.order.filter(matchesHardware);
}

function initialiseSearch(showNodes) {
  const input = $("#search");
  const matches = $("#matches");
  const updateMatches = () => {
    const query = input.value.trim().toLowerCase();
    const nodes = query ? findNodes(query) : metadata.order;
    const hiddenCount = nodes.length - MAX_SEARCH_MATCHES;
    matches.replaceChildren(
      ...nodes.slice(0, MAX_SEARCH_MATCHES).map((node) => createNodeLink(node, createBadge(node))));
    if (hiddenCount > 0)
      matches.append(createElement("p", {}, `and ${hiddenCount.toLocaleString("en")} more, in the heat map`));
    if (!nodes.length) matches.append(createElement("p", {}, "No node matches."));
    matches.hidden = !query;
    showNodes(nodes);
  };
  input.oninput = updateMatches;
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || !input.value.trim()) return;
    event.preventDefault();
    matches.querySelector("button")?.click();
  };
  addEventListener("click", (event) => (matches.hidden = event.target !== input || !input.value.trim()));
  input.disabled = false;
  updateMatches();
}

// Initially shows the node with the worst pair.
function initialisePairs(getEntry) {
  const section = $("#pairs");
  if (!section) return;
  const modes = [...metadata.modes.keys()].filter((mode) => metadata.modes[mode].isPair);
  const candidates = metadata.order
    .map((node) => ({node, entries: modes.map((mode) => getEntry(node, mode))}))
    .filter(({entries}) => entries.some(({state}) => state >= State.measured))
    .map(({node, entries}) => ({node, minRatio: Math.min(...entries.map(({ratio}) => (ratio >= 0 ? ratio : 1)))}))
    .sort((a, b) => a.minRatio - b.minRatio)
    .slice(0, MAX_PAIR_NODES);
  const select = section.querySelector("select");
  select.append(...candidates.map(({node}) => createElement("option", {value: node}, metadata.nodes[node])));
  if (candidates.length === MAX_PAIR_NODES)
    select.after(` The ${MAX_PAIR_NODES} with the worst pairs; search for others.`);
  select.onchange = async () => {
    const nodeIndex = Number(select.value);
    const node = await loadNode(nodeIndex, modes);
    if (nodeIndex !== Number(select.value)) return;
    const matrices = createPairMatrices(node, (selection) => openNode(nodeIndex, selection));
    section.querySelector(".matrices").replaceChildren(...matrices);
  };
  select.onchange();
}
