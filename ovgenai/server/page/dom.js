// Elements are made here alone. A string only ever becomes a text node, so nothing that a model says is markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

export const button = (label, onclick, properties = {}) => element("button", { type: "button", onclick, ...properties }, label);

const drawn = new WeakMap();

// Shows one element for each item. An item keeps its element, and with it what the reader has opened or selected.
export function list(parent, items, draw) {
  const wanted = items.map((item) => drawn.get(item) ?? drawn.set(item, draw(item)).get(item));
  for (const child of [...parent.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, index) => parent.children[index] === child || parent.insertBefore(child, parent.children[index] ?? null));
  return wanted;
}
