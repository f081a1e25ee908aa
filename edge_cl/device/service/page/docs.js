// The OpenAPI document as a page that needs no internet, with a curl command for each route.

import { $, el } from "./ui.js";

const spec = await (await fetch("openapi.json")).json();
const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
const term = (name, text) => el("li", {}, el("code", {}, name), text && " ", ...prose(text));

function curl(method, path, route) {
  const needed = (route.parameters ?? []).filter((parameter) => parameter.in === "query" && parameter.required);
  const query = needed.map(({ name }) => `${name}=NAME`).join("&");
  const url = `${new URL(".", location.href)}${path.slice(1).replace(/\{.*?\}/, "ID")}${query && `?${query}`}`;
  return [
    "curl",
    method !== "get" && `-X ${method.toUpperCase()}`,
    !route.security && '-H "Authorization: Bearer $EDGE_CL_TOKEN"',
    route.requestBody && "--data-binary @photo.jpg",
    /export|image/.test(path) && "-o FILE",
    `'${url}'`,
  ].filter(Boolean).join(" ");
}

function describe(method, path, route) {
  const schema = route.responses[200]?.content?.["application/json"]?.schema ?? {};
  const name = (schema.$ref ?? schema.items?.$ref)?.split("/").pop();
  const keys = Object.entries(spec.components.schemas[name]?.properties ?? {});
  const inputs = (route.parameters ?? []).map((parameter) =>
    term(parameter.name, `${parameter.required ? "" : "(optional) "}${parameter.description ?? ""}`));
  if (route.requestBody) inputs.push(term("body", route.requestBody.description));
  return el("article", {},
    el("h3", {}, el("span.badge.good", {}, method.toUpperCase()), " ", el("code", {}, path)),
    el("p", {}, ...prose(route.description)),
    inputs.length > 0 && el("div", {}, el("h4", {}, "Takes"), el("ul", {}, ...inputs)),
    keys.length > 0 && el("div", {}, el("h4", {}, schema.items ? "Gives a list of" : "Gives"),
      el("ul", {}, ...keys.map(([key, value]) => term(key, value.description)))),
    el("pre", {}, curl(method, path, route)));
}

const sections = new Map();
for (const [path, methods] of Object.entries(spec.paths)) {
  for (const [method, route] of Object.entries(methods)) {
    const [tag] = route.tags;
    if (!sections.has(tag)) sections.set(tag, el("section.card", {}, el("h2", {}, tag)));
    sections.get(tag).append(describe(method, path, route));
  }
}
$("routes").append(el("p", {}, ...prose(spec.info.description)), ...sections.values());
