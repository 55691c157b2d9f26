// DOM helpers. Strings are inserted as text nodes, never as HTML.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = ["svg", "g", "image", "line", "polygon", "text"];

/** Creates an element. An attribute named on... is a listener. False attributes and children are omitted. */
export function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

/** Returns the element with `id`. */
export function getElement(id) {
  return document.getElementById(id);
}

/** Joins the truthy class `names`. */
export function joinClasses(...names) {
  return names.filter(Boolean).join(" ");
}

/** Sets aria-pressed on the button of `group` that has `value`. */
export function setPressedButton(group, value) {
  for (const button of group.children) button.ariaPressed = button.value === value;
}
