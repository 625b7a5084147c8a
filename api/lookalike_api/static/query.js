// The query panel, which accepts example images and previews them.
// An example is identified by a key: the id of an indexed image, or `upload-...` for a file in `uploadsByKey`.

import { buildCollectionUrl, createFormData, fetchJson, sendRequest } from "./api.js";
import { createSignalRenewer } from "./async.js";
import { createCropper } from "./cropper.js";
import { createElement, getElement } from "./dom.js";
import { formatCount, getFileName } from "./format.js";
import { getRoute, navigateTo } from "./router.js";
import { fetchThumbnail, setImageBlob } from "./tiles.js";

const PREVIEW_MAX_SIZE = 768;
const [MIN_ASPECT_RATIO, MAX_ASPECT_RATIO] = [0.9, 2]; // Of the preview's frame.
const uploadsByKey = new Map();
const renewSignal = createSignalRenewer();
const cropInput = getElement("options").elements.crop;
let cropper = null;

/** Return the form fields for the keys in `examples`. Uploads from before a page reload are lost, and are omitted. */
export function getExampleFields(examples) {
  return examples.filter(isValidKey).map((key) => (uploadsByKey.has(key) ? ["image", uploadsByKey.get(key)] : ["id", key]));
}

const isValidKey = (key) => uploadsByKey.has(key) || /^\d+$/.test(key);

export function searchByFiles(files) {
  const examples = [...files].map((file) => {
    const key = `upload-${Date.now()}-${uploadsByKey.size}`;
    uploadsByKey.set(key, file);
    return key;
  });
  if (examples.length) navigateTo({ view: "search", examples });
}

export function showCrop() {
  const box = cropInput.value.split(",").map(Number);
  cropper?.showBox(box.length === 4 && box.every(Number.isFinite) && box[2] > 0 && box[3] > 0 ? box : null);
  getElement("uncrop").hidden = !cropInput.value;
}

export function showQuery(collectionName, examples) {
  const signal = renewSignal();
  const keys = examples.filter(isValidKey);
  const isSingle = keys.length === 1;
  const hadFocus = getElement("drop-zone").parentElement.contains(document.activeElement);
  cropper = null;
  getElement("drop-zone").hidden = keys.length > 0;
  getElement("query").hidden = keys.length === 0;
  getElement("query-name").textContent =
    isSingle ? uploadsByKey.get(keys[0])?.name ?? "" : `${formatCount(keys.length, "example")} as one query`;
  getElement("query-hint").textContent = "";
  getElement("examples").classList.toggle("multiple", !isSingle);
  getElement("examples").replaceChildren(...keys.map((key) => {
    const frame = createElement("div", { class: "frame" }, !isSingle && createRemoveButton(key, keys));
    fetchPreview(collectionName, key).then(
      (preview) => signal.aborted || showPreview(frame, preview, isSingle),
      (error) => frame.prepend(createElement("span", { class: "hint", title: error.message }, "No preview")),
    );
    return frame;
  }));
  showCrop();
  // The button that had the focus may now be hidden or removed.
  if (hadFocus) getElement(keys.length ? "pick" : "drop-zone").focus({ preventScroll: true });
}

function createRemoveButton(key, keys) {
  const click = () => navigateTo({ examples: keys.filter((otherKey) => otherKey !== key) });
  const label = `Remove example ${keys.indexOf(key) + 1}`;
  return createElement("button", { class: "corner", type: "button", "aria-label": label, click }, "×");
}

/** The server decodes uploads too, since a browser can't display HEIC or RAW, and may apply another orientation. */
async function fetchPreview(collectionName, key) {
  const file = uploadsByKey.get(key);
  if (file) {
    const body = createFormData([["image", file], ["side", PREVIEW_MAX_SIZE]]);
    const response = await sendRequest("preview", { method: "POST", body });
    const [width, height] = response.headers.get("Image-Size").split("x").map(Number);
    return { path: file.name, width, height, blob: await response.blob() };
  }
  const image = await fetchJson(buildCollectionUrl(collectionName, `images/${key}`));
  return { ...image, blob: await fetchThumbnail(collectionName, image, PREVIEW_MAX_SIZE) };
}

function showPreview(frame, preview, isCroppable) {
  frame.prepend(setImageBlob(createElement("img", { alt: getFileName(preview.path) }), preview.blob));
  if (!isCroppable) return;
  cropper = createCropper(preview, (box) => setCrop(box.join(",")));
  frame.style.aspectRatio = Math.min(Math.max(preview.width / preview.height, MIN_ASPECT_RATIO), MAX_ASPECT_RATIO);
  frame.append(cropper.element);
  getElement("query-name").textContent = preview.path;
  getElement("query-hint").textContent = "Drag a box on it to search for that part.";
  showCrop();
}

function setCrop(text) {
  cropInput.value = text;
  cropInput.dispatchEvent(new Event("change", { bubbles: true }));
}

getElement("drop-zone").onclick = getElement("pick").onclick = () => getElement("file").click();
getElement("uncrop").onclick = () => {
  setCrop("");
  getElement("pick").focus();
};
getElement("clear").onclick = () => navigateTo({ examples: [] });
getElement("file").onchange = ({ target }) => {
  searchByFiles(target.files);
  target.value = "";
};
document.addEventListener("paste", (event) => getRoute().view !== "jobs" && searchByFiles(event.clipboardData.files));
