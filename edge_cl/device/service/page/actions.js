// The history of actions, and undo.

import { call, change } from "./api.js";
import { $, button, dialog, el, plural, reporting, toast } from "./ui.js";

const SHOWN = 50;

/** `query` names one `action`, or the first of all `since`. */
export async function undo(query) {
  const { actions, unrecoverable } = await change("POST", "api/undo", query);
  const what = actions.length > 1 ? plural(actions.length, "action") : actions[0].summary;
  toast(`Undone: ${what}.${unrecoverable ? ` Gone for good: ${plural(unrecoverable, "example")}.` : ""}`);
}

export async function showActions() {
  const list = el("ul.snapshots");
  const takeBack = (query) => reporting(async () => {
    list.inert = true; // a second tap must not hit the row that moves under it
    await undo(query).then(() => box.close()).finally(() => (list.inert = false));
  });
  const row = ({ id, time, kind, summary, undone }, index) => el("li", {},
    el("span", {}, el(undone ? "s" : "span", {}, `${id}. ${summary}`), el("br"), el("span.quiet", {}, new Date(time).toLocaleString())),
    !undone && el("span.buttons", {},
      button(".small", kind === "undo" ? "Redo" : "Undo", takeBack({ action: id })),
      index > 0 && button(".small", "and all later", takeBack({ since: id }))));
  list.append(...(await call("GET", "api/actions", { limit: SHOWN })).map(row));
  const box = dialog("Undo", list.children.length ? list : el("p.quiet", {}, "Nothing has been done yet."));
}

$("actions").onclick = reporting(showActions);
