// The latest calls, and the search for any other.

import { get, session } from "../api.js";
import { h } from "../dom.js";
import { duration, fullTime, time } from "../format.js";
import { BLAME_LABELS, agentLink, callLink, empty, heading, href, link, outcomeBadge, table } from "../parts.js";

export const title = "Calls";

const FILTERS = { id: "Request or trace id", agent: "Agent", action: "Action or model" };

export async function load({ id, agent, action, outcome, before }) {
  const search = (by) => get("calls", { agent, action, outcome, before, each_caller: id && !before, ...by });
  if (!id) return search({});
  // Anybody can send a request under a trace's id, so both are looked up.
  const [ofRequest, ofTrace] = await Promise.all([search({ request_id: id }), search({ trace_id: id })]);
  const records = [...ofRequest.records, ...ofTrace.records.filter((record) => record.request_id !== id)];
  const ended = (record) => Date.parse(record.started_at) + record.duration_ms;
  const next = Math.max(ofRequest.next, ofTrace.next) || null;
  return { records: records.sort((a, b) => ended(b) - ended(a)), next };
}

export function controls(params) {
  const fields = Object.entries(FILTERS).map(([name, label]) =>
    h("input", { name, type: "search", placeholder: label, "aria-label": label, value: params[name], maxlength: 256 }),
  );
  const codes = [...Object.keys(session.blame), params.outcome || "ok"].sort().map((code) => [code, code]);
  const groups = Object.entries({ "": "Any outcome", problems: "Any problem", ...BLAME_LABELS });
  const options = [...new Map([...groups, ...codes, ...groups])].map(([value, label]) =>
    h("option", { value, selected: value === params.outcome }, label),
  );
  const onchange = () => form.requestSubmit();
  function onsubmit(event) {
    event.preventDefault();
    const entries = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    location.hash = href("calls", Object.fromEntries(entries));
  }
  const outcome = h("select", { name: "outcome", "aria-label": "Outcome", onchange }, options);
  const form = h("form.search", { role: "search", onsubmit }, fields, outcome, h("button.primary", "Search"));
  return [heading(title), form];
}

export function render({ records, next }, params) {
  const paging = h(
    "p.paging",
    params.before && link("calls", { ...params, before: null }, "← Latest"),
    next && link("calls", { ...params, before: next }, "Older →"),
  );
  if (records.length) return [h(".card.flush.calls", table(COLUMNS, records)), paging];
  if (next) return [empty("No match yet", `This search has read back to ${fullTime(next * 1000)}.`), paging];
  if (Object.values(params).some(Boolean)) return [empty("No call matches", "Ids and names must be exact."), paging];
  return empty("No calls yet", "Each one appears here as it ends. Try ", h("code", "seamreach call ACTION"), ".");
}

const COLUMNS = [
  ["Time", (record) => h("span.muted", { title: fullTime(record.started_at) }, time(record.started_at)), "tight"],
  ["Caller", (record) => (record.operator ? `${record.operator} (operator)` : agentLink(record.agent)), "name"],
  ["Action or model", callLink, "name"],
  ["Outcome", outcomeBadge, "tight"],
  ["Took", (record) => (record.operator ? "" : duration(record.duration_ms)), "number wide"],
  ["Detail", (record) => h("span.muted", { title: record.message }, record.message ?? record.request_id), "rest wide"],
];
