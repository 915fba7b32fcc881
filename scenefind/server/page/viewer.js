// The viewer dialog: one hit at full size, with its fragment scores and its asset's metadata.

import { buildMediaUrl, fetchJson } from "./api.js";
import { createBoxes, createChip, matchAspectRatio } from "./components.js";
import { createButton, createElement, getElement } from "./dom.js";
import { formatPercent, formatTime, getFileName } from "./formatting.js";
import { createPlayer } from "./player.js";

const dialog = getElement("#viewer");
let activePlayer = null;
let currentHit = null;

/** Shows `hits[index]`. `actions` has `searchSimilar(hit)`, `applyFilters(changes)` and `restoreFocus(index)`. */
export function openViewer(hits, index, actions) {
  const hit = hits[index];
  currentHit = hit;
  const assetPromise = fetchJson(`/v1/assets/${encodeURIComponent(hit.id)}`, { library: hit.library }).catch(() => null);
  clearStage();
  getElement("#stage").replaceChildren(createMediaContainer(hit, assetPromise));
  getElement("#name").textContent = getFileName(hit.path);
  const timeRange = hit.start === undefined ? "" : `, from ${formatTime(hit.start)} to ${formatTime(hit.end)}`;
  getElement("#about").textContent = hit.score === undefined ? "" : `${formatPercent(hit.score)} match${timeRange}`;
  getElement("#evidence").replaceChildren(...(hit.fragments ?? []).map(createFragmentRow));

  const applyFilters = (changes) => {
    closeForNavigation();
    actions.applyFilters(changes);
  };
  getElement("#facts").replaceChildren();
  assetPromise.then((asset) => {
    if (asset && currentHit === hit) getElement("#facts").replaceChildren(...createMetadataRows(asset, applyFilters));
  });

  getElement("#original").href = buildMediaUrl(hit, "file");
  getElement("#like").onclick = () => {
    const time = activePlayer?.getCurrentTime() || hit.time;
    closeForNavigation();
    actions.searchSimilar({ ...hit, time });
  };
  for (const [selector, targetIndex] of [["#previous", index - 1], ["#next", index + 1]]) {
    getElement(selector).disabled = !hits[targetIndex];
    getElement(selector).onclick = () => openViewer(hits, targetIndex, actions);
  }
  dialog.onclose = () => {
    clearStage();
    actions.restoreFocus(index);
  };
  if (!dialog.open) dialog.showModal();
}

/** Closes the dialog without restoring the focus to the hit's tile, which a new search replaces. */
function closeForNavigation() {
  dialog.onclose = null;
  clearStage();
  dialog.close();
}

function clearStage() {
  getElement("#stage").replaceChildren();
  activePlayer?.unloadSource();
  activePlayer = null;
}

function createMediaContainer(hit, assetPromise) {
  const thumbnailUrl = buildMediaUrl(hit, "thumbnail", { time: hit.time });
  const thumbnail = createElement("img", { src: thumbnailUrl, alt: getFileName(hit.path) });
  const boxOverlay = createElement("div", {}, ...createBoxes(hit));
  const container = createElement("div", { className: "frame" }, thumbnail, boxOverlay);
  matchAspectRatio(container, thumbnail);
  if (hit.kind === "photo") {
    const preview = createElement("img", { src: buildMediaUrl(hit, "preview"), alt: thumbnail.alt });
    preview.decode().then(() => thumbnail.replaceWith(preview), () => {}); // On failure, the thumbnail remains.
    return container;
  }

  const statusMessage = createElement("p", { hidden: true, role: "status" });
  const showStatus = (text) => {
    statusMessage.textContent = text;
    statusMessage.hidden = !text;
  };
  const player = createPlayer(hit, assetPromise.then((asset) => asset?.duration ?? 0), showStatus);
  activePlayer = player;
  player.video.ontimeupdate = () => boxOverlay.replaceChildren(...createBoxes(hit, player.getCurrentTime()));
  container.replaceChildren(player.video, boxOverlay, statusMessage);
  return container;
}

function createFragmentRow(fragment, fragmentIndex) {
  const hasTime = fragment.time !== undefined;
  const chip = createChip(fragment, fragmentIndex, hasTime ? "button" : "span");
  if (hasTime) chip.onclick = () => activePlayer.seekToTime(fragment.time);
  const scoreText = formatPercent(fragment.score) + (hasTime ? ` at ${formatTime(fragment.time)}` : "");
  return createElement("div", {}, chip, createElement("small", {}, scoreText));
}

/** Returns a `dt` and a `dd` element for each of the asset's values. A filterable value is a button. */
function createMetadataRows(asset, applyFilters) {
  const directory = asset.path.slice(0, asset.path.lastIndexOf("/"));
  const date = asset.taken?.slice(0, 10);
  const fieldEntries = [...Object.entries(asset.fields), ...asset.keywords.map((keyword) => ["keyword", keyword])];
  const createFilterButton = (text, changes) => createButton(text, () => applyFilters(changes));
  const rows = [
    ["folder", createFilterButton(directory, { folder: directory })],
    ["taken", date && createFilterButton(asset.taken.replace("T", " "), { after: date, before: date })],
    ["size", `${asset.width} × ${asset.height}`],
    ["length", asset.duration && formatTime(asset.duration)],
    ...asset.captions.map((caption) => ["caption", caption]),
    ...fieldEntries.map(([name, value]) => [name, createFilterButton(value, { where: `${name}=${value}` })]),
  ];
  return rows
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]);
}

getElement("#close").onclick = () => dialog.close();
dialog.addEventListener("click", (event) => {
  if (event.target === dialog) dialog.close(); // A click on the backdrop.
});
addEventListener("keydown", (event) => {
  const selector = { ArrowLeft: "#previous", ArrowRight: "#next" }[event.key];
  if (dialog.open && selector && event.target.tagName !== "VIDEO") getElement(selector).click();
});
