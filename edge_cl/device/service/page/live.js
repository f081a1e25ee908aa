// The live view, and teaching what it shows: the camera's frame, or the user's photos.

import { undo } from "./actions.js";
import { call, change } from "./api.js";
import { known, tinted } from "./palette.js";
import { $, DOUBLE_TAP_MS, eitherOf, el, percent, plural, reporting, sleep, toast, whenChanged } from "./ui.js";

const HOLD_MS = 350;
const BURST_EVERY_MS = 250;
const SAME_ACTION_MS = 1000;

let source = null; // from the status
let shown = null; // the frame or the first photo, with its prediction
let frozen = false;
let photos = [];
let uploading = false;
let taps = null; // the latest run of quick taps on one class, which is one action

function bytesOf(dataUrl) {
  return Uint8Array.from(atob(dataUrl.split(",")[1]), (character) => character.charCodeAt(0));
}

function draw() {
  const verdict = $("verdict");
  $("view").hidden = verdict.hidden = $("freeze").hidden = !shown;
  $("no-view").hidden = Boolean(shown);
  $("no-view").textContent = source ? `Waiting for a frame from ${source.name}` : "No camera. Drop photos here.";
  $("freeze").textContent = photos.length ? "Put away" : frozen ? "Go live" : "Freeze";
  $("pick").textContent = source ? "Use photos instead" : "Choose photos";
  $("teach-hint").textContent =
    photos.length > 1 ? `Choose one class for all ${photos.length} photos.`
    : !shown ? "Choose photos of one thing, then name it."
    : !known.labels.length ? "Show the camera something, and name it. One picture is enough to start."
    : photos.length || frozen ? "Tap a class to teach this picture."
    : "Tap a class to teach this frame. Hold it to teach many.";
  for (const choice of $("choices").children) {
    const chance = chanceOf(choice.dataset.label);
    choice.style.setProperty("--score", chance ?? 0);
    choice.querySelector(".score").textContent = chance === null ? "" : percent(chance);
    choice.classList.toggle("top", shown?.label === choice.dataset.label);
  }
  if (!shown) return;
  if ($("view").getAttribute("src") !== shown.image) $("view").src = shown.image;
  const taught = Object.keys(shown.scores).length > 0;
  $("label").textContent = shown.unsure ? eitherOf(shown.scores) : shown.label ?? (taught ? "Something new?" : "Nothing taught yet");
  $("label").classList.toggle("long", Boolean(shown.unsure));
  $("confidence").textContent = shown.label === null || shown.unsure ? "" : percent(shown.confidence);
  tinted(verdict, shown.unsure ? null : shown.label);
}

// The top class gets the calibrated confidence, and the others share the rest by their scores.
function chanceOf(label) {
  if (!shown?.label || !Object.hasOwn(shown.scores, label)) return null;
  if (label === shown.label) return shown.confidence;
  const rest = Math.max(1 - shown.scores[shown.label], shown.scores[label]);
  return rest && ((1 - shown.confidence) * shown.scores[label]) / rest;
}

async function follow() {
  for (;;) {
    const started = Date.now();
    if (source && !frozen && !photos.length && !document.hidden) {
      const frame = await call("GET", "api/frame", { after: shown?.id ?? "" }).catch(() => null);
      if (frame && !frozen && !photos.length) {
        shown = frame;
        draw();
      }
    }
    await sleep(Math.min(500, 700 / (source?.fps ?? 1)) - (Date.now() - started));
  }
}

function putAway() {
  if (photos.length) URL.revokeObjectURL(shown.image);
  [photos, shown, frozen] = [[], null, false];
  draw();
}

async function showPhotos(files) {
  if (!files.length) return;
  const prediction = await call("POST", "api/predict", {}, files[0]).catch((error) => {
    if (files.length === 1) throw new Error(`${files[0].name}: ${error.message}`);
    return { label: null, scores: {} };
  });
  putAway();
  photos = files;
  shown = { ...prediction, image: URL.createObjectURL(files[0]) };
  draw();
}

function celebrate(label, results, failure = "") {
  const added = results.filter((taught) => taught.result === "added");
  const moved = results.filter((taught) => taught.result === "relabelled");
  const parts = [
    added.length && `Taught ${plural(added.length, "picture")} of “${label}”.`,
    moved.length && `Moved ${plural(moved.length, "picture")} to “${label}”.`,
  ].filter(Boolean);
  const action = results.findLast((taught) => taught.action)?.action;
  if (action) toast([...parts, failure].join(" ").trim(), { undo: () => ((taps = null), undo({ action })), bad: Boolean(failure) });
  else if (failure) throw new Error(failure);
  else if (results.length) toast("That picture is known already.");
}

/** Uploads that share this key are one action. */
const newBatch = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

function flash() {
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  $("view").animate({ filter: ["brightness(1.35)", "none"], scale: [0.985, 1] }, 220);
}

async function teachPhotos(label) {
  const [batch, key, results, failed] = [photos, newBatch(), [], []];
  for (const [index, file] of batch.entries()) {
    toast(`Teaching photo ${index + 1} of ${batch.length}…`);
    await call("POST", "api/examples", { label, batch: key }, file).then(
      (taught) => results.push(taught),
      (error) => failed.push({ file, reason: `${file.name}: ${error.message}` }),
    );
  }
  document.dispatchEvent(new Event("changed"));
  if (results.length && photos === batch) putAway();
  const reasons = failed.slice(0, 3).map((failure) => failure.reason).join(" ");
  celebrate(label, results, failed.length ? `Left out ${failed.length} of ${plural(batch.length, "photo")}. ${reasons}` : "");
}

/** The picture on the screen is what is sent, however far the camera has moved on. */
async function teach(label, again = () => false) {
  if (uploading) return;
  if (photos.length) {
    uploading = true;
    return Promise.all([teachPhotos(label), sleep(DOUBLE_TAP_MS)]).finally(() => (uploading = false));
  }
  if (!shown) throw new Error("There is no picture to teach yet.");
  if (taps?.label !== label || Date.now() - taps.at > SAME_ACTION_MS) taps = { label, batch: newBatch(), results: [] };
  const { batch, results } = Object.assign(taps, { at: Date.now() });
  let last;
  do {
    if (shown && shown.id !== last) {
      last = shown.id;
      flash();
      results.push(await change("POST", "api/examples", { label, batch }, bytesOf(shown.image)));
      celebrate(label, results);
    }
    if (again()) await sleep(BURST_EVERY_MS);
  } while (again());
}

function choice(label, index) {
  let timer, held = false, burst = false;
  const release = () => {
    clearTimeout(timer);
    held = false;
    node.classList.remove("held");
  };
  const hold = () => {
    held = burst = true;
    node.classList.add("held");
    reporting(teach)(label, () => held && node.isConnected);
  };
  const node = el("button.choice", {
    type: "button",
    ariaLabel: `Teach ${label}`,
    onpointerdown: (event) => {
      burst = false;
      if (event.button === 0) timer = setTimeout(hold, HOLD_MS);
    },
    onpointerup: release,
    onpointerleave: release,
    onpointercancel: release,
    oncontextmenu: (event) => event.preventDefault(),
    onclick: (event) => (burst && event.detail ? null : reporting(teach)(label)),
  }, el("kbd", {}, index < 9 ? String(index + 1) : ""), el("span.name", {}, label), el("span.score"));
  node.dataset.label = label;
  return tinted(node, label);
}

const drawChoices = whenChanged((labels) => $("choices").replaceChildren(...labels.map(choice)));

export function updateLive(status) {
  source = status.source;
  if (status.health.problems.camera && !photos.length && !frozen) shown = null;
  drawChoices(known.labels);
  draw();
}

$("new-class").onsubmit = reporting(async (event) => {
  event.preventDefault();
  await teach($("new-name").value.trim());
  $("new-name").value = "";
  $("new-name").blur();
});
$("freeze").onclick = () => {
  if (photos.length) return putAway();
  frozen = !frozen;
  draw();
};
$("pick").onclick = () => $("photos").click();
$("photos").onchange = reporting(async ({ target }) => {
  const files = [...target.files];
  target.value = "";
  await showPhotos(files);
});
document.ondragover = (event) => event.preventDefault();
document.ondrop = reporting(async (event) => {
  event.preventDefault();
  await showPhotos([...event.dataTransfer.files]);
});
document.onkeydown = (event) => {
  const typing = event.target.matches("input") || document.querySelector("dialog[open]");
  const plain = !event.ctrlKey && !event.metaKey && !event.altKey && !event.repeat;
  const label = /^[1-9]$/.test(event.key) && known.labels[event.key - 1];
  if (label && plain && !typing) reporting(teach)(label);
};
follow();
