import { highlighted } from "./code";
import type { Data, Finding, Mark } from "./data";
import { clickable, count, h, prose, titled, wrappable } from "./dom";
import { type Applier, fixBlock, verdictTag } from "./fixes";
import { isAtFault, type Selection } from "./selection";

const CULPRIT_ROLES = ["written", "refused", "lost", "rebound"];
const ICONS = { error: "✕", warning: "!", note: "i" };

/** Where installed code did what the user's line only called for. */
function libraryLine({ path, line, source }: NonNullable<Mark["library"]>): HTMLElement {
  const short = path.split(/[\\/](?:site|dist)-packages[\\/]/).at(-1) ?? path;
  const place = titled(h("span.remark", "in ", ...wrappable(short), `, line ${line}`), path);
  return h(".library", place, highlighted(source));
}

function markRow(mark: Mark, data: Data, selection: Selection, spansFiles: boolean): HTMLElement {
  const file = spansFiles ? `${data.sources[mark.file]?.label ?? ""} ` : "";
  const row = h(
    ".mark",
    h("span", h(`span.tag.${mark.role}`, mark.role)),
    h("span.gutter", `${file}${mark.line}`),
    h(
      ".detail",
      highlighted(mark.source),
      h("span.remark", ...prose(mark.remark)),
      mark.library && libraryLine(mark.library),
    ),
  );
  // The row for `backward()` leads to the very node that went wrong.
  const fault = data.passes[mark.step ?? -1]?.runs.findIndex(isAtFault) ?? -1;
  const run = mark.role === "needed" && fault >= 0 ? fault : null;
  return clickable(row, () =>
    mark.step === null ? selection.selectLine(mark) : selection.select(mark.step, run),
  );
}

function sentence(label: string, ...content: (Node | string | false | null | undefined)[]) {
  return h(".mark", h("span.label", label), h(".sentence", ...content));
}

/** Several lines of code stand indented, as in Markdown. */
function withBlocks(text: string) {
  const block = (lines: string[]) => h(".block", ...lines.map((l) => h("div", highlighted(l))));
  return text
    .split(/((?:\n {4}.*)+)/)
    .flatMap((part, index) => (index % 2 ? [block(part.split("\n    ").slice(1))] : prose(part)));
}

/** Several changes stand as a list, as in Markdown. */
function withList(text: string) {
  const item = (part: string) => h("li", ...withBlocks(part));
  return text
    .split(/((?:\n- .*(?:\n {4}.*)*)+)/)
    .flatMap((part, index) =>
      index % 2 ? [h("ul.changes", ...part.split("\n- ").slice(1).map(item))] : withBlocks(part),
    );
}

/** An edit that failed its trial never stands in the place of the advice. */
function remedy(finding: Finding, host: HTMLElement, applier: Applier): HTMLElement {
  const [first] = finding.fixes;
  if (first && finding.repeatsFixes)
    return sentence("fix", verdictTag(first), " The repair above cures this too.");
  const blocks = finding.fixes.map((fix) => fixBlock(fix, host, applier));
  const best = first?.failed ? undefined : blocks.shift();
  const title = `${best ? "Other ways" : "Edits that did not work"} (${blocks.length})`;
  const others = blocks.length > 0 && h("details", h("summary", title), ...blocks);
  return best
    ? sentence("fix", best, others)
    : sentence("try", ...withList(finding.suggestion), others);
}

function figures({ kind, table }: Finding): HTMLElement {
  const rows = table.map((cells, row) =>
    h("tr", ...cells.map((text, column) => h(row && column ? "td" : "th", ...prose(text)))),
  );
  return h(`table.figures.${kind}`, h("tbody", ...rows));
}

function card(finding: Finding, selection: Selection, remedy: HTMLElement): HTMLElement {
  const spansFiles = finding.marks.some((mark) => mark.file !== 0);
  const repeats = finding.count > 1 ? ` × ${count(finding.count)}` : "";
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
      finding.table.length > 0 && sentence("", figures(finding)),
      finding.where && sentence("where", h("span.remark", ...prose(finding.where))),
      sentence("why", ...prose(finding.why)),
      remedy,
    ),
  );
  const write = finding.marks.find((mark) => CULPRIT_ROLES.includes(mark.role));
  element.firstElementChild?.addEventListener("click", (event) => {
    // A first click goes to the write; only a click while there closes the card.
    const isElsewhere = write?.step != null && write.step !== selection.index;
    if (isElsewhere && element.hasAttribute("open")) event.preventDefault();
    selection.select(write?.step);
  });
  return element;
}

export function diagnosis(selection: Selection, host: HTMLElement, applier: Applier): HTMLElement {
  const { findings, summary, unchecked, remarks, isAllClear, isComplete } = selection.data;
  const cards = findings.map((finding) => card(finding, selection, remedy(finding, host, applier)));
  cards.forEach((element, index) => {
    element.toggleAttribute(
      "open",
      index === 0 || (index < 2 && findings[1]?.severity === "error"),
    );
  });
  const isCalm = findings.every((finding) => finding.severity === "note");
  const verdict = h(
    `.calm.${isAllClear ? "sure" : ""}.${isComplete ? "" : "partial"}`,
    h("span.icon", isAllClear ? "✓" : isComplete ? "i" : "?"),
    h(
      "div",
      h(".summary", ...prose(summary)),
      unchecked.length > 0 && h("ul.unchecked", ...unchecked.map((gap) => h("li", ...prose(gap)))),
    ),
  );
  // A fault that was found comes first. What was not checked follows.
  return h(
    ".diagnosis",
    isCalm && verdict,
    ...cards,
    !isCalm && !isComplete && verdict,
    ...remarks.map((remark) => h("p.gap", ...prose(remark))),
  );
}
