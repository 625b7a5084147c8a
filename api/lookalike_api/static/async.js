// Cancellation and delays.

/** Return a function that returns a new AbortSignal on each call, and aborts the previous signal. */
export function createSignalRenewer() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
