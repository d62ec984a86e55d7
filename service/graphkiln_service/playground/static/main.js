// The page: compiles whenever the graph or an option changes, and shows the outcome in every pane.

import { askForKey, hasKey, Kernel, request } from "./api.js";
import { byId, counted, html, milliseconds, notify } from "./dom.js";
import { curlCommand, downloadChosen, offerDownloads } from "./downloads.js";
import { draw, zoom } from "./drawing.js";
import * as editor from "./editor.js";
import { fromDot, fromProblems } from "./graphs.js";
import { parsed } from "./json.js";
import { isShareable, workAt } from "./links.js";
import { chooseRegion, showOutput, showTab } from "./output.js";
import { RunForm } from "./run.js";
import { showOrigin, showSignature, showText, textOf } from "./source.js";
import { setState, showStages } from "./status.js";
import { enter, revisited, save, undo } from "./visits.js";
import { beginsWith, exampleWork, newWork, optionsOf, readGraph } from "./work.js";

const TYPING_PAUSE = 350;
const OPTIONS = ["dims.", "value.", "format", "weights"];
const BUNDLE = /\.(npz|safetensors)$/i;
const SETTINGS = ["target", "math", "options"];

let work = newWork();
let kernel = null;
let examples = [];
let targets = [];
let attempt = new AbortController();
let opening = 0;
let typing;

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
  try {
    if (!targets.length) await loadTargets();
    const query = new URLSearchParams([["target", work.target], ["math", work.math], ...optionsOf(work.options, OPTIONS)]);
    const compiled = await Kernel.compile(work.bytes, query, signal);
    const [dot] = await Promise.all([compiled.text("dot"), compiled.text("ir")]);
    if (!signal.aborted) showKernel(compiled, dot);
  } catch (error) {
    if (!signal.aborted) showFailure(error);
  }
}

function compileSoon() {
  save(work);
  beginAttempt();
  typing = setTimeout(compile, TYPING_PAUSE);
}

function showKernel(compiled, dot) {
  kernel = compiled;
  const { name, format, target, cached, id, laps, warnings = [] } = kernel.manifest;
  const how = cached ? "Found in the cache" : `Compiled in ${milliseconds(kernel.timings.get("compile"))}`;
  const doubts = warnings.length ? `, with ${counted(warnings.length, "warning")}` : "";
  setState("compiled", `${how}${doubts} · ${target.cpu} · kernel ${id.slice(0, 8)}`);
  byId("graph-name").textContent = `${name} · ${format}`;
  editor.showProblems(warnings, "warning");
  showStages(kernel.timings, cached);
  showSignature(kernel.manifest);
  offerDownloads(kernel.manifest);
  draw(fromDot(dot, kernel.manifest), (lap) => chooseRegion(laps[lap].region, id));
  work.form = new RunForm(kernel, work, chooseRegion);
  showOutput({ kernel, work, isRunnable: targets.find((offered) => offered.name === target.name)?.runnable });
}

function clearKernel(drawing) {
  kernel = null;
  byId("graph-name").textContent = "";
  showStages([]);
  draw(drawing);
  showOutput({ kernel });
}

function showFailure(error) {
  const problems = error.errors?.length ? error.errors : [{ message: error.message }];
  setState("failed", `Not compiled: ${counted(problems.length, "problem")}${error.code ? ` (${error.code})` : ""}`);
  editor.showProblems(problems);
  clearKernel(fromProblems(parsed(editor.text()), problems));
}

async function loadTargets() {
  targets = (await (await request("targets")).json()).targets;
  const label = ({ name, cpu }) => (name === "host" ? `host (${cpu})` : name);
  byId("target").replaceChildren(...targets.map((target) => html("option", { value: target.name }, label(target))));
  byId("target").value = work.target;
}

/** Nothing on the page changes unless the new work can be read. */
async function open(reading, isStep) {
  const own = ++opening;
  const next = await reading;
  const text = await textOf(next);
  if (own !== opening) return;
  work = next;
  enter(work, isStep);
  for (const name of SETTINGS) byId(name).value = work[name];
  showText(text);
  showOrigin(work);
  clearKernel(null);
  await compile();
}

function openAddress() {
  const orEmpty = (error) => (notify(error), newWork());
  return open(revisited() ?? workAt(location.hash, examples).catch(orEmpty), false);
}

const machine = () => ({ target: work.target, math: work.math });
const ownArguments = () => (work.example ? {} : { values: new Map(work.values), uploads: new Map(work.uploads) });

/** A file of the same name is a new version of the graph, and keeps its options and arguments. */
async function fileWork(file) {
  const kept = file.name === work.name && !work.example ? { options: work.options, ...ownArguments() } : {};
  return newWork({ ...(await readGraph(file)), ...machine(), ...kept });
}

/** `array` names the argument that they were dropped on, if any. */
async function openFiles(files, array) {
  notify(null);
  const bundle = files.find(({ name }) => BUNDLE.test(name));
  if (bundle) throw new Error(`${bundle.name} was not opened: the page takes each array as its own .npy file.`);
  const isArray = async (file) => array !== undefined || file.name.endsWith(".npy") || beginsWith(file, 0x93, 0x4e);
  const kinds = await Promise.all(files.map((file) => isArray(file).catch(() => false)));
  const [arrays, graphs] = [true, false].map((wanted) => files.filter((_, i) => kinds[i] === wanted));
  if (graphs.length > 1) {
    const external = " The page can't read a model's external data files; `graphkiln run` does.";
    const isModel = graphs.some(({ name }) => name.endsWith(".onnx"));
    throw new Error(`Open one graph at a time, with any .npy files for its arguments.${isModel ? external : ""}`);
  }
  if (graphs.length) await open(fileWork(graphs[0]), true);
  if (!arrays.length) return;
  if (!kernel) throw new Error(`${arrays[0].name} is an array, and no graph is compiled that could take it.`);
  await showTab("run");
  for (const file of arrays) await work.form.take(file, array);
}

editor.onEdit((isReplaced) => {
  if (isReplaced) {
    work = newWork({ ...machine(), ...ownArguments() });
    byId("options").value = "";
  }
  Object.assign(work, { bytes: new Blob([editor.text()]), name: "", isGzip: false, example: null });
  if (isReplaced) enter(work, true);
  showOrigin(work);
  compileSoon();
});

/** Browsers give a page the clipboard only on localhost and over HTTPS. */
async function copy(button, text) {
  await navigator.clipboard.writeText(text);
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

byId("copy-curl").onclick = ({ target }) =>
  copy(target, curlCommand(kernel, work)).catch(async () => {
    await showTab("curl");
    getSelection().selectAllChildren(byId("output").lastChild);
  });
byId("copy-link").onclick = async ({ target }) => {
  await save(work);
  if (!isShareable(location.hash)) return notify("This graph is too large for a link. The address opens it only in this browser.");
  await copy(target, location.href).catch(() => notify("The link is in the address bar. Copy it from there."));
};
for (const name of SETTINGS) {
  byId(name).oninput = ({ target }) => {
    work[name] = target.value;
    compileSoon();
    if (name !== "options") compile();
  };
}
byId("example").onchange = ({ target }) => {
  const reading = exampleWork(examples.find(({ name }) => name === target.value));
  notify(null);
  open(reading.then((next) => Object.assign(next, machine())), true).catch((error) => (notify(error), showOrigin(work)));
};
byId("undo").onclick = undo;
byId("zoom-in").onclick = () => zoom(1.25);
byId("zoom-out").onclick = () => zoom(0.8);
byId("artifact").onchange = () => showTab();
byId("download").onclick = () => downloadChosen(kernel).catch(({ message }) => notify(`The download failed. ${message}`));
byId("dismiss").onclick = () => notify(null);
byId("change-key").hidden = !hasKey();
byId("change-key").onclick = async () => (await askForKey()) && compile();
byId("open").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  openFiles([...target.files]).catch(notify);
  target.value = ""; // or choosing the same file again, after changing it, would do nothing
};
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") openFiles([...event.dataTransfer.files], event.target.closest("[data-array]")?.dataset.array).catch(notify);
  });
}

async function start() {
  examples = await (await request("static/examples/index.json")).json();
  const entries = examples.map(({ name, title }) => html("option", { value: name }, title));
  byId("example").append(html("option", { value: "", hidden: "" }, "Your graph"), ...entries);
  window.onpopstate = () => (notify(null), openAddress().catch(notify));
  await openAddress();
}

start().catch(showFailure);
