// The diagram of one photo. It holds the user's choices, and redraws its parts after each change.

const MIN_WIDE_LAYOUT_WIDTH = 730;

class View {
  // `scene` and `panels` come from data.py, `image` is the decoded photo, and `tools` reaches the kernel.
  constructor({ scene, panels }, image, tools) {
    this.scene = scene;
    this.panels = panels;
    this.tools = tools;
    this.requests = {}; // the latest of each type: its key, and its result once that arrives
    this.state = {
      person: scene.initialPerson,
      category: null,
      branches: new Set(scene.branches), // those that are switched on
      showsAll: false, // whether every category has a bar
      mask: null, // the painted strokes, as a base64 PNG
      text: null, // a typed description
      method: null, // of the grad-cam library
      depth: 0, // that method's layer, counted from the last
    };

    this.photo = new Photo(this, image);
    this.modelPanels = [];
    this.attentionPanels = [];
    if (scene.people.length) {
      this.state.category = this.getFirstLabel(scene.initialPerson);
      panels.forEach(({ blocks }, index) => {
        this.modelPanels.push(new Panel(this, index));
        if (blocks.length) this.attentionPanels.push(new AttentionPanel(this, index));
      });
    }

    const getElement = (part) => part.element;
    const diagram = createDiv(
      "diagram",
      this.photo.element,
      createDiv("stack", this.modelPanels.map(getElement)),
    );
    const observer = new ResizeObserver(() => {
      const isNarrow = diagram.offsetWidth < MIN_WIDE_LAYOUT_WIDTH;
      diagram.classList.toggle("narrow", isNarrow);
      diagram.classList.toggle("flat", isNarrow || panels.length > 1);
    });
    observer.observe(diagram);
    this.element = createDiv("stack", diagram, this.attentionPanels.map(getElement));
    this.update();
  }

  update(changes = {}) {
    Object.assign(this.state, changes);
    for (const part of [this.photo, ...this.modelPanels, ...this.attentionPanels]) part.update();
    this.tools.update(this);
  }

  // Returns the first model's first label for a person, or else its category with the most evidence.
  getFirstLabel(person) {
    const { people, branches, categories } = this.panels[0];
    const subsetKey = branches.filter((branch) => this.state.branches.has(branch)).join("+");
    const labels = people[person].labels[subsetKey];
    const evidence = people[person].evidence[subsetKey];
    return labels[0] ?? categories[evidence.indexOf(Math.max(...evidence))];
  }

  selectPerson(person) {
    this.update({ person, category: this.getFirstLabel(person) });
  }

  toggleBranch(branch) {
    const { branches } = this.state;
    if (branches.has(branch)) branches.delete(branch);
    else branches.add(branch);
    this.update();
  }

  clearPainting() {
    this.photo.clearStrokes();
    this.update({ mask: null });
  }

  describeScenePoint(x, y) {
    for (const panel of this.modelPanels) panel.describePoint("context", x, y);
  }

  // Returns model `index`'s data for the selected person. While a new score is pending, that is the original.
  getResult(index) {
    const rescoredPanels = this.getRescoredPanels();
    const panel = (rescoredPanels ?? this.panels)[index];
    if (!panel) return null; // a description has only one panel
    const person = panel.people[rescoredPanels ? 0 : this.state.person];
    return { ...panel, ...person };
  }

  isEdited() {
    return Boolean(this.state.mask || this.state.text);
  }

  isBusy() {
    return this.isEdited() && !this.getRescoredPanels();
  }

  getRescoredPanels() {
    return this.isEdited() ? this.getKernelResult("score", {}) : undefined;
  }

  getLibraryMaps(index) {
    const { category, method, depth } = this.state;
    return this.getKernelResult("maps", { category, method, depth })?.[index];
  }

  // Returns the kernel's result for the current state, or undefined while it is pending. A result for an
  // earlier state is never returned, so nothing stale appears under a new name.
  getKernelResult(type, options) {
    const { person, mask, text } = this.state;
    const payload = { scene: this.scene.id, person, mask, text, ...options };
    const key = JSON.stringify(payload);
    if (this.requests[type]?.key !== key) {
      this.requests[type] = { key };
      this.sendRequest(type, payload);
    }
    return this.requests[type].result;
  }

  async sendRequest(type, payload) {
    const request = this.requests[type];
    request.result = await this.tools.compute(type, payload);
    if (this.requests[type] !== request || this.tools.view !== this) return;
    if (!request.result) {
      // The request failed, so return to what needs no kernel.
      delete this.requests[type];
      this.photo.clearStrokes();
      this.photo.setPainting(false);
      Object.assign(this.state, { mask: null, text: null, method: null });
    }
    this.update();
  }
}
