import type { Graph } from "./data";
import { button, download, h, prose } from "./dom";
import type { Selection } from "./selection";
import { Viewport } from "./viewport";

const LEGEND: [selector: string, swatch: string, label: string][] = [
  [".node.leaf", "leaf", "leaf"],
  [".node.op", "op", "op"],
  [".node.tensor", "tensor", "no gradient"],
  [".node.inplace:not(.unrecorded,.folded)", "inplace", "in place"],
  [".node.unrecorded", "inplace.unrecorded", "write autograd does not record"],
  [".node.folded", "folded", "folded: click to open"],
  [".edge.stale", "stale", "saved tensor gone stale"],
];

export class GraphPane {
  readonly element: HTMLElement;
  /** Asks the kernel for another drawing. Unset while there is no kernel. */
  request: ((opened: string[]) => void) | null = null;
  private viewport = new Viewport(h(".canvas"));
  private legend = h(".legend");
  private status = h("span.where");
  private collapse = button("Fold", "Fold the opened boxes again", () => this.reopen([]));
  private opened: string[] = [];
  private boxes: Graph["boxes"] = {};
  private svg: string | null = null;
  private lastClicked: string | null = null;
  private noAnswer = 0;

  constructor(
    private selection: Selection,
    svg: string | null,
  ) {
    const { viewport } = this;
    const tools = h(
      ".group",
      this.collapse,
      button("−", "Zoom out", () => viewport.zoom(1 / 1.3)),
      button("+", "Zoom in (or Ctrl and the wheel)", () => viewport.zoom(1.3)),
      button("Fit", "Show the whole graph", () => viewport.fit()),
      button("SVG", "Download the graph", () =>
        download("autograd.svg", "image/svg+xml", this.svg ?? ""),
      ),
    );
    const header = h("header", "Autograd graph", this.status, svg !== null && tools);
    this.element = h("section.pane.graph", header, viewport.frame, this.legend);
    viewport.frame.addEventListener("click", (event) => this.onClick(event));
    selection.onChange(() => viewport.reveal(this.paint()));
    new ResizeObserver(() => this.frameWhatMatters()).observe(viewport.frame);
    this.load(selection.data.graph, svg);
  }

  load(graph: Graph, svg: string | null): void {
    clearTimeout(this.noAnswer);
    this.collapse.hidden = this.opened.length === 0;
    this.status.textContent = svg === null && this.svg !== null ? graph.problem : "";
    if (svg === null) {
      const message = graph.problem ?? "Nothing to draw: no tensor was computed or written.";
      if (this.svg === null) this.viewport.frame.replaceChildren(h("p.empty", ...prose(message)));
      return;
    }
    this.svg = svg;
    this.boxes = graph.boxes;
    const parsed = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
    const picture = document.importNode(parsed, true) as unknown as SVGSVGElement;
    picture.setAttribute("role", "img");
    picture.setAttribute("aria-label", "The autograd graph");
    this.viewport.show(picture);
    const wanted = Math.min(Math.max(picture.height.baseVal.value, 170), 430);
    if (!this.lastClicked) this.viewport.frame.style.minHeight = `${wanted}px`;
    this.legend.replaceChildren(
      ...LEGEND.filter(([selector]) => picture.querySelector(selector)).map(([, swatch, label]) =>
        h("span", h(`i.${swatch}`), label),
      ),
    );
    this.frameWhatMatters();
  }

  private node(id: string | null): Element[] {
    return [...this.viewport.frame.querySelectorAll(`[id="n${id}"]`)];
  }

  private frameWhatMatters(): void {
    const marks = this.selection.data.findings[0]?.marks ?? [];
    const marked = Object.entries(this.boxes)
      .filter(([, box]) => marks.some((mark) => box.marked.includes(mark.node ?? -1)))
      .flatMap(([id]) => this.node(id));
    const first = this.node(Object.keys(this.boxes)[0] ?? null);
    const important = [...this.node(this.lastClicked), ...marked, ...this.paint()];
    this.viewport.open(important.length ? important : first);
  }

  /** Fades what does not exist yet, and gives the nodes of the current step. */
  private paint(): Element[] {
    const { index } = this.selection;
    const current: Element[] = [];
    for (const element of this.viewport.frame.querySelectorAll(".node, .edge")) {
      const ends = element.id.slice(1).split("-").slice(0, 2);
      const boxes = ends.map((id) => this.boxes[id]);
      element.classList.toggle(
        "future",
        boxes.some((box) => box && box.from > index),
      );
      const isCurrent = ends.length === 1 && Boolean(boxes[0]?.steps.includes(index));
      element.classList.toggle("current", isCurrent);
      if (isCurrent) current.push(element);
    }
    return current;
  }

  private onClick(event: MouseEvent): void {
    const node = (event.target as Element).closest(".node");
    const box = node && this.boxes[node.id.slice(1)];
    if (!box || this.viewport.dragged) return;
    const wasCurrent = node.classList.contains("current");
    if (!wasCurrent) this.selection.select(box.steps[0] ?? box.from);
    // A repeated op is first selected like any other, and gives up an iteration on a second click.
    if (box.opens && (wasCurrent || node.classList.contains("folded"))) {
      this.lastClicked = node.id.slice(1);
      this.reopen([...this.opened, box.opens]);
    }
  }

  private reopen(opened: string[]): void {
    const needsKernel = "Opening a box needs the running kernel.";
    this.status.textContent = this.request ? "Waiting for the kernel…" : needsKernel;
    if (!this.request) return;
    this.opened = opened;
    this.request(opened);
    clearTimeout(this.noAnswer);
    this.noAnswer = window.setTimeout(() => {
      this.status.textContent = needsKernel;
    }, 15_000);
  }
}
