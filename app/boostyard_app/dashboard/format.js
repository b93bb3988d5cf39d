// Formatting numbers, sizes and times for display.

export const NONE = "–";

const isMissing = (value) => value === null || value === undefined;

export const count = (value) => (isMissing(value) ? NONE : value.toLocaleString("en"));
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const words = (code) => code.replaceAll("_", " ");
export const list = (names) => new Intl.ListFormat("en").format(names);
/** Shorten text to the longest name that the API accepts for a job. */
export const jobName = (text) => [...text].slice(0, 256).join("");
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export function score(value) {
  if (isMissing(value)) return NONE;
  return Math.abs(value) >= 10_000 ? count(Math.round(value)) : value.toPrecision(4);
}

export function parameter(value) {
  if (typeof value === "string") return value;
  return typeof value === "number" && !Number.isInteger(value)
    ? String(Number(value.toPrecision(4)))
    : JSON.stringify(value);
}

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${Number((value / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export function duration(seconds) {
  if (isMissing(seconds)) return NONE;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** Format the time from `start` to `end`, or from `start` until now if there is no `end`. */
export function elapsed(start, end) {
  if (!start) return NONE;
  return duration(Math.max(0, ((end ? new Date(end) : Date.now()) - new Date(start)) / 1000));
}

export function dateTime(time) {
  const day = new Date(time).toLocaleDateString([], { month: "short", day: "numeric" });
  return `${day}, ${clock(time)}`;
}
