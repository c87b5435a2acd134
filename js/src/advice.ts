import type { Advice, Profile } from "./data";
import { clickable, h, prose, table, titled, wrappable } from "./dom";
import type { Selection } from "./selection";

const VERDICT_CLASSES: Record<string, string> = {
  "safe in place": "verified",
  "safe alone": "saved",
  "keep as is": "shared",
  "not checked": "shared",
  "in place": "written",
  "in place, harmful": "refused",
};

function chart(profiles: Profile[], selection: Selection): HTMLElement {
  const peaks = profiles.flatMap((profile) => profile.peaks);
  const highest = peaks.reduce((a, b) => (b[1] > a[1] ? b : a), [0, 1, ""]);
  const lines = [...new Set(peaks.map(([line]) => line))].sort((a, b) => a - b);
  const columns = lines.map((line) => {
    const bars = profiles.map((profile, index) => {
      const [, bytes = 0, text = ""] = profile.peaks.find(([at]) => at === line) ?? [];
      const bar = titled(h(`i.series${index}`), `${profile.label}, line ${line}: ${text}`);
      bar.style.height = `${(100 * bytes) / highest[1]}%`;
      return bar;
    });
    const column = h(".column", h(".bars", ...bars), String(line));
    return clickable(column, () => selection.selectLine({ file: 0, line }));
  });
  const scale = `Peak tensor memory while each line runs. The top of the chart is ${highest[2]}.`;
  return h(
    ".chart",
    h(
      ".legend",
      ...profiles.map((profile, index) =>
        h("span", h(`i.series${index}`), h("b", profile.label), profile.cost),
      ),
    ),
    peaks.length > 0 && h(".remark", scale),
    peaks.length > 0 && h(".columns", ...columns),
  );
}

export function advicePane(advice: Advice, selection: Selection): HTMLElement {
  const { sources } = selection.data;
  const rows = advice.rows.map((row) =>
    clickable(
      h(
        "tr",
        h(
          "td.version",
          row.file === 0 ? String(row.line) : `${sources[row.file]?.label} ${row.line}`,
        ),
        h("td.name", ...wrappable(row.name), row.op !== row.name && h("small", row.op)),
        h("td", h(`span.tag.${VERDICT_CLASSES[row.verdict]}`, row.verdict)),
        h("td.version", row.saves),
        h("td.reason", ...prose(row.reason)),
      ),
      () => selection.selectLine(row),
    ),
  );
  const headings = ["line", "op", "verdict", "saves", "why"];
  return h(
    "section.pane.advice",
    h("header", "Can it run in place?"),
    rows.length > 0 && h(".scroller", table("tensors", headings, h("tbody", ...rows))),
    advice.profiles.length > 0 && chart(advice.profiles, selection),
    h("p.gap", ...prose(advice.remark)),
  );
}
