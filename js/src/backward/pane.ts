// The table inside backward: what comes in, what the node saved, and what goes out.
import type { Entry, Figure, Pass, Run } from "../data";
import { count, h, prose, wrappable } from "../dom";
import type { GraphPane } from "../graph/pane";
import { numbers, shapeText } from "../numbers";
import type { Selection } from "../selection";

const ROLES = { in: "gradient in", saved: "saved", out: "gradient out", ".grad": "accumulated" };

function figure({ values, shape, norm, flag }: Figure, unlike?: Figure): HTMLElement {
  const others = unlike?.values?.split(" ");
  const differing = values
    ?.split(" ")
    .flatMap((item, at) => (others && others[at] !== item ? [at] : []));
  return h(
    ".figure",
    values ? numbers(values, shape ?? [], differing) : norm && h("span", `norm ${norm}`),
    flag && h(`span.tag.${flag === "all zeros" ? "zeros" : "raised"}`, flag),
  );
}

function row(entry: Entry): HTMLElement {
  const { before, right } = entry;
  const { shape, values } = entry.figure;
  const isTainted = entry.is_wrong && !right && entry.role !== "saved";
  return h(
    `tr.${entry.is_wrong ? "wrong" : ""}`,
    h("td", h(`span.tag.${entry.role === "saved" ? "saved" : "gradient"}`, ROLES[entry.role])),
    h(
      "td.name",
      ...wrappable(entry.name),
      shape && !values && h("span.shape", shapeText(shape)),
      h("small.note", ...wrappable(entry.note)),
    ),
    h(
      "td",
      h(
        ".values",
        before && h(".old", figure(before)),
        before && "→",
        figure(entry.figure, right ?? before),
        right && h(".right", h("span.tag.verified", "should be"), figure(right)),
        entry.difference && h("span.difference", entry.difference),
        isTainted && h("span.tag.raised", "wrong too"),
      ),
    ),
  );
}

function heading(...content: Parameters<typeof h>[1][]): HTMLElement {
  const cell = h("td", ...content);
  cell.setAttribute("colspan", "3");
  return h("tr.heading", cell);
}

function runRows(run: Run): HTMLElement[] {
  const title = heading(
    h("b", ...wrappable(run.name)),
    run.verdict && h("span.verdict", run.verdict),
    run.rule && h("span", ...prose(run.rule)),
  );
  return [title, ...run.entries.map(row)];
}

function leftOutText({ runs, length, omitted }: Pass, step: number): string {
  const sentences = [
    runs.length < length &&
      `This page holds ${count(runs.length)} of the ${count(length)} nodes in trace.steps[${step}].backward.`,
    omitted && `${count(omitted)} more were past the limit on recorded nodes.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

export function backwardPane(selection: Selection, graph: GraphPane): HTMLElement {
  const [own, totals] = [h("tbody.run"), h("tbody.totals")];
  const [where, leftOut] = [h("span.where"), h("p.empty")];
  const scroller = h(".scroller", h("table.tensors", own, totals), leftOut);
  const pane = h("section.pane.gradients", h("header", "Backward", where), scroller);
  const update = () => {
    const { run, pass, runIndex, data } = selection;
    pane.hidden = !run;
    if (!run || !pass) return;
    const file = run.made?.file ? `${data.sources[run.made.file]?.label ?? ""} ` : "";
    const when = run.made?.turns.length ? ` in iteration ${run.made.turns.join(".")}` : "";
    where.textContent = run.made ? `the node that ${file}line ${run.made.line} made${when}` : "";
    own.replaceChildren(...runRows(run));

    const home = graph.route?.homes[runIndex ?? -1];
    const total = graph.route?.totals[String(home)];
    totals.replaceChildren();
    if (total) {
      const nodes = h("span", `Totals of its ${count(total.nodes)} nodes`);
      totals.append(heading(h("b", graph.box(home)?.title), nodes), ...total.entries.map(row));
    }
    leftOut.textContent = leftOutText(pass, selection.index);
    leftOut.hidden = !leftOut.textContent;
  };
  selection.onChange(update);
  graph.onRedraw = update;
  update();
  return pane;
}
