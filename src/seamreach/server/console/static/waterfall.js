// Steps on one time axis. A step has a `label`, a `note`, a `tone`, `at` and, unless it is an instant, `ms`.

import { h } from "./dom.js";
import { duration } from "./format.js";

export function waterfall(steps) {
  const end = Math.max(0.1, ...steps.map(({ at, ms }) => at + (ms ?? 0)));
  const share = (ms) => `${(100 * ms) / end}%`;
  const rows = steps.map(({ label, note, tone, at, ms }) =>
    h(
      "li",
      h(".step", label, " ", h("span.muted", note)),
      h(
        ".track",
        h(ms == null ? "span.instant" : "span.bar", {
          class: tone,
          style: { left: share(at), width: ms == null ? "" : share(ms) },
        }),
      ),
      h(".number", { class: ms == null && "muted" }, ms == null ? `at ${duration(at)}` : duration(ms)),
    ),
  );
  const scale = h(
    "li.scale.muted",
    h("span"),
    h(
      ".track",
      [0, end / 2, end].map((ms) => h("span", duration(ms))),
    ),
  );
  return h("ol.waterfall", scale, rows);
}
