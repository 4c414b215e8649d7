// The config in force, and why its latest edit was rejected.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, fromNow, fullTime } from "../format.js";
import { badge, card, facts, heading } from "../parts.js";

export const title = "Config";

export const load = () => get("config");
export const controls = () => [heading(title)];

export function render({
  version,
  applied_at,
  files,
  rejection,
  store,
  workers,
  providers,
  models,
  connectors,
  actions,
  agents,
}) {
  const source = facts({
    Version: h("code", version),
    Applied: `${fullTime(applied_at)} (${fromNow(applied_at)})`,
    Files: files.length > 0 && files.map((file) => h("div", h("code", file))),
    Store: store,
    Workers: workers.join(", "),
  });
  const contents = facts({
    Providers: providers.join(", ") || "none",
    "Model names": models.join(", "),
    Connectors: connectors.join(", ") || "none",
    Actions: count(actions),
    Agents: count(agents),
  });
  return [
    rejection &&
      card(
        ["The latest edit", badge("failed", "rejected")],
        h("pre.notice.failed", rejection),
        h("p.muted", "The version below stays in force. Correct the file, and it is read again."),
      ),
    card(["In force", !rejection && badge("ok", "up to date")], h(".halves", source, contents)),
  ];
}
