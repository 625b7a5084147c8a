// The search view, which shows the query's results, or the collection's images if there is no query.

import { buildCollectionUrl, createFormData, fetchJson, sendRequest } from "./api.js";
import { createSignalRenewer } from "./async.js";
import { createElement, createErrorNotice, createNotice, getElement, replaceChildrenIfChanged } from "./dom.js";
import { formatCount, formatNumber, getFileName } from "./format.js";
import { getExampleFields, showCrop, showQuery } from "./query.js";
import { buildLink, navigateTo } from "./router.js";
import { showStatement } from "./statement.js";
import { createTile, enableKeyboardNavigation } from "./tiles.js";

const PAGE_SIZE = 30;
const FILTER_PREFIXES = { path: "path~", from: "taken_at>=", until: "taken_at<=", width: "width>=" }; // By input name.
const UNCOLLAPSED_OPTIONS = ["verify", "expand"]; // The others are under "Filters and more", which counts them.
const optionsForm = getElement("options");
const resultGrid = getElement("results");
const renewSignal = createSignalRenewer();
let viewState = {};

export function showSearch({ name, model, images: imageCount }, examples) {
  const queryKey = JSON.stringify([name, examples]);
  const isNewQuery = queryKey !== viewState.queryKey;
  if (!isNewQuery && model === viewState.model && imageCount === viewState.imageCount) return;
  viewState = { queryKey, name, model, imageCount, examples };
  if (isNewQuery) {
    optionsForm.elements.crop.value = "";
    if (resultGrid.contains(document.activeElement)) getElement("results-title").focus({ preventScroll: true });
    scrollTo(0, 0);
    showQuery(name, examples);
  }
  loadPage(0);
}

/** Return [name, value] for each input that is not empty. */
function readOptions() {
  return [...new FormData(optionsForm)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
}

function toRequestFields([name, value]) {
  if (name === "where") return value.split("\n").filter((line) => line.trim()).map((line) => ["where", line]);
  return [name in FILTER_PREFIXES ? ["where", FILTER_PREFIXES[name] + value] : [name, value]];
}

async function loadPage(offset) {
  const signal = renewSignal();
  const exampleFields = getExampleFields(viewState.examples);
  const fields = [...exampleFields, ...readOptions().flatMap(toRequestFields)];
  const hasQuery = exampleFields.length > 0;
  const filterCount = readOptions().filter(([name]) => !UNCOLLAPSED_OPTIONS.includes(name)).length;
  Object.assign(getElement("filter-count"), { textContent: filterCount, hidden: !filterCount });
  getElement("results-title").textContent = hasQuery ? "Results" : viewState.name;
  getElement("results-status").textContent = hasQuery ? "Searching…" : "";
  resultGrid.ariaBusy = "true";
  if (!offset) getElement("more").hidden = true; // Clicking it would append to the previous search's results.
  showStatement(viewState.name, hasQuery && [...fields, ["k", offset + PAGE_SIZE]]);
  let page = { images: [], notes: [] };
  let notice = null;
  try {
    page = await (hasQuery ? fetchResults : fetchImages)(fields, offset, signal);
    if (!page.images.length && !offset) notice = createEmptyNotice();
  } catch (error) {
    notice = createErrorNotice(hasQuery ? "Can't search" : "Can't list the images", error, () => loadPage(offset));
  }
  if (signal.aborted) return;
  const tiles = page.images.map((image) => createTile(viewState.name, image, hasQuery ? createResultExtras(image) : {}));
  if (offset) resultGrid.append(...tiles);
  else resultGrid.replaceChildren(...tiles);
  if (offset) tiles[0]?.querySelector("a").focus({ preventScroll: true });
  resultGrid.ariaBusy = "false";
  showNotes(page.notes, offset > 0);
  getElement("results-notice").replaceChildren(notice ?? "");
  getElement("results-status").textContent = notice ? "" : formatStatus(hasQuery);
  getElement("more").hidden = page.images.length < PAGE_SIZE;
}

async function fetchResults(fields, offset, signal) {
  const options = { method: "POST", body: createFormData([...fields, ["k", PAGE_SIZE], ["offset", offset]]), signal };
  const { results, notes = [] } = await fetchJson(buildCollectionUrl(viewState.name, "search"), options);
  return { images: results, notes };
}

async function fetchImages(fields, offset, signal) {
  const query = [...fields.filter(([name]) => name === "where"), ["limit", PAGE_SIZE], ["offset", offset]];
  const response = await sendRequest(buildCollectionUrl(viewState.name, "images"), { query, signal });
  return { images: await response.json(), notes: JSON.parse(response.headers.get("Lookalike-Notes") ?? "[]") };
}

/** Show the server's `notes`, such as on an ambiguous filter. With `isAppending`, keep those of the earlier pages. */
function showNotes(notes, isAppending) {
  const container = getElement("results-notes");
  const earlierNotes = isAppending ? [...container.children].map((paragraph) => paragraph.textContent) : [];
  const paragraphs = [...new Set([...earlierNotes, ...notes])].map((note) => createElement("p", { class: "warning" }, note));
  replaceChildrenIfChanged(container, ...paragraphs);
}

/** Return the distance, the inlier badge and the "add to the query" button for the tile of `result`. */
function createResultExtras(result) {
  const key = String(result.id);
  const click = () => navigateTo({ examples: [...viewState.examples, key] });
  const labels = { title: "Add to the query", "aria-label": `Add ${getFileName(result.path)} to the query` };
  const isInQuery = viewState.examples.includes(key);
  return {
    detail: createElement("span", { title: "Distance" }, result.distance.toFixed(3)),
    badge: result.inliers ? `✓ ${formatNumber(result.inliers)} inliers` : null,
    button: !isInQuery && createElement("button", { class: "corner", type: "button", click, ...labels }, "+"),
  };
}

function formatStatus(hasQuery) {
  const total = formatCount(viewState.imageCount, "image");
  if (!hasQuery) return `${total}. Click one to search from it.`;
  const confirmed = optionsForm.elements.verify.checked ? `, ${resultGrid.querySelectorAll(".badge").length} confirmed` : "";
  return `The ${formatNumber(resultGrid.children.length)} nearest in ${total}${confirmed}`;
}

function createEmptyNotice() {
  if (viewState.imageCount) return createNotice("No image passes these filters", "Loosen them, or reset them.");
  const jobsLink = createElement("a", { href: buildLink({ view: "jobs" }) }, "Add some, or follow its jobs");
  return createNotice("This collection has no images yet", jobsLink);
}

function applyOptions() {
  showCrop();
  loadPage(0);
}

optionsForm.onchange = applyOptions;
optionsForm.onreset = () => setTimeout(applyOptions); // The browser clears the inputs after the event.
optionsForm.onsubmit = (event) => event.preventDefault();
getElement("more").onclick = () => loadPage(resultGrid.children.length);
enableKeyboardNavigation(resultGrid);
