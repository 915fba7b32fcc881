// Formatting of values for display.

export const getFileName = (path) => path.slice(path.lastIndexOf("/") + 1);

export const formatPercent = (score) => `${Math.round(score * 100)}%`;

/** Returns a count with its noun, such as "1,200 photos". */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

/** Returns `seconds` as M:SS, or from one hour as HH:MM:SS. */
export function formatTime(seconds) {
  return new Date(seconds * 1000).toISOString().slice(11, 19).replace(/^00:0?/, "");
}
