// Elements are built, never parsed from strings, so a name from a trace can only be text.

const SVG = "http://www.w3.org/2000/svg";

/** h("a.button", {href, onclick, style: {...}}, ...children); the attributes may be left out. */
function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  return filled(document.createElement(tag), classes, rest);
}

function svg(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  return filled(document.createElementNS(SVG, tag), classes, rest);
}

function filled(element, classes, rest) {
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, rest);
}

/** Replaces an element's children. What is false, null or empty is left out. */
function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** Calls `draw` whenever the element's width or the theme changes, and once it is first shown. */
function drawOnChange(element, draw, dispose) {
  let width = 0;
  const observer = new ResizeObserver(() => {
    if (element.clientWidth && element.clientWidth !== width) draw();
    width = element.clientWidth;
  });
  observer.observe(element);
  drawings.add({ element, draw, dispose, observer });
}

const drawings = new Set();

function redrawAll() {
  for (const { element, draw } of drawings) if (element.clientWidth) draw();
}

/** Lets go of drawings that have left the page, which a view that refreshes would pile up. */
function disposeDetached() {
  for (const drawing of drawings) {
    if (drawing.element.isConnected) continue;
    drawing.observer.disconnect();
    drawing.dispose?.();
    drawings.delete(drawing);
  }
}
