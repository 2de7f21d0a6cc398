// Helpers that build the page. Text is only ever inserted as text nodes, so a name cannot inject markup.

const BRANCH_NAMES = { face: "Face", body: "Body", context: "Scene" };

// Creates an element. An attribute such as `onclick` is a listener, and a falsy child is skipped.
function create(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

function createDiv(className, ...children) {
  return create("div", { class: className }, ...children);
}

function createButton(text, onclick, attributes = {}) {
  return create("button", { ...attributes, onclick }, text);
}

function createTextInput(label, onEnter) {
  function onkeydown(event) {
    if (event.key === "Enter") onEnter(event.target.value);
  }
  const placeholder = `${label}, then Enter`;
  return create("input", { type: "text", "aria-label": label, placeholder, onkeydown });
}

function createSelect(label, names, onchange) {
  const options = names.map((name) => create("option", {}, name));
  return create("select", { "aria-label": label, onchange }, options);
}

function formatEvidence(value, digitCount = 1) {
  const sign = value.toFixed(digitCount) < 0 ? "−" : "+"; // after rounding, so that -0.01 is "+0.0"
  return sign + Math.abs(value).toFixed(digitCount);
}

// Returns the CSS class, which is also the name of the CSS color, for the sign of `value`.
function getSignClass(value) {
  return value < 0 ? "negative" : "positive";
}

function createEvidence(value, digitCount) {
  return create("b", { class: getSignClass(value) }, formatEvidence(value, digitCount));
}
