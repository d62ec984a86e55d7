// The files that a kernel offers, by button or by curl.

import { hasKey } from "./api.js";
import { byId, download, html, notify } from "./dom.js";
import * as editor from "./editor.js";

const ENDINGS = { library: ".so", ptx: ".ptx", weights: ".weights.safetensors", object: ".o", header: ".h" };
const LONGEST_INLINE = 16 << 10;
const menu = byId("artifact");

const fileName = (kernel) => kernel.manifest.symbol + ENDINGS[menu.value];
const quoted = (word) => `'${word.replaceAll("'", String.raw`'\''`)}'`;

export function offerDownloads({ artifacts, weights }) {
  const kinds = Object.keys(ENDINGS).filter((kind) => (kind === "weights" ? weights : artifacts[kind]));
  const chosen = menu.value;
  menu.replaceChildren(...kinds.map((kind) => html("option", { selected: kind === chosen && "" }, kind)));
}

export async function downloadChosen(kernel) {
  const [name, kind] = [fileName(kernel), menu.value];
  download(name, await (await (kind === "weights" ? kernel.weights() : kernel.artifact(kind))).blob());
  const isIncomplete = kernel.manifest.weights && !["weights", "header"].includes(kind);
  notify(isIncomplete ? `${name} holds no weights. Choose "weights" beside Download, and keep the two files together.` : null);
}

/** A command that makes the same file, or none if it fails. It can be shared, since the key is not in it. */
export function curlCommand(kernel, { name, bytes, isGzip, example }) {
  const address = (path) => quoted(new URL(path, location.href).href);
  const isInline = !example && (!name || (bytes.size <= LONGEST_INLINE && editor.text()));
  const parts = [
    example && `curl --silent ${address(`static/examples/${name}`)} |`,
    `curl --fail ${address(`compile?${kernel.query}&emit=${menu.value}`)}`,
    hasKey() && '-H "Authorization: Bearer ${GRAPHKILN_API_KEY:?set it to your key}"',
    !isInline && isGzip && "-H 'Content-Encoding: gzip'",
    `-o ${fileName(kernel)} --data-binary ${isInline ? "@- <<'GRAPH'" : example ? "@-" : quoted(`@${name}`)}`,
  ];
  return parts.filter(Boolean).join(" \\\n  ") + (isInline ? `\n${editor.text().trimEnd()}\nGRAPH\n` : "\n");
}
