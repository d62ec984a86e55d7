// Building the page. A string only ever becomes a text node or an attribute's value, never markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (name === "style") Object.entries(value).forEach((pair) => node.style.setProperty(...pair));
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child));
  return node;
}

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const message = (text) => html("p", { class: "message" }, text);

export const aside = (text) => html("span", { class: "aside" }, text);

export const row = (...children) => html("div", { class: "row" }, ...children);

export const nameOf = ({ name }) => html("span", { class: "name" }, name);

export function typeOf({ kind, role, dtype, shape }) {
  return role === "size" ? "size" : kind === "scalar" ? dtype : `${dtype}[${shape?.join(", ") ?? "?"}]`;
}

/** For what is no fault of the graph on the page: a text or an Error. Null hides the last one. */
export function notify(news) {
  byId("notice").hidden = !news;
  byId("notice").firstElementChild.textContent = news?.message ?? news;
}

const ruler = document.createElement("canvas").getContext("2d");

export function textWidth(text, font) {
  if (ruler.font !== font) ruler.font = font;
  return ruler.measureText(text).width;
}

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const milliseconds = (ms) => (ms < 0.005 ? "< 0.01 ms" : `${ms.toFixed(ms < 1 ? 2 : ms < 100 ? 1 : 0)} ms`);

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
