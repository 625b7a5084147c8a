// The panel with the current search as SQL. It is fetched only while open, since the server encodes uploads again for it.

import { buildCollectionUrl, createFormData, fetchJson } from "./api.js";
import { createSignalRenewer } from "./async.js";
import { createElement, getElement } from "./dom.js";

const VECTOR_PATTERN = /(?<=, '\[)([^\]]+)/;
const toggleButton = getElement("show-sql");
const copyButton = getElement("copy-sql");
const renewSignal = createSignalRenewer();
let lastArguments = [];

/** `fields` holds the search's form fields, or is false if there is no query. */
export async function showStatement(collectionName, fields) {
  const signal = renewSignal();
  lastArguments = [collectionName, fields];
  toggleButton.hidden = !fields;
  getElement("sql-panel").hidden = !fields || toggleButton.ariaExpanded !== "true";
  if (getElement("sql-panel").hidden) return;
  Object.assign(copyButton, { textContent: "Copy", disabled: true });
  const options = { method: "POST", body: createFormData(fields), signal };
  const { sql, error } = await fetchJson(buildCollectionUrl(collectionName, "statement"), options)
    .catch((cause) => ({ error: cause }));
  if (signal.aborted) return;
  // Only CSS truncates a vector literal, so it is copied whole.
  const parts = (sql ?? `-- ${error.message}`).split(VECTOR_PATTERN);
  const nodes = parts.map((text, index) => (index % 2 ? createElement("span", { class: "vector" }, text) : text));
  getElement("sql").replaceChildren(...nodes);
  copyButton.disabled = !sql;
}

toggleButton.onclick = () => {
  toggleButton.ariaExpanded = String(toggleButton.ariaExpanded !== "true");
  showStatement(...lastArguments);
};

copyButton.onclick = async () => {
  try {
    await navigator.clipboard.writeText(getElement("sql").textContent);
    copyButton.textContent = "Copied";
  } catch { // Browsers provide the Clipboard API only on loopback and over HTTPS.
    getSelection().selectAllChildren(getElement("sql"));
    copyButton.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
};
