// Lazily loaded thumbnail tiles, and keyboard navigation in a grid of them.

import { buildCollectionUrl, sendRequest } from "./api.js";
import { createElement } from "./dom.js";
import { formatBytes, getFileName } from "./format.js";
import { buildLink } from "./router.js";

const THUMBNAIL_MAX_SIZE = 384;
const MAX_TOOLTIP_COPIES = 10;
const VERIFICATION_LABELS = { confirmed: "Confirmed", rejected: "Rejected", not_checked: "Not checked" };
const loadersByFrame = new WeakMap();
const viewportObserver = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    viewportObserver.unobserve(target);
    loadersByFrame.get(target)();
  }
}, { rootMargin: "400px" });

/** Return a JPEG blob, since an <img> can't send the token. The file size in the URL bypasses the cache after an edit. */
export async function fetchThumbnail(collectionName, image, maxSize) {
  const query = { side: maxSize, v: image.bytes };
  return (await sendRequest(buildCollectionUrl(collectionName, `images/${image.id}/thumbnail`), { query })).blob();
}

export function setImageBlob(imageElement, blob) {
  imageElement.src = URL.createObjectURL(blob);
  imageElement.onload = () => {
    URL.revokeObjectURL(imageElement.src);
    imageElement.classList.add("loaded");
  };
  return imageElement;
}

/** Create an SVG that covers an `object-fit: contain` image. `shapes` use the full-size image's pixel coordinates. */
export function createOverlay({ width, height }, ...shapes) {
  return createElement("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" }, shapes);
}

export const createBoxOutline = ([x, y, width, height]) => createElement("rect", { class: "box", x, y, width, height });

function createThumbnail(collectionName, image, badge) {
  const imageElement = createElement("img", { alt: "" });
  const frame = createElement("span", { class: "frame" },
    imageElement,
    image.box && createOverlay(image, createBoxOutline(image.box)),
    badge && createElement("span", { class: "badge" }, badge));
  loadersByFrame.set(frame, () => fetchThumbnail(collectionName, image, THUMBNAIL_MAX_SIZE).then(
    (blob) => setImageBlob(imageElement, blob),
    (error) => imageElement.replaceWith(createElement("span", { class: "hint", title: error.message }, "Can't read the file")),
  ));
  viewportObserver.observe(frame);
  return frame;
}

/** Create a link that searches by `image`. `badge` overlays the thumbnail, `detail` follows the name, and `button` the link. */
export function createTile(collectionName, image, { badge, detail, button } = {}) {
  const metadataLines = Object.entries(image.metadata ?? {}).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  const title = [image.path, ...(image.copies ?? []).slice(0, MAX_TOOLTIP_COPIES), ...metadataLines].join("\n");
  const subtitle = [
    VERIFICATION_LABELS[image.verification],
    `${image.width} × ${image.height}`,
    image.copies?.length ? `+${image.copies.length} identical` : formatBytes(image.bytes),
  ].filter(Boolean).join(" · ");
  const href = buildLink({ view: "search", collection: collectionName, examples: [image.id] });
  return createElement("li", { class: "tile" },
    createElement("a", { href, title },
      createThumbnail(collectionName, image, badge),
      createElement("span", { class: "caption" },
        createElement("span", { class: "name" }, getFileName(image.path)),
        detail && createElement("span", { class: "detail" }, detail),
        createElement("span", { class: "hint" }, subtitle))),
    button);
}

/** Make the arrow keys, Home and End move the focus among the tiles of `grid`. */
export function enableKeyboardNavigation(grid) {
  grid.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const tiles = [...grid.querySelectorAll(".tile")];
    const index = tiles.indexOf(event.target.closest(".tile"));
    const columnCount = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
    const offsetsByKey = {
      ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount, Home: -index, End: tiles.length - 1 - index,
    };
    const nextTile = tiles[index + offsetsByKey[event.key]];
    if (!nextTile) return;
    event.preventDefault();
    nextTile.querySelector("a").focus();
  });
}
