// The photo: a box and a button for each person, and the strokes that the user paints over it.

const BRUSH_RADIUS = 0.05; // of the image's longer side
const MASK_SIDE = 224; // the strokes are sent to the kernel at this size

class Photo {
  constructor(view, image) {
    const { scene } = view;
    this.view = view;
    this.image = image;
    const size = { width: image.naturalWidth, height: image.naturalHeight };
    this.canvas = create("canvas", { ...size, role: "img", "aria-label": scene.name });
    this.grayCanvas = create("canvas", size); // the background of the maps
    this.strokes = create("canvas", size);
    this.lastPoint = null; // of the stroke in progress
    this.drawnMask = undefined; // differs from every mask, even null, so the first update draws

    this.boxes = scene.people.map(({ body }, index) =>
      createBox("body", body, () => view.selectPerson(index)),
    );
    this.buttons = scene.people.map(({ number }, index) =>
      createButton(`${number}`, () => view.selectPerson(index), { "aria-label": `Person ${number}` }),
    );
    // Body boxes may overlap, so a click on a face selects that face's person.
    const faceBoxes = scene.people.map(
      ({ face }, index) => face && createBox("face", face, () => view.selectPerson(index)),
    );
    this.frame = createDiv("frame", this.canvas, this.boxes, faceBoxes);
    trackPointer(this.frame, this.canvas, (x, y, isPressed) => {
      if (isPressed && this.isPainting()) this.extendStroke(x * size.width, y * size.height);
      else view.describeScenePoint(x, y);
      this.draw(this.canvas);
    });
    for (const type of ["pointerup", "pointerleave", "keyup"]) {
      this.frame.addEventListener(type, () => this.finishStroke());
    }

    const heading = create("h3", {}, "1. A person in a photo →");
    const count = create("p", { class: "note count" }, describePersonCount(scene));
    const buttonRow = this.buttons.length > 1 && createDiv("people row", this.buttons);
    const caption = create("p", { class: "note name" }, scene.name);
    this.element = createDiv(
      "source stack",
      create("div", {}, heading, count),
      createDiv("photo stack", this.frame, buttonRow, caption),
    );
  }

  isPainting() {
    return this.frame.classList.contains("painting");
  }

  // The photo is centered beside the panels, whose height changes after each stroke. So painting pins it.
  setPainting(isPainting) {
    const container = this.frame.parentElement;
    container.style.marginTop = isPainting ? getComputedStyle(container).marginTop : "";
    this.frame.classList.toggle("painting", isPainting);
  }

  extendStroke(x, y) {
    const context = this.strokes.getContext("2d");
    context.strokeStyle = "#808080";
    context.lineCap = "round";
    context.lineWidth = 2 * BRUSH_RADIUS * Math.max(this.strokes.width, this.strokes.height);
    context.beginPath();
    context.moveTo(...(this.lastPoint ?? [x, y]));
    context.lineTo(x + 0.1, y); // a line of length 0 would draw nothing
    context.stroke();
    this.lastPoint = [x, y];
  }

  finishStroke() {
    if (!this.lastPoint) return;
    this.lastPoint = null;
    const mask = create("canvas", { width: MASK_SIDE, height: MASK_SIDE });
    mask.getContext("2d").drawImage(this.strokes, 0, 0, MASK_SIDE, MASK_SIDE);
    const [, base64] = mask.toDataURL().split(",");
    this.view.update({ mask: base64 });
  }

  clearStrokes() {
    this.strokes.getContext("2d").clearRect(0, 0, this.strokes.width, this.strokes.height);
  }

  draw(canvas) {
    const context = canvas.getContext("2d");
    context.drawImage(this.image, 0, 0);
    context.drawImage(this.strokes, 0, 0);
  }

  update() {
    const { person, mask } = this.view.state;
    this.boxes.forEach((box, index) => box.classList.toggle("selected", index === person));
    this.buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === person));
    if (this.drawnMask === mask) return;
    this.drawnMask = mask;
    this.draw(this.canvas);
    this.draw(this.grayCanvas);
    removeColor(this.grayCanvas);
  }
}

function removeColor(canvas) {
  const context = canvas.getContext("2d");
  context.globalCompositeOperation = "saturation";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.globalCompositeOperation = "source-over";
}

// Creates a clickable box for a "body" or a "face". Its corners are in fractions of the photo.
function createBox(kind, [x1, y1, x2, y2], onclick) {
  const box = create("div", { class: `box ${kind}`, onclick });
  const area = (x2 - x1) * (y2 - y1);
  box.style.inset = [y1, 1 - x2, 1 - y2, x1].map((margin) => `${100 * margin}%`).join(" ");
  const layer = kind === "face" ? 2 : 1;
  box.style.zIndex = Math.round(100 * (layer - area)); // faces lie on top, and then the smaller boxes
  return box;
}

function describePersonCount({ personCount, people }) {
  if (personCount === 0) return "Found nobody.";
  if (personCount === 1) return "Found 1 person.";
  const limit = personCount > people.length ? ` The ${people.length} largest are shown.` : "";
  return `Found ${personCount} people.${limit} Click one.`;
}
