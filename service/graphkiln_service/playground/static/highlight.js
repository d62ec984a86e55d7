// Colours code a line at a time. Each pattern's groups are named after CSS classes.

import { html } from "./dom.js";

const STRING = String.raw`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`;
const NUMBER = String.raw`(?<![\w.%])-?(?:0x[\da-fA-F]+|\d[\d.]*(?:e[-+]?\d+)?)`;
const LONGEST_COLOURED = 1000;

const words = (list) => String.raw`(?<![\w.%@])(?:${list.replaceAll(" ", "|")})\b`;

function language(groups) {
  const all = Object.entries({ ...groups, string: STRING, number: NUMBER });
  return new RegExp(all.map(([name, pattern]) => `(?<${name}>${pattern})`).join("|"), "g");
}

const LANGUAGES = {
  json: language({ key: String.raw`"(?:[^"\\]|\\.)*"(?=\s*:)`, keyword: words("true false null") }),
  python: language({
    comment: "#.*",
    keyword: words("def kernel return for in if else while break continue pass"),
    type: words(String.raw`range parallel matmul empty zeros assumed check b?[fiu](?:8|16|32|64)(?=[\[,]|\s[=>]) bool`),
  }),
  llvm: language({
    comment: ";.*",
    keyword: String.raw`(?<=^\s*|= )(?:tail )?[a-z]\w*(?= )`,
    type: String.raw`<\d+ x \w+>|${words(String.raw`i\d+ half float double ptr void label`)}`,
  }),
  asm: language({
    comment: String.raw`#\s.*|//.*|^\s+\.\w+`,
    keyword: String.raw`^\s+[a-z][\w.]*`,
    type: String.raw`^\S+:|\b[xyz]mm\d+`,
  }),
  header: language({
    comment: String.raw`/\*.*|^\s*\*[ /].*|//.*`,
    keyword: String.raw`^#\w+|${words("typedef struct enum static inline const return extern")}`,
    type: words(String.raw`u?int\d+_t float double void gk_arg gk_run`),
  }),
  shell: language({ keyword: "^curl" }),
};

export function highlight(line, name) {
  const pieces = [];
  let end = 0;
  for (const match of line.slice(0, LONGEST_COLOURED).matchAll(LANGUAGES[name] ?? LANGUAGES.asm)) {
    const kind = Object.keys(match.groups).find((group) => match.groups[group] !== undefined);
    pieces.push(line.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, line.slice(end)];
}

export const codeLine = (text, name, number, kind = "") =>
  html("div", { class: `line ${kind}`, "data-number": number }, highlight(text, name));
