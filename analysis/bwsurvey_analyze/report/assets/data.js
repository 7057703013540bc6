// Decodes the payloads that report/packing.py and report/node_details.py wrote.

const State = {absent: 0, skipped: 1, measured: 2, unmeasured: 3, fault: 4};
// In the order of _encode_measurements in report/node_details.py.
const Field =
  {status: 0, reason: 1, expected: 2, delta: 3, limit: 4, cached: 5, category: 6, partners: 7};
const FIELD_COUNT = Object.keys(Field).length;
const NO_SAMPLE = -32768;

// The nodes, the modes and other small tables. main.js sets it once.
let metadata;

// Returns null if the page has no payload with that id.
async function unpackBytes(id) {
  const element = document.getElementById(id);
  if (!element) return null;
  const binary = atob(element.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function unpackJson(id) {
  const bytes = await unpackBytes(id);
  return bytes && JSON.parse(new TextDecoder().decode(bytes));
}

// Returns {length, get(index)} for integers of `byteWidth` bytes, or null.
async function unpackIntegers(id, byteWidth) {
  const bytes = await unpackBytes(id);
  if (!bytes) return null;
  const length = bytes.length / byteWidth;
  const get = (index) => {
    let zigzag = 0;
    for (let byte = 0; byte < byteWidth; byte++) zigzag |= bytes[byte * length + index] << (8 * byte);
    return (zigzag >>> 1) ^ -(zigzag & 1);
  };
  return {length, get};
}

function decodeFourDigits(code) {
  if (code < 2) return code ? 0 : NaN;
  const decade = Math.floor((code - 1000) / 9000);
  return Number(`${code - 9000 * decade}e${decade - 18}`);
}

const decodePermille = (permille) => (permille < 0 ? NaN : permille / 1000);

// Returns the node's block, the number of GPUs in it, and the positions of the node's GPUs there.
function locateNode(node) {
  const block = metadata.blocks.findIndex((nodes) => nodes.includes(node));
  let offset = 0;
  let gpuCount = 0;
  for (const member of metadata.blocks[block]) {
    if (member === node) offset = gpuCount;
    gpuCount += metadata.uuids[member].length;
  }
  return {node, block, gpuCount, gpus: metadata.uuids[node].map((_, i) => offset + i)};
}

// Loads one mode of one block. `getMeasurement` takes a GPU's position in the block.
async function loadResults(blockInfo, modeIndex) {
  const mode = metadata.modes[modeIndex];
  const fields = await unpackIntegers(`measurements-${blockInfo.block}-${modeIndex}`, 4);
  const getField = (field, gpu, offset) =>
    fields.get((field * fields.length) / FIELD_COUNT + offset * blockInfo.gpuCount + gpu);
  const getMedianCode = (gpu, offset) =>
    getField(Field.expected, gpu, offset) + getField(Field.delta, gpu, offset);
  const getMeasurement = (gpu, variant, size) => {
    const offset = variant * mode.sizes.length + size;
    const status = getField(Field.status, gpu, offset);
    const median = decodeFourDigits(getMedianCode(gpu, offset));
    const expected = decodeFourDigits(getField(Field.expected, gpu, offset));
    const link = mode.isPair ? mode.categories[getField(Field.category, gpu, offset)] : "";
    return {
      gpu,
      offset,
      median,
      expected,
      ratio: mode.isLatency ? expected / median : median / expected,
      state: mode.states[status],
      status: mode.statuses[status],
      reason: metadata.reasons[getField(Field.reason, gpu, offset)],
      limit: decodeFourDigits(getField(Field.limit, gpu, offset)),
      isCached: getField(Field.cached, gpu, offset) > 0,
      link: link === "unknown" ? "" : link,
      partnerCount: getField(Field.partners, gpu, offset),
    };
  };
  return {mode, modeIndex, getMeasurement, getMedianCode};
}

// Returns a function from a measurement to its {samples, retest}; null if the page omits them.
async function loadSamples(blockInfo, results, logStep) {
  const key = `${blockInfo.block}-${results.modeIndex}`;
  const steps = await unpackIntegers(`samples-${key}`, 2);
  if (!steps) return null;
  const retests = (await unpackJson(`retests-${key}`)) ?? {};
  const perGpu = results.mode.variants.length * results.mode.sizes.length;
  const rows = [];
  let rowCount = 0;
  for (let i = 0; i < blockInfo.gpuCount * perGpu; i++)
    rows.push(results.getMedianCode(Math.floor(i / perGpu), i % perGpu) ? rowCount++ : -1);
  const rowLength = steps.length / rowCount;
  return ({gpu, offset, median}) => {
    const row = rows[gpu * perGpu + offset];
    const samples =
      Array.from({length: row < 0 ? 0 : rowLength}, (_, i) => steps.get(row * rowLength + i))
        .filter((step) => step !== NO_SAMPLE)
        .map((step) => median * Math.exp(step * logStep));
    const retest = (retests[`${gpu},${offset}`] ?? []).filter((value) => value !== null);
    return {samples, retest};
  };
}
