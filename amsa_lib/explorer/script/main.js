// The explorer's entry points: `mountPage` for an HTML page, and `render` for anywidget.
//
// page.py joins this directory's files and STYLE_SHEET into one module, so they import nothing.
// The script draws the data of data.py, and runs no model. Read view.js next.

// Renders into a shadow root, so that no style crosses in either direction. Returns the Tools.
// `examples` is a list of data, of which the first is shown.
function mount(element, examples, model) {
  const content = create("div");
  const tools = new Tools(model, showData);
  const exampleButtons = examples.map((data) => {
    const thumbnail = create("img", { src: data.scene.image, alt: data.scene.name });
    return createButton(thumbnail, () => showData(data));
  });

  let latestData = null;
  async function showData(data) {
    latestData = data;
    exampleButtons.forEach((button, index) => button.setAttribute("aria-pressed", examples[index] === data));
    const image = create("img", { src: data.scene.image });
    await image.decode();
    if (latestData === data) content.replaceChildren(new View(data, image, tools).element);
  }

  const header = create("header", {}, createIntroduction());
  if (examples.length > 1) header.append(createDiv("examples row", "Examples:", exampleButtons));
  const host = create("div", { class: "amsa-explorer", "data-lm-suppress-shortcuts": true });
  // A key pressed here is no notebook shortcut, except Ctrl+S, which is sent again from outside the host.
  host.addEventListener("keydown", (event) => {
    event.stopPropagation();
    if (model && event.key === "s" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      element.dispatchEvent(new KeyboardEvent("keydown", event));
    }
  });
  const root = host.attachShadow({ mode: "open" });
  root.append(
    create("style", {}, STYLE_SHEET),
    createDiv("stack", header, tools.element, tools.status, content),
  );
  element.append(host);
  showData(examples[0]);
  return tools;
}

function createIntroduction() {
  const paragraph = create(
    "p",
    {},
    "It guesses how a person looks to feel from their face, their body and the scene. ",
    create("b", {}, "Try this:"),
    " click Face to switch it off, and watch the labels.",
  );
  return create("div", {}, create("h2", {}, "Why does the model see this emotion?"), paragraph);
}

// For a page without a kernel.
export function mountPage(element, examples) {
  document.documentElement.style.colorScheme = "light dark";
  mount(element, examples, null);
  if (window.frameElement) adaptToFrame(window.frameElement);
  else document.body.style.cssText = "max-width: 1340px; margin: 8px auto; padding: 0 12px";
}

// Inside an iframe, the page takes its host's text color, and sets its own height.
function adaptToFrame(frame) {
  function copyTheme() {
    const { color, colorScheme } = parent.getComputedStyle(frame);
    Object.assign(document.documentElement.style, { color, colorScheme });
  }
  function fitHeight() {
    frame.style.height = `${document.body.offsetHeight + 8}px`;
  }
  document.body.style.margin = "2px";
  copyTheme();
  setInterval(copyTheme, 500); // a change of the host's theme raises no event here
  new ResizeObserver(fitHeight).observe(document.body);
}

// For anywidget, which calls the returned function when the view is removed.
function render({ model, el: element }) {
  const tools = mount(element, [model.get("data")], model);
  for (const type of ["dragover", "drop"]) {
    element.addEventListener(type, (event) => {
      event.preventDefault();
      event.stopPropagation();
    });
  }
  element.addEventListener("drop", (event) => {
    const [file] = event.dataTransfer.files;
    if (file) tools.upload(file, file.name);
  });
  return () => tools.stopWebcam();
}

export default { render };
