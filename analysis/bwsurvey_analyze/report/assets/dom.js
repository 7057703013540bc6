// DOM helpers. Elements are built from text nodes, never from markup, so names cannot inject HTML.

const $ = (selector) => document.querySelector(selector);

// A vendor's page shows a node's details inline instead of in a modal dialog.
const isVendorPage = document.body.classList.contains("vendor");

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) element.append(child);
  return element;
}

const createHeaderCell = (...children) => createElement("th", {}, ...children);

const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatNumber = (value, digits = 4) =>
  value >= 10 ** digits ? value.toFixed(0) : value.toPrecision(digits);

// The CSS class and the label of each NodeStatus in views/heat_map.py.
const NODE_STATUSES = [
  ["pass", "pass"],
  ["unknown", "no verdict"],
  ["warn", "warn"],
  ["unknown", "unmeasured"],
  ["fail", "fail"],
];

function createBadge(node) {
  const [className, label] = NODE_STATUSES[metadata.nodeStatuses[node]];
  return createElement("span", {className: `badge ${className}`}, label);
}

function createNodeLink(node, ...children) {
  const name = metadata.nodes[node];
  const link = createElement("button", {className: "link", title: name}, name, children);
  link.dataset.node = node;
  return link;
}

// Calls `callback` once, when `element` comes within 400 pixels of the viewport.
function callWhenVisible(element, callback) {
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    callback();
  }, {rootMargin: "400px"});
  observer.observe(element);
}
