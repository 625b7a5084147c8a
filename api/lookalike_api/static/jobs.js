// The jobs view, which shows each job's progress and the collection's failed files.

import { buildCollectionUrl, fetchJson } from "./api.js";
import { createSignalRenewer } from "./async.js";
import { createElement, createNotice, getElement, replaceChildrenIfChanged } from "./dom.js";
import { formatCount, formatDuration, formatNumber, formatTimestamp } from "./format.js";

const MAX_FINISHED_JOBS = 8;
const FAILURE_PAGE_SIZE = 50;
const renewSignal = createSignalRenewer();
const cardsByJobId = new Map();
let currentCollection = {};

/** Cards are reused between refreshes, so that a Cancel button keeps the keyboard focus. */
export function showJobs(jobs) {
  const jobList = getElement("jobs");
  const visibleJobs = jobs.slice(0, jobs.filter((job) => job.state === "running").length + MAX_FINISHED_JOBS);
  const cards = visibleJobs.map((job) => updateJobCard(cardsByJobId.get(job.id) ?? createJobCard(job), job));
  if (cards.length !== jobList.children.length || cards.some((card, index) => card !== jobList.children[index])) {
    jobList.replaceChildren(...cards);
  }
  for (const [id, card] of cardsByJobId) if (!card.isConnected) cardsByJobId.delete(id);
  const notice = jobs.length ? "" : createNotice("No jobs yet", "Add images to start one.");
  replaceChildrenIfChanged(getElement("jobs-notice"), notice);
}

function createJobCard(job) {
  const cancelError = createElement("p", { class: "error-text cancel-error", role: "alert", hidden: "" });
  const cancelJob = () => {
    cancelError.hidden = true;
    fetchJson(`jobs/${job.id}/cancel`, { method: "POST" })
      .catch((error) => Object.assign(cancelError, { textContent: `Can't cancel the job. ${error.message}`, hidden: false }));
  };
  const card = createElement("li", { class: "card job" },
    createElement("div", { class: "row" },
      createElement("span", { class: "pill" }),
      createElement("h2", {}, job.collection),
      createElement("span", { class: "hint" }, `${job.kind} · job ${job.id} · ${formatTimestamp(job.created_at)}`),
      createElement("button", { type: "button", "aria-label": `Cancel job ${job.id}`, click: cancelJob }, "Cancel")),
    createElement("progress", { "aria-label": `Progress of job ${job.id}` }),
    createElement("div", { class: "messages" }),
    cancelError);
  cardsByJobId.set(job.id, card);
  return card;
}

function updateJobCard(card, job) {
  const [stateLabel, cancelButton, progressBar, messages] =
    [".pill", "button", "progress", ".messages"].map((selector) => card.querySelector(selector));
  Object.assign(stateLabel, { className: `pill ${job.state}`, textContent: job.state });
  cancelButton.hidden = progressBar.hidden = job.state !== "running";
  if (cancelButton.hidden) card.querySelector(".cancel-error").hidden = true;
  if (job.total) Object.assign(progressBar, { max: job.total, value: job.done });
  else progressBar.removeAttribute("value");
  const lines = [
    ["", describeProgress(job)],
    ["warning", job.waiting],
    ["error-text", job.error],
    ...job.notes.map((note) => ["hint", note]),
  ].filter(([, text]) => text);
  replaceChildrenIfChanged(messages, ...lines.map(([className, text]) => createElement("p", { class: className }, text)));
  return card;
}

/** Return the file counts of a completed `job`, the stage and rate of a running one, and otherwise null. */
function describeProgress(job) {
  if (job.summary) {
    const counts = ["indexed", "updated", "unchanged", "removed", "skipped", "failed"]
      .filter((outcome) => outcome === "indexed" || job.summary[outcome])
      .map((outcome) => `${formatNumber(job.summary[outcome])} ${outcome}`);
    return `${counts.join(", ")} in ${formatDuration(job.seconds)}`;
  }
  if (job.state !== "running") return null;
  return [
    `Stage: ${job.stage}`,
    job.total && `${formatNumber(job.done)} of ${formatNumber(job.total)}`,
    job.rate && `${job.rate.toFixed(1)} a second`,
    job.seconds_left && `${formatDuration(job.seconds_left)} left`,
  ].filter(Boolean).join(" · ");
}

export function showFailures(collection) {
  if (collection === currentCollection) return;
  currentCollection = collection;
  getElement("failed").hidden = !collection?.failed;
  if (!collection?.failed) return;
  getElement("failed-count").textContent = `${formatCount(collection.failed, "file")} in ${collection.name}`;
  loadFailures(0);
}

async function loadFailures(offset) {
  const signal = renewSignal();
  const query = { limit: FAILURE_PAGE_SIZE, offset };
  const failures = await fetchJson(buildCollectionUrl(currentCollection.name, "failures"), { query, signal })
    .catch((error) => [{ path: "Can't list the files", reason: error.message }]);
  if (signal.aborted) return;
  if (!offset) getElement("failures").replaceChildren();
  getElement("failures").append(...failures.map(({ path, reason }) => createElement("li", {},
    createElement("span", { class: "path" }, path), createElement("span", { class: "error-text" }, reason))));
  getElement("more-failures").hidden = failures.length < FAILURE_PAGE_SIZE;
}

getElement("more-failures").onclick = () => loadFailures(getElement("failures").children.length);
