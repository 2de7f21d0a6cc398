// The spatial and channel attention of one model's CBAM blocks, with a slider that chooses the block.

class AttentionPanel {
  constructor(view, index) {
    this.view = view;
    this.index = index;
    const { name, blocks } = view.panels[index];
    const lastIndex = blocks.length - 1;
    this.slider = create("input", {
      type: "range",
      min: 0,
      max: lastIndex,
      value: lastIndex,
      "aria-label": "CBAM block",
    });
    this.slider.addEventListener("input", () => this.update());
    this.blockName = create("b", { class: "block-name" });
    this.spatialCanvas = create("canvas", { role: "img", "aria-label": "spatial attention" });
    this.channelCanvas = create("canvas", { role: "img", "aria-label": "channel attention" });
    this.spatialCaption = create("figcaption");
    this.channelCaption = create("figcaption");
    this.tiles = createDiv(
      "tiles note",
      create("figure", {}, this.spatialCanvas, this.spatialCaption),
      create("figure", {}, this.channelCanvas, this.channelCaption),
    );
    const note = create("span", { class: "note" }, "A weight of 0.5 changes nothing.");
    this.element = create(
      "details",
      {},
      create("summary", {}, `CBAM: the attention weights inside ${name || "the model"}`),
      createDiv("row", "Block", this.slider, this.blockName, note),
      this.tiles,
    );
  }

  update() {
    const block = this.view.getResult(this.index)?.blocks[this.slider.value];
    this.tiles.hidden = !block || this.view.isBusy();
    if (this.tiles.hidden) return;
    this.blockName.textContent = block.name;

    const [minWeight, maxWeight] = block.range;
    drawRegion(this.spatialCanvas, this.view.photo.grayCanvas, [0, 0, 1, 1]);
    drawUnsignedMap(this.spatialCanvas, block.spatial);
    this.spatialCaption.textContent = `Where: from ${minWeight} (gray) to ${maxWeight} (purple)`;

    const weights = block.channel; // sorted
    drawChannelWeights(this.channelCanvas, weights);
    this.channelCaption.textContent = `What: ${weights.length} channels, ${weights[0]} to ${weights.at(-1)}`;
  }
}

// Draws a bar for each weight, upward or downward from 0.5.
function drawChannelWeights(canvas, weights) {
  canvas.width = canvas.height = CANVAS_SIDE;
  const context = canvas.getContext("2d");
  const barWidth = CANVAS_SIDE / weights.length;
  context.fillStyle = `rgb(${UNSIGNED_COLOR})`;
  weights.forEach((weight, index) => {
    context.fillRect(index * barWidth, CANVAS_SIDE / 2, Math.ceil(barWidth), (0.5 - weight) * CANVAS_SIDE);
  });
}
