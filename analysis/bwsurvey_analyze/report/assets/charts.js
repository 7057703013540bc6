// Renders the charts of views/chart.py with Plotly.

const FOREGROUND = "#1c2733";
const GRID_COLOUR = "#e8ebee";
const TYPING_DEBOUNCE_MS = 600;

// Plotly interprets HTML tags, including links, in any text.
const escapeMarkup = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;")
  .replaceAll(">", "&gt;").replace("\n", "<br>");

function formatHoverText(mark, hasRows) {
  if (mark.text) return mark.text.map(escapeMarkup);
  if (!mark.nodes) return null;
  return mark.nodes.map((node, i) => {
    const values = (hasRows ? [mark.x[i]] : [mark.x[i], mark.y[i]])
      .filter((value) => typeof value === "number")
      .map((value) => (Number.isInteger(value) ? value : formatNumber(value)));
    return escapeMarkup(`${metadata.nodes[node]}: ${values.join(", ")}`);
  });
}

const TRACE_BUILDERS = {
  line: (mark) => ({
    mode: "lines",
    line: {color: mark.colour, width: mark.size, dash: mark.is_dashed ? "4px,4px" : "solid"},
  }),
  points: (mark) => ({
    mode: "markers",
    cliponaxis: false,
    marker: {color: mark.colour, size: mark.size, symbol: mark.symbol},
  }),
  bars: (mark) => ({
    type: "bar",
    orientation: "h",
    base: mark.start,
    width: mark.size,
    marker: {color: mark.colour},
  }),
  band: (mark) => ({mode: "none", fill: "toself", fillcolor: `${mark.colour}30`}),
  labels: (mark) => ({
    mode: "text",
    text: mark.text.map((text) => escapeMarkup(` ${text} `)),
    textposition: `middle ${mark.symbol}`,
    textfont: {color: mark.colour, size: 11},
    hoverinfo: "skip",
  }),
};

// `legendNames` has the names that are in the legend already, and gets this mark's.
function buildTrace(chart, mark, legendNames) {
  const hovertext = formatHoverText(mark, Boolean(chart.row_labels));
  const showlegend = Boolean(mark.name) && !legendNames.has(mark.name);
  legendNames.add(mark.name);
  return {
    x: mark.x,
    y: mark.y,
    name: escapeMarkup(mark.name ?? ""),
    showlegend,
    hovertext,
    hoverinfo: hovertext ? "text" : "skip",
    customdata: mark.nodes,
    ...TRACE_BUILDERS[mark.kind](mark),
  };
}

const buildTicks = (values, labels) => ({tickvals: values, ticktext: labels.map(escapeMarkup)});

const buildAxis = (label) => ({
  title: {text: escapeMarkup(label ?? ""), standoff: 6, font: {size: 12}},
  automargin: true,
  gridcolor: GRID_COLOUR,
  zerolinecolor: "#b8c0c8",
  exponentformat: "none",
});

function addRowAxes(layout, chart) {
  const rows = [...chart.row_labels.keys()];
  const common = {
    range: [rows.length - 0.5, -0.5],
    fixedrange: true,
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 6,
  };
  layout.yaxis = {...common, ...buildTicks(rows, chart.row_labels), gridcolor: GRID_COLOUR};
  layout.yaxis2 = {
    ...common,
    ...buildTicks(rows, chart.row_annotations),
    overlaying: "y",
    side: "right",
    showgrid: false,
  };
  layout.height = layout.margin.t + layout.margin.b + 6 + rows.length * chart.row_height;
  if (chart.is_wide) Object.assign(layout.margin, {l: 230, r: 330});
}

function buildLayout(chart, hasLegend) {
  const scales = {zero: {rangemode: "tozero"}, log: {type: "log"}, date: {type: "date"}};
  const layout = {
    height: chart.height ?? (chart.is_wide ? 420 : 290),
    margin: {l: 56, r: 12, t: hasLegend ? 28 : 6, b: 40},
    font: {family: getComputedStyle(document.body).fontFamily, size: 12, color: FOREGROUND},
    xaxis: {...buildAxis(chart.x_label), ...scales[chart.x_scale], range: chart.x_range},
    yaxis: {
      ...buildAxis(chart.y_label),
      rangemode: chart.fit_y_axis ? "normal" : "tozero",
      range: chart.y_range,
    },
    showlegend: hasLegend,
    legend:
      {orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false},
    barmode: "overlay",
    hovermode: "closest",
    hoverlabel: {bgcolor: "#fff", font: {color: FOREGROUND}},
  };
  if (chart.x_range) layout.xaxis.zeroline = false;
  if (chart.x_ticks) {
    const [values, labels] = [0, 1].map((field) => chart.x_ticks.map((tick) => tick[field]));
    Object.assign(layout.xaxis, buildTicks(values, labels), {zeroline: false});
  }
  if (chart.row_labels) {
    addRowAxes(layout, chart);
  } else if (!chart.height) {
    // The legend reduces the plot area by about one line for every 70 characters.
    const length = chart.marks.reduce((sum, {name}) => sum + (name ? name.length + 10 : 0), 0);
    layout.height += 20 * Math.floor(length / 70);
  }
  return layout;
}

function clearCharts(container) {
  for (const plot of container.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
  container.replaceChildren();
}

// Plotly takes longer to load than the rest of the page, so it is loaded for the first chart. A
// script with a URL is compiled in the background, and V8's hint makes that cover every function.
let plotlyPromise;
async function loadPlotly() {
  const source = ["//# allFunctionsCalledOnLoad\n", await unpackBytes("plotly")];
  const src = URL.createObjectURL(new Blob(source, {type: "text/javascript"}));
  await new Promise((onload) => document.head.append(createElement("script", {src, onload})));
}

// Lets the event loop run, and waits while the user is typing a search.
let lastInputTime = performance.now();
addEventListener("input", () => (lastInputTime = performance.now()));
async function yieldToUser() {
  do await new Promise((resolve) => setTimeout(resolve, 20));
  while (performance.now() - lastInputTime < TYPING_DEBOUNCE_MS && !$("#node").open);
}

// Plotly lays out for the screen's width. With a viewBox, a printed chart scales to the paper's.
function makeScalable(plot) {
  for (const svg of plot.querySelectorAll(".main-svg")) {
    const [width, height] = ["width", "height"].map((name) => svg.getAttribute(name));
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    plot.style.setProperty("--aspect-ratio", `${width} / ${height}`);
  }
}

async function drawChart(plot, chart) {
  const legendNames = new Set();
  const traces = chart.marks.map((mark) => buildTrace(chart, mark, legendNames));
  // Plotly draws an axis only if a trace uses it.
  if (chart.row_labels) traces.push({x: [null], y: [0], yaxis: "y2", showlegend: false});
  const layout = buildLayout(chart, traces.some((trace) => trace.showlegend));
  const config = {displayModeBar: false, responsive: true, showTips: false};
  await Plotly.newPlot(plot, traces, layout, config);
  makeScalable(plot);
  plot.on("plotly_afterplot", () => makeScalable(plot));
  plot.on("plotly_click", ({points}) => {
    if (Number.isInteger(points[0].customdata)) openNode(points[0].customdata);
  });
}

// Returns false if other charts replaced these before all were drawn.
async function drawCharts(container, charts) {
  await yieldToUser();
  plotlyPromise ??= loadPlotly();
  await plotlyPromise;
  clearCharts(container);
  const plots = charts.map((chart) => {
    const plot = createElement("div", {});
    const caption = createElement("figcaption", {}, chart.title);
    container.append(createElement("figure", {className: chart.is_wide ? "wide" : ""}, caption, plot));
    return plot;
  });
  for (const [i, chart] of charts.entries()) {
    await yieldToUser();
    if (!plots[i].isConnected) return false;
    await drawChart(plots[i], chart);
  }
  return true;
}

// Selecting a mode or a node type in one section selects it in all that offer it.
function initialiseViews() {
  const views = [...document.querySelectorAll(".views")].map((section) => {
    const select = section.querySelector("select");
    let drawnIndex;
    const draw = async () => {
      const index = select.selectedIndex;
      if (index === drawnIndex) return;
      drawnIndex = index;
      const charts = await unpackJson(`view-${section.id}-${index}`);
      if (index === drawnIndex) await drawCharts(section.querySelector(".charts"), charts);
    };
    callWhenVisible(section, draw);
    return {section, select, draw};
  });
  for (const {select} of views)
    select.addEventListener("change", () => {
      for (const view of views) {
        if (![...view.select.options].some((option) => option.value === select.value)) continue;
        if (view.select !== select) view.select.value = select.value;
        callWhenVisible(view.section, view.draw);
      }
    });
  // Draws the off-screen sections too, so that they are printed.
  setTimeout(async () => {
    for (const {draw} of views) await draw();
  }, 1000);
}
