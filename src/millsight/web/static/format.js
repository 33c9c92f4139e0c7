// Numbers and times as text.
export function formatNumber(value, digits = 0) {
  if (value == null) return "–";
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Rounds down, so that only a whole gives 100 %. */
export const formatPercent = (fraction) => `${formatNumber(Math.floor(fraction * 1000) / 10, fraction < 1 ? 1 : 0)} %`;

export function formatTime(time) {
  return time ? new Date(time).toLocaleString("sv", { dateStyle: "short", timeStyle: "short" }) : "–";
}

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
