// The controls under "More", which need a kernel: other photos, painting, descriptions and other maps.

const LAYER_NAMES = ["last layer", "1 earlier", "2 earlier", "3 earlier"];

class Tools {
  // `model` is anywidget's model, or null, which disables the controls. `showData` displays a loaded photo.
  constructor(model, showData) {
    const {
      gallery = [],
      methods = [],
      hasDataset = false,
      supportsText = true,
    } = model?.get("options") ?? {};
    this.kernel = new Kernel(model, () => this.disable());
    this.showData = showData;
    this.methods = methods;
    this.view = null;

    this.status = create("p", { class: "status", role: "status" });
    this.video = create("video", { autoplay: "", playsinline: "", hidden: "" });
    this.video.muted = true;
    this.controls = create(
      "fieldset",
      { class: "stack" },
      this.createSourceRow(gallery, hasDataset),
      this.createExperimentRow(supportsText),
      this.video,
    );
    this.note = create("p", { class: "note no-kernel", hidden: "" }, NO_KERNEL_MESSAGE);
    const summary = create("summary", {}, "More: your own photo, painting, your own words, other maps");
    this.element = create("details", {}, summary, this.note, this.controls);

    // A kernel's shutdown raises no event, so the connection is tested when the user approaches the controls.
    for (const type of ["pointerover", "focusin"]) {
      this.element.addEventListener(type, () => {
        if (!this.controls.disabled) this.kernel.ping();
      });
    }
    if (!model) this.disable();
  }

  createSourceRow(gallery, hasDataset) {
    const fileInput = create("input", { type: "file", accept: "image/*,.heic,.heif", hidden: "" });
    fileInput.addEventListener("change", async () => {
      const [file] = fileInput.files;
      if (file) await this.upload(file, file.name);
      fileInput.value = ""; // so that the same file can be chosen again
    });
    const uploadButton = createButton("Upload or drop a photo", () => fileInput.click());
    const pathInput = createTextInput("Path or URL", (text) => {
      if (text.trim()) this.load("Reading the photo…", "open", { text });
    });
    this.webcamButton = createButton("Webcam", () =>
      this.video.srcObject ? this.takePhoto() : this.startWebcam(),
    );
    const row = createDiv("row", uploadButton, fileInput, this.webcamButton, pathInput);
    if (gallery.length) {
      const select = createSelect("Gallery", gallery, null);
      const openScene = () => this.load("Loading the scene…", "gallery", { index: select.selectedIndex });
      row.append(select, createButton("Open from the gallery", openScene));
    }
    if (hasDataset)
      row.append(createButton("One from your data", () => this.load("Loading a photo…", "sample")));
    return row;
  }

  createExperimentRow(supportsText) {
    this.paintButton = createButton("Paint over the photo", () => {
      this.view.photo.setPainting(!this.view.photo.isPainting());
      this.view.update();
    });
    const clearButton = createButton("Clear", () => this.view.clearPainting());
    this.descriptionInput = createTextInput("An emotion or a description", (text) => {
      this.view.update({ text: text.trim() || null });
    });
    this.methodSelect = createSelect("Method", ["Evidence maps", ...this.methods], () => {
      this.view.update({ method: this.methods[this.methodSelect.selectedIndex - 1] ?? null });
    });
    this.layerSelect = createSelect("Layer", LAYER_NAMES, () => {
      this.view.update({ depth: this.layerSelect.selectedIndex });
    });
    const row = createDiv("row", this.paintButton, clearButton, this.methodSelect, this.layerSelect);
    if (supportsText) clearButton.after(this.descriptionInput);
    return row;
  }

  // Makes the controls show the state of `view`, and act on it.
  update(view) {
    const { method, depth } = view.state;
    if (view !== this.view) this.descriptionInput.value = ""; // a new photo
    this.view = view;
    this.paintButton.ariaPressed = view.photo.isPainting();
    this.methodSelect.selectedIndex = this.methods.indexOf(method) + 1;
    this.layerSelect.selectedIndex = method ? depth : 0;
    this.layerSelect.disabled = !method;
  }

  disable() {
    this.controls.disabled = true;
    this.note.hidden = false;
    this.view?.photo.setPainting(false);
    this.paintButton.ariaPressed = false;
  }

  // Shows `message` while `task` runs, and returns its result. After an error, shows that and returns null.
  async runWithStatus(message, task) {
    this.status.classList.remove("error");
    this.status.textContent = message;
    try {
      const result = await task();
      this.status.textContent = "";
      return result;
    } catch (error) {
      this.status.classList.add("error");
      this.status.textContent = error.message;
      return null;
    }
  }

  compute(type, payload) {
    return this.runWithStatus("Computing…", () => this.kernel.request(type, payload));
  }

  load(message, type, payload) {
    return this.runWithStatus(message, () => this.kernel.request(type, payload).then(this.showData));
  }

  upload(file, name) {
    return this.runWithStatus(`Reading ${name}…`, () => this.kernel.upload(file, name).then(this.showData));
  }

  async startWebcam() {
    const openStream = () => navigator.mediaDevices.getUserMedia({ video: true });
    this.video.srcObject = await this.runWithStatus("Opening the webcam…", openStream);
    if (!this.video.srcObject) return;
    this.video.hidden = false;
    this.webcamButton.textContent = "Take the photo";
  }

  async takePhoto() {
    const { videoWidth, videoHeight } = this.video;
    if (!videoWidth) return; // no frame has arrived yet
    const canvas = new OffscreenCanvas(videoWidth, videoHeight);
    canvas.getContext("2d").drawImage(this.video, 0, 0);
    this.stopWebcam();
    this.upload(await canvas.convertToBlob({ type: "image/jpeg" }), "webcam");
  }

  stopWebcam() {
    this.video.srcObject?.getTracks().forEach((track) => track.stop());
    this.video.srcObject = null;
    this.video.hidden = true;
    this.webcamButton.textContent = "Webcam";
  }
}
