// The chart of accuracy, drift and trainings, and rolling back.

import { showActions } from "./actions.js";
import { call, change } from "./api.js";
import { $, button, dialog, el, percent, plural, reporting, toast, whenChanged } from "./ui.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [190, 40, 10, 10, 38];
const MEMORY = 12; // labels over which the accuracy is smoothed
const SHOWN_TRAININGS = 4;
const DRIFT = ["drift", "forgetting", "corrections", "a class changed"];

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Each training reports the accuracy on the labels since the one before, which may be just one. */
function smoothed(trainings) {
  let [right, weight, seen] = [0, 0, null];
  return trainings.filter((event) => typeof event.accuracy === "number").map((event) => {
    const count = Math.max(1, seen === null ? event.examples : event.seen - seen);
    const fading = (1 - 1 / MEMORY) ** count;
    right = right * fading + event.accuracy * (1 - fading);
    weight = weight * fading + (1 - fading);
    seen = event.seen;
    return { seen, accuracy: right / weight };
  });
}

function drawChart({ events, width }) {
  const trainings = events.filter((event) => event.kind === "trained");
  const points = smoothed(trainings);
  const [first, last] = [events[0].seen, events.at(-1).seen];
  const x = (seen) => LEFT + (width - LEFT - RIGHT) * (last > first ? (seen - first) / (last - first) : 1);
  const y = (share) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - share);
  const mark = (event, kind, top, bottom, text) =>
    svg("line", { class: kind, x1: x(event.seen), x2: x(event.seen), y1: top, y2: bottom }, svg("title", {}, text));
  const line = points.map((point) => `${x(point.seen)},${y(point.accuracy)}`).join(" ");
  const chart = svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Accuracy by labels given" },
    ...[0, 0.5, 1].flatMap((share) => [
      svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(share), y2: y(share) }),
      svg("text", { x: LEFT - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    svg("text", { x: LEFT, y: HEIGHT - 4 }, `label ${first.toLocaleString()}`),
    svg("text", { x: width - RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, `label ${last.toLocaleString()}`),
    ...trainings.map((event) => mark(event, "training", y(0) + 6, y(0) + 16, `Trained: ${event.reason}`)),
    ...trainings.filter((event) => DRIFT.includes(event.reason)).map((event) => mark(event, "drift", y(1), y(0), event.reason)),
    ...events.filter((event) => ["rolled back", "restored"].includes(event.kind))
      .map((event) => mark(event, "undone", y(1), y(0), event.reason ?? `Restored snapshot ${event.snapshot}`)));
  const now = points.at(-1);
  if (now) {
    chart.append(
      svg("polygon", { class: "area", points: `${x(points[0].seen)},${y(0)} ${line} ${x(now.seen)},${y(0)}` }),
      svg("polyline", { class: "accuracy", points: line }),
      svg("circle", { cx: x(now.seen), cy: y(now.accuracy), r: 4 }));
  }
  $("summary").textContent = now
    ? `It guessed ${percent(now.accuracy)} of your latest labels before it was told.`
    : plural(trainings.length, "training");
  $("chart").replaceChildren(chart);
}

/** What a training of the last stages gained, or why its result is not in use. */
function outcome({ examples, held_out, before, after, kept, reverted }) {
  const trained = `Trained on ${plural(examples, "picture")}`;
  const share = (accuracy) => (percent(before) === percent(after) && before !== after ? `${(100 * accuracy).toFixed(1)}%` : percent(accuracy));
  const test = `${plural(held_out, "picture")} that it had not trained on`;
  return kept
    ? `${trained}. It went from ${share(before)} to ${share(after)} right on ${test}${after > before ? "" : ", and knows better when it is unsure"}.`
    : `${trained}, with no clear gain: ${share(after)} right on ${test}, against ${share(before)} before. ${reverted ? "The untrained layers now do best, and are in use again" : "The earlier model stays in use"}.`;
}

const draw = whenChanged(drawChart);
const drawOutcomes = whenChanged((events) => $("outcomes").replaceChildren(...events.map((event) =>
  el("li", {}, el(event.kept ? "span.badge" : "span.badge.more", {}, event.kept ? "Kept" : "Dropped"),
    " ", el("span.quiet", {}, `At label ${event.seen.toLocaleString()}. `), outcome(event)))));

export function updateHistory(events) {
  $("history").hidden = !events.length;
  if (events.length) draw({ events, width: $("chart").clientWidth });
  drawOutcomes(events.filter((event) => event.kind === "fine-tuned").slice(-SHOWN_TRAININGS).reverse());
}

$("rollback").onclick = reporting(async () => {
  const { snapshots } = await call("GET", "api/status");
  const restore = (query) => reporting(async () => {
    const { snapshot } = await change("POST", "api/rollback", query);
    box.close();
    toast(`Restored the weights of snapshot ${snapshot}.`);
  });
  const rows = snapshots.map(({ id, time, reason }) => el("li", {},
    el("span", {}, `${id}. ${new Date(time).toLocaleString()} `, el("span.quiet", {}, reason)),
    button(".small", "Restore", restore({ to: id }))));
  const box = dialog("Roll back",
    el("p.quiet", {}, "This restores earlier weights and keeps every label, so the next training learns from them again. To be rid of labels or edits for good, undo them."),
    button("", "Undo actions instead…", reporting(() => (box.close(), showActions()))),
    button(".primary", "Back to the weights before these", restore({})), el("ul.snapshots", {}, ...rows));
});
