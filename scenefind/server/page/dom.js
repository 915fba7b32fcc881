// DOM helpers. Strings become text nodes and are never parsed as HTML.

export const getElement = (selector) => document.querySelector(selector);

/** Creates an element. Falsy `children` are omitted. */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createButton(text, onclick, className = "") {
  return createElement("button", { type: "button", onclick, className }, text);
}
