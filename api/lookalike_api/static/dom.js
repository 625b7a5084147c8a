// DOM construction. Strings become text nodes, never markup, so user data can't inject HTML.

const SVG_TAGS = new Set(["svg", "rect", "path"]);

export const getElement = (id) => document.getElementById(id);

/** A function in `attributes` becomes an event listener. Attributes and `children` that are false or nullish are omitted. */
export function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(isPresent));
  return element;
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

/** Skip equal `children`: replacing them would clear the text selection, and make a screen reader repeat an alert. */
export function replaceChildrenIfChanged(element, ...children) {
  const updated = element.cloneNode();
  updated.append(...children);
  if (!updated.isEqualNode(element)) element.replaceChildren(...updated.childNodes);
}

/** Create the panel for an empty or pending state, with a paragraph for each of `details`. */
export function createNotice(title, ...details) {
  return createElement("div", { class: "notice" },
    createElement("h2", {}, title), details.map((detail) => createElement("p", {}, detail)));
}

export function createErrorNotice(title, error, onRetry) {
  const retryButton = createElement("button", { type: "button", click: onRetry }, "Try again");
  const element = createNotice(title, error.message, retryButton);
  element.classList.add("error");
  element.setAttribute("role", "alert");
  return element;
}
