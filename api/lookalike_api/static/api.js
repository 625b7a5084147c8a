// The HTTP client. URLs are relative, so the page also works under a reverse proxy's path prefix.

import { sleep } from "./async.js";
import { getStoredToken, promptForToken } from "./token.js";

const MAX_RETRIES = 2;

/**
 * Resolve to a successful response, or throw an error with the server's message and `status`.
 * A 401 prompts for the token, and a 429 is retried up to `retries` times. The other `options` go to `fetch`.
 */
export async function sendRequest(path, { query, json, retries = MAX_RETRIES, ...options } = {}) {
  const url = query ? `${path}?${new URLSearchParams(query)}` : path;
  for (;;) {
    const token = getStoredToken();
    const headers = {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(json && { "Content-Type": "application/json" }),
    };
    const response = await fetch(url, { body: json && JSON.stringify(json), ...options, headers }).catch(() => {
      options.signal?.throwIfAborted();
      throw new Error("The server doesn't answer. Check that lookalike serve is running.");
    });
    if (response.ok) return response;
    if (response.status === 401) await promptForToken(token);
    else if (response.status === 429 && retries-- > 0) await sleep(1000 * (response.headers.get("Retry-After") ?? 1));
    else throw await parseError(response);
  }
}

export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

export const buildCollectionUrl = (name, subpath) => `collections/${encodeURIComponent(name)}/${subpath}`;

/** `fields` is an array of [name, value] pairs, in which a name may repeat. */
export function createFormData(fields) {
  const data = new FormData();
  for (const [name, value] of fields) data.append(name, value);
  return data;
}

async function parseError(response) {
  const { detail } = await response.json().catch(() => ({}));
  return Object.assign(new Error(detail ?? `The server returned status ${response.status}.`), { status: response.status });
}
