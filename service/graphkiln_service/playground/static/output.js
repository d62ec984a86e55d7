// The output pane: its tabs, and the choice of a region.

import { byId, html, message } from "./dom.js";
import { curlCommand } from "./downloads.js";
import { markLaps } from "./drawing.js";
import { listing, loops } from "./listings.js";
import { operationsOf, regionText } from "./regions.js";

const BY_REGION = ["ir", "llvm", "asm"];
const tabs = [...byId("tabs").children];
const menu = byId("region");

let shown = { kernel: null };
let tab = "ir";
let turn = 0;

async function content() {
  const { kernel, work, isRunnable } = shown;
  if (!kernel) return [message("Nothing is compiled.")];
  const { target, artifacts } = kernel.manifest;
  if (tab === "curl") return listing(curlCommand(kernel, work), "shell");
  if (tab === "run") return [isRunnable ? work.form.element : message(`This server can compile for ${target.name}, but can't run that code.`)];
  if (tab === "header" && artifacts.ptx) return [message("A GPU kernel has no C header. Its code is the PTX under Assembly.")];
  const kind = tab === "asm" && artifacts.ptx ? "ptx" : tab;
  const region = BY_REGION.includes(kind) && menu.value;
  const whole = await kernel.text(kind);
  const text = region ? regionText(whole, kind, Number(region), kernel.manifest) : whole;
  return kind === "ir" ? loops(text, region ? `region${region}` : "The graph") : listing(text, kind);
}

export async function showTab(name = tab) {
  const own = ++turn;
  tab = name;
  for (const button of tabs) {
    button.ariaSelected = button.dataset.tab === name;
    button.tabIndex = button.dataset.tab === name ? 0 : -1;
  }
  byId("regions").hidden = menu.length < 2 || !BY_REGION.includes(name);
  markLaps((lap) => String(shown.kernel.manifest.laps[lap].region) === menu.value);
  byId("output").ariaBusy = true;
  const parts = await content().catch((error) => [message(error.message)]);
  if (own !== turn) return;
  byId("output").ariaBusy = false;
  byId("output").replaceChildren(...parts);
}

const showFromTop = (name) => showTab(name).then(() => byId("output").scrollTo(0, 0));

/** `state` is {kernel, work, isRunnable}. A model opens at its first region, since all of it is too much to read. */
export function showOutput(state) {
  const manifest = state.kernel?.manifest;
  const chosen = state.work === shown.work && menu.length === manifest?.regions?.length + 1 ? menu.value : null;
  const entry = (_, n) => html("option", { value: n }, `region${n}: ${operationsOf(n, manifest) || "a part of other steps"}`);
  shown = state;
  menu.replaceChildren(html("option", { value: "" }, "The whole kernel"), ...(manifest?.regions ?? []).map(entry));
  menu.value = chosen ?? (manifest?.laps?.length > 1 ? manifest.laps[0].region : "");
  showTab();
}

/** Does nothing for a region of another kernel than the one on show. */
export function chooseRegion(region, id) {
  if (id !== shown.kernel?.manifest.id) return;
  menu.value = region;
  showFromTop(BY_REGION.includes(tab) ? tab : "ir");
}

for (const [position, button] of tabs.entries()) {
  button.onclick = () => showFromTop(button.dataset.tab);
  button.onkeydown = (event) => {
    const next = { ArrowLeft: position - 1, ArrowRight: position + 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    tabs.at(next % tabs.length).focus();
    tabs.at(next % tabs.length).click();
  };
}
menu.onchange = () => showFromTop();
