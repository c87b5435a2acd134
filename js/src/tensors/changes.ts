// The table of what the current line changed.
import type { Row, State } from "../data";
import { clickable, count, h, inParts, scopeText, table, titled, wrappable } from "../dom";
import { numbers, shapeText } from "../numbers";
import type { Selection } from "../selection";
import { letter, strip } from "./storage";

const KINDS = {
  created: "new",
  rebound: "rebound",
  written: "in place",
  adjusted: "setting",
  deleted: "deleted",
  more: "more",
  flagged: "",
};
const HEADINGS = ["name", "change", "address", "version", "values and grad_fn"];

function history([, , , gradFn, requiresGrad]: State): string {
  if (gradFn === "?") return "could not tell";
  return gradFn ?? (requiresGrad ? "leaf: gets a .grad" : "no gradient");
}

/** `before → after`, or the one value if nothing moved. */
function transition(row: Row, describe: (state: State) => string): HTMLElement {
  const [before, after] = [row.before, row.after].map((state) => state && describe(state));
  if (before === undefined || after === undefined) return h("span", before ?? after);
  if (before === after) return h("span", after);
  return h("span.moved", h("span.old", before), " ", h("b", `→ ${after}`));
}

function place([address, , , , , , memory]: State, className = ""): HTMLElement {
  return h(`span.place.${className}`, memory !== null && letter(memory), address ?? "none");
}

function addresses({ before, after, strip: cells = "" }: Row): HTMLElement {
  const latest = after ?? before;
  if (!latest) return h("span");
  const hasMoved = before && after && (before[0] !== after[0] || before[6] !== after[6]);
  const saysSomething = /[^o]/.test(cells);
  const meaning = "The storage: coloured where this name covers it, orange where it was written";
  return h(
    ".places",
    hasMoved && place(before, "old"),
    place(latest, hasMoved ? "new" : ""),
    h(
      "span.place",
      saysSomething && titled(strip(cells, latest[6] ?? 0), meaning),
      before && after && !hasMoved && h("span.same", "same"),
    ),
  );
}

function values(state: State | undefined, changed: number[] = []): HTMLElement | null {
  return state?.[7] == null ? null : numbers(state[7], state[5] ?? [], changed);
}

function howChanged(row: Row): HTMLElement | null {
  if (row.via) return h("small", "via ", ...inParts(row.via));
  if (!row.before || !row.after) return null;
  if (row.kind === "adjusted") return h("small", "same values");
  const words = row.before[1] === row.after[1] ? "same object" : "new object";
  return titled(h("small", words), `id ${transition(row, (state) => state[1]).textContent}`);
}

function tensorRow(row: Row): HTMLElement {
  const kind = h(
    ".kinds",
    KINDS[row.kind] && h(`span.tag.${row.kind}`, KINDS[row.kind]),
    row.flag && h("span.tag.flag", row.flag),
  );
  if (row.count) {
    const examples = row.examples?.length ? `: ${row.examples.join(", ")}, …` : "";
    const rise = row.rise ? `, version ${row.rise}` : "";
    const rest = h("td.rest", ...wrappable(`${count(row.count)} tensors${rise}${examples}`));
    rest.setAttribute("colspan", "3");
    return h("tr", h("td.name", ...inParts(row.name)), h("td", kind), rest);
  }
  const shape = transition(row, (state) => (state[5] ? shapeText(state[5]) : ""));
  const isChanged = row.changed?.length !== 0 || row.before?.[7] !== row.after?.[7];
  const old = isChanged && row.after ? values(row.before) : null;
  return h(
    "tr",
    h(
      "td.name",
      ...inParts(row.name),
      titled(h("small", shape, row.scope && scopeText(row.scope)), row.type ?? ""),
    ),
    h("td", kind, howChanged(row)),
    h("td.address", addresses(row)),
    h(
      "td.version",
      transition(row, (state) => String(state[2] ?? "none")),
    ),
    h(
      "td.contents",
      h(".values", old && h(".old", old), old && "→", values(row.after ?? row.before, row.changed)),
      h(".history", transition(row, history)),
    ),
  );
}

export function changesOfStep(selection: Selection): HTMLElement {
  const { step } = selection;
  if (!step?.rows.length) {
    const words = step?.writes ? "wrote only tensors that have no name" : "changed no named tensor";
    return h("p.empty", `This line ${words}.`);
  }
  const rows = step.rows.map((row) => {
    const goOn = () =>
      selection.select(selection.next(({ rows }) => rows.some(({ name }) => name === row.name)));
    return titled(clickable(tensorRow(row), goOn), `Go to the next change of ${row.name}`);
  });
  return table("tensors", HEADINGS, h("tbody", ...rows));
}
