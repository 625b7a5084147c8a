// The current route, stored in the URL fragment so that links, reloading and the back button work.

export const VIEWS = ["search", "duplicates", "jobs"];

/** Return { view, collection, examples }. `examples` holds the ids of indexed images and the keys of uploads. */
export function getRoute() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const view = VIEWS.includes(parameters.get("view")) ? parameters.get("view") : VIEWS[0];
  return { view, collection: parameters.get("collection"), examples: parameters.getAll("example") };
}

/** Return the URL fragment of the current route with the fields in `changes` replaced. */
export function buildLink(changes) {
  const { view, collection, examples } = { ...getRoute(), ...changes };
  const parameters = [["view", view], ["collection", collection], ...examples.map((key) => ["example", key])];
  return `#${new URLSearchParams(parameters.filter(([, value]) => value !== null))}`;
}

export function navigateTo(changes) {
  location.hash = buildLink(changes);
}
