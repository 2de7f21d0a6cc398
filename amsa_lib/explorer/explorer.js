// The attention explorer. It draws the data of explain/summary.py, and runs no model.
// Text is only ever inserted as text nodes.

const BRANCH_NAMES = { face: "Face", body: "Body", context: "Scene" };
const [FOR, AGAINST, UNSIGNED] = [[240, 110, 0], [45, 125, 255], [190, 70, 255]];
const ROW_COUNT = 6; // categories that are shown at first
const CANVAS_SIDE = 320;
const BRUSH_RADIUS = 0.05; // of the image's longer side
const [CHUNK_BYTES, CHUNKS_IN_FLIGHT] = [60_000, 8]; // a chunk is 80 KB as base64
const [MAX_UPLOAD_BYTES, MAX_UPLOAD_SIDE] = [100e6, 2048];
const NO_KERNEL = "These tools need Python: run this cell in a notebook.";

const STYLE = `
:host { display: block; color: inherit; font: 14px/1.35 system-ui, sans-serif; container-type: inline-size;
  --for: rgb(${FOR}); --against: rgb(${AGAINST}); --line: #8889; --accent: #8b7ce8; }
* { box-sizing: border-box; }
[hidden] { display: none !important; }
p, h2, h3, figure, fieldset { margin: 0; padding: 0; border: 0; min-width: 0; }
h2 { font-size: 21px; }
h3 { font-size: 14px; }
button, select, input { font: inherit; color: inherit; }
button, select, input[type=text] { background: none; border: 1px solid var(--line); border-radius: 6px;
  padding: 3px 9px; min-height: 28px; max-width: 100%; }
option { color: CanvasText; background: Canvas; }
button, select, summary { cursor: pointer; }
button:disabled, select:disabled, input:disabled { opacity: .5; cursor: default; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 1px; }
button[aria-pressed=true] { background: #8b7ce826; border-color: var(--accent); }
.stack { display: flex; flex-direction: column; gap: 6px; min-width: 0; overflow-wrap: anywhere; }
.row { display: flex; flex-wrap: wrap; gap: 4px 8px; align-items: center; }
.row input[type=text] { flex: 1 1 13em; min-width: 0; }
.note { opacity: .78; font-size: 12.5px; }
.error { color: #e5482b; font-weight: 600; }
.status:empty { display: none; }
.for { color: var(--for); } .against { color: var(--against); }
header { display: flex; flex-wrap: wrap; gap: 6px 20px; align-items: center; }
header > div:first-child { flex: 1 1 22em; }
.examples button { padding: 2px; line-height: 0; }
.examples img { width: 56px; height: 56px; object-fit: cover; border-radius: 4px; }

.diagram { display: grid; grid-template-columns: min(27%, 100% - 620px) minmax(0, 1fr); --map: min(218px, 21cqw); }
.source { padding-right: 10px; }
.photo { margin: auto 0; }
.frame { position: relative; align-self: center; max-width: 100%; line-height: 0; isolation: isolate; }
.frame canvas, video { max-width: 100%; max-height: 420px; border-radius: 6px; }
.painting canvas { cursor: crosshair; touch-action: none; }
.painting .box { pointer-events: none; }
.box { position: absolute; cursor: pointer; border: 1px solid #fff9; box-shadow: 0 0 0 1px #0004; }
.box.selected { border: 3px solid white; box-shadow: 0 0 0 2px var(--accent); }
.people button { min-width: 28px; padding: 0; }
.panel { display: grid; grid-template-columns: minmax(0, 13fr) minmax(275px, 10fr); gap: 4px 0; }
.panel > .title { grid-column: 1 / -1; }
.step { padding-left: 8px; }
.branches { position: relative; display: grid; gap: 5px; align-content: center; }
.branches::before { content: ""; position: absolute; inset: 16.7% 0; border: solid var(--line); border-width: 0 2px; pointer-events: none; }
.branch { display: grid; grid-template-columns: minmax(92px, 1fr) minmax(0, var(--map)) minmax(60px, 1fr); align-items: center; }
.inlet, .share { position: relative; text-align: center; border-bottom: 2px solid var(--line); align-self: end;
  margin-bottom: calc(var(--map) / 2 - 1px); padding-bottom: 5px; }
.inlet::after, .share::after { content: ""; position: absolute; right: 0; bottom: -8px; border: 7px solid transparent;
  border-right: 0; border-left: 11px solid var(--line); }
.share { --line: var(--color, #8889); border-bottom-width: var(--width, 2px); margin-bottom: calc((var(--map) - var(--width, 2px)) / 2); }
.share::after { bottom: calc(-11px - var(--width, 2px) / 2); border-top-width: 11px; border-bottom-width: 11px; right: -4px; border-left-width: 16px; }
.share b { display: block; font-size: 18px; color: var(--color); }
.switch { font-weight: 600; padding: 3px 6px; white-space: nowrap; }
.switch::before { content: "☑ "; } .off .switch::before { content: "☐ "; }
.map { position: relative; }
.map canvas { display: block; width: 100%; aspect-ratio: 1; object-fit: contain; background: #8882; border-radius: 6px; cursor: pointer; }
.off canvas, .busy canvas { opacity: .25; }
.enlarge { position: absolute; right: 3px; top: 3px; padding: 0 6px; min-height: 24px; background: #0009; color: white; border: 0; }
.answer { justify-content: center; padding-left: 14px; }
.summary { font-size: 16px; min-height: 4.1em; }
.readout { min-height: 2.8em; }
.bars { display: grid; max-height: 400px; overflow-y: auto; }
.bar { display: grid; grid-template-columns: minmax(0, 9.3em) minmax(24px, 1fr) 2.7em 2.8em; gap: 4px; align-items: center;
  padding: 0 4px; border: 1px solid transparent; text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.bar > :first-child { text-align: left; overflow: hidden; text-overflow: ellipsis; }
.bar.label { font-weight: 700; }
.bar.label > :first-child::before { content: "✓ "; }
.bar > :last-child { font-weight: 400; opacity: .7; }
.track { position: relative; height: 14px; }
.track span { position: absolute; height: 100%; border-radius: 2px; }
.bar:not(.label) .track { opacity: .45; }
.legend { display: flex; justify-content: space-between; gap: 8px; padding: 0 5px; }
.tiles { display: grid; grid-template-columns: repeat(2, minmax(0, 200px)); gap: 8px; }
.tiles canvas { width: 100%; aspect-ratio: 1; object-fit: contain; }
dialog { border: 0; border-radius: 10px; padding: 12px; max-width: 96vw; }
dialog canvas { display: block; width: min(84vw, 70vh); aspect-ratio: 1; object-fit: contain; }
dialog p { max-width: min(84vw, 70vh); }

/* Two models, or a phone: the three views lie in one row. */
.flat .branches { grid-template-columns: repeat(3, minmax(0, 1fr)); align-content: start; }
.flat .branches::before, .flat .inlet::after, .flat .share::after { content: none; }
.flat .branch { grid-template-columns: 100%; align-content: start; gap: 2px; }
.flat .inlet, .flat .share { border: 0; margin: 0; padding: 0; }
.flat .share b { display: inline; font-size: 16px; }
.flat .panel { grid-template-columns: minmax(0, 15fr) minmax(275px, 9fr); }
.flat .summary { font-size: 14px; min-height: 2.7em; }
.flat .answer { gap: 2px; justify-content: start; }
.flat .bar { min-height: 22px; }
.flat .bars { max-height: 220px; }
.flat.diagram { grid-template-columns: 22% minmax(0, 1fr); }
@container (max-width: 1000px) { .bar { font-size: 12.5px; } .summary { font-size: 14px; } }
.narrow.diagram, .narrow .panel { display: flex; flex-direction: column; }
.narrow .frame canvas { max-height: 200px; }
.narrow .branches { position: sticky; top: 0; z-index: 1; background: Canvas; }
.narrow .step, .narrow .answer, .narrow .source { padding: 4px 0; }
.narrow .step.second, .narrow .answer { order: 1; }
.narrow .bar { min-height: 30px; }
.narrow .bars { max-height: 250px; }
`;

function create(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

const formatEvidence = (value, digits = 1) => (value.toFixed(digits) < 0 ? "−" : "+") + Math.abs(value).toFixed(digits);
const createEvidence = (value, digits) => create("b", { class: value < 0 ? "against" : "for" }, formatEvidence(value, digits));
const decodedMaps = new WeakMap();

// Returns the cells of map `index`, as `encode_maps` got them.
function getMap(encoded, index) {
  if (!decodedMaps.has(encoded)) {
    const levels = Int8Array.from(atob(encoded.values), (character) => character.charCodeAt(0));
    decodedMaps.set(encoded, Float32Array.from(levels, (level) => (encoded.scale * level * Math.abs(level)) / 127 ** 2));
  }
  return decodedMaps.get(encoded).subarray(index * encoded.side ** 2, (index + 1) * encoded.side ** 2);
}

// Returns the evidence per unit area that gets the deepest color in the maps of category `index`.
function findSaturation(maps, index) {
  const peaks = Object.values(maps).map((encoded) => {
    const cells = getMap(encoded, index).map(Math.abs).sort();
    return cells[Math.floor(0.98 * cells.length)] * cells.length;
  });
  return Math.max(...peaks, 1e-6);
}

// Draws the `region` of `source`, under `cells` if there are any.
function drawMap(canvas, source, region, cells, saturation, positiveColor = FOR) {
  const [x1, y1, x2, y2] = region;
  const [width, height] = [(x2 - x1) * source.width, (y2 - y1) * source.height];
  const scale = (canvas.closest("dialog") ? 2 : 1) * (CANVAS_SIDE / Math.max(width, height));
  [canvas.width, canvas.height] = [Math.max(width * scale, 1), Math.max(height * scale, 1)];
  const context = canvas.getContext("2d");
  context.drawImage(source, x1 * source.width, y1 * source.height, width, height, 0, 0, canvas.width, canvas.height);
  if (!cells) return;
  const side = Math.sqrt(cells.length);
  const [pixels, overlay] = [new ImageData(side, side), new OffscreenCanvas(side, side)];
  cells.forEach((value, cell) => {
    const strength = Math.min((Math.abs(value) * cells.length) / saturation, 1);
    pixels.data.set([...(value > 0 ? positiveColor : AGAINST), 220 * strength], 4 * cell);
  });
  overlay.getContext("2d").putImageData(pixels, 0, 0);
  context.drawImage(overlay, 0, 0, canvas.width, canvas.height);
}

// Calls `onPoint(x, y, isPressed)`, in fractions of the canvas, for a mouse, a finger and the arrow keys.
function trackPointer(target, canvas, onPoint) {
  const handlePointer = (event) => {
    const box = canvas.getBoundingClientRect();
    const scale = Math.min(box.width / canvas.width, box.height / canvas.height); // for object-fit: contain
    const x = 0.5 + (event.clientX - box.x - box.width / 2) / (scale * canvas.width);
    const y = 0.5 + (event.clientY - box.y - box.height / 2) / (scale * canvas.height);
    if (x >= 0 && x < 1 && y >= 0 && y < 1) onPoint(x, y, event.buttons === 1);
  };
  target.addEventListener("pointermove", handlePointer);
  target.addEventListener("pointerdown", handlePointer);
  let cursor = [0.5, 0.5];
  canvas.tabIndex = 0;
  canvas.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], " ": [0, 0] }[event.key];
    if (!step) return;
    event.preventDefault();
    cursor = cursor.map((value, axis) => Math.min(Math.max(value + step[axis] / 14, 0), 0.999));
    onPoint(...cursor, event.key === " ");
    const context = Object.assign(canvas.getContext("2d"), { strokeStyle: "white", lineWidth: 3 });
    context.strokeRect(cursor[0] * canvas.width - 7, cursor[1] * canvas.height - 7, 14, 14);
  });
}

// One model: its three views with their maps and shares, and its answer. `view.getResult` gives its data.
function createPanel(view, panelIndex, hasSteps) {
  const { state } = view;
  const [title, summary] = [create("h3", { class: "title" }), create("p", { class: "summary", "aria-live": "polite" })];
  const [bars, readout] = [create("div", { class: "bars" }), create("p", { class: "readout note" })];
  const showAll = create("button", { class: "note", onclick: () => view.update({ showsAll: !state.showsAll }) });
  let [result, category, shown] = [null, 0, []];

  const getKey = (excluded) => result.branches.filter((b) => state.branches.has(b) && b !== excluded).join("+");
  const getShare = (branch) => result.evidence[getKey()][category] - result.evidence[getKey(branch)][category];

  function drawBranch(canvas, branch) {
    const region = view.scene.people[state.person][branch];
    if (!region || !result.maps[branch]) return void (canvas.width = canvas.height = 1);
    const [custom, isBusy] = [view.getLibraryMaps(panelIndex)?.[branch], view.isBusy()];
    if (isBusy || (state.method && !custom)) return drawMap(canvas, view.grayImage, region);
    if (state.method) return drawMap(canvas, view.grayImage, region, getMap(custom, 0), custom.side ** 2, UNSIGNED);
    const saturation = Math.max(findSaturation(result.maps, category), 0.7 * findSaturation(result.maps, shown[0]));
    drawMap(canvas, view.grayImage, region, getMap(result.maps[branch], category), saturation);
  }

  // Sums the evidence in the cells around a point, for the chosen category and the strongest other shown ones.
  function describeRegion(target, branch, x, y) {
    const maps = result.maps[branch];
    if (!maps || state.method || view.isBusy() || !state.branches.has(branch)) return;
    const isNear = (position, index) => Math.abs(Math.floor(position * maps.side) - index) <= maps.side / 10;
    const sumCells = (k) => getMap(maps, k).reduce((sum, v, i) => sum + v * (isNear(x, i % maps.side) && isNear(y, Math.floor(i / maps.side))), 0);
    const others = shown.slice(0, ROW_COUNT).filter((k) => k !== category).sort((a, b) => Math.abs(sumCells(b)) - Math.abs(sumCells(a)));
    const parts = [category, ...others.slice(0, 2)].flatMap((k, i) => [i ? ", " : "", `${result.categories[k]} `, createEvidence(sumCells(k), 2)]);
    target.replaceChildren(`Evidence under the pointer, in the ${BRANCH_NAMES[branch].toLowerCase()}: `, ...parts);
  }

  function enlarge(branch) {
    const [canvas, note] = [create("canvas", { role: "img" }), create("p", { class: "readout" })];
    const heading = create("h3", {}, `${BRANCH_NAMES[branch]}: ${state.method ?? "evidence"} for ${result.categories[category]}`);
    const close = create("button", { onclick: () => dialog.close() }, "Close");
    const dialog = create("dialog", { onclose: () => dialog.remove() }, create("div", { class: "stack" }, heading, canvas, note, close));
    element.append(dialog);
    trackPointer(canvas, canvas, (x, y) => (drawBranch(canvas, branch), describeRegion(note, branch, x, y)));
    drawBranch(canvas, branch);
    dialog.showModal();
  }

  const rows = Object.entries(BRANCH_NAMES).map(([branch, name]) => {
    const toggle = () => (state.branches.delete(branch) || state.branches.add(branch), view.update());
    const onclick = (event) => event.pointerType === "mouse" && toggle(); // a finger points instead
    const canvas = create("canvas", { role: "img", "aria-label": `${name} map`, "data-branch": branch, onclick });
    const [button, share] = [create("button", { class: "switch", role: "switch", onclick: toggle }, name), create("div", { class: "share" })];
    const zoom = create("button", { class: "enlarge", "aria-label": `Enlarge the ${name} map`, onclick: () => enlarge(branch) }, "⤢");
    trackPointer(canvas, canvas, (x, y) => (drawBranch(canvas, branch), describeRegion(readout, branch, x, y)));
    const row = create("div", { class: "branch" }, create("div", { class: "inlet" }, button), create("div", { class: "map" }, canvas, zoom), share);
    return { branch, row, canvas, button, share, zoom };
  });

  function updateBranches() {
    for (const { branch, row, canvas, button, share, zoom } of rows) {
      const [isOn, isFound] = [state.branches.has(branch), branch in result.maps];
      const value = isOn && isFound ? getShare(branch) : 0;
      Object.assign(row, { hidden: !result.branches.includes(branch), className: `branch ${isOn ? "" : "off"}` });
      [button.ariaChecked, zoom.hidden] = [isOn, !isFound];
      share.replaceChildren(...(view.isBusy() ? ["…"] : !isFound ? ["none found"] : isOn ? ["adds ", create("b", {}, formatEvidence(value))] : ["off"]));
      const color = Math.abs(value) < 0.05 ? "" : `--color: var(--${value < 0 ? "against" : "for"});`;
      share.style.cssText = view.isBusy() ? "" : `${color} --width: ${Math.min(2 + 4 * Math.abs(value), 9)}px`;
      drawBranch(canvas, branch);
    }
  }

  function updateAnswer(evidence, labels) {
    const [name, sign] = [result.categories[category], Math.sign(evidence[category])];
    const active = result.branches.filter((branch) => state.branches.has(branch) && branch in result.maps);
    const [strongest] = active.sort((a, b) => sign * (getShare(b) - getShare(a)));
    const role = state.text ? "" : labels[0] === name ? " is the first label" : labels.includes(name) ? " is a label" : " scores too low to be a label";
    const before = state.mask && !state.text && view.panels[panelIndex].people[state.person].evidence[getKey()][category];
    const change = before === 0 || before ? ` (${formatEvidence(before)} before painting)` : "";
    const cause = [change, ", and the largest share comes from the ", create("b", {}, BRANCH_NAMES[strongest]?.toLowerCase()), "."];
    summary.replaceChildren(...(strongest ? [create("b", { class: "category" }, name), `${role}. Its evidence is `, createEvidence(evidence[category]), ...cause] : ["No view is in use, so there is no evidence, and no label."]));

    const [low, high] = [Math.min(0, ...shown.map((k) => evidence[k])), Math.max(1, ...result.evidence[result.branches.join("+")], ...evidence)];
    const focused = bars.getRootNode().activeElement?.dataset.category;
    bars.replaceChildren(...shown.map((k) => {
      const [left, width] = [Math.min(evidence[k], 0) - low, Math.abs(evidence[k])].map((x) => (100 * x) / (high - low));
      const fill = create("span", { style: `left: ${left}%; width: ${width}%; background: var(--${evidence[k] < 0 ? "against" : "for"})` });
      const cells = [result.categories[k], create("span", { class: "track" }, fill), formatEvidence(evidence[k]), result.scores[getKey()][k].toFixed(2)];
      const properties = { class: `bar ${labels.includes(result.categories[k]) ? "label" : ""}`, "aria-pressed": k === category, "data-category": k };
      const onclick = () => state.text || view.update({ category: result.categories[k] });
      return create("button", { ...properties, onclick }, cells.map((cell) => (cell.tagName ? cell : create("span", {}, cell))));
    }));
    bars.querySelector(`[data-category="${focused}"]`)?.focus({ preventScroll: true });
  }

  function update() {
    result = view.getResult(panelIndex);
    element.hidden = !result;
    if (!result) return;
    const [evidence, labels] = [result.evidence[getKey()], result.labels[getKey()]];
    const order = [...evidence.keys()].sort((a, b) => evidence[b] - evidence[a]);
    category = result.categories.includes(state.category) ? result.categories.indexOf(state.category) : order[0];
    shown = order.filter((k, rank) => state.showsAll || rank < ROW_COUNT || k === category || labels.includes(result.categories[k]));
    const back = state.text ? [" ", create("button", { onclick: () => view.update({ text: null }) }, "Back to the labels")] : [];
    title.replaceChildren(result.name, ...back);
    title.hidden = !state.text && view.panels.length === 1;
    Object.assign(showAll, { hidden: order.length <= ROW_COUNT, textContent: state.showsAll ? "Show fewer" : `Show all ${order.length}` });
    readout.textContent = state.method ? `These maps are ${state.method}'s. Purple is strong, and has no sign.` : "Point at a map for the evidence at that spot.";
    element.classList.toggle("busy", view.isBusy());
    updateBranches();
    if (!view.isBusy()) return updateAnswer(evidence, labels);
    summary.replaceChildren(view.getProgress());
    bars.replaceChildren();
  }

  const createStep = (className, heading, ...text) => create("div", { class: className }, create("h3", {}, heading), create("p", { class: "note" }, text));
  const colors = [create("b", { class: "for" }, "Orange"), " pixels are evidence for the chosen category, ", create("b", { class: "against" }, "blue"), " ones against."];
  const steps = [
    createStep("step", "2. The model looks at three views →", ...colors),
    createStep("step second", "3. Their evidence decides the labels", "Evidence is how far a score is from an average person's. Up to five that are high enough become labels."),
  ];
  const legend = create("p", { class: "legend note" }, create("span", {}, "✓ is a label"), create("span", {}, "evidence · score (0 to 1)"));
  const answer = create("div", { class: "answer stack" }, summary, legend, bars, create("div", {}, showAll), readout);
  const element = create("section", { class: "panel" }, hasSteps && steps, title, create("div", { class: "branches" }, rows.map(({ row }) => row)), answer);
  return { element, update, describeScene: (x, y) => result && describeRegion(readout, "context", x, y) };
}

// One CBAM block's spatial and channel attention.
function createBlockView(view, panelIndex) {
  const last = view.panels[panelIndex].blocks.length - 1;
  const slider = create("input", { type: "range", min: 0, max: last, value: last, "aria-label": "CBAM block", oninput: update });
  const [spatial, channel] = ["spatial attention", "channel attention"].map((label) => create("canvas", { role: "img", "aria-label": label }));
  const [name, ...captions] = [create("b", { class: "block-name" }), create("figcaption"), create("figcaption")];

  function update() {
    const block = !view.isBusy() && view.getResult(panelIndex)?.blocks[slider.value];
    if ((tiles.hidden = !block)) return;
    name.textContent = block.name;
    drawMap(spatial, view.grayImage, [0, 0, 1, 1], getMap(block.spatial, 0), block.spatial.side ** 2, UNSIGNED);
    captions[0].textContent = `Where: from ${block.range.join(" (gray) to ")} (purple)`;
    captions[1].textContent = `What: ${block.channel.length} channels, ${block.channel[0]} to ${block.channel.at(-1)}`;
    channel.width = channel.height = CANVAS_SIDE;
    const [context, width] = [Object.assign(channel.getContext("2d"), { fillStyle: `rgb(${UNSIGNED})` }), CANVAS_SIDE / block.channel.length];
    block.channel.forEach((weight, i) => context.fillRect(i * width, CANVAS_SIDE / 2, Math.ceil(width), (0.5 - weight) * CANVAS_SIDE));
  }
  const tiles = create("div", { class: "tiles note" }, [spatial, channel].map((canvas, i) => create("figure", {}, canvas, captions[i])));
  const header = create("div", { class: "row" }, "Block", slider, name, create("span", { class: "note" }, "A weight of 0.5 changes nothing."));
  return { element: create("details", {}, create("summary", {}, `CBAM: the attention weights inside ${view.panels[panelIndex].name || "the model"}`), header, tiles), update };
}

// The photo, and a panel for each model. `tools` sends the requests that need a kernel.
async function createView({ scene, panels }, tools) {
  const image = create("img", { src: scene.image });
  await image.decode();
  const size = { width: image.naturalWidth, height: image.naturalHeight };
  const canvas = create("canvas", { ...size, role: "img", "aria-label": scene.name });
  const [mask, grayImage] = [create("canvas", size), create("canvas", size)];
  function getFirstLabel(person) {
    const [{ people, branches, categories }] = panels;
    const key = branches.filter((branch) => state.branches.has(branch)).join("+");
    const { labels, evidence } = people[person];
    return labels[key][0] ?? categories[evidence[key].indexOf(Math.max(...evidence[key]))];
  }
  const state = { person: scene.initialPerson, branches: new Set(scene.branches), mask: null, text: null, method: null, depth: 0 };
  state.category = scene.people.length && getFirstLabel(state.person);

  // Only a reply to the request for the current state is ever drawn, so nothing stale appears under a new name.
  const replies = {};
  function getReply(type, payload) {
    const key = JSON.stringify(payload);
    if (replies[type]?.key !== key) {
      const reply = (replies[type] = { key });
      tools.run("Computing…", type, payload).then((value) => {
        if (replies[type] !== reply) return;
        if (value) reply.value = value;
        else delete replies[type], reset();
        update();
      });
    }
    return replies[type].value;
  }
  const getInputs = () => ({ scene: scene.id, person: state.person, mask: state.mask, text: state.text });
  const getChanged = () => (state.mask || state.text ? getReply("score", getInputs()) : null);
  const view = {
    ...{ scene, panels, state, grayImage, update },
    isBusy: () => getChanged() === undefined,
    getProgress: () => (state.text ? `Asking CLIP about “${state.text}”…` : "Scoring the painted photo…"),
    getLibraryMaps: (index) => state.method && getReply("maps", { ...getInputs(), category: state.category, method: state.method, depth: state.depth })?.[index],
    getResult(index) {
      const [panel, person] = getChanged() ? [getChanged()[index], 0] : [panels[index], state.person];
      return panel && { ...panel, ...panel.people[person] };
    },
    clearPainting: () => ((mask.width = size.width), update({ mask: null })),
  };
  const panelViews = scene.people.length ? panels.map((_, index) => createPanel(view, index, index === 0)) : [];
  const blockViews = panelViews.flatMap((_, index) => (panels[index].blocks.length ? [createBlockView(view, index)] : []));

  function reset() {
    mask.width = size.width;
    Object.assign(state, { mask: null, text: null, method: null });
  }

  let drawnMask;
  function drawPhoto(target) {
    const context = target.getContext("2d");
    context.drawImage(image, 0, 0);
    context.drawImage(mask, 0, 0);
    if (target !== grayImage) return;
    context.globalCompositeOperation = "saturation";
    context.fillRect(0, 0, size.width, size.height);
    context.globalCompositeOperation = "source-over";
  }

  function update(changes = {}) {
    Object.assign(state, changes);
    if (drawnMask !== state.mask) [canvas, grayImage].forEach(drawPhoto), (drawnMask = state.mask);
    boxes.forEach((box, index) => box.classList.toggle("selected", (buttons[index].ariaPressed = index === state.person)));
    [...panelViews, ...blockViews, tools].forEach((part) => part.update(view));
  }

  const selectPerson = (person) => update({ person, category: getFirstLabel(person) });
  const buttons = scene.people.map(({ number }, index) => create("button", { "aria-label": `Person ${number}`, onclick: () => selectPerson(index) }, `${number}`));
  const boxes = scene.people.map(({ body: [x1, y1, x2, y2] }, index) => {
    const layer = Math.round(100 * (1 - (x2 - x1) * (y2 - y1))); // a smaller box lies on top
    const style = `left: ${100 * x1}%; top: ${100 * y1}%; width: ${100 * (x2 - x1)}%; height: ${100 * (y2 - y1)}%; z-index: ${layer}`;
    return create("div", { class: "box", style, onclick: () => selectPerson(index) });
  });
  const frame = (view.frame = create("div", { class: "frame" }, canvas, boxes));

  let lastPoint = null;
  trackPointer(frame, canvas, (x, y, isPressed) => {
    if (isPressed && frame.classList.contains("painting")) {
      const [context, point] = [mask.getContext("2d"), [x * size.width, y * size.height]];
      Object.assign(context, { strokeStyle: "#808080", lineCap: "round", lineWidth: 2 * BRUSH_RADIUS * Math.max(size.width, size.height) });
      context.beginPath();
      context.moveTo(...(lastPoint ?? point));
      context.lineTo(point[0] + 0.1, point[1]);
      context.stroke();
      lastPoint = point;
    } else panelViews.forEach((panelView) => panelView.describeScene(x, y));
    drawPhoto(canvas);
  });
  for (const type of ["pointerup", "pointerleave", "keyup"]) {
    frame.addEventListener(type, () => {
      if (!lastPoint) return;
      lastPoint = null;
      const small = create("canvas", { width: 224, height: 224 });
      small.getContext("2d").drawImage(mask, 0, 0, 224, 224);
      update({ mask: small.toDataURL().split(",")[1] });
    });
  }

  const limit = scene.personCount > boxes.length ? ` The ${boxes.length} largest are shown.` : "";
  const count = `Found ${["nobody", "1 person"][scene.personCount] ?? `${scene.personCount} people`}.${limit}${boxes.length > 1 ? " Click one." : ""}`;
  const name = create("p", { class: "note name" }, scene.name);
  const photo = create("div", { class: "photo stack" }, frame, boxes.length > 1 && create("div", { class: "people row" }, buttons), name);
  const source = create("div", { class: "source stack" }, create("div", {}, create("h3", {}, "1. A person in a photo →"), create("p", { class: "note count" }, count)), photo);
  const diagram = create("div", { class: "diagram" }, source, create("div", { class: "stack" }, panelViews.map(({ element }) => element)));
  new ResizeObserver(() => {
    diagram.classList.toggle("narrow", diagram.offsetWidth < 730);
    diagram.classList.toggle("flat", diagram.offsetWidth < 730 || panels.length > 1);
  }).observe(diagram);
  update();
  return create("div", { class: "stack" }, diagram, blockViews.map(({ element }) => element));
}

// Downscales a large image if the browser can decode it. Others, such as HEIC, are sent unchanged.
async function shrinkFile(file) {
  const bitmap = file.size > 1e6 && (await createImageBitmap(file).catch(() => null));
  if (!bitmap) return file;
  const scale = Math.min(MAX_UPLOAD_SIDE / Math.max(bitmap.width, bitmap.height), 1);
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

// The secondary controls, which send requests to course/attention_explorer.py. Without a `model` they are disabled.
// A loaded photo arrives in a reply, and is never in the widget's state, which a notebook may save.
function createTools(model, show) {
  const { gallery = [], methods = [], hasDataset, supportsText = true } = model?.get("options") ?? {};
  const [status, pending] = [create("p", { class: "status", role: "status" }), new Map()];
  let view = null;

  function disconnect() {
    [controls.disabled, note.hidden] = [true, false];
    pending.forEach(({ reject }) => reject(new Error(NO_KERNEL)));
  }
  model?.on("msg:custom", ({ id, result, error }) => {
    pending.get(id)?.[error ? "reject" : "resolve"](error ? new Error(error) : result);
    pending.delete(id);
  });
  model?.on("comm:close", disconnect);
  const request = (type, payload) =>
    new Promise((resolve, reject) => {
      const id = Math.random().toString(36);
      pending.set(id, { resolve, reject });
      try {
        model.send({ id, type, payload });
      } catch {
        disconnect();
      }
    });
  async function report(message, task) {
    Object.assign(status, { textContent: message, className: "status" });
    try {
      const result = await task();
      status.textContent = "";
      return result;
    } catch (error) {
      Object.assign(status, { textContent: error.message, className: "status error" });
      return null;
    }
  }
  const run = (message, type, payload) => report(message, () => request(type, payload));
  const load = (message, type, payload) => report(message, async () => show(await request(type, payload)));
  const upload = (file, name) =>
    report(`Reading ${name}…`, async () => {
      if (file.size > MAX_UPLOAD_BYTES) throw new Error(`${name} is larger than ${MAX_UPLOAD_BYTES / 1e6} MB.`);
      const bytes = new Uint8Array(await (await shrinkFile(file)).arrayBuffer());
      const [upload, requests] = [Math.random().toString(36), []];
      for (let offset = 0; offset < bytes.length; offset += CHUNK_BYTES) {
        requests.push(request("chunk", { upload, content: btoa(String.fromCharCode(...bytes.subarray(offset, offset + CHUNK_BYTES))) }));
        await requests.at(-CHUNKS_IN_FLIGHT);
      }
      await Promise.all(requests);
      await show(await request("upload", { upload, name }));
    });

  const fileInput = create("input", { type: "file", accept: "image/*,.heic,.heif", hidden: "" });
  fileInput.onchange = () => fileInput.files[0] && upload(fileInput.files[0], fileInput.files[0].name).then(() => (fileInput.value = ""));
  const video = Object.assign(create("video", { autoplay: "", playsinline: "", hidden: "" }), { muted: true });
  function stopWebcam() {
    video.srcObject?.getTracks().forEach((track) => track.stop());
    Object.assign(video, { srcObject: null, hidden: true });
    webcam.textContent = "Webcam";
  }
  async function useWebcam() {
    if (!video.srcObject) {
      video.srcObject = await report("Opening the webcam…", () => navigator.mediaDevices.getUserMedia({ video: true }));
      if (video.srcObject) [video.hidden, webcam.textContent] = [false, "Take the photo"];
    } else if (video.videoWidth) {
      const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
      canvas.getContext("2d").drawImage(video, 0, 0);
      stopWebcam();
      upload(await canvas.convertToBlob({ type: "image/jpeg" }), "webcam");
    }
  }
  const createButton = (text, onclick) => create("button", { onclick }, text);
  const createInput = (label, onEnter) =>
    create("input", { type: "text", "aria-label": label, placeholder: `${label}, then Enter`, onkeydown: ({ key, target }) => key === "Enter" && onEnter(target.value) });
  const createSelect = (label, names, onchange) => create("select", { "aria-label": label, onchange }, names.map((name) => create("option", {}, name)));
  const webcam = createButton("Webcam", useWebcam);
  const paint = createButton("Paint over the photo", () => (view.frame.classList.toggle("painting"), view.update()));
  const scenes = createSelect("Gallery", gallery, () => {});
  const method = createSelect("Method", ["Evidence maps", ...methods], () => view.update({ method: methods[method.selectedIndex - 1] ?? null }));
  const layer = createSelect("Layer", ["last layer", "1 earlier", "2 earlier", "3 earlier"], () => view.update({ depth: layer.selectedIndex }));
  const sources = [
    ...[createButton("Upload or drop a photo", () => fileInput.click()), fileInput, webcam],
    createInput("Path or URL", (text) => load("Reading the photo…", "open", { text })),
    ...(model ? [scenes, createButton("Open from COCO", () => load("Loading the scene…", "gallery", { index: scenes.selectedIndex }))] : []),
    hasDataset && createButton("One from your data", () => load("Loading a photo…", "sample", {})),
  ];
  const description = supportsText && createInput("An emotion or a description", (text) => view.update({ text: text.trim() || null }));
  const experiments = [paint, createButton("Clear", () => view.clearPainting()), description, method, layer];
  const controls = create("fieldset", { class: "stack" }, create("div", { class: "row" }, sources), create("div", { class: "row" }, experiments), video);
  const note = create("p", { class: "note no-kernel", hidden: "" }, NO_KERNEL);
  const element = create("details", {}, create("summary", {}, "More: your own photo, painting, your own words, other maps"), note, controls);
  // A kernel's shutdown raises no event, so the connection is tested whenever the user approaches the controls.
  for (const type of ["pointerover", "focusin"]) element.addEventListener(type, () => controls.disabled || request("ping", {}).catch(() => {}));
  if (!model) disconnect();

  function update(currentView) {
    const { state, frame } = (view = currentView);
    paint.ariaPressed = frame.classList.contains("painting");
    method.selectedIndex = methods.indexOf(state.method) + 1;
    Object.assign(layer, { disabled: !state.method, selectedIndex: state.method ? state.depth : 0 });
  }
  return { element, status, run, upload, update, stopWebcam };
}

// Renders into a shadow root, so that no style crosses in either direction. `examples` is a list of data.
function mount(element, examples, model) {
  const [host, content] = [create("div", { class: "amsa-explorer", "data-lm-suppress-shortcuts": true }), create("div")];
  let latest = null;
  async function show(data) {
    latest = data;
    buttons.forEach((button, index) => (button.ariaPressed = examples[index] === data));
    const view = await createView(data, tools);
    if (latest === data) content.replaceChildren(view);
  }
  const tools = createTools(model, show);
  const buttons = examples.map((data) => create("button", { onclick: () => show(data) }, create("img", { src: data.scene.image, alt: data.scene.name })));
  const introduction = create(
    "div",
    {},
    create("h2", {}, "Why does the model see this emotion?"),
    create("p", {}, "It guesses how a person looks to feel from their face, their body and the scene. ", create("b", {}, "Try this:"), " click Face to switch it off, and watch the labels."),
  );
  const header = create("header", {}, introduction, examples.length > 1 && create("div", { class: "examples row" }, "Examples:", buttons));
  host.attachShadow({ mode: "open" }).append(create("style", {}, STYLE), create("div", { class: "stack" }, header, tools.element, tools.status, content));
  host.addEventListener("keydown", (event) => event.stopPropagation()); // not a notebook shortcut
  element.append(host);
  show(examples[0]);
  return tools;
}

// For a page without a kernel. Inside an iframe, it takes its host's text color and sets its own height.
export function mountPage(element, examples) {
  const { documentElement: root, body } = document;
  root.style.colorScheme = "light dark";
  mount(element, examples, null);
  if (!window.frameElement) return Object.assign(body.style, { maxWidth: "1340px", margin: "8px auto", padding: "0 12px" });
  const syncTheme = () => {
    const { color, colorScheme } = parent.getComputedStyle(frameElement);
    Object.assign(root.style, { color, colorScheme });
  };
  body.style.margin = "2px";
  syncTheme();
  setInterval(syncTheme, 500);
  new ResizeObserver(() => (frameElement.style.height = `${body.offsetHeight + 8}px`)).observe(body);
}

// For anywidget.
function render({ model, el }) {
  const tools = mount(el, [model.get("data")], model);
  for (const type of ["dragover", "drop"]) {
    el.addEventListener(type, (event) => {
      event.preventDefault();
      event.stopPropagation();
      const file = type === "drop" && event.dataTransfer.files[0];
      if (file) tools.upload(file, file.name);
    });
  }
  return tools.stopWebcam;
}

export default { render };
