// What is wrong now, and calls, latency and spend over time.

import { get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, percent, plural, sum, usd } from "../format.js";
import { map } from "../map.js";
import { BLAME_LABELS, card, heading, HEALTH_TONES, href } from "../parts.js";

export const title = "Overview";

const PERIODS = { "15 min": 0.25, "1 h": 1, "6 h": 6, "24 h": 24, "7 d": 168, "30 d": 720 };
const MOST_ALERTS = 4;

const hoursOf = (params) => Number(params.hours) || PERIODS["15 min"];

export const load = (params) => Promise.all([get("overview", { hours: hoursOf(params) }), get("systems")]);

export function controls(params) {
  const periods = Object.entries(PERIODS).map(([label, hours]) =>
    h("a", { href: href("overview", { hours }), "aria-current": hours === hoursOf(params) && "true" }, label),
  );
  return [heading(title, h(".choices", periods))];
}

export function render([{ totals, series, edges, step_s }, systems]) {
  const troubled = [...systems.connectors, ...systems.models].filter(({ health }) => health !== "up");
  troubled.sort((a, b) => a.health.localeCompare(b.health));
  const line = (field, label, tone) => ({ label, tone, values: series.map((point) => point[field]) });
  const plot = (label, format, isBars, ...lines) =>
    card(label, chart({ label, format, isBars, series: lines, step: step_s, times: series.map(({ of }) => of.at) }));
  const step = { 60: "minute", 3600: "hour", 86_400: "day" }[step_s] ?? duration(step_s * 1000);
  const byBlame = Object.entries(BLAME_LABELS).map(([blame, label]) => line(blame, label, blame));
  return [
    h(".alerts", troubled.slice(0, MOST_ALERTS).map(alert)),
    tiles(totals),
    h(
      ".halves",
      card("Who calls what", map(edges, systems)),
      plot(`Calls per ${step}`, count, true, ...byBlame),
      plot(
        "Latency of successful calls",
        duration,
        false,
        line("p50_ms", "Median", "accent"),
        line("p95_ms", "95th percentile", "muted"),
      ),
      plot(`Spend per ${step}`, usd, true, line("cost_usd", "Spend", "accent")),
    ),
  ];
}

function alert({ name, provider, health, problem, breaker, load }) {
  const reason =
    problem ?? breaker.reason ?? `${percent(sum(load, "failed"), sum(load, "calls"))} of recent calls failed`;
  const busy = sum(load, "busy_ms");
  return h(
    "a.notice",
    { class: HEALTH_TONES[health], href: href("systems", { name: provider ?? name }) },
    h("span", h("strong", `${name} is ${health}`), `: ${reason}.`),
    busy > 0 && h("span", h("strong", load[0].of.agent), ` is ${percent(load[0].busy_ms, busy)} of its load →`),
  );
}

function tiles(totals) {
  const { calls, ok, mistake, held, failed } = totals;
  const tile = (label, value, detail, { tone, to } = {}) =>
    h(
      to ? "a.card.tile" : ".card.tile",
      { class: tone, href: to },
      h("span", label),
      h("strong", value),
      h("small", detail),
    );
  const tokens = plural(totals.input_tokens + totals.output_tokens, "token");
  return h(
    ".tiles",
    tile("Calls", count(calls), `${count(held)} held`, { to: href("calls") }),
    tile("Success rate", percent(ok, ok + failed), `of ${count(ok + failed)} let through`),
    tile(BLAME_LABELS.failed, count(failed), `${percent(failed, calls || 1)} of calls`, {
      tone: failed > 0 && "failed",
      to: href("calls", { outcome: "failed" }),
    }),
    tile(BLAME_LABELS.mistake, count(mistake), `${percent(mistake, calls || 1)} of calls`, {
      tone: mistake > 0 && "mistake",
      to: href("calls", { outcome: "mistake" }),
    }),
    tile("Latency, 95th", duration(totals.p95_ms), `median ${duration(totals.p50_ms)}`),
    tile("Spend", usd(totals.cost_usd), totals.unpriced ? `and ${plural(totals.unpriced, "unpriced call")}` : tokens),
  );
}
