// JSON as text. Nothing is parsed and written again, which would round 64-bit constants.

const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const WIDTH = 60;

export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export const steps = (pointer) =>
  pointer.split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));

/** Valid JSON as a tree of spans: {start, end, members: [[key's text, span]]}. */
export function outline(text) {
  const top = { members: [] };
  const open = [top];
  let key = null;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    const parent = open.at(-1);
    if (token === "," || token === ":") continue;
    if (token === "}" || token === "]") open.pop().end = index + 1;
    else if (text[parent.start] === "{" && key === null) key = token;
    else {
      const span = { start: index, end: index + token.length, members: [] };
      parent.members.push([key, span]);
      key = null;
      if (token === "{" || token === "[") open.push(span);
    }
  }
  return top.members[0][1];
}

/** The span that a pointer names, or the nearest one around it. */
export function locate(span, pointer) {
  for (const step of steps(pointer)) {
    const member = span.members.findLast(([key], index) => (key === null ? String(index) : JSON.parse(key)) === step);
    if (!member) break;
    span = member[1];
  }
  return span;
}

export function indented(text) {
  function write(span, indent) {
    if (!span.members.length) return text.slice(span.start, span.end);
    const items = span.members.map(([key, inner]) => (key ? `${key}: ` : "") + write(inner, `${indent} `));
    const [open, close] = [text[span.start], text[span.end - 1]];
    if (span.end - span.start <= WIDTH) return open + items.join(", ") + close;
    return `${open}\n${indent} ${items.join(`,\n${indent} `)}\n${indent}${close}`;
  }
  return write(outline(text), "");
}
