// The page: compiles whenever the graph or an option changes, and shows the outcome in every pane.

import { askForKey, hasKey, Kernel, request } from "./api.js";
import { byId, counted, download, html, message, milliseconds } from "./dom.js";
import { draw, zoom } from "./drawing.js";
import * as editor from "./editor.js";
import { fromDot, fromProblems } from "./graphs.js";
import { parsed } from "./json.js";
import { listing, loops } from "./listings.js";
import { runForm } from "./run.js";
import { curlCommand, graph, read, source } from "./source.js";

const TYPING_PAUSE = 350;
const NOT_STAGES = ["queue", "compile", "kernel"];
const TINTS = ["blue", "faint", "violet", "green", "ember", "amber"];
const tabs = [...byId("tabs").children];

let kernel = null;
let form = null;
let targets = [];
let tab = "ir";
let attempt = new AbortController();
let typing;

function setState(state, text) {
  document.body.dataset.state = state;
  byId("status").textContent = text;
  byId("download").disabled = byId("copy-curl").disabled = state !== "compiled";
}

/** Whatever was under way is of no use any more, and its signal says so. */
function beginAttempt() {
  clearTimeout(typing);
  attempt.abort();
  attempt = new AbortController();
  setState("compiling", "Compiling…");
  return attempt.signal;
}

async function compile() {
  const signal = beginAttempt();
  const dims = Object.entries(source.dims).map(([name, shape]) => [`dims.${name}`, shape]);
  const query = new URLSearchParams([["target", byId("target").value], ["math", byId("math").value], ...dims]);
  try {
    if (!targets.length) await loadTargets();
    const compiled = await Kernel.compile(graph(), query, signal);
    const [dot] = await Promise.all([compiled.text("dot"), compiled.text("ir")]);
    if (!signal.aborted) showKernel(compiled, dot);
  } catch (error) {
    if (!signal.aborted) showFailure(error);
  }
}

function showKernel(compiled, dot) {
  [kernel, form] = [compiled, null];
  const { name, format, target, cached, id } = kernel.manifest;
  const how = cached ? "Found in the cache" : `Compiled in ${milliseconds(kernel.timings.get("compile"))}`;
  setState("compiled", `${how} · ${target.cpu} · kernel ${id.slice(0, 8)}`);
  byId("graph-name").textContent = `${name} · ${format}`;
  editor.showProblems([]);
  showStages([...kernel.timings].filter(([stage]) => !NOT_STAGES.includes(stage)), cached);
  showTab(tab);
  draw(fromDot(dot, kernel.manifest));
}

function showFailure(error) {
  kernel = null;
  const problems = error.errors?.length ? error.errors : [{ message: error.message }];
  setState("failed", `Not compiled: ${counted(problems.length, "problem")}${error.code ? ` (${error.code})` : ""}`);
  byId("graph-name").textContent = "";
  editor.showProblems(problems);
  showStages([]);
  showTab(tab);
  draw(fromProblems(parsed(editor.text()), problems));
}

function showStages(stages, cached) {
  const total = stages.reduce((sum, [, time]) => sum + time, 0);
  const swatch = (i, style) => html("i", { style: { "--tint": `var(--${TINTS[i % TINTS.length]})`, ...style } });
  const meter = html("span", { class: "meter" }, stages.map(([, time], i) => swatch(i, { flex: time / total })));
  const legend = stages.map(([stage, time], i) =>
    html("span", { class: "stage" }, swatch(i), `${stage} `, html("b", {}, milliseconds(time))),
  );
  byId("stages").replaceChildren(...(stages.length ? [cached ? "When it was built:" : "", meter, ...legend] : []));
}

async function tabContent(name) {
  if (!kernel) return [message("Nothing was compiled. The problems are listed under the source.")];
  if (name === "ir") return loops(await kernel.text("ir"));
  if (name === "curl") return listing(curlCommand(kernel), "shell");
  if (name !== "run") {
    const kind = name === "asm" && kernel.manifest.artifacts.ptx ? "ptx" : name;
    return listing(await kernel.text(kind), kind);
  }
  const target = targets.find((offered) => offered.name === kernel.manifest.target.name);
  if (target && !target.runnable) return [message(`This server can compile for ${target.name}, but can't run that code.`)];
  return [(form ??= runForm(kernel, source.values))];
}

async function showTab(name) {
  const shownFor = kernel;
  tab = name;
  for (const button of tabs) button.ariaSelected = button.dataset.tab === name;
  const content = await tabContent(name).catch((error) => [message(error.message)]);
  if (tab === name && kernel === shownFor) byId("output").replaceChildren(...content);
}

async function loadTargets() {
  targets = (await (await request("targets")).json()).targets;
  const label = ({ name, cpu }) => (name === "host" ? `host (${cpu})` : name);
  byId("target").replaceChildren(...targets.map((target) => html("option", { value: target.name }, label(target))));
}

async function open(reading) {
  const signal = beginAttempt();
  try {
    const show = await reading();
    if (signal.aborted) return;
    show();
    await compile();
  } catch (error) {
    if (!signal.aborted) showFailure(error);
  }
}

function openFile(file) {
  if (!file) return;
  byId("example").value = "";
  history.replaceState(null, "", location.pathname);
  open(() => read(file, file.name));
}

async function offerExamples() {
  const examples = await (await request("static/examples/index.json")).json();
  const menu = byId("example");
  menu.append(html("option", { value: "", hidden: "" }, "Your file"));
  menu.append(...examples.map(({ name, title }) => html("option", { value: name }, title)));
  window.onhashchange = () => {
    const example = examples.find(({ name }) => `#${name}` === location.hash) ?? examples[0];
    menu.value = example.name;
    const fetched = async () => (await request(`static/examples/${example.file}`)).blob();
    open(async () => read(await fetched(), example.file, example));
  };
  menu.onchange = () => (location.hash = menu.value);
  window.onhashchange();
}

async function copyCurl({ currentTarget: button }) {
  try {
    await navigator.clipboard.writeText(curlCommand(kernel));
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy curl"), 1500);
  } catch {
    // Browsers give a page the clipboard only on localhost and over HTTPS.
    await showTab("curl");
    getSelection().selectAllChildren(byId("output").lastChild);
  }
}

async function downloadObject() {
  const { kind, name } = kernel.code;
  download(name, await (await kernel.artifact(kind)).blob());
}

editor.onEdit(() => {
  beginAttempt();
  typing = setTimeout(compile, TYPING_PAUSE);
});
for (const button of tabs) button.onclick = () => showTab(button.dataset.tab).then(() => byId("output").scrollTo(0, 0));
byId("target").onchange = byId("math").onchange = compile;
byId("zoom-in").onclick = () => zoom(1.25);
byId("zoom-out").onclick = () => zoom(0.8);
byId("copy-curl").onclick = copyCurl;
byId("download").onclick = () => downloadObject().catch(showFailure);
byId("change-key").hidden = !hasKey();
byId("change-key").onclick = async () => (await askForKey()) && compile();
byId("open").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  openFile(target.files[0]);
  target.value = ""; // or choosing the same file again, after changing it, would do nothing
};
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") openFile(event.dataTransfer.files[0]);
  });
}
offerExamples().catch(showFailure);
