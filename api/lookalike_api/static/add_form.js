// The "Add images" form, which queues uploads and directories under the server's roots.

import { buildCollectionUrl, createFormData, fetchJson } from "./api.js";
import { getElement } from "./dom.js";
import { formatBytes, formatCount } from "./format.js";

const PART_OVERHEAD_BYTES = 2000; // An upper bound for a file's name and headers in a multipart body.
const collectionInput = getElement("target-collection");
let limits = null;
let onQueued = null;

/** `serverLimits` is the response of /limits. `onJobQueued` receives the collection's name after each queued job. */
export function initializeAddForm(serverLimits, onJobQueued) {
  [limits, onQueued] = [serverLimits, onJobQueued];
  getElement("source-fields").hidden = !limits.roots.length;
  getElement("no-roots").hidden = limits.roots.length > 0;
  getElement("roots").replaceChildren(...limits.roots.map((root) => new Option(root)));
  getElement("source").value = limits.roots[0] ?? "";
}

export function suggestCollection(name, collections) {
  collectionInput.defaultValue = name ?? "default";
  getElement("collection-names").replaceChildren(...collections.map((collection) => new Option(collection.name)));
}

export function uploadFiles(files) {
  const maxBytes = limits.max_upload_bytes;
  const acceptedFiles = files.filter((file) => file.size + PART_OVERHEAD_BYTES <= maxBytes);
  return runSubmission(async (name) => {
    let sentCount = 0;
    for (const batch of splitIntoBatches(acceptedFiles)) {
      showStatus(`Uploading… ${sentCount} of ${acceptedFiles.length}`);
      const body = createFormData(batch.map((file) => ["image", file]));
      await fetchJson(buildCollectionUrl(name, "images"), { method: "POST", body });
      sentCount += batch.length;
      onQueued(name);
    }
    const message = `Queued ${formatCount(sentCount, "file")}.`;
    const oversizedNames = files.filter((file) => !acceptedFiles.includes(file)).map((file) => file.name);
    if (oversizedNames.length) {
      throw new Error(`${message} Over the limit of ${formatBytes(maxBytes)}: ${oversizedNames.join(", ")}.`);
    }
    return message;
  });
}

/** Yield arrays of `files` that each fit the server's limits for one request. */
function* splitIntoBatches(files) {
  let batch = [];
  let batchBytes = 0;
  for (const file of files) {
    const partBytes = file.size + PART_OVERHEAD_BYTES;
    if (batch.length === limits.max_upload_files || batchBytes + partBytes > limits.max_upload_bytes) {
      yield batch;
      [batch, batchBytes] = [[], 0];
    }
    batch.push(file);
    batchBytes += partBytes;
  }
  if (batch.length) yield batch;
}

/** Call `submit` with the collection's name, and show the message that it returns or throws. */
async function runSubmission(submit) {
  if (!collectionInput.reportValidity()) return;
  showStatus("Queueing…");
  try {
    showStatus(await submit(collectionInput.value.trim()));
  } catch (error) {
    showStatus(error.message, "error-text");
  }
}

function showStatus(text, className = "hint") {
  Object.assign(getElement("add-status"), { textContent: text, className });
}

getElement("upload").onclick = () => getElement("uploads").click();
getElement("uploads").onchange = ({ target: input }) => {
  uploadFiles([...input.files]);
  input.value = "";
};
getElement("add").onsubmit = (event) => {
  event.preventDefault();
  runSubmission(async (name) => {
    const json = { sources: [getElement("source").value] };
    const job = await fetchJson(buildCollectionUrl(name, "jobs"), { method: "POST", json });
    onQueued(name);
    return `Queued as job ${job.id}.`;
  });
};
