// Display formats of numbers, times and paths.

export const formatNumber = (value) => value.toLocaleString("en");

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const getFileName = (path) => path.slice(path.lastIndexOf("/") + 1);

export function formatBytes(size) {
  return size < 1e6 ? `${Math.max(1, Math.round(size / 1e3))} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function formatDuration(seconds) {
  if (seconds < 100) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const formatTimestamp = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
