// Elements. Strings only ever become text nodes and attribute values.

/** `onclick` and the like are listeners; false, null and undefined leave an attribute or a child out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

/** A function that calls `draw` only when its arguments differ from last time's. */
export function whenChanged(draw) {
  let last;
  return (...now) => {
    if (last?.length === now.length && now.every((each, i) => Object.is(each, last[i]))) return;
    last = now;
    draw(...now);
  };
}

const isShown = (value) => value !== false && value !== null && value !== undefined;
