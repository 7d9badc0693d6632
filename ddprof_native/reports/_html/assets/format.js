// Formats values for people to read, with the same rounding as the text report.

const NANOSECONDS_IN = new Map([
  ["nanoseconds", 1],
  ["microseconds", 1e3],
  ["milliseconds", 1e6],
  ["seconds", 1e9],
]);

const DECIMALS = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);

export const count = (value) => DECIMALS[0].format(value);

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function duration(nanoseconds) {
  const size = Math.abs(nanoseconds);
  if (size >= 999_950_000) return `${DECIMALS[2].format(nanoseconds / 1e9)} s`;
  if (size >= 100_000) return `${(nanoseconds / 1e6).toFixed(1)} ms`;
  return size ? `${(nanoseconds / 1e3).toFixed(1)} µs` : "0";
}

function bytes(value) {
  const power = [4, 3, 2, 1].find((each) => Math.abs(value) >= 1024 ** each);
  if (!power) return `${count(value)} B`;
  return `${DECIMALS[1].format(value / 1024 ** power)} ${" KMGT"[power]}iB`;
}

export function amount(value, unit) {
  if (NANOSECONDS_IN.has(unit)) return duration(value * NANOSECONDS_IN.get(unit));
  return unit === "bytes" ? bytes(value) : count(value);
}

export const share = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

export const signed = (value, unit) => (value > 0 ? "+" : "") + amount(value, unit);

/** Such as `+1.20 s (+12.0%)`. */
export function growth(base, value, unit) {
  if (base === value) return "no change";
  const relative = base ? (value > base ? "+" : "") + share(value - base, Math.abs(base)) : "new";
  return `${signed(value - base, unit)} (${value ? relative : "gone"})`;
}
