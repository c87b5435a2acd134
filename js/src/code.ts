import { h, wrappable } from "./dom";
import type { Selection } from "./selection";

const KEYWORDS =
  "and as assert async await break class continue def del elif else except finally for from global if import in is lambda None nonlocal not or pass raise return True False try while with yield";
const TOKEN = new RegExp(
  `(#.*|^%%.*)|("(?:\\\\.|[^"])*"|'(?:\\\\.|[^'])*')|\\b(${KEYWORDS.replaceAll(" ", "|")})\\b|\\b(\\d[\\d._e]*)`,
  "g",
);
const TOKEN_CLASSES = ["comment", "string", "keyword", "number"];

export function highlighted(line: string): HTMLElement {
  const element = h("span.source");
  // A wrapped line goes on under its own indentation.
  element.style.setProperty("--hang", `${Math.min(line.search(/\S|$/), 12) + 4}ch`);
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const kind = TOKEN_CLASSES[match.slice(1).findIndex(Boolean)];
    element.append(...wrappable(line.slice(end, match.index)), h(`span.${kind}`, match[0]));
    end = match.index + match[0].length;
  }
  element.append(...wrappable(line.slice(end)));
  return element;
}

export function codePane(selection: Selection): HTMLElement {
  const { sources, steps, findings } = selection.data;
  const key = (file: number, line: number) => `${file}:${line}`;
  const ran = new Set<string>();
  const tags = new Map<string, Set<string>>();
  for (const mark of findings.flatMap((finding) => finding.marks)) {
    const at = key(mark.file, mark.line);
    tags.set(at, (tags.get(at) ?? new Set<string>()).add(mark.role));
  }
  const writing = new Set<string>();
  for (const step of steps) {
    for (let line = step.line; line <= step.end; line++) ran.add(key(step.file, line));
    if (step.writes) writing.add(key(step.file, step.line));
  }

  const rows = new Map<string, HTMLElement>();
  const listing = h(".listing");
  sources.forEach((source, file) => {
    if (sources.length > 1) listing.append(h(".file", source.label));
    let previous = 0;
    for (const [line, text] of source.lines) {
      const at = key(file, line);
      if (line > previous + 1) listing.append(h(".line", h("span.gutter", "⋮")));
      previous = line;
      const labels = [...(tags.get(at) ?? [])].map((role) => h(`span.tag.${role}`, role));
      const row = h(
        `.line.${ran.has(at) ? "clickable" : "idle"}.${writing.has(at) ? "writes" : ""}`,
        h("span.gutter", String(line)),
        highlighted(text),
        labels.length > 0 && h("span.tags", ...labels),
      );
      row.addEventListener("click", () => selection.selectLine({ file, line }));
      rows.set(at, row);
      listing.append(row);
    }
  });

  const scroller = h(".scroller", listing);
  let current: HTMLElement[] = [];
  const update = () => {
    const step = selection.step;
    if (!step) return;
    for (const row of current) row.classList.remove("current", "made");
    current = [];
    for (let line = step.line; line <= step.end; line++) {
      const row = rows.get(key(step.file, line));
      if (row) current.push(row);
      row?.classList.add("current");
    }
    const { run } = selection;
    const made = run?.made && rows.get(key(run.made.file, run.made.line));
    if (made) {
      made.classList.add("made");
      current.unshift(made);
    }
    // `scrollIntoView` would scroll the notebook too.
    const top = current[0]?.offsetTop ?? 0;
    if (top < scroller.scrollTop + 20 || top > scroller.scrollTop + scroller.clientHeight - 60) {
      scroller.scrollTop = top - scroller.clientHeight / 2;
    }
  };
  selection.onChange(update);
  new ResizeObserver(update).observe(scroller);
  update();
  return h("section.pane.code", scroller);
}
