// The review queue: frames that the model was unsure of.

import { undo } from "./actions.js";
import { change } from "./api.js";
import { chooseClass, known, tinted } from "./palette.js";
import { $, button, eitherOf, el, ranked, reporting, toast, whenChanged } from "./ui.js";

function card(frame) {
  const [best] = ranked(frame.scores);
  const teach = async (label) => {
    const taught = await change("POST", `api/review/${frame.id}`, { label });
    toast(`Taught as “${taught.label}”.`, { undo: taught.action && (() => undo({ action: taught.action })) });
  };
  const choose = () => chooseClass("What is this?", el("img.large", { src: frame.image, alt: "" }), teach);
  const dismiss = button(".dismiss", "×", reporting(() => change("DELETE", `api/review/${frame.id}`)));
  dismiss.ariaLabel = "Dismiss";
  const { unsure } = frame;
  return el("figure", {},
    el("img", { src: frame.image, alt: "A frame to review", onclick: choose }),
    dismiss,
    el("figcaption.quiet", {}, unsure ? eitherOf(frame.scores) : "Unlike any class"),
    el("div.chips", {},
      unsure && tinted(button(".chip", `✓ ${best}`, reporting(() => teach(best))), best),
      button(".chip", unsure ? "Other" : "Name it", choose)));
}

let frames = [];
const draw = whenChanged(() => $("review-items").replaceChildren(...frames.map(card)));

export function updateReview(queue) {
  frames = queue;
  $("review").hidden = !queue.length;
  $("review-count").textContent = queue.length;
  draw([known.labels, queue.map(({ image, ...rest }) => rest)]);
}
