// The bearer token. It is never stored in a cookie or a URL, so no other site or port receives it.

import { getElement } from "./dom.js";

const STORAGE_KEY = "lookalike token";
let pendingPrompt = null;

export const getStoredToken = () => sessionStorage.getItem(STORAGE_KEY);

/** Resolve once there is a token to try in place of `rejectedToken`. Concurrent requests share one dialog. */
export function promptForToken(rejectedToken) {
  if (getStoredToken() !== rejectedToken) return Promise.resolve();
  pendingPrompt ??= new Promise((resolve) => {
    const dialog = getElement("sign-in");
    getElement("token-error").hidden = !rejectedToken;
    getElement("token").value = "";
    dialog.onclose = () => pendingPrompt && !dialog.open && dialog.showModal();
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(STORAGE_KEY, getElement("token").value);
      pendingPrompt = null;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return pendingPrompt;
}
