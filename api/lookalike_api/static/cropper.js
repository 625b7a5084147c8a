// Selection of a crop box by dragging on the query image.

import { createElement } from "./dom.js";
import { createBoxOutline, createOverlay } from "./tiles.js";

const MIN_DRAG_PIXELS = 8; // In screen pixels. A shorter drag is a click.

/**
 * Return { element, showBox } for an image of `size` ({ width, height }).
 * `onCrop` receives [x, y, width, height] in image pixels. `showBox` draws such a box, or clears it if given null.
 */
export function createCropper(size, onCrop) {
  const element = createOverlay(size);
  let currentBox = null;
  let startEvent = null;

  function drawBox(box) {
    if (!box) return element.replaceChildren();
    const [x, y, width, height] = box;
    const maskPath = `M0 0H${size.width}V${size.height}H0Z M${x} ${y}h${width}v${height}h${-width}Z`;
    element.replaceChildren(createElement("path", { class: "crop-mask", d: maskPath }), createBoxOutline(box));
  }

  function toImageCoordinates({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(element.getScreenCTM().inverse());
    const clamp = (value, maximum) => Math.round(Math.min(Math.max(value, 0), maximum));
    return [clamp(x, size.width), clamp(y, size.height)];
  }

  function getDraggedBox(event) {
    const [[x0, y0], [x1, y1]] = [toImageCoordinates(startEvent), toImageCoordinates(event)];
    return [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
  }

  element.classList.add("cropper");
  element.onpointerdown = (event) => {
    if (event.button !== 0) return;
    startEvent = event;
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => startEvent && drawBox(getDraggedBox(event));
  element.onpointerup = element.onpointercancel = (event) => {
    if (!startEvent) return;
    const box = getDraggedBox(event);
    const dragPixels = Math.min(box[2], box[3]) * element.getScreenCTM().a; // `a` is the horizontal scale.
    startEvent = null;
    if (event.type === "pointerup" && dragPixels >= MIN_DRAG_PIXELS) onCrop(box);
    else drawBox(currentBox);
  };
  return { element, showBox: (box) => drawBox((currentBox = box)) };
}
