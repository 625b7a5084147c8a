// The duplicates view, which shows each group of copies side by side.

import { buildCollectionUrl, fetchJson } from "./api.js";
import { createSignalRenewer, sleep } from "./async.js";
import { createElement, createErrorNotice, createNotice, getElement } from "./dom.js";
import { formatCount, formatTimestamp } from "./format.js";
import { createTile, enableKeyboardNavigation } from "./tiles.js";

const PAGE_SIZE = 20;
const MAX_TILES_PER_GROUP = 24;
const POLL_MILLISECONDS = 700;
const groupList = getElement("groups");
const againstSelect = getElement("against");
const renewSignal = createSignalRenewer();
let viewState = {};

export function showDuplicates({ name }, collections) {
  const otherNames = collections.map((collection) => collection.name).filter((otherName) => otherName !== name);
  const key = JSON.stringify([name, otherNames]);
  if (key === viewState.key) return;
  viewState = { key, name };
  const againstOptions = otherNames.map((otherName) => new Option(`Against ${otherName}`, otherName));
  againstSelect.replaceChildren(new Option(`Within ${name}`, ""), ...againstOptions);
  againstSelect.hidden = !otherNames.length;
  loadGroups("GET", 0);
}

const startScan = () => loadGroups("POST", 0);

/** Wait for a scan to end, and show its groups from `offset`. `method` is POST for a new scan, or GET for the latest. */
async function loadGroups(method, offset) {
  const signal = renewSignal();
  const query = { limit: PAGE_SIZE, offset, ...(againstSelect.value && { against: againstSelect.value }) };
  const fetchScan = (requestMethod) =>
    fetchJson(buildCollectionUrl(viewState.name, "duplicates"), { method: requestMethod, query, signal, retries: 0 });
  if (!offset) resetView(null);
  try {
    let scan = await fetchScan(method);
    const progressBar = createElement("progress", { "aria-label": "Images compared" });
    if (scan.state === "running") resetView(createProgressNotice(progressBar), true);
    while (scan.state === "running") {
      if (scan.contents) Object.assign(progressBar, { max: scan.contents, value: scan.done });
      scan = await sleep(POLL_MILLISECONDS).then(() => fetchScan("GET"));
    }
    if (scan.error && !scan.problems.length) throw new Error(scan.error);
    if (!offset) resetView(createScanSummary(scan));
    groupList.append(...scan.groups.map(createGroupCard));
    const warning = scan.problems.length ? " The check is incomplete." : "";
    getElement("duplicates-status").textContent =
      `${formatCount(scan.total, "group")}, as of ${formatTimestamp(scan.started_at)}.${warning}`;
    getElement("more-groups").hidden = groupList.children.length >= scan.total;
  } catch (error) {
    if (signal.aborted) return;
    const hasNoScan = error.status === 404 && method === "GET";
    resetView(hasNoScan ? createIntroNotice() : createErrorNotice("Can't find the duplicates", error, startScan));
  }
}

/** Remove the groups, and show the element `notice` unless it is null. */
function resetView(notice, isScanning = false) {
  groupList.replaceChildren();
  getElement("duplicates-notice").replaceChildren(notice ?? "");
  getElement("duplicates-status").textContent = "";
  getElement("more-groups").hidden = true;
  getElement("find-duplicates").disabled = isScanning;
}

const createIntroNotice = () => createNotice("Which files are copies?",
  "Find exact, resized, re-compressed and lightly cropped copies. No file is ever deleted.");

const createProgressNotice = (progressBar) => createNotice("Comparing the images…", progressBar,
  "A large collection takes minutes. The scan continues if you leave this page.");

function createScanSummary({ problems, total, links, total_links: linkCount }) {
  const omittedCount = linkCount - links.length;
  return createElement("div", {},
    problems.length > 0 && createErrorNotice("The check is incomplete", new Error(problems.join(" ")), startScan),
    !problems.length && !total && createNotice("No duplicates", "No image is a copy of another."),
    links.map(createLinkNote),
    omittedCount > 0 && createElement("p", { class: "hint" }, `${omittedCount} more links are not shown.`));
}

const createLinkNote = ({ path, kind, target }) =>
  createElement("p", { class: "hint path" }, `${path}: not a copy, but another path (${kind}) of ${target}`);

function createGroupCard({ images, redundant, reason, links }) {
  const [firstBadge, otherBadge] = redundant.length ? ["Best copy", null] : ["Likeliest original", "Not redundant"];
  const tiles = images.slice(0, MAX_TILES_PER_GROUP).map((image, index) => {
    const tile = createTile(image.collection, image, { badge: index ? otherBadge : firstBadge, detail: image.format });
    const directory = image.path.slice(0, image.path.lastIndexOf("/") + 1);
    const locationText = againstSelect.value ? `${image.collection}: ${directory}` : directory;
    tile.querySelector(".caption").append(createElement("span", { class: "hint path" }, locationText));
    return tile;
  });
  const omittedCount = images.length - tiles.length;
  const omittedHint = omittedCount > 0 && createElement("span", { class: "hint" }, ` (${omittedCount} not shown)`);
  const tileList = createElement("ol", { class: "copies" }, tiles);
  enableKeyboardNavigation(tileList);
  return createElement("li", { class: "card" },
    createElement("h2", {}, formatCount(images.length, "file"), omittedHint),
    createElement("p", { class: "reason" }, reason), tileList, links.map(createLinkNote));
}

againstSelect.onchange = () => loadGroups("GET", 0);
getElement("find-duplicates").onclick = startScan;
getElement("more-groups").onclick = () => loadGroups("GET", groupList.children.length);
