// The history of actions, undo, and erasing what was deleted.

import { call, change } from "./api.js";
import { $, DOUBLE_TAP_MS, button, confirmThen, dialog, el, plural, reporting, sleep, toast } from "./ui.js";

const PAGE = 30;

/** `query` names one `action`, or the first of all `since`. */
export async function undo(query) {
  const { actions, unrecoverable } = await change("POST", "api/undo", query);
  const [{ kind, summary }] = actions;
  const what = actions.length > 1 ? `Undone: ${plural(actions.length, "action")}.`
    : kind === "undo" ? "Redone." : `Undone: ${summary}.`;
  toast(`${what}${unrecoverable ? ` Gone for good: ${plural(unrecoverable, "example")}.` : ""}`);
}

function purgeButton(count, done) {
  const what = plural(count, "deleted example");
  return button(".danger", `Erase ${what}…`, () => confirmThen(`Erase ${what}?`,
    "No undo will bring them back. Otherwise they are erased after seven days.", "Erase for good", async () => {
      const { purged } = await change("POST", "api/purge");
      done();
      toast(`Erased ${plural(purged, "example")}.`);
    }));
}

export async function showActions() {
  const list = el("ul.snapshots.actions");
  // The dialog outlasts a double tap, whose second half would hit the page behind it.
  const takeBack = (query) => reporting(async () => {
    list.inert = true;
    await Promise.all([undo(query), sleep(DOUBLE_TAP_MS)]).finally(() => (list.inert = false));
    box.close();
  });
  const row = ({ id, time, kind, summary, undone }, index) => el("li", {},
    el("span", {}, el(undone ? "s" : "span", {}, `${id}. ${summary}`), el("br"), el("span.quiet", {}, new Date(time).toLocaleString())),
    !undone && el("span.buttons", {},
      index > 0 && button(".small", "Undo from here", takeBack({ since: id })),
      button(".small", kind === "undo" ? "Redo" : "Undo", takeBack({ action: id }))));
  const load = async () => {
    const limit = list.children.length + PAGE;
    const actions = await call("GET", "api/actions", { limit });
    list.replaceChildren(...actions.map(row));
    if (actions.length === limit) list.append(el("li", {}, button(".dashed", "Show older", reporting(load))));
    return actions.length;
  };
  const box = dialog("Undo");
  const [count, { deleted_examples }] = await Promise.all([load(), call("GET", "api/status")]);
  const hint = count ? "“Undo from here” takes back that action and all later ones. An undo can be undone too." : "Nothing has been done yet.";
  box.querySelector(".error").before(el("p.quiet", {}, hint), list);
  if (deleted_examples) box.append(purgeButton(deleted_examples, () => box.close()));
}

$("actions").onclick = reporting(showActions);
