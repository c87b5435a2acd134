import { Flow } from "../backward/flow";
import type { Box, Data, Graph, Route } from "../data";
import { button, download, h, prose } from "../dom";
import type { Selection } from "../selection";
import { type Drawing, Folds, type Kernel } from "./folds";
import { Search } from "./search";
import { Viewport } from "./viewport";

const LEGEND: [selector: string, swatch: string, label: string][] = [
  [".node.leaf", "leaf", "leaf"],
  [".node.op", "op", "op"],
  [".node.tensor", "tensor", "no gradient"],
  [".node.inplace:not(.unrecorded,.folded,.faulty)", "inplace", "in place"],
  [".node.faulty", "faulty", "at fault"],
  [".node.unrecorded:not(.faulty)", "inplace.unrecorded", "write autograd does not record"],
  [".node.folded", "folded", "folded"],
  [".edge.stale", "stale", "spoiled what it saved"],
  [".flow .carried:not(.wrong)", "carried", "gradient"],
  [".flow .wrong", "carried.wrong", "wrong gradient"],
];
const NOT_KEPT =
  "These iterations were counted, but not kept one by one. Raise max_steps to see them.";

const [LOWEST, HIGHEST] = [170, 560];
const AROUND_PICTURE = 80; // the pane's header and legend, and a margin

/** How to see inside a folded box with no kernel to ask. */
function otherWayToOpen({ isNotebook, maxNodes }: Data): string {
  const start = "Opening a box needs the kernel, and this view has no link to one.";
  if (!isNotebook) return `${start} To fold less, raise \`${maxNodes}\` and run it again.`;
  return `${start} Run the cell with \`--view widget\`, or fold less with \`%config AutogradWatch.${maxNodes} = 600\`.`;
}

export class GraphPane {
  readonly element: HTMLElement;
  /** The height at which the pane shows all of its first picture. */
  readonly wantedHeight: number = LOWEST;
  private folds: Folds;
  readonly search = new Search((found, current) => this.showFound(found, current));
  /** Told when the boxes have changed. */
  onRedraw = () => {};
  private viewport = new Viewport(h(".canvas"));
  private legend = h(".legend");
  private status = h("p.status");
  private graph: Graph;
  private flow: Flow | null = null;
  private lastClicked: string | null = null;
  /** The boxes that were just opened, until the user moves on. */
  private revealed: string[] = [];

  constructor(
    private selection: Selection,
    private svg: string | null,
    windowControl: HTMLElement,
  ) {
    const { viewport } = this;
    this.graph = selection.data.graph;
    this.folds = new Folds(
      otherWayToOpen(selection.data),
      (text) => this.say(text),
      (drawing, token) => this.redraw(drawing, token),
    );
    const saving = selection.data.isNotebook ? "--save graph.html" : "trace.to_html()";
    const tools = h(
      ".group",
      button("−", "Zoom out", () => viewport.zoom(1 / 1.3)),
      button("+", "Zoom in (or Ctrl and the wheel)", () => viewport.zoom(1.3)),
      button("Fit", "Show the whole graph", () => viewport.fit()),
      h(
        ".group.if-open",
        button("SVG", "Download the graph", () =>
          download("autograd.svg", "image/svg+xml", this.svg ?? ""),
        ),
        windowControl,
      ),
    );
    const header = svg !== null && h("header", this.search.element, tools);
    this.status.setAttribute("role", "status");
    const stage = h(".stage", viewport.frame, this.status);
    const larger = h("p.gap.if-walled", ...prose(`For a page of its own, use \`${saving}\`.`));
    this.element = h("section.pane.graph", header, stage, this.folds.element, this.legend, larger);
    if (svg === null) {
      const message = this.graph.problem ?? "Nothing to draw: no tensor was computed or written.";
      viewport.frame.append(h("p.empty", ...prose(message)));
      return;
    }
    const height = this.load(svg).height.baseVal.value;
    this.wantedHeight = Math.min(Math.max(height + AROUND_PICTURE, LOWEST), HIGHEST);
    viewport.frame.addEventListener("click", (event) => this.onClick(event));
    viewport.frame.addEventListener("focusin", ({ target }) => {
      if ((target as Element).matches(":focus-visible")) viewport.reveal([target as Element]);
    });
    selection.onChange(() => {
      this.revealed = [];
      viewport.reveal(this.paint());
    });
    viewport.onResize(() => this.frameWhatMatters());
  }

  /** Where the current step's backward pass goes in this drawing. */
  get route(): Route | undefined {
    return this.graph.routes[this.selection.index];
  }

  link(kernel: Kernel): void {
    this.folds.link(kernel);
    this.paint();
  }

  box(id: number | string | null | undefined): Box | undefined {
    return this.graph.boxes[String(id)];
  }

  private say(text: string): void {
    if (this.status.textContent !== text.replaceAll("`", ""))
      this.status.replaceChildren(...(text ? [h("span", ...prose(text))] : []));
  }

  private load(svg: string): SVGSVGElement {
    const parsed = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
    const picture = document.importNode(parsed, true) as unknown as SVGSVGElement;
    picture.setAttribute("role", "group");
    picture.setAttribute("aria-label", "The autograd graph");
    for (const node of picture.querySelectorAll(".node")) {
      node.setAttribute("tabindex", "0");
      node.setAttribute("role", "button");
    }
    for (const id of Object.keys(this.graph.frames)) {
      const title = picture.getElementById(id)?.querySelector("text");
      title?.classList.add("closes");
      title?.append(" ✕");
    }
    this.svg = svg;
    this.flow = new Flow(picture);
    this.viewport.show(picture);
    this.search.load(this.graph.boxes);
    return picture;
  }

  private redraw({ graph, svg }: Drawing, token: string | undefined): void {
    const hadFocus = this.viewport.frame.querySelector(":focus") !== null;
    this.graph = graph;
    this.load(svg ?? "");
    const revealed = this.idsWhere((box) => token !== undefined && box.inside.includes(token));
    // What was opened must not be faded, so go on to where all of it exists.
    const complete = Math.max(...revealed.map((id) => this.box(id)?.from ?? 0));
    if (complete > this.selection.index) this.selection.select(complete);
    this.revealed = revealed;
    this.frameWhatMatters();
    if (hadFocus)
      (this.nodes(revealed)[0] as SVGElement | undefined)?.focus({ preventScroll: true });
    this.onRedraw();
  }

  private idsWhere(test: (box: Box) => boolean): string[] {
    return Object.entries(this.graph.boxes).flatMap(([id, box]) => (test(box) ? [id] : []));
  }

  private nodes(ids: (string | undefined)[]): Element[] {
    return ids.flatMap((id) => [...this.viewport.frame.querySelectorAll(`[id="n${id}"]`)]);
  }

  private frameWhatMatters(): void {
    const marks = this.selection.data.findings[0]?.marks ?? [];
    const marked = this.idsWhere((box) =>
      marks.some((mark) => box.marked.includes(mark.node ?? -1)),
    );
    const current = this.paint();
    const isAtStart = this.selection.index === this.selection.data.start && !this.selection.run;
    const cited = isAtStart ? this.nodes(marked) : [];
    const faulty = cited.filter((node) => node.classList.contains("faulty"));
    // A line such as `trainer.train()` makes more than fits, and its modules say the most.
    const modules = current.filter((node) => node.classList.contains("folded"));
    const important = [...this.nodes(this.revealed), ...faulty, ...cited, ...modules, ...current];
    this.viewport.open(important.length ? important : this.nodes(Object.keys(this.graph.boxes)));
  }

  private showFound(found: string[], current: string | undefined): void {
    const [elements, centre] = [new Set(this.nodes(found)), this.nodes([current])];
    for (const node of this.viewport.frame.querySelectorAll(".node")) {
      node.classList.toggle("found", elements.has(node));
      node.classList.toggle("sought", centre.includes(node));
    }
    if (current) this.viewport.open(centre);
  }

  /** Fades what does not exist yet, and gives the elements that should be in sight. */
  private paint(): Element[] {
    const { index, run, runIndex, pass } = this.selection;
    const home = String(this.route?.homes[runIndex ?? -1]);
    const current: Element[] = [];
    for (const element of this.viewport.frame.querySelectorAll(".node, .edge")) {
      const ends = element.id.slice(1).split("-").slice(0, 2);
      const isFuture = ends.some((id) => (this.box(id)?.from ?? 0) > index);
      element.classList.toggle("future", isFuture);
      const isHere = run ? ends[0] === home : this.box(ends[0])?.steps.includes(index);
      const isCurrent = ends.length === 1 && Boolean(isHere);
      element.classList.toggle("current", isCurrent);
      if (isCurrent) current.push(element);
    }
    const done = pass?.runs.slice(0, (runIndex ?? -1) + 1) ?? [];
    const labels = this.flow?.show(done, this.route) ?? [];
    this.legend.replaceChildren(
      ...LEGEND.filter(([selector]) => this.viewport.frame.querySelector(selector)).map(
        ([, swatch, label]) => {
          const opens = swatch === "folded" && this.folds.isLinked;
          return h("span", h(`i.${swatch}`), label, opens && ": click to open");
        },
      ),
    );
    return [...current, ...labels];
  }

  private onClick(event: MouseEvent): void {
    const shape = (event.target as Element).closest(".node, .closes");
    if (!shape || (event.isTrusted && this.viewport.dragged)) return;
    this.say("");
    const token = this.graph.frames[shape.closest(".cluster")?.id ?? ""];
    if (token) this.folds.close(token);
    else this.onBoxClick(shape.id.slice(1), shape.classList.contains("current"));
  }

  private onBoxClick(id: string, wasCurrent: boolean): void {
    const [{ selection }, box] = [this, this.box(id)];
    if (!box) return;
    const isSecondClick = wasCurrent || this.lastClicked === id;
    this.lastClicked = id;
    const run = selection.nextRun((_, at) => String(this.route?.homes[at]) === id);
    if (!wasCurrent && selection.run && run >= 0) selection.select(selection.index, run);
    else if (!wasCurrent) selection.select(box.steps[0] ?? box.from);
    // A repeated op is first selected like any other, and gives up an iteration on a second click.
    if (box.opens && (box.title || isSecondClick)) this.folds.open(box.opens, box.opensLabel);
    else if (box.repeats > 1 && isSecondClick) this.say(NOT_KEPT);
  }
}
