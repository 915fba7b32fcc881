// Polling and display of a library's indexing status: indexed, pending and failed files.

import { fetchJson } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { formatCount } from "./formatting.js";

const INDEXING_POLL_INTERVAL_MS = 2000;
const IDLE_POLL_INTERVAL_MS = 15000;

/** The latest response of `/v1/libraries`, and in `status` that of `/v1/status`. */
export const serverState = { libraries: [], default: "", indexing: null, status: null, isIndexing: false };
let pollTimer;

const getStatusFingerprint = () => [serverState.status?.library, serverState.status?.indexed, serverState.isIndexing].join();

/** Fetches the status now and then periodically. Calls `onChange` when the searchable files may have changed. */
export async function pollStatus(getLibraryName, onChange) {
  clearTimeout(pollTimer);
  const previousFingerprint = getStatusFingerprint();
  try {
    if (!document.hidden || !serverState.status) {
      await fetchStatus(getLibraryName);
      renderStatus();
    }
  } finally {
    clearTimeout(pollTimer);
    const interval = serverState.isIndexing ? INDEXING_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS;
    pollTimer = setTimeout(() => pollStatus(getLibraryName, onChange).catch(() => {}), interval);
  }
  if (previousFingerprint !== getStatusFingerprint()) onChange();
}

async function fetchStatus(getLibraryName) {
  Object.assign(serverState, await fetchJson("/v1/libraries"));
  const library = getLibraryName(); // The default library depends on the response above.
  try {
    serverState.status = await fetchJson("/v1/status", { library });
  } catch (error) {
    if (error.status !== 404) throw error;
    serverState.status = null;
  }
  serverState.isIndexing = serverState.indexing === library || serverState.status?.pending > 0;
}

function renderStatus() {
  const { status, isIndexing } = serverState;
  getElement("#indexing").hidden = !isIndexing;
  const progressBar = getElement("#indexing progress");
  const progressLabel = getElement("#indexing span");
  if (status?.pending) {
    const fileCount = status.indexed + status.pending;
    progressBar.max = fileCount;
    progressBar.value = status.indexed;
    progressLabel.textContent = `${status.indexed.toLocaleString("en")} of ${formatCount(fileCount, "file")} indexed and searchable`;
  } else {
    progressBar.removeAttribute("value");
    progressLabel.textContent = "Looking through the files…";
  }

  const failures = status?.failed ?? [];
  const failureItems = failures.map(({ path, reason }) => createElement("li", {}, `${path}: ${reason}`));
  getElement("#failures").hidden = !failures.length;
  getElement("#failures summary").textContent = `${formatCount(failures.length, "file")} could not be indexed`;
  getElement("#failures ul").replaceChildren(...failureItems);
}
