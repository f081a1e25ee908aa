// Keeps every part of the page up to date.

import { call, request } from "./api.js";
import { updateClasses } from "./classes.js";
import { updateHistory } from "./history.js";
import { updateLive } from "./live.js";
import { known } from "./palette.js";
import { updateReview } from "./review.js";
import { $, el, percent, plural, reporting, sleep, toast, whenChanged } from "./ui.js";

const POLL_MS = 1500;
const AFTER_CHANGE_MS = 200;

const showProblems = whenChanged((lines) => $("problems").replaceChildren(...lines.map((line) => el("p", {}, line))));

function showActivity(text, kind) {
  Object.assign($("activity"), { textContent: text, className: `pill ${kind}` });
}

function showStatus(status) {
  const problems = Object.values(status.health.problems);
  const waiting = plural(status.waiting_examples, "label");
  if (status.paused) showActivity("Paused", "warn");
  else if (status.fine_tuning_progress !== null) showActivity(`Training ${percent(status.fine_tuning_progress)}`, "busy");
  else if (status.training || status.waiting_examples) showActivity("Learning", "busy");
  else if (problems.length) showActivity("Needs a look", "warn");
  else showActivity(status.source ? "Watching" : "Ready", "ok");
  if (status.paused) problems.push(`Training is paused: ${status.paused}. Labels are kept, and will be learned: ${waiting} so far.`);
  showProblems(problems);
  const { temp_c, power_w } = status.sensors;
  const facts = [status.network, temp_c !== null && `${Math.round(temp_c)} °C`, power_w !== null && `${power_w.toFixed(1)} W`];
  $("board").textContent = facts.filter(Boolean).join(" · ");
}

let reviewed;

async function refresh() {
  const [status, classes, events] = await Promise.all(["status", "classes", "events"].map((name) => call("GET", `api/${name}`)));
  known.labels = classes.map((row) => row.label);
  showStatus(status);
  updateLive(status);
  updateClasses(classes, status.max_classes);
  updateHistory(events);
  // The queue comes with its pictures, so it is fetched only when it may have changed.
  const key = JSON.stringify([status.to_review, known.labels, events.at(-1), Math.floor(Date.now() / 30_000)]);
  if (key !== reviewed) updateReview(await call("GET", "api/review"));
  reviewed = key;
}

async function keepFresh() {
  let hurry;
  document.addEventListener("changed", () => hurry?.());
  document.addEventListener("visibilitychange", () => hurry?.());
  for (;;) {
    const changed = new Promise((resolve) => (hurry = resolve));
    if (!document.hidden) {
      await refresh().catch((error) => {
        showActivity("Offline", "warn");
        showProblems([`${error.message} Trying again.`]);
      });
    }
    await Promise.race([sleep(POLL_MS), changed.then(() => sleep(AFTER_CHANGE_MS))]);
  }
}

$("export").onclick = reporting(async () => {
  $("export").disabled = true;
  try {
    const url = URL.createObjectURL(await (await request("GET", "api/export")).blob());
    el("a", { href: url, download: "edge-cl-export.zip" }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
    toast("Downloaded model.tflite and labels.txt, as a zip.");
  } finally {
    $("export").disabled = false;
  }
});
keepFresh();
