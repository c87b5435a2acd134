import { highlighted } from "./code";
import type { Data, Finding, Fix, Mark } from "./data";
import { button, clickable, h, prose } from "./dom";
import { canInsertCell, insertCellBelow } from "./notebook";
import type { Selection } from "./selection";

const ICONS = { error: "✕", warning: "!", note: "i" };

function markRow(mark: Mark, data: Data, selection: Selection, spansFiles: boolean): HTMLElement {
  const file = spansFiles ? `${data.sources[mark.file]?.label ?? ""} ` : "";
  const row = h(
    ".mark",
    h("span", h(`span.tag.${mark.role}`, mark.role)),
    h("span.gutter", `${file}${mark.line}`),
    h(".detail", highlighted(mark.source), h("span.remark", ...prose(mark.remark))),
  );
  return clickable(row, () =>
    mark.step === null ? selection.selectLine(mark) : selection.select(mark.step),
  );
}

function sentence(label: string, ...content: (Node | string | false | null | undefined)[]) {
  return h(".mark", h("span.label", label), h(".sentence", ...content));
}

function fixBlock(fix: Fix, host: HTMLElement): HTMLElement {
  const lines = fix.diff.split("\n").slice(2, -1);
  const diff = lines.map((line) => {
    const hunk = line.match(/^@@ -(\d+)(,0)?/);
    if (hunk) return h(".hunk", `${hunk[2] ? "after " : ""}line ${hunk[1]}`);
    return h(line.startsWith("+") ? ".added" : ".removed", line);
  });
  const report = (control: HTMLElement, done: string, work: Promise<unknown>) =>
    work
      .catch(() => false)
      .then((result) => {
        control.textContent = result === false ? "That did not work here" : done;
      });
  const copy = button("Copy repaired cell", "Copy the whole repaired code", () =>
    report(copy, "Copied", (async () => navigator.clipboard.writeText(fix.cell))()),
  );
  const insert = button("Insert as new cell", "Add it below this cell, which stays as it is", () =>
    report(insert, "Inserted", insertCellBelow(host, fix.cell.trimEnd())),
  );
  new ResizeObserver(() => {
    insert.hidden = !canInsertCell(host);
  }).observe(copy);
  return h(
    ".fix",
    h(
      "div",
      h(
        `span.tag.${fix.verified ? "verified" : "shared"}`,
        fix.verified ? "✓ verified" : "not verified",
      ),
      " ",
      ...prose(fix.description),
    ),
    h("pre.diff", ...diff),
    h(".remark", ...prose(fix.reason)),
    h(".group", copy, insert),
  );
}

function card(finding: Finding, selection: Selection, host: HTMLElement): HTMLElement {
  const spansFiles = finding.marks.some((mark) => mark.file !== 0);
  const [best, ...others] = finding.fixes.map((fix) => fixBlock(fix, host));
  const repeats = finding.count > 1 ? ` × ${finding.count.toLocaleString("en")}` : "";
  const element = h(
    `details.finding.${finding.severity}`,
    h(
      "summary",
      h("span.icon", ICONS[finding.severity]),
      h("span.headline", ...prose(finding.headline)),
      h("span.kind", `${finding.severity} · ${finding.kind}${repeats}`),
    ),
    h(
      ".story",
      ...finding.marks.map((mark) => markRow(mark, selection.data, selection, spansFiles)),
      sentence("why", ...prose(finding.why)),
      best
        ? sentence(
            "fix",
            best,
            others.length > 0 &&
              h("details", h("summary", `Other ways (${others.length})`), ...others),
          )
        : sentence("try", ...prose(finding.suggestion)),
    ),
  );
  const write = finding.marks.find((mark) => ["written", "refused"].includes(mark.role));
  element.firstElementChild?.addEventListener("click", (event) => {
    // A first click goes to the write; only a click while there closes the card.
    const isElsewhere = write?.step != null && write.step !== selection.index;
    if (isElsewhere && element.hasAttribute("open")) event.preventDefault();
    selection.select(write?.step);
  });
  return element;
}

export function diagnosis(selection: Selection, host: HTMLElement): HTMLElement {
  const { findings, summary, gaps } = selection.data;
  const cards = findings.map((finding) => card(finding, selection, host));
  cards.forEach((element, index) => {
    element.toggleAttribute(
      "open",
      index === 0 || (index < 2 && findings[1]?.severity === "error"),
    );
  });
  const isCalm = findings.every((finding) => finding.severity === "note");
  const isSure = summary.endsWith("harmful.") || summary.endsWith("writes.");
  return h(
    ".diagnosis",
    isCalm && h(`.calm.${isSure ? "sure" : ""}`, h("span.icon", isSure ? "✓" : "i"), summary),
    ...cards,
    ...gaps.map((gap) => h("p.gap", ...prose(gap))),
  );
}
