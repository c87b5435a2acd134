// One repair on a card: its diff, and the ways to take it over.
import type { EditedCell, Fix } from "./data";
import { button, h, prose } from "./dom";
import type { Applied } from "./host/kernel";
import { insertCellBelow, isInNotebook, replaceCell } from "./host/notebook";

/** The kernel's part of Apply. It is null until a kernel has answered. */
export interface Applier {
  apply: ((id: Fix["id"]) => Promise<Applied>) | null;
  isNotebook: boolean;
}

function diffOf(fix: Fix): HTMLElement {
  const ownLabel = fix.cells.find((cell) => cell.isOwn)?.label;
  const rows = fix.diff.split(/^--- .*\n\+\+\+ (?=.*\n@@)/m).flatMap((part) => {
    const [label, ...lines] = part.split("\n").slice(0, -1);
    const where = label === ownLabel ? "" : ` of ${label}`;
    return lines.map((line) => {
      const hunk = line.match(/^@@ -(\d+)(,0)?/);
      if (hunk) return h(".hunk", `${hunk[2] ? "after " : ""}line ${hunk[1]}${where}`);
      return h(line.startsWith("+") ? ".added" : ".removed", line);
    });
  });
  return h("pre.diff", ...rows);
}

/** A button, or the text itself where the page may not write to the clipboard. */
function copyControl(cell: EditedCell): HTMLElement {
  const name = cell.isOwn ? "cell" : cell.label;
  const text = h(
    "details.to-copy.if-walled",
    h("summary", `Repaired ${name}, to copy`),
    h("pre", cell.body),
  );
  const copy = button(
    `Copy repaired ${name}`,
    "Copy the code as it ran, with this repair",
    async () => {
      try {
        await navigator.clipboard.writeText(cell.body);
        copy.textContent = "Copied";
      } catch {
        copy.remove();
        text.classList.remove("if-walled");
        text.toggleAttribute("open", true);
      }
    },
  );
  copy.classList.add("if-open");
  return h(".copy", copy, text);
}

/** What to run in the place of Apply, where no kernel has answered. */
function applyByHand({ id: [finding, position] }: Fix): HTMLElement {
  const fix = `last_trace().findings[${finding}].fixes[${position}]`;
  return h(
    ".if-unlinked",
    h(
      ".remark",
      "To apply it, run this in the kernel that ran the cell, before you watch another:",
    ),
    h("pre.call", `import inplace_magic; inplace_magic.${fix}.apply()`),
  );
}

/** A double click means one click. */
function onceAtATime(label: string, title: string, work: () => Promise<unknown>) {
  let isBusy = false;
  return button(label, title, async (event) => {
    if (isBusy || event.detail > 1) return;
    isBusy = true;
    await work();
    isBusy = false;
  });
}

function reachesOut(fix: Fix): boolean {
  return fix.files.length > 0 || fix.cells.some((cell) => !cell.isOwn);
}

/** `onLeft` hears of each cell that no longer has the text which ran, or cannot be reached. */
async function applied(
  fix: Fix,
  host: HTMLElement,
  applier: Applier,
  onLeft: (cell: EditedCell) => void,
): Promise<Applied> {
  const said: string[] = [];
  if (reachesOut(fix) && applier.apply) {
    const answer = await applier.apply(fix.id);
    if (!answer.done) return answer;
    said.push(answer.said);
  }
  const left = fix.cells.filter((cell) => !replaceCell(host, cell));
  left.forEach(onLeft);
  if (!reachesOut(fix) && left.length > 0)
    return { done: false, said: "This cell has changed since the run, so it was left as it is." };
  // An edit that was not verified may be to a line that has to run again.
  const why = isInNotebook(host) ? "it may have been edited" : "cells cannot be edited from here";
  for (const cell of fix.cells) {
    const name = cell.isOwn ? "This cell" : cell.label;
    said.push(
      left.includes(cell)
        ? `${name} was left as it is, since ${why}. Make the change above in it by hand.`
        : `${name} now has the repaired text${cell.isOwn || !fix.verified ? "" : ", and need not be rerun"}.`,
    );
  }
  said.push(
    `${fix.nextSteps.length > 0 ? "Mind the note above, then" : "Now"} run this cell again.`,
  );
  return { done: true, said: said.join(" ") };
}

function controls(fix: Fix, host: HTMLElement, applier: Applier): HTMLElement[] {
  const status = h(".applied");
  status.setAttribute("role", "status");
  const places = [...fix.files, ...fix.cells.map((c) => (c.isOwn ? "this cell" : c.label))];
  const live = reachesOut(fix) ? ", and update the live model without touching its weights" : "";
  const copies = new Map(fix.cells.map((cell) => [cell, copyControl(cell)]));
  // Pasting the text that ran over a cell that was edited since would lose those edits.
  const dropCopy = (cell: EditedCell) => isInNotebook(host) && copies.get(cell)?.remove();
  const apply = onceAtATime("Apply", `Edit ${places.join(" and ")}${live}`, async () => {
    if (apply.ariaDisabled) return;
    status.className = "applied";
    status.replaceChildren("Waiting for the kernel…");
    const { done, said } = await applied(fix, host, applier, dropCopy);
    status.classList.add(done ? "done" : "refused");
    status.replaceChildren(h("span", ...prose(said)));
    if (done) {
      apply.textContent = "Applied";
      apply.ariaDisabled = "true";
    }
  });
  apply.classList.toggle("primary", fix.verified);
  const insert = onceAtATime(
    "Insert as new cell",
    "Add it below this cell, which stays as it is",
    async () => {
      const isDone = await insertCellBelow(host, fix.cell.trimEnd());
      insert.textContent = isDone ? "Inserted" : "That did not work here";
    },
  );
  insert.classList.add("if-editable");
  apply.classList.add(reachesOut(fix) ? "if-linked" : "if-editable");
  const group = h(".group", apply, ...copies.values(), !reachesOut(fix) && insert);
  return reachesOut(fix) && applier.isNotebook
    ? [group, applyByHand(fix), status]
    : [group, status];
}

/** Only a repair that changes no result is green. */
export function verdictTag(fix: Fix): HTMLElement {
  if (fix.differences.length > 0) return h("span.tag.saved", "runs clean, and changes…");
  if (fix.verified) return h("span.tag.verified", "✓ verified");
  return h("span.tag.shared", fix.failed ? "failed" : "not verified");
}

export function fixBlock(fix: Fix, host: HTMLElement, applier: Applier): HTMLElement {
  const differences = fix.differences.map((sentence) => h("li", ...prose(sentence)));
  return h(
    ".fix",
    h("div", verdictTag(fix), " ", ...prose(fix.description)),
    differences.length > 0 && h("ul.differences", ...differences),
    diffOf(fix),
    h(".remark", ...prose(fix.reason)),
    ...fix.nextSteps.map((step) => h(".caution", ...prose(step))),
    ...(fix.failed ? [] : controls(fix, host, applier)),
  );
}
