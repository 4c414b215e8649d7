// Numbers and times, as people read them.

const NONE = "–";
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export const count = (number) => (number == null ? NONE : (number < 1e5 ? grouped : compact).format(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const usd = (amount) =>
  amount == null ? NONE : `$${(amount && amount < 0.095 ? small : cents).format(amount)}`;
export const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);

/** Rounded down, so that 100% means all. */
export const percent = (part, whole) => (whole ? `${Math.floor((part * 1000) / whole + 1e-9) / 10}%` : NONE);

export function duration(ms) {
  if (ms == null) return NONE;
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(ms / size < 10 ? 1 : 0))} ${unit}`;
}

export const fullTime = (moment) => dated.format(new Date(moment));

export function time(moment) {
  const date = new Date(moment);
  return (date.toDateString() === new Date().toDateString() ? clock : dated).format(date);
}

export function fromNow(moment) {
  const ms = new Date(moment) - Date.now();
  const span = duration(Math.max(1, Math.round(Math.abs(ms) / 1000)) * 1000);
  return ms > 0 ? `in ${span}` : `${span} ago`;
}
