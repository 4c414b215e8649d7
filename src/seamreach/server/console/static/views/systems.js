// Connectors and models: their health, their breakers, and who is causing their load.

import { get, post } from "../api.js";
import { change } from "../dialog.js";
import { h } from "../dom.js";
import { count, duration, percent, sum } from "../format.js";
import { agentLink, badge, card, empty, heading, HEALTH_TONES, link, meter, SEVERITY, table } from "../parts.js";

export const title = "Connectors and models";

const STATE_TONES = { serving: "ok", drained: "held", ejected: "failed", idle: "idle" };

export const load = () => get("systems");
export const controls = ({ name }) => [heading(title, name && link("systems", {}, "Show all"))];

export function render({ connectors, models }, { name }) {
  const shown = [...connectors, ...models].filter((each) => !name || [each.name, each.provider].includes(name));
  shown.sort((a, b) => SEVERITY.indexOf(a.health) - SEVERITY.indexOf(b.health));
  if (shown.length) return shown.map(system);
  if (name) return empty(`Nothing recent is known of ${name}`, "A model is listed once it has been called.");
  return empty("Nothing is connected", "Add a connector to the config. A model is listed once it has been called.");
}

function system(state) {
  const { name, type, health, breaker, problem = breaker.reason } = state;
  const probe = breaker.retry_in_s > 0 && `, next probe in ${Math.ceil(breaker.retry_in_s)} s`;
  return card(
    [
      name,
      badge(HEALTH_TONES[health], health),
      h("small", type ?? "model"),
      h("span.push", badge(breaker.state === "closed" ? "idle" : "failed", [`breaker ${breaker.state}`, probe])),
    ],
    problem && h("p.notice", { class: HEALTH_TONES[health] }, problem),
    h("h3", "Who is causing the load", h("small", "by time spent in it, over the last 5 minutes")),
    loadTable(state),
    state.instances && instances(state),
  );
}

function loadTable({ load, running, waiting }) {
  // A call has no record until it ends, so an agent whose calls all hang is known only from these.
  const [now, queued] = [running, waiting].map((counts) => new Map(Object.entries(counts ?? {})));
  const silent = [...new Set([...now.keys(), ...queued.keys()])].filter(
    (agent) => !load.some(({ of }) => of.agent === agent),
  );
  const rows = [...load, ...silent.map((agent) => ({ of: { agent }, busy_ms: 0, calls: 0, failed: 0 }))];
  if (!rows.length) return h("p.muted", "Nobody has called it.");
  const busy = sum(load, "busy_ms");
  const share = (row) => h(".share", meter(row.busy_ms / (busy || 1), "accent"), percent(row.busy_ms, busy));
  const failures = ({ of, failed }) =>
    failed ? link("calls", { agent: of.agent, outcome: "failed" }, count(failed)) : 0;
  const live = [
    ["Running", ({ of }) => count(now.get(of.agent) ?? 0), "number wide"],
    ["Waiting", ({ of }) => count(queued.get(of.agent) ?? 0), "number wide"],
  ];
  return table(
    [
      ["Agent", ({ of }) => agentLink(of.agent), "name"],
      ["Share", share, "broad"],
      ["Calls", (row) => count(row.calls), "number"],
      ["Failed", failures, "number"],
      ["95th", (row) => duration(row.p95_ms), "number wide"],
      ...(running ? live : []),
    ],
    rows,
  );
}

function instances({ name, instances, is_probed, running, max_concurrency }) {
  const used = Object.values(running).reduce((total, calls) => total + calls, 0);
  const columns = [
    ["Instance", (each) => h("code", each.name), "name"],
    ["State", (each) => badge(STATE_TONES[each.state], each.state), "tight"],
    [
      "The gateway's probe",
      (each) =>
        layer(
          each.probe_problem,
          each.probe_ms != null && `passed in ${duration(each.probe_ms)}`,
          is_probed ? "not yet" : "none",
        ),
    ],
    ["Its own report", (each) => layer(each.report_problem, each.report && report(each.report), "none")],
    ["", (each) => drainButton(name, each), "number"],
  ];
  return [
    h("h3", "Instances", h("small", `${count(used)} of ${count(max_concurrency)} slots in use on this worker`)),
    instances.length ? h(".instances", table(columns, instances)) : h("p.muted", "None is running."),
  ];
}

const layer = (problem, passed, absent) =>
  problem ? h("span.text.failed", problem) : passed || h("span.muted", absent);

function report({ load, success_rate, latency_ms, queue_length, detail }) {
  const parts = [
    load != null && `load ${percent(load, 1)}`,
    success_rate != null && `${percent(success_rate, 1)} succeed`,
    latency_ms != null && duration(latency_ms),
    queue_length != null && `${count(queue_length)} queued`,
    detail,
  ];
  return ["healthy", ...parts].filter(Boolean).join(", ");
}

function drainButton(connector, { name, state }) {
  const [label, effect] =
    state === "drained"
      ? ["Restore", "It gets calls again."]
      : ["Drain", "It gets no new calls, and running ones finish."];
  return change(label, {
    level: "admin",
    title: `${label} ${name} of ${connector}?`,
    detail: h("p", effect),
    act: () => post(["connectors", connector, label.toLowerCase()], { instance: name }),
  });
}
