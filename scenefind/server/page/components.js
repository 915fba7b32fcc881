// Elements that the grid and the viewer share: the chips and bounding boxes of query fragments.

import { createElement } from "./dom.js";

const FRAGMENT_COLORS = ["#f59e0b", "#0ea5e9", "#ec4899", "#22c55e", "#a78bfa", "#ef4444", "#14b8a6", "#eab308"];
const MAX_BOX_OFFSET_SECONDS = 2.5;
const MIN_CONFIDENT_FRAGMENT_SCORE = 0.5;
const MIN_HIT_SCORE_FOR_UNCERTAIN_BOXES = 0.2; // Below it, the position of such a box is arbitrary.

function assignFragment(element, fragmentIndex) {
  element.style.setProperty("--hue", FRAGMENT_COLORS[fragmentIndex % FRAGMENT_COLORS.length]);
  element.dataset.fragment = fragmentIndex;
  return element;
}

export function createChip(fragment, fragmentIndex, tagName = "span") {
  if (fragment.negated) return createElement("span", { className: "chip negated" }, `without ${fragment.text}`);
  return assignFragment(createElement(tagName, { className: "chip" }, fragment.text), fragmentIndex);
}

/** Returns a bounding box for each fragment that matched near `time`. The box of a low score is dashed. */
export function createBoxes(hit, time = hit.time) {
  return (hit.fragments ?? []).flatMap((fragment, fragmentIndex) => {
    if (!fragment.box || Math.abs((fragment.time ?? 0) - (time ?? 0)) > MAX_BOX_OFFSET_SECONDS) return [];
    const isUncertain = fragment.score < MIN_CONFIDENT_FRAGMENT_SCORE;
    if (isUncertain && hit.score < MIN_HIT_SCORE_FOR_UNCERTAIN_BOXES) return [];
    const [left, top, right, bottom] = fragment.box;
    const box = assignFragment(createElement("span", { className: isUncertain ? "box unsure" : "box" }), fragmentIndex);
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((fraction) => `${fraction * 100}%`).join(" ");
    return [box];
  });
}

/** Sets the aspect ratio of `container` to that of `image` once it has loaded, so that boxes align with the image. */
export async function matchAspectRatio(container, image, minAspectRatio = 0) {
  try {
    await image.decode();
  } catch {
    return; // The stylesheet's default applies.
  }
  container.style.setProperty("--shape", Math.max(minAspectRatio, image.naturalWidth / image.naturalHeight));
}
