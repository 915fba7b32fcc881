// The page's entry point. The URL is the search state: every control updates it, and the page is rendered from it.

import { buildMediaUrl, buildUrl, createSession, fetchJson } from "./api.js";
import { createButton, createElement, getElement } from "./dom.js";
import { formatCount } from "./formatting.js";
import { createFragmentToggles, createTiles, focusTile } from "./grid.js";
import { pollStatus, serverState } from "./indexing_status.js";
import { openViewer } from "./viewer.js";

const FILTER_NAMES = ["kind", "after", "before", "folder", "where", "all"];
const EMPTY_FILTERS = Object.fromEntries(FILTER_NAMES.map((name) => [name, ""]));
const EMPTY_QUERY = { q: "", like: "", time: "" };
const HIT_LIMITS = [24, 72, 200, 500, 1000]; // "Show more" advances to the next limit.
const DEBOUNCE_MS = 140;

const formFields = getElement("#search").elements;
let queryImage = null; // An uploaded File, the only search state that is not in the URL.
let hits = [];
let hitLimitIndex = 0;
let searchController = new AbortController();
let debounceTimer;
let isEditingQuery = false; // While true, a search replaces the history entry: one entry per query, not per keystroke.
let isInitialized = false;

const hitActions = {
  openHit: (hit) => openViewer(hits, hits.indexOf(hit), hitActions),
  searchSimilar: (hit) => updateSearch({ q: "", like: hit.id, time: hit.time }),
  applyFilters: updateSearch,
  restoreFocus: focusTile,
};

const getUrlParameters = () => Object.fromEntries(new URLSearchParams(location.search));

function getLibraryName() {
  const isDefaultAvailable = serverState.libraries.includes(serverState.default) || serverState.indexing;
  const fallbackName = isDefaultAvailable ? serverState.default : serverState.libraries[0];
  return (getUrlParameters().library || fallbackName || serverState.default).toLowerCase();
}

/** Merges `changes` into the URL and runs the search. A change of `q` also sets the query image to `image`. */
function updateSearch(changes, { image = null, replaceHistory = false } = {}) {
  clearTimeout(debounceTimer);
  if ("q" in changes) queryImage = image;
  const url = buildUrl("/", { ...getUrlParameters(), ...changes });
  if (replaceHistory || url === location.pathname + location.search) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  isEditingQuery = false;
  scrollTo(0, 0);
  renderForm();
  return runSearch();
}

function renderForm() {
  const parameters = getUrlParameters();
  const selectedLibrary = getLibraryName();
  const libraryNames = [...new Set([...serverState.libraries, selectedLibrary])];
  formFields.library.replaceChildren(...libraryNames.map((name) => new Option(name, name, false, name === selectedLibrary)));
  for (const name of ["q", ...FILTER_NAMES]) {
    const value = parameters[name] ?? "";
    if (name === "all") formFields.all.checked = Boolean(value);
    else if (formFields[name].value.trim() !== value) formFields[name].value = value;
  }
  getElement("#active").textContent = FILTER_NAMES.filter((name) => parameters[name]).length || "";
  document.title = parameters.q ? `${parameters.q} · scenefind` : "scenefind";
}

/** Returns the search's hits or, without a query, the newest assets. */
async function fetchHits(limit, signal) {
  const parameters = { ...getUrlParameters(), library: getLibraryName(), k: limit, page: "" };
  const path = queryImage || parameters.q || parameters.like ? "/v1/search" : "/v1/assets";
  const options = queryImage ? { signal, method: "POST", body: queryImage } : { signal };
  const response = await fetchJson(path, parameters, options);
  return (response.hits ?? response.assets).map((hit) => ({ ...hit, library: parameters.library }));
}

/** Returns whether two hits are the same photo, which has no time range, or overlapping ranges of one video. */
function isSameHit(first, second) {
  return first.id === second.id && !(first.start >= second.end || second.start >= first.end);
}

/** Replaces the hits or, with `loadMore`, appends the new ones: a larger limit may rank the displayed hits differently. */
async function runSearch({ loadMore = false } = {}) {
  searchController.abort();
  searchController = new AbortController();
  const { signal } = searchController;
  const limitIndex = loadMore ? hitLimitIndex + 1 : 0;
  const grid = getElement("#hits");
  grid.ariaBusy = String(!loadMore);
  try {
    const fetchedHits = await fetchHits(HIT_LIMITS[limitIndex], signal);
    const isNewHit = (hit) => !hits.some((displayedHit) => isSameHit(displayedHit, hit));
    const newHits = loadMore ? fetchedHits.filter(isNewHit) : fetchedHits;
    const tiles = await createTiles(newHits, hitActions);
    if (signal.aborted) return;
    hitLimitIndex = limitIndex;
    if (loadMore) {
      hits = [...hits, ...newHits];
      grid.append(...tiles);
    } else {
      hits = newHits;
      grid.replaceChildren(...tiles);
    }
    renderSummary({ hasMore: fetchedHits.length === HIT_LIMITS[limitIndex] && limitIndex + 1 < HIT_LIMITS.length });
    if (loadMore) focusTile(hits.length - newHits.length);
  } catch (error) {
    if (signal.aborted) return;
    hits = [];
    grid.replaceChildren();
    renderSummary({ hasMore: false, error });
  }
  grid.ariaBusy = "false";
}

/** Returns the chip that shows and clears the query image or asset, or null if the query has neither. */
function createQueryImageChip({ like, time }) {
  if (!queryImage && !like) return null;
  const src = queryImage
    ? URL.createObjectURL(queryImage)
    : buildMediaUrl({ id: like, library: getLibraryName() }, "thumbnail", { time });
  const chip = createButton("Like this picture  ✕", () => updateSearch(EMPTY_QUERY), "example");
  chip.prepend(createElement("img", { src, alt: "", onload: () => URL.revokeObjectURL(src) }));
  return chip;
}

/** Renders the elements around the grid: the hit count, the chips, the buttons and the empty state. */
function renderSummary({ hasMore, error }) {
  const parameters = getUrlParameters();
  const summary = {
    hasMore,
    error,
    hasQuery: Boolean(parameters.q || parameters.like || queryImage),
    hasFilters: FILTER_NAMES.some((name) => name !== "all" && parameters[name]),
    includesWeakMatches: Boolean(parameters.all),
    librarySize: formatLibrarySize(),
  };
  const chips = [createQueryImageChip(parameters), ...createFragmentToggles(hits[0])];
  getElement("#count").textContent = formatHitCount(summary);
  getElement("#chips").replaceChildren(...chips.filter(Boolean));
  getElement("#more").hidden = !hasMore;
  getElement("#weaker").hidden = hasMore || !summary.hasQuery || summary.includesWeakMatches || !hits.length;
  getElement("#notice").hidden = hits.length > 0;
  if (!hits.length) renderEmptyState(summary);
}

/** Returns a text such as "11 photos and 1 video", or "" for an empty library. */
function formatLibrarySize() {
  const { photos: photoCount, videos: videoCount } = serverState.status ?? {};
  const countTexts = [];
  if (photoCount) countTexts.push(formatCount(photoCount, "photo"));
  if (videoCount) countTexts.push(formatCount(videoCount, "video"));
  return countTexts.join(" and ");
}

function formatHitCount({ hasMore, error, hasQuery, hasFilters, includesWeakMatches, librarySize }) {
  if (error) return "";
  if (hasQuery && includesWeakMatches) return `The nearest ${hits.length}`;
  if (hasQuery) return `${hasMore ? "The best " : ""}${formatCount(hits.length, "match", "matches")}`;
  if (hasFilters) return `${hasMore ? "The newest " : ""}${formatCount(hits.length, "file")} of ${librarySize}`;
  return librarySize ? `${librarySize} in ${getLibraryName()}` : "";
}

function renderEmptyState(summary) {
  const [heading, message] = getEmptyStateTexts(summary);
  getElement("#notice h2").textContent = heading;
  getElement("#notice p").textContent = message;
  const buttons = [];
  if (summary.hasQuery && !summary.includesWeakMatches && summary.librarySize && !summary.error) {
    buttons.push(createButton("Show the nearest anyway", () => updateSearch({ all: true })));
  }
  if (summary.hasFilters) buttons.push(createButton("Clear the filters", () => updateSearch(EMPTY_FILTERS)));
  getElement("#notice div").replaceChildren(...buttons);
}

function getEmptyStateTexts({ error, hasQuery, hasFilters, librarySize }) {
  if (serverState.isIndexing && !librarySize) {
    return ["Indexing has begun", "Pictures will appear here as they are embedded."];
  }
  if (error) return ["That did not work", error.message];
  if (!librarySize) return ["This library is empty", "Add to it with: scenefind index DIRECTORY"];
  const predicate = hasQuery ? "clearly shows that" : "fits";
  return ["Nothing matches", `Nothing among ${librarySize} ${predicate}${hasFilters ? " with these filters" : ""}.`];
}

/** Repeats the search during indexing, unless the first page is full or the user is interacting with the hits. */
function handleLibraryChange() {
  const isInteracting =
    getElement("#viewer").open || getElement("#hits").contains(document.activeElement) || hitLimitIndex > 0;
  if (!isInteracting && hits.length < HIT_LIMITS[0]) runSearch();
  else if (hits.length) renderSummary({ hasMore: !getElement("#more").hidden });
}

/** Creates a session with `apiKey` or, if that fails or is missing, with the stored token. */
async function authenticateUser(apiKey) {
  try {
    await createSession(apiKey);
  } catch (error) {
    if (!apiKey) throw error;
    await createSession();
  }
}

function showSignInForm(message) {
  getElement("#signin").hidden = false;
  getElement("#signin [role=alert]").textContent = message;
  getElement("#signin input").focus();
}

async function initializePage(apiKey) {
  try {
    await authenticateUser(apiKey);
  } catch (error) {
    if (error.status === 401) showSignInForm(apiKey ? "That key is not right." : "");
    else showSignInForm(error.message);
    return;
  }
  getElement("#signin").hidden = true;
  const handleStatusChange = () => {
    if (isInitialized) handleLibraryChange();
  };
  await pollStatus(getLibraryName, handleStatusChange).catch(() => {});
  isInitialized = true;
  const pendingQuery = formFields.q.value.trim(); // Typed during the requests above.
  await updateSearch(pendingQuery ? { ...EMPTY_QUERY, q: pendingQuery } : {}, { replaceHistory: true });
}

/** Initializes the page with the key in the URL fragment, if any, and removes the fragment from the history entry. */
function initializeFromUrl() {
  const apiKey = new URLSearchParams(location.hash.slice(1)).get("key");
  history.replaceState(null, "", location.pathname + location.search);
  return initializePage(apiKey);
}

async function submitQuery() {
  if (!isInitialized) return;
  const changes = { ...EMPTY_QUERY, q: formFields.q.value.trim() };
  const searchPromise = updateSearch(changes, { replaceHistory: isEditingQuery });
  isEditingQuery = true;
  await searchPromise;
}

function searchByImage(file) {
  if (file) updateSearch(EMPTY_QUERY, { image: file });
}

formFields.q.oninput = () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(submitQuery, DEBOUNCE_MS);
};
formFields.q.onblur = () => {
  isEditingQuery = false;
};
formFields.q.addEventListener("keydown", async (event) => {
  if (event.isComposing) return;
  if (event.key === "ArrowDown") {
    event.preventDefault();
    focusTile(0);
  } else if (event.key === "Enter") {
    event.preventDefault();
    await submitQuery();
    isEditingQuery = false;
  }
});
getElement("#search").onsubmit = (event) => event.preventDefault();
getElement("#filters").onchange = async ({ target }) => {
  if (target.name === "library") {
    await updateSearch({ library: target.value, like: "", time: "" });
    pollStatus(getLibraryName, handleLibraryChange).catch(() => {});
  } else {
    await updateSearch({ [target.name]: target.type === "checkbox" ? target.checked : target.value.trim() });
  }
};
getElement("#toggle").onclick = () => {
  const filterPanel = getElement("#filters");
  filterPanel.hidden = !filterPanel.hidden;
  getElement("#toggle").ariaExpanded = String(!filterPanel.hidden);
};
getElement("#clear").onclick = () => updateSearch(EMPTY_FILTERS);
getElement("#home").onclick = (event) => {
  event.preventDefault();
  updateSearch({ ...EMPTY_QUERY, ...EMPTY_FILTERS });
};
getElement("#more").onclick = () => runSearch({ loadMore: true });
getElement("#weaker").onclick = () => updateSearch({ all: true });
getElement("#pick").onclick = () => getElement("#file").click();
getElement("#file").onchange = ({ target }) => {
  searchByImage(target.files[0]);
  target.value = ""; // Otherwise, selecting the same file again fires no change event.
};
getElement("#signin").onsubmit = (event) => {
  event.preventDefault();
  initializePage(getElement("#signin input").value.trim());
};

addEventListener("hashchange", initializeFromUrl);
addEventListener("popstate", () => {
  if (location.hash) return; // The hashchange listener handles it.
  getElement("#viewer").close();
  queryImage = null;
  renderForm();
  runSearch();
});
addEventListener("paste", (event) => searchByImage(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  getElement("#drop").hidden = !event.dataTransfer.types.includes("Files");
});
addEventListener("dragleave", (event) => {
  if (!event.relatedTarget) getElement("#drop").hidden = true;
});
addEventListener("drop", (event) => {
  event.preventDefault();
  getElement("#drop").hidden = true;
  searchByImage(event.dataTransfer.files[0]);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.tagName === "INPUT" || getElement("#viewer").open) return;
  event.preventDefault();
  formFields.q.select();
});

initializeFromUrl();
