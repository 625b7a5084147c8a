// The entry point. It polls the server's jobs and collections, and renders the view that the URL fragment selects.

import { initializeAddForm, suggestCollection, uploadFiles } from "./add_form.js";
import { fetchJson } from "./api.js";
import { createSignalRenewer } from "./async.js";
import { createElement, createNotice, getElement, replaceChildrenIfChanged } from "./dom.js";
import { showDuplicates } from "./duplicates.js";
import { showFailures, showJobs } from "./jobs.js";
import { searchByFiles } from "./query.js";
import { buildLink, getRoute, navigateTo, VIEWS } from "./router.js";
import { showSearch } from "./search.js";

const POLL_MILLISECONDS = { busy: 700, idle: 4000 };
const renewSignal = createSignalRenewer();
let limits = null;
let collections = null;
let lastJobStates = null;

function renderRoute() {
  if (!collections) return;
  const { view, collection: name, examples } = getRoute();
  const findCollection = (expectedName) => collections.find((candidate) => candidate.name === expectedName);
  const collection = findCollection(name) ?? findCollection("default") ?? collections[0];
  if (collection && collection.name !== name) {
    history.replaceState(null, "", buildLink({ collection: collection.name, examples: name ? [] : examples }));
    return renderRoute();
  }
  const visibleView = collection || view === "jobs" ? view : "none";
  for (const tab of VIEWS) {
    Object.assign(getElement(`tab-${tab}`), { href: buildLink({ view: tab }), ariaCurrent: tab === view ? "page" : null });
  }
  for (const element of document.querySelector("main").children) element.hidden = element.id !== `view-${visibleView}`;
  Object.assign(getElement("collection"), { value: name, hidden: !collection });
  if (visibleView === "search") showSearch(collection, examples);
  if (visibleView === "duplicates") showDuplicates(collection, collections);
  if (visibleView === "jobs") {
    suggestCollection(collection?.name, collections);
    showFailures(collection);
  }
}

/**
 * Refresh the jobs, and return whether any is running.
 * Counting a large collection is slow, so the collections are fetched only after a job has started or ended.
 */
async function refreshServerState(signal) {
  if (!limits) initializeAddForm((limits = await fetchJson("limits", { signal })), onJobQueued);
  const jobs = await fetchJson("jobs", { signal });
  const runningCount = jobs.filter((job) => job.state === "running").length;
  const jobStates = jobs.map((job) => job.id + job.state).join();
  showJobs(jobs);
  Object.assign(getElement("running"), { textContent: runningCount, hidden: !runningCount });
  if (jobStates !== lastJobStates) {
    collections = await fetchJson("collections", { signal });
    lastJobStates = jobStates;
    getElement("collection").replaceChildren(...collections.map(({ name }) => new Option(name, name)));
    renderRoute();
  }
  return runningCount > 0;
}

/** Refresh now and schedule the next refresh. A new call cancels the previous schedule. */
async function pollServer() {
  const signal = renewSignal();
  let isBusy = false;
  try {
    if (!document.hidden || !collections) isBusy = await refreshServerState(signal);
    getElement("outage").hidden = true;
  } catch (error) {
    if (signal.aborted) return;
    replaceChildrenIfChanged(getElement("outage"), error.message);
    getElement("outage").hidden = false;
  }
  setTimeout(() => signal.aborted || pollServer(), POLL_MILLISECONDS[isBusy ? "busy" : "idle"]);
}

async function onJobQueued(collectionName) {
  await pollServer();
  if (collectionName !== getRoute().collection) navigateTo({ collection: collectionName, examples: [] });
}

function enableFileDrop() {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const setHighlight = (isActive) => document.body.classList.toggle("drag-over", isActive);
  document.ondragover = (event) => {
    if (hasFiles(event)) event.preventDefault();
    setHighlight(hasFiles(event));
  };
  document.ondragleave = (event) => event.relatedTarget || setHighlight(false);
  document.ondrop = (event) => {
    setHighlight(false);
    if (!hasFiles(event)) return;
    event.preventDefault();
    (getRoute().view === "jobs" ? uploadFiles : searchByFiles)([...event.dataTransfer.files]);
  };
}

getElement("view-none").append(createNotice("There are no images yet",
  ["Index a directory with ", createElement("code", {}, "lookalike index ~/Pictures"), ", and it appears here."],
  createElement("a", { class: "button primary", href: "#view=jobs" }, "Or upload some")));
getElement("collection").onchange = ({ target }) => {
  navigateTo({ collection: target.value, examples: getRoute().examples.filter((key) => key.startsWith("upload")) });
};
addEventListener("hashchange", renderRoute);
document.addEventListener("visibilitychange", pollServer);
enableFileDrop();
pollServer();
