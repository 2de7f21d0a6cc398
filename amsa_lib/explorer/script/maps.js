// Heat maps: decode them, draw them on a canvas, and follow the pointer over them.

const POSITIVE_COLOR = [240, 110, 0];
const NEGATIVE_COLOR = [45, 125, 255];
const UNSIGNED_COLOR = [190, 70, 255];
const CANVAS_SIDE = 320;
const MAX_OPACITY = 220; // of 255
const KEY_STEPS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  " ": [0, 0],
};
const KEY_STEP_COUNT = 14; // across a map

const decodedMaps = new WeakMap();

// Returns the cells of map `index`, row by row. This is the inverse of `encode_maps` in data.py.
function getMap(encoded, index) {
  if (!decodedMaps.has(encoded)) {
    const levels = Int8Array.from(atob(encoded.values), (character) => character.charCodeAt(0));
    const values = Float32Array.from(levels, (level) => (encoded.scale * level * Math.abs(level)) / 127 ** 2);
    decodedMaps.set(encoded, values);
  }
  const cellCount = encoded.side ** 2;
  return decodedMaps.get(encoded).subarray(index * cellCount, (index + 1) * cellCount);
}

// Returns the evidence per unit area that gets the deepest color in the maps of category `index`.
function findSaturation(mapsByBranch, index) {
  const peaks = Object.values(mapsByBranch).map((encoded) => {
    const magnitudes = getMap(encoded, index).map(Math.abs).sort();
    const percentile98 = magnitudes[Math.floor(0.98 * magnitudes.length)];
    return percentile98 * magnitudes.length;
  });
  return Math.max(...peaks, 1e-6);
}

// Sums the cells of map `index` around the point (x, y), which is in fractions of the map.
function sumNearbyCells(encoded, index, x, y) {
  const { side } = encoded;
  const radius = side / 10;
  let sum = 0;
  getMap(encoded, index).forEach((value, cell) => {
    const columnDistance = Math.abs((cell % side) - Math.floor(x * side));
    const rowDistance = Math.abs(Math.floor(cell / side) - Math.floor(y * side));
    if (columnDistance <= radius && rowDistance <= radius) sum += value;
  });
  return sum;
}

function intersectBoxes(first, second) {
  const [x1, y1] = [0, 1].map((index) => Math.max(first[index], second[index]));
  const [x2, y2] = [2, 3].map((index) => Math.min(first[index], second[index]));
  return [x1, y1, x2, y2];
}

function computeArea([x1, y1, x2, y2]) {
  return Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
}

// Sums the part of map `index`, which covers `mapBox`, that lies in `box`. A cell counts by its area there.
function sumCellsInBox(encoded, index, mapBox, box) {
  const { side } = encoded;
  const [x1, y1, x2, y2] = mapBox;
  const cellWidth = (x2 - x1) / side;
  const cellHeight = (y2 - y1) / side;
  let sum = 0;
  getMap(encoded, index).forEach((value, cell) => {
    const left = x1 + cellWidth * (cell % side);
    const top = y1 + cellHeight * Math.floor(cell / side);
    const cellBox = [left, top, left + cellWidth, top + cellHeight];
    sum += (value * computeArea(intersectBoxes(cellBox, box))) / computeArea(cellBox);
  });
  return sum;
}

// Resizes `canvas` to a region of `image`, given in fractions of the image, and draws that region.
function drawRegion(canvas, image, [x1, y1, x2, y2]) {
  const width = (x2 - x1) * image.width;
  const height = (y2 - y1) * image.height;
  const longerSide = canvas.closest("dialog") ? 2 * CANVAS_SIDE : CANVAS_SIDE;
  const scale = longerSide / Math.max(width, height);
  canvas.width = Math.max(width * scale, 1);
  canvas.height = Math.max(height * scale, 1);
  const source = [x1 * image.width, y1 * image.height, width, height];
  canvas.getContext("2d").drawImage(image, ...source, 0, 0, canvas.width, canvas.height);
}

// Stretches `cells` over `canvas`. A cell's opacity is its value per unit area, relative to `saturation`.
function drawCells(canvas, cells, saturation, positiveColor) {
  const side = Math.sqrt(cells.length);
  const pixels = new ImageData(side, side);
  cells.forEach((value, cell) => {
    const strength = Math.min((Math.abs(value) * cells.length) / saturation, 1);
    const color = value > 0 ? positiveColor : NEGATIVE_COLOR;
    pixels.data.set([...color, MAX_OPACITY * strength], 4 * cell);
  });
  const overlay = new OffscreenCanvas(side, side);
  overlay.getContext("2d").putImageData(pixels, 0, 0);
  canvas.getContext("2d").drawImage(overlay, 0, 0, canvas.width, canvas.height);
}

// Draws one map whose values are from 0 to 1.
function drawUnsignedMap(canvas, encoded) {
  const cells = getMap(encoded, 0);
  drawCells(canvas, cells, cells.length, UNSIGNED_COLOR);
}

// Calls `onPoint(x, y, isPressed)`, in fractions of the canvas, for a mouse, a finger and the arrow keys.
function trackPointer(target, canvas, onPoint) {
  function handlePointer(event) {
    const box = canvas.getBoundingClientRect();
    const scale = Math.min(box.width / canvas.width, box.height / canvas.height); // for object-fit: contain
    const x = 0.5 + (event.clientX - box.x - box.width / 2) / (scale * canvas.width);
    const y = 0.5 + (event.clientY - box.y - box.height / 2) / (scale * canvas.height);
    if (x >= 0 && x < 1 && y >= 0 && y < 1) onPoint(x, y, event.buttons === 1);
  }

  const cursor = { x: 0.5, y: 0.5 };
  const clampToCanvas = (position) => Math.min(Math.max(position, 0), 0.999);
  function handleKey(event) {
    if (!(event.key in KEY_STEPS)) return;
    event.preventDefault();
    const [stepX, stepY] = KEY_STEPS[event.key];
    cursor.x = clampToCanvas(cursor.x + stepX / KEY_STEP_COUNT);
    cursor.y = clampToCanvas(cursor.y + stepY / KEY_STEP_COUNT);
    onPoint(cursor.x, cursor.y, event.key === " ");
    const context = canvas.getContext("2d");
    context.strokeStyle = "white";
    context.lineWidth = 3;
    context.strokeRect(cursor.x * canvas.width - 7, cursor.y * canvas.height - 7, 14, 14);
  }

  target.addEventListener("pointermove", handlePointer);
  target.addEventListener("pointerdown", handlePointer);
  canvas.addEventListener("keydown", handleKey);
  canvas.tabIndex = 0;
}
