// One model's panel: its three views with their maps and shares, and its answer.

const INITIAL_BAR_COUNT = 6;
const MAX_LABEL_COUNT = 5;
const MIN_COLORED_SHARE = 0.05;
const MAX_SHARE_MISMATCH = 0.1; // between the sum of the shares and the evidence

class Panel {
  // `view` is the View that owns this panel, and `index` is the model's index in the data.
  constructor(view, index) {
    this.view = view;
    this.state = view.state;
    this.index = index;
    this.result = null; // the model's data for the selected person
    this.categoryIndex = 0; // of the chosen category
    this.barIndices = []; // the categories that have a bar, by decreasing evidence

    this.title = create("h3", { class: "title" });
    this.summary = create("p", { class: "summary", "aria-live": "polite" });
    this.bars = createDiv("bars");
    this.readout = create("p", { class: "readout note" });
    this.showAllButton = createButton("", () => view.update({ showsAll: !this.state.showsAll }), {
      class: "note",
    });
    this.rows = Object.keys(BRANCH_NAMES).map((branch) => this.createBranchRow(branch));

    const legend = create(
      "p",
      { class: "legend note" },
      create("span", {}, "✓ is a label"),
      create("span", {}, "evidence · score (0 to 1)"),
    );
    const showAll = create("div", {}, this.showAllButton);
    const answer = createDiv("answer stack", this.summary, legend, this.bars, showAll, this.readout);
    const rowElements = this.rows.map((row) => row.element);
    this.colorNote = create("p", { class: "note" });
    this.evidenceNote = create("p", { class: "note" });
    const headings = index === 0 && [
      createDiv("step", create("h3", {}, "2. The model looks at three views →"), this.colorNote),
      createDiv("step second", create("h3", {}, "3. Their evidence decides the labels"), this.evidenceNote),
    ];
    this.element = create(
      "section",
      { class: "panel" },
      headings,
      this.title,
      createDiv("branches", rowElements),
      answer,
    );
  }

  createBranchRow(branch) {
    const name = BRANCH_NAMES[branch];
    const canvas = create("canvas", { role: "img", "aria-label": `${name} map`, "data-branch": branch });
    canvas.addEventListener("click", (event) => {
      if (event.pointerType === "mouse") this.view.toggleBranch(branch); // a finger points instead
    });
    this.trackMap(canvas, branch, this.readout);
    const switchButton = createButton(name, () => this.view.toggleBranch(branch), {
      class: "switch",
      role: "switch",
    });
    const enlargeButton = createButton("⤢", () => this.enlargeMap(branch), {
      class: "enlarge",
      "aria-label": `Enlarge the ${name} map`,
    });
    const share = createDiv("share");
    const element = createDiv(
      "branch",
      createDiv("inlet", switchButton),
      createDiv("map", canvas, enlargeButton),
      share,
    );
    return { branch, element, canvas, switchButton, enlargeButton, share };
  }

  // Returns the key, such as "face+body", of the branches that are switched on, without `excludedBranch`.
  getSubsetKey(excludedBranch) {
    const isIncluded = (branch) => this.state.branches.has(branch) && branch !== excludedBranch;
    return this.result.branches.filter(isIncluded).join("+");
  }

  // Returns the evidence that the chosen category loses without `branch`.
  getShare(branch) {
    const withBranch = this.result.evidence[this.getSubsetKey()];
    const withoutBranch = this.result.evidence[this.getSubsetKey(branch)];
    return withBranch[this.categoryIndex] - withoutBranch[this.categoryIndex];
  }

  update() {
    const { view, state } = this;
    this.result = view.getResult(this.index);
    this.element.hidden = !this.result;
    if (!this.result) return;

    const { categories } = this.result;
    const evidence = this.result.evidence[this.getSubsetKey()];
    const labels = this.result.labels[this.getSubsetKey()];
    const order = [...evidence.keys()].sort((first, second) => evidence[second] - evidence[first]);
    this.categoryIndex = categories.includes(state.category) ? categories.indexOf(state.category) : order[0];
    this.barIndices = order.filter((index, rank) => {
      const isRequired = index === this.categoryIndex || labels.includes(categories[index]);
      return isRequired || state.showsAll || rank < INITIAL_BAR_COUNT;
    });

    this.title.replaceChildren(this.result.name);
    if (state.text)
      this.title.append(
        " ",
        createButton("Back to the labels", () => view.update({ text: null })),
      );
    this.title.hidden = !state.text && view.panels.length === 1;
    this.showAllButton.hidden = categories.length <= INITIAL_BAR_COUNT;
    this.showAllButton.textContent = state.showsAll ? "Show fewer" : `Show all ${categories.length}`;
    this.readout.textContent = state.method ? "" : "Point at a map for the evidence at that spot.";
    this.element.classList.toggle("busy", view.isBusy());
    this.updateHeadings();
    for (const row of this.rows) this.updateBranchRow(row);

    if (view.isBusy()) {
      this.summary.textContent = state.text
        ? `Asking CLIP about “${state.text}”…`
        : "Scoring the painted photo…";
      this.bars.replaceChildren();
    } else {
      this.updateSummary(evidence, labels);
      this.updateBars(evidence, labels);
    }
  }

  updateBranchRow({ branch, element, canvas, switchButton, enlargeButton, share }) {
    const isOn = this.state.branches.has(branch);
    const isFound = branch in this.result.maps;
    element.hidden = !this.result.branches.includes(branch);
    element.classList.toggle("off", !isOn);
    switchButton.ariaChecked = isOn;
    enlargeButton.hidden = !isFound;
    this.drawBranch(canvas, branch);

    share.style.cssText = "";
    if (this.view.isBusy()) share.textContent = "…";
    else if (!isFound) share.textContent = "none found";
    else if (!isOn) share.textContent = "off";
    else {
      const value = this.getShare(branch);
      share.replaceChildren("adds ", create("b", {}, formatEvidence(value)));
      share.style.setProperty("--width", `${Math.min(2 + 4 * Math.abs(value), 9)}px`); // of the arrow
      if (Math.abs(value) >= MIN_COLORED_SHARE)
        share.style.setProperty("--color", `var(--${getSignClass(value)})`);
    }
  }

  drawBranch(canvas, branch) {
    const { view, state, result } = this;
    const region = view.scene.people[state.person][branch];
    if (!region || !result.maps[branch]) {
      canvas.width = canvas.height = 1;
      return;
    }
    drawRegion(canvas, view.photo.grayCanvas, region);
    if (view.isBusy()) return;
    if (state.method) {
      const libraryMap = view.getLibraryMaps(this.index)?.[branch];
      if (libraryMap) drawUnsignedMap(canvas, libraryMap);
      return;
    }
    // A category with little evidence stays paler than the strongest one.
    const minSaturation = 0.7 * findSaturation(result.maps, this.barIndices[0]);
    const saturation = Math.max(findSaturation(result.maps, this.categoryIndex), minSaturation);
    drawCells(canvas, getMap(result.maps[branch], this.categoryIndex), saturation, POSITIVE_COLOR);
  }

  updateSummary(evidence, labels) {
    const { state, result, categoryIndex } = this;
    const activeBranches = result.branches.filter(
      (branch) => state.branches.has(branch) && branch in result.maps,
    );
    if (!activeBranches.length) {
      this.summary.textContent = "No view is in use, so there is no evidence.";
      return;
    }
    const name = result.categories[categoryIndex];
    const role = state.text ? "" : this.describeRole(categoryIndex, labels);
    const value = evidence[categoryIndex];
    this.summary.replaceChildren(
      create("b", { class: "category" }, name),
      `${role}. Its evidence is `,
      createEvidence(value),
    );
    if (state.mask && !state.text) {
      const unpainted = this.view.panels[this.index].people[state.person];
      const previousValue = unpainted.evidence[this.getSubsetKey()][categoryIndex];
      this.summary.append(` (${formatEvidence(previousValue)} before painting)`);
    }
    const regionName = this.findStrongestRegion(activeBranches, Math.sign(value));
    this.summary.append(", and the largest part lies ", create("b", { class: "region" }, regionName), ".");

    const shareSum = activeBranches.reduce((sum, branch) => sum + this.getShare(branch), 0);
    if (Math.abs(shareSum - value) > MAX_SHARE_MISMATCH) {
      const note = ` The shares add up to ${formatEvidence(shareSum)}, as this model's views interact.`;
      this.summary.append(create("span", { class: "note" }, note));
    }
  }

  // Returns where the chosen category has the most evidence of this `sign`. Every crop may hold the face,
  // so a branch is no region: the maps of `branches` are summed over each part of the photo.
  findStrongestRegion(branches, sign) {
    const boxes = this.view.scene.people[this.state.person];
    const sumMapsIn = (box) => {
      const sumMap = (branch) =>
        sumCellsInBox(this.result.maps[branch], this.categoryIndex, boxes[branch], box);
      return branches.reduce((sum, branch) => sum + sumMap(branch), 0);
    };
    const face = boxes.face ? sumMapsIn(boxes.face) : 0;
    const faceInBody = boxes.face ? sumMapsIn(intersectBoxes(boxes.face, boxes.body)) : 0;
    const body = sumMapsIn(boxes.body) - faceInBody;
    const surroundings = sumMapsIn(boxes.context) - body - face;
    const regions = [
      { name: boxes.face ? "on the rest of the body" : "on the person", sum: body },
      { name: "around the person", sum: surroundings },
    ];
    if (boxes.face) regions.push({ name: "on the face", sum: face });
    regions.sort((first, second) => sign * (second.sum - first.sum));
    return regions[0].name;
  }

  // Returns the end of a sentence that says whether category `index` is a label, and if not, why.
  describeRole(index, labels) {
    const { categories, scores, evidence, thresholds, isSingleLabel } = this.result;
    if (labels[0] === categories[index]) return isSingleLabel ? " is the label" : " is the first label";
    if (labels.includes(categories[index])) return " is a label";
    if (isSingleLabel) return " is no label: another category scores higher";
    if (evidence[this.getSubsetKey()][index] <= 0) return " is no label: it scores no higher than usual";
    const passesThreshold = scores[this.getSubsetKey()][index] > thresholds[index];
    if (passesThreshold && labels.length >= MAX_LABEL_COUNT)
      return " is no label: five others have more evidence";
    return ` is no label: its score is not above its threshold, ${thresholds[index].toFixed(2)}`;
  }

  updateHeadings() {
    const { method, text } = this.state;
    if (method) {
      this.colorNote.textContent = `Purple marks the pixels that ${method} finds important. It has no sign.`;
    } else {
      this.colorNote.replaceChildren(
        create("b", { class: "positive" }, "Orange"),
        " pixels are evidence for the chosen category, ",
        create("b", { class: "negative" }, "blue"),
        " ones against.",
      );
    }
    const labelRule = this.result.isSingleLabel
      ? "The highest score is the label."
      : "Up to five that pass their threshold become labels.";
    this.evidenceNote.textContent = text
      ? "Evidence is how much better your words fit than “a photo of a person”."
      : `Evidence is how far a score is from an average person's. ${labelRule}`;
  }

  updateBars(evidence, labels) {
    const { result, bars } = this;
    const scores = result.scores[this.getSubsetKey()];
    const evidenceOfAllBranches = result.evidence[result.branches.join("+")];
    const axisStart = Math.min(0, ...this.barIndices.map((index) => evidence[index]));
    const axisEnd = Math.max(1, ...evidenceOfAllBranches, ...evidence);
    const toPercent = (length) => `${(100 * length) / (axisEnd - axisStart)}%`;

    const createBar = (index) => {
      const name = result.categories[index];
      const value = evidence[index];
      const fill = create("span");
      fill.style.left = toPercent(Math.min(value, 0) - axisStart);
      fill.style.width = toPercent(Math.abs(value));
      fill.style.background = `var(--${getSignClass(value)})`;
      const bar = create(
        "button",
        { class: "bar", "aria-pressed": index === this.categoryIndex, "data-category": index },
        create("span", {}, name),
        create("span", { class: "track" }, fill),
        create("span", {}, formatEvidence(value)),
        create("span", {}, scores[index].toFixed(2)),
      );
      bar.classList.toggle("label", labels.includes(name));
      if (!this.state.text) {
        bar.title = `${name}${this.describeRole(index, labels)}.`;
        bar.addEventListener("click", () => this.view.update({ category: name }));
      }
      return bar;
    };

    const focusedCategory = bars.getRootNode().activeElement?.dataset.category;
    bars.replaceChildren(...this.barIndices.map(createBar));
    bars.querySelector(`[data-category="${focusedCategory}"]`)?.focus({ preventScroll: true });
  }

  trackMap(canvas, branch, readout) {
    trackPointer(canvas, canvas, (x, y) => {
      this.drawBranch(canvas, branch); // erases the keyboard's cursor
      this.describePoint(branch, x, y, readout);
    });
  }

  // Writes the evidence around a point, for the chosen category and the two strongest others there.
  describePoint(branch, x, y, readout = this.readout) {
    const maps = this.result?.maps[branch];
    if (!maps || this.state.method || this.view.isBusy() || !this.state.branches.has(branch)) return;
    const getEvidence = (index) => sumNearbyCells(maps, index, x, y);
    const otherIndices = this.barIndices
      .slice(0, INITIAL_BAR_COUNT)
      .filter((index) => index !== this.categoryIndex)
      .sort((first, second) => Math.abs(getEvidence(second)) - Math.abs(getEvidence(first)));
    readout.textContent = `Evidence under the pointer, in the ${BRANCH_NAMES[branch].toLowerCase()}: `;
    for (const index of [this.categoryIndex, ...otherIndices.slice(0, 2)]) {
      if (index !== this.categoryIndex) readout.append(", ");
      readout.append(`${this.result.categories[index]} `, createEvidence(getEvidence(index), 2));
    }
  }

  enlargeMap(branch) {
    const category = this.result.categories[this.categoryIndex];
    const heading = create(
      "h3",
      {},
      `${BRANCH_NAMES[branch]}: ${this.state.method ?? "evidence"} for ${category}`,
    );
    const canvas = create("canvas", { role: "img" });
    const readout = create("p", { class: "readout" });
    const dialog = create("dialog", { onclose: () => dialog.remove() });
    const closeButton = createButton("Close", () => dialog.close());
    dialog.append(createDiv("stack", heading, canvas, readout, closeButton));
    this.element.append(dialog);
    this.trackMap(canvas, branch, readout);
    this.drawBranch(canvas, branch);
    dialog.showModal();
  }
}
