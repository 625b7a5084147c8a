// The API reference, rendered from the OpenAPI document.

import { createElement, getElement } from "./dom.js";

const MAX_DISPLAYED_MAXIMUM = 1e9; // A larger maximum is only the range of an integer column.
const openapi = await (await fetch("openapi.json")).json();

/** Return [name, schema] for each parameter and body field of `operation`. `schema.in` says where it is sent. */
function listParameters(operation) {
  const body = Object.values(operation.requestBody?.content ?? {})[0]?.schema ?? {};
  const bodyFields = (body.$ref ? openapi.components.schemas[body.$ref.split("/").pop()] : body).properties ?? {};
  const parameters = operation.parameters ?? [];
  const schemas = new Map(parameters.map((parameter) => [parameter.name, { ...parameter.schema, ...parameter }]));
  for (const [name, schema] of Object.entries(bodyFields)) {
    schemas.set(name, { ...schema, in: schemas.has(name) ? "query or form" : body.$ref ? "JSON" : "form" });
  }
  return [...schemas];
}

function describeParameter(schema) {
  const rangeText = schema.maximum < MAX_DISPLAYED_MAXIMUM && `From ${schema.minimum} to ${schema.maximum}.`;
  const defaultText = String(schema.default ?? "") && `The default is ${schema.default}.`;
  return [schema.description, rangeText, defaultText].filter(Boolean).join(" ");
}

function renderInlineCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}

function createOperationCard(path, method, operation) {
  const rows = listParameters(operation).map(([name, schema]) => createElement("tr", {},
    createElement("th", { scope: "row" }, createElement("code", {}, name)),
    createElement("td", { class: "hint" }, schema.in),
    createElement("td", {}, renderInlineCode(describeParameter(schema)))));
  const methodLabel = createElement("span", { class: "pill running" }, method.toUpperCase());
  return createElement("article", { class: "card" },
    createElement("h3", {}, methodLabel, " ", createElement("code", {}, path)),
    createElement("p", {}, renderInlineCode(operation.description)),
    rows.length > 0 && createElement("table", {}, rows));
}

const cardsByTag = new Map();
for (const [path, methods] of Object.entries(openapi.paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    const [tag] = operation.tags;
    cardsByTag.set(tag, [...(cardsByTag.get(tag) ?? []), createOperationCard(path, method, operation)]);
  }
}
for (const [tag, cards] of cardsByTag) {
  getElement("operations").append(createElement("h2", { class: "section-gap" }, tag), ...cards);
}
