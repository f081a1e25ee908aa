// The known classes, each with a colour, and a dialog to choose among them.

import { button, dialog, el, field, reporting } from "./ui.js";

const HUES = [345, 40, 262, 165, 208, 100, 305, 18];

export const known = { labels: [] };

export function tinted(node, label) {
  const index = known.labels.indexOf(label);
  node.classList.toggle("tinted", index >= 0);
  node.style.setProperty("--hue", HUES[index] ?? (index * 137.5) % 360);
  return node;
}

export function chooseClass(title, picture, choose, { except, allowNew = true } = {}) {
  const chosen = async (label) => {
    await choose(label);
    box.close();
  };
  const chips = known.labels
    .filter((label) => label !== except)
    .map((label) => tinted(button(".chip", label, reporting(() => chosen(label))), label));
  const name = { placeholder: "Or something new", ariaLabel: "Another class", maxLength: 200 };
  const box = dialog(title, picture ?? "", el("div.chips", {}, ...chips), allowNew ? field(name, "Add", chosen) : "");
  return box;
}
