// Requests to the service. The token is sent as a header, never as a cookie, so no other site can.

import { dialog, el, field } from "./ui.js";

const TOKEN = "edge-cl-token";
let asking;

function askForToken() {
  asking ??= new Promise((resolve) => {
    const refused = localStorage.getItem(TOKEN) !== null;
    const keep = (token) => {
      if (!/^[ -~]*$/.test(token)) throw new Error("A token has only ASCII characters.");
      localStorage.setItem(TOKEN, token.trim());
      box.close();
    };
    const box = dialog(
      "This device needs its token",
      el("p.quiet", {}, `${refused ? "That token was refused. " : ""}It is the service's EDGE_CL_TOKEN. This browser will remember it.`),
      field({ type: "password", ariaLabel: "Token" }, "Unlock", keep),
    );
    box.querySelector("input").focus();
    box.addEventListener("close", () => resolve((asking = undefined)));
  });
  return asking;
}

export async function request(method, path, query = {}, body = undefined) {
  const url = `${path}?${new URLSearchParams(query)}`;
  for (;;) {
    const token = localStorage.getItem(TOKEN);
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const signal = AbortSignal.timeout?.(120_000);
    const response = await fetch(url, { method, headers, body, signal }).catch(() => {
      throw new Error("The device does not answer.");
    });
    if (response.status === 401) {
      if (token === localStorage.getItem(TOKEN)) await askForToken();
    } else if (response.ok && response.status !== 202) {
      return response;
    } else {
      const answer = await response.json().catch(() => ({}));
      throw new Error(answer.detail ?? `The device answered ${response.status}.`);
    }
  }
}

export async function call(...what) {
  const response = await request(...what);
  return response.status === 204 ? null : response.json();
}

/** A call that changes what is known. Every part of the page then looks again. */
export async function change(...what) {
  try {
    return await call(...what);
  } finally {
    document.dispatchEvent(new Event("changed"));
  }
}

const pictures = new Map();
const KEPT_PICTURES = 600;

/** An <img> cannot send the token, so its picture is fetched. An example's never changes. */
export function thumbnail(id) {
  if (!pictures.has(id)) {
    const fetched = request("GET", `api/examples/${id}/image`).then((response) => response.blob());
    pictures.set(id, fetched);
    if (pictures.size > KEPT_PICTURES) pictures.delete(pictures.keys().next().value);
  }
  const image = el("img", { alt: `Example ${id}`, onload: () => URL.revokeObjectURL(image.src) });
  pictures.get(id).then((blob) => (image.src = URL.createObjectURL(blob)), () => pictures.delete(id));
  return image;
}
