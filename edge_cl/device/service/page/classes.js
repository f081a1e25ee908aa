// Each class with its examples, and putting mistakes right.

import { call, change, thumbnail } from "./api.js";
import { chooseClass, known, tinted } from "./palette.js";
import { $, button, confirmThen, dialog, el, field, percent, plural, reporting, toast, whenChanged } from "./ui.js";

const PAGE = 48;

function advice(row) {
  if (!row.needs_more) return el("span.badge.good", {}, "Enough for now");
  const missed = row.examples >= 10 && row.recent_accuracy !== null;
  return el("span.badge.more", {}, missed ? `Needs more: ${percent(row.recent_accuracy)} right` : "Needs more");
}

function tile(example, label, closeIfEmpty) {
  const path = `api/examples/${example.id}`;
  const edit = async (...what) => {
    await change(...what);
    node.remove();
    closeIfEmpty();
  };
  const open = () => {
    const picture = thumbnail(example.id);
    picture.classList.add("large");
    const box = chooseClass("Relabel as…", picture, (to) => edit("PATCH", path, { label: to }), { except: label });
    const remove = reporting(async () => {
      await edit("DELETE", path);
      box.close();
    });
    box.querySelector(".error").before(button(".danger", "Delete this example", remove));
  };
  const node = el("button.tile", { type: "button", onclick: open }, thumbnail(example.id));
  return node;
}

async function openClass({ label, examples }) {
  const grid = el("div.tiles");
  let withoutImage = 0;
  const closeIfEmpty = () => grid.children.length || box.close();
  const load = async () => {
    const offset = grid.children.length + withoutImage;
    const found = await call("GET", "api/examples", { label, limit: PAGE, offset });
    const kept = found.filter((example) => example.has_image);
    withoutImage += found.length - kept.length;
    grid.append(...kept.map((example) => tile(example, label, closeIfEmpty)));
    more.hidden = found.length < PAGE;
  };
  const done = (text) => {
    box.close();
    toast(text);
  };
  const rename = async (to) => {
    await change("POST", "api/classes/rename", { label, to });
    done(`Renamed to “${to.trim()}”.`);
  };
  const merge = () => chooseClass(`Merge “${label}” into…`, null, async (into) => {
    await change("POST", "api/classes/merge", { label, into });
    done(`Merged into “${into}”.`);
  }, { except: label, allowNew: false });
  const remove = () => confirmThen(`Delete “${label}”?`,
    `Its ${plural(examples, "example")} will go with it. You can undo that for seven days.`, "Delete it", async () => {
      await change("DELETE", "api/classes", { label });
      done(`Deleted “${label}”.`);
    });
  const more = Object.assign(button(".dashed", "Show more", reporting(load)), { hidden: true });
  const box = dialog(label,
    field({ value: label, ariaLabel: "Name", maxLength: 200 }, "Rename", rename),
    el("p.quiet", {}, "Tap an example to relabel or delete it."), grid, more,
    el("div.chips", {}, known.labels.length > 1 && button("", "Merge into…", merge), button(".danger", "Delete class", remove)));
  await load();
}

function card(row) {
  const node = el("button.class", { type: "button", ariaLabel: `Edit ${row.label}`, onclick: reporting(() => openClass(row)) },
    el("span.about", {}, el("strong", {}, row.label), el("span.quiet", {}, plural(row.examples, "example")), advice(row)),
    el("span.thumbs", {}, ...row.newest.map(thumbnail)));
  return tinted(node, row.label);
}

const draw = whenChanged((rows) => $("classes").replaceChildren(...rows.map(card)));

export function updateClasses(rows, capacity) {
  $("known").hidden = !rows.length;
  $("class-count").textContent = `${rows.length} of ${capacity}`;
  draw(rows);
}
