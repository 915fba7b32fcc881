// The result grid: tiles, fragment chips and keyboard navigation.

import { buildMediaUrl } from "./api.js";
import { createBoxes, createChip, matchAspectRatio } from "./components.js";
import { createButton, createElement, getElement } from "./dom.js";
import { formatPercent, formatTime, getFileName } from "./formatting.js";

const THUMBNAIL_TIMEOUT_MS = 350;
const MIN_TILE_ASPECT_RATIO = 0.3;
const VERTICAL_DISTANCE_WEIGHT = 100;

const grid = getElement("#hits");

/**
 * Returns a tile for each hit. `actions` has `openHit(hit)` and `searchSimilar(hit)`.
 * Waits briefly for the thumbnails, so that the grid is laid out only once.
 */
export async function createTiles(hits, actions) {
  const tiles = hits.map((hit) => createTile(hit, actions));
  const pendingLayouts = tiles.map((tile) => matchAspectRatio(tile, tile.querySelector("img"), MIN_TILE_ASPECT_RATIO));
  const timeout = new Promise((resolve) => setTimeout(resolve, THUMBNAIL_TIMEOUT_MS));
  await Promise.race([Promise.all(pendingLayouts), timeout]);
  return tiles;
}

function createTile(hit, { openHit, searchSimilar }) {
  const fileName = getFileName(hit.path);
  const thumbnailUrl = buildMediaUrl(hit, "thumbnail", { time: hit.time });
  const timeRange = hit.start === undefined ? "Video" : `${formatTime(hit.start)}–${formatTime(hit.end)}`;
  const openButton = createElement(
    "button",
    { type: "button", className: "open", onclick: () => openHit(hit) },
    createElement("img", { src: thumbnailUrl, alt: fileName, draggable: false }),
    ...createBoxes(hit),
    createElement("span", { className: "name", ariaHidden: "true" }, fileName),
    hit.kind === "video" && createElement("span", { className: "badge moment" }, timeRange),
    hit.score !== undefined && createElement("span", { className: "badge score" }, formatPercent(hit.score)),
  );
  const similarButton = createButton("More like this", () => searchSimilar(hit), "similar");
  similarButton.tabIndex = -1;
  return createElement("li", { className: "hit" }, openButton, similarButton);
}

/** Returns a chip for each query fragment of `hit`. A click toggles the fragment's boxes in the grid. */
export function createFragmentToggles(hit) {
  return (hit?.fragments ?? []).map((fragment, fragmentIndex) => {
    const chip = createChip(fragment, fragmentIndex, "button");
    if (fragment.negated) return chip;
    chip.ariaPressed = "true";
    chip.title = "Show or hide its boxes";
    chip.onclick = () => {
      const wasPressed = chip.ariaPressed === "true";
      chip.ariaPressed = String(!wasPressed);
      for (const box of grid.querySelectorAll(`.box[data-fragment="${fragmentIndex}"]`)) box.hidden = wasPressed;
    };
    return chip;
  });
}

export function focusTile(index) {
  grid.querySelectorAll(".open")[index]?.focus();
}

/** Returns the button that is nearest to `currentButton` in the row above (`direction` -1) or below (1). */
function findInAdjacentRow(buttons, currentButton, direction) {
  const getCenterX = (rectangle) => rectangle.left + rectangle.width / 2;
  const origin = currentButton.getBoundingClientRect();
  const getDistance = (button) => {
    const rectangle = button.getBoundingClientRect();
    const verticalDistance = (rectangle.top - origin.top) * direction;
    if (verticalDistance <= 1) return Infinity;
    return verticalDistance * VERTICAL_DISTANCE_WEIGHT + Math.abs(getCenterX(rectangle) - getCenterX(origin));
  };
  const candidates = buttons.filter((button) => getDistance(button) < Infinity);
  return candidates.sort((first, second) => getDistance(first) - getDistance(second))[0];
}

grid.addEventListener("keydown", (event) => {
  const buttons = [...grid.querySelectorAll(".open")];
  const index = buttons.indexOf(event.target);
  const findFocusTarget = {
    ArrowLeft: () => buttons[index - 1],
    ArrowRight: () => buttons[index + 1],
    ArrowUp: () => findInAdjacentRow(buttons, event.target, -1) ?? getElement("#q"),
    ArrowDown: () => findInAdjacentRow(buttons, event.target, 1),
  }[event.key];
  if (!findFocusTarget || event.altKey || event.metaKey) return;
  event.preventDefault();
  findFocusTarget()?.focus();
});
