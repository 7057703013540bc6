// The entry point. The scripts are concatenated, so they share their top-level names.

async function initialisePage() {
  metadata = await unpackJson("metadata");
  const packed = await unpackIntegers("heat-map", 2);
  const getHeatMapEntry = (node, mode) => {
    const [permille, state, hasFinding] = [0, 1, 2].map(
      (field) => packed.get((field * metadata.nodes.length + node) * metadata.modes.length + mode));
    return {ratio: decodePermille(permille), state, hasFinding: hasFinding > 0};
  };
  drawNodeMap();
  initialiseSearch(initialiseHeatMap(getHeatMapEntry));
  addEventListener("click", ({target}) => {
    const {node, mode} = target.closest("[data-node]")?.dataset ?? {};
    if (node) openNode(Number(node), {mode: Number(mode)});
  });
  initialisePairs(getHeatMapEntry);
  initialiseNetwork();
  initialiseViews();
  // The open node is in the URL fragment, so that it can be linked to.
  $("#node").onclose = () => history.replaceState(null, "", location.pathname + location.search);
  const linkedNode = metadata.nodes.indexOf(new URLSearchParams(location.hash.slice(1)).get("node"));
  if (linkedNode >= 0 || isVendorPage) openNode(linkedNode >= 0 ? linkedNode : metadata.order[0]);
}

initialisePage();
