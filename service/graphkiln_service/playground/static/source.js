// What the source pane shows of a piece of work: its text if that can be edited, and else the kernel's arguments.

import { aside, byId, counted, html, nameOf, typeOf } from "./dom.js";
import * as editor from "./editor.js";
import { codeLine } from "./highlight.js";
import { indented, parsed } from "./json.js";
import { beginsWith } from "./work.js";

const LARGEST_EDITED = 2 << 20;
const LONGEST_LINE = 400;
const ONNX_START = 8;

/** Null for a model, and for a file that is too large. Only a file's long lines are broken, never what was typed. */
export async function textOf({ bytes, name }) {
  if ((name && bytes.size > LARGEST_EDITED) || (await beginsWith(bytes, ONNX_START))) return null;
  const [little, big] = [await beginsWith(bytes, 0xff, 0xfe), await beginsWith(bytes, 0xfe, 0xff)];
  const text = new TextDecoder(little ? "utf-16le" : big ? "utf-16be" : "utf-8").decode(await bytes.arrayBuffer());
  const isDense = name && text.split("\n").some((line) => line.length > LONGEST_LINE) && parsed(text) !== undefined;
  return isDense ? indented(text) : text;
}

export function showText(text) {
  byId("editor").hidden = text === null;
  byId("signature").hidden = text !== null;
  byId("signature").replaceChildren();
  editor.setText(text ?? "");
  editor.showProblems([]);
}

export function showOrigin({ name, bytes, example }) {
  const size = bytes.size >= 1e6 ? ` · ${(bytes.size / 1e6).toFixed(1)} MB` : "";
  byId("file-name").textContent = name ? name + size : "edited";
  byId("example").value = example?.name ?? "";
  const panel = byId("origin");
  panel.hidden = !example;
  panel.querySelector("p").textContent = example?.about ?? "";
  panel.querySelector(".code").replaceChildren(...(example?.python ?? []).map((line) => codeLine(line, "python")));
}

export function showSignature({ arguments: all, laps = [] }) {
  const listed = (title, roles) => {
    const chosen = all.filter(({ role, weight }) => !weight && roles.includes(role));
    const rows = chosen.flatMap((argument) => [nameOf(argument), aside(typeOf(argument))]);
    return [html("h3", {}, title), html("div", { class: "pairs" }, rows)];
  };
  const weights = all.filter(({ weight }) => weight);
  const numbers = weights.reduce((sum, { shape }) => sum + shape.reduce((product, size) => product * size, 1), 0);
  const facts = [
    weights.length && `${counted(weights.length, "weight")}, with ${numbers.toLocaleString("en")} numbers in all.`,
    laps.length && `A run makes ${counted(laps.length, "call")} to regions, the compiled pieces of the model. Layers that are alike share one. Click a box to see its code.`,
  ];
  const notes = facts.filter(Boolean).map((fact) => html("p", {}, fact));
  byId("signature").replaceChildren(...listed("Inputs", ["in", "inout"]), ...listed("Results", ["out", "inout"]), ...notes);
}
