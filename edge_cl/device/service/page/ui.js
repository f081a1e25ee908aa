// Elements, dialogs and the toast. Text only ever enters the page as text nodes.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
/** The names of the classes, the likeliest first. */
export const ranked = (scores) => Object.keys(scores).sort((a, b) => scores[b] - scores[a]);
export const eitherOf = (scores) => `Not sure: ${ranked(scores).slice(0, 2).join(" or ")}?`;
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const DOUBLE_TAP_MS = 400;

// The second click of a double click would act twice, or hit what the first one uncovered.
// Only a class's button may be tapped again and again.
let lastPressed;
document.addEventListener("click", (event) => {
  const pressed = event.target.closest("button, img");
  if (event.detail < 2) lastPressed = pressed;
  else if (pressed && !(pressed === lastPressed && pressed.matches(".choice"))) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);

/** `tag` may carry classes, as in "button.small". */
export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const button = (kind, text, onclick) => el(`button${kind}`, { type: "button", onclick }, text);

/** Calls `draw` only when the value has changed, so that nothing moves under a finger. */
export function whenChanged(draw) {
  let drawn;
  return (value) => {
    const key = JSON.stringify(value);
    if (key !== drawn) draw(value);
    drawn = key;
  };
}

let toastTimer;

export function toast(text, { bad = false, undo } = {}) {
  const box = $("toast");
  const hide = () => (box.hidden = true);
  box.replaceChildren(el("span", {}, text));
  const takeBack = ({ target }) => {
    target.disabled = true; // the toast stays, or a second tap would hit the page behind it
    return undo();
  };
  if (undo) box.append(button(".small", "Undo", reporting(takeBack)));
  box.classList.toggle("bad", bad);
  box.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hide, bad || undo ? 9000 : 4500);
}

/** The action, with its failure shown where the user is looking. */
export function reporting(action) {
  return async (...values) => {
    try {
      await action(...values);
    } catch (error) {
      const note = [...document.querySelectorAll("dialog[open] .error")].pop();
      if (note) note.textContent = error.message;
      else toast(error.message, { bad: true });
    }
  };
}

export function dialog(title, ...content) {
  const close = button(".small", "Close", () => box.close());
  const box = el("dialog", { onclose: () => box.remove() },
    el("h2", {}, el("span", {}, title), close), ...content, el("p.error", { role: "alert" }));
  document.body.append(box);
  box.showModal();
  return box;
}

/** A form of one field. It stays open, with the reason, if `submit` fails. */
export function field(properties, verb, submit) {
  const input = el("input", { required: true, autocomplete: "off", autocapitalize: "off", ...properties });
  const onsubmit = (event) => {
    event.preventDefault();
    reporting(submit)(input.value);
  };
  return el("form", { onsubmit }, input, el("button.primary", {}, verb));
}

export function confirmThen(title, text, verb, action) {
  const go = reporting(async () => {
    await action();
    box.close();
  });
  const box = dialog(title, el("p", {}, text), button(".danger", verb, go));
}
