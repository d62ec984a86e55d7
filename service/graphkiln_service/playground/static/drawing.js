// Draws a graph as SVG.

import { byId, message, milliseconds, svg } from "./dom.js";
import { LINE, placed, shortened } from "./layout.js";

const SMALLEST_FIT = 0.7; // below this the text can't be read, and scrolling is better
const SCROLLED_SCALE = 0.85;
const pane = byId("graph");
const regions = new Map(); // each box that stands for laps of a profile, with their numbers

function box({ x, y, width, height, lines, kind, problems = [], laps = [] }, choose) {
  const [left, top] = [x - width / 2, y - height / 2];
  const frame = svg("rect", { x: left, y: top, width, height, rx: kind === "input" || kind === "output" ? 18 : 7 });
  if (kind === "cluster") {
    return svg("g", { class: "cluster" }, frame, svg("text", { x: left + 2, y: top - 5 }, shortened(lines[0])));
  }
  const click = () => (laps.length ? choose(laps.at(-1)) : problems[0]?.reveal());
  const group = svg(
    "g",
    { class: `node ${problems.length ? "faulty" : laps.length ? "region" : kind}`, click },
    svg("title", {}, (problems.length ? problems.map((problem) => problem.message) : lines).join("\n")),
    frame,
    lines.map((line, i) => svg("text", { x, y: top + 18 + i * LINE, class: !i && "title" }, shortened(line))),
    laps.length && svg("text", { class: "time", x: left + width, y: top - 3 }),
  );
  if (laps.length) regions.set(group, laps);
  return group;
}

export function markLaps(isChosen) {
  for (const [group, laps] of regions) group.classList.toggle("chosen", laps.some(isChosen));
}

/** `times` are each lap's milliseconds. The slower a box, the warmer its colour. */
export function showTimes(times) {
  const slowest = Math.max(...times) || 1;
  for (const [group, laps] of regions) {
    const time = laps.reduce((sum, lap) => sum + times[lap], 0);
    group.style.setProperty("--heat", `${Math.min(time / slowest, 1) * 35}%`);
    group.querySelector(".time").textContent = milliseconds(time);
  }
}

export function zoom(factor) {
  const picture = pane.querySelector("svg");
  for (const side of ["width", "height"]) picture?.setAttribute(side, picture.getAttribute(side) * factor);
}

/** A click on a region calls `choose` with its lap. */
export function draw(content, choose) {
  regions.clear();
  if (!content?.nodes.length) return pane.replaceChildren(message("There is nothing to draw."));
  const { nodes, paths, width, height } = placed(content);
  const tip = { id: "tip", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  pane.replaceChildren(
    svg(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, width, height, role: "img", "aria-label": "The graph" },
      svg("marker", tip, svg("path", { d: "M0 0 8 4 0 8z" })),
      paths.map((d) => svg("path", { class: "edge", d, "marker-end": "url(#tip)" })),
      nodes.filter(({ kind }) => kind === "cluster").map((node) => box(node)),
      nodes.filter(({ kind }) => kind !== "cluster").map((node) => box(node, choose)),
    ),
  );
  const fit = Math.min((pane.clientWidth - 1) / width, (pane.clientHeight - 1) / height, 1.1);
  zoom(fit >= SMALLEST_FIT ? fit : SCROLLED_SCALE);
  centreOn(pane.querySelector(".faulty") ?? topmost());
}

/** An input may be drawn far down, beside its first use. */
function topmost() {
  const top = (node) => node.querySelector("rect").y.baseVal.value;
  return [...pane.querySelectorAll(".node")].reduce((best, node) => (top(node) < top(best) ? node : best));
}

/** Only the pane scrolls: scrollIntoView would move the page too, away from someone who is typing. */
function centreOn(node) {
  const [own, around] = [node.getBoundingClientRect(), pane.getBoundingClientRect()];
  pane.scrollBy(own.x + own.width / 2 - around.x - around.width / 2, own.y + own.height / 2 - around.y - around.height / 2);
}
