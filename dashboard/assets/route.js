/** @file The view that an address such as `#cache?range=1m&search=train` names. */

export function pageId() {
  return location.hash.slice(1).split("?")[0];
}

function parameters() {
  return new URLSearchParams(/\?(.*)/s.exec(location.hash)?.[1]);
}

/** @param {string} name */
export function parameter(name) {
  return parameters().get(name) ?? "";
}

/**
 * The address of this view with some parameters changed. An empty one is left out.
 * @param {Record<string, string>} changes
 * @param {string} page Another page keeps only the range and the job.
 */
export function address(changes, page = pageId()) {
  const kept =
    page === pageId()
      ? Object.fromEntries(parameters())
      : { range: parameter("range"), job: parameter("job") };
  const query = new URLSearchParams(Object.entries({ ...kept, ...changes }).filter(([, value]) => value));
  return query.size ? `#${page}?${query}` : `#${page}`;
}

/**
 * Changes the view without a new entry in the browser's history.
 * @param {Record<string, string>} changes
 */
export function amend(changes) {
  location.replace(address(changes));
}

/** Has the view loaded again now, after a command changed it. */
export function reload() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}
