// Elements are made here alone. A string only ever becomes a text node, so nothing that a model says is markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

const MATHML = "http://www.w3.org/1998/Math/MathML";
const MATH_TAG = /^m(?:ath|[inos]|row|text|space|frac|sqrt|root|su[bp]|subsup|under|over|underover|table|t[rd]|style|padded|phantom)$/;
const MATH_ATTRIBUTES = ["display", "mathvariant", "stretchy", "fence", "accent", "linethickness", "columnalign", "width", "displaystyle"];

// A copy of MathML with only its layout, so that a formula is no link and no script.
export function math(source) {
  const copy = (node) => {
    if (node.nodeType !== Node.ELEMENT_NODE) return node.textContent;
    const made = document.createElementNS(MATHML, MATH_TAG.test(node.localName) ? node.localName : "mrow");
    for (const name of MATH_ATTRIBUTES) if (node.hasAttribute(name)) made.setAttribute(name, node.getAttribute(name));
    made.append(...[...node.childNodes].map(copy));
    return made;
  };
  return copy(new DOMParser().parseFromString(source, "application/xml").documentElement);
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
