// Draws the gradient on the graph: an arrow up each edge that carried it, with its value.
import type { Entry, Figure, Route, Run } from "../data";
import { PADDING, Placer } from "./placing";

const MAX_VALUES = 4;
const MAX_TERMS = 2;
const ARROW = 9; // its length, in the picture's units
const FORWARD_ARROW = 7;

/** What went up one edge, or into one leaf's `.grad`. */
interface Load {
  entries: Entry[];
  isCurrent: boolean;
  /** It is what the current node was given. */
  hasArrived?: boolean;
}

function fewValues({ values, shape }: Figure): string | undefined {
  const items = values?.split(" ");
  if (!items || items.length > MAX_VALUES) return undefined;
  return shape?.length ? `[${items.join(", ")}]` : items.join();
}

function brief(figure: Figure): string {
  return fewValues(figure) ?? figure.flag ?? `norm ${figure.norm}`;
}

/** The terms of one sum. */
function sumCaption(entries: Entry[]): string {
  if (entries.length > MAX_TERMS) return `sum of ${entries.length} gradients`;
  // Norms do not add up, so only values are written as a sum.
  const sum = (figures: Figure[]) =>
    figures.length === 1 || figures.every(fewValues)
      ? figures.map(brief).join(" + ")
      : `norms ${figures.map((figure) => figure.norm).join(", ")}`;
  const [found, right] = [
    sum(entries.map((e) => e.figure)),
    sum(entries.map((e) => e.right ?? e.figure)),
  ];
  if (found === right) return entries.some((entry) => entry.right) ? `${found}, but wrong` : found;
  return `${found}, not ${right}`;
}

/** One edge may carry the gradients of several tensors, such as the pieces of a `chunk`. */
function caption(entries: Entry[]): string {
  const inlets = [...new Set(entries.map((entry) => entry.inlet))];
  if (inlets.length === 1) return sumCaption(entries);
  if (inlets.length > MAX_TERMS) return `gradients of ${inlets.length} tensors`;
  const parts = inlets.map((inlet) => {
    const terms = entries.filter((entry) => entry.inlet === inlet);
    const variable = terms[0]?.name.match(/\/∂([^(\s]\S*)$/)?.[1];
    return `${variable ? `${variable}: ` : ""}${sumCaption(terms)}`;
  });
  return parts.join("; ");
}

function classesOf({ entries, isCurrent, hasArrived }: Load): string {
  const when = isCurrent ? "now" : hasArrived ? "arrived" : "";
  return `${entries.some((entry) => entry.is_wrong) ? "wrong" : ""} ${when}`;
}

export class Flow {
  private layer: SVGGraphicsElement;
  private placer: Placer;
  private arrows = new Map<SVGPathElement, SVGGraphicsElement>();

  constructor(private picture: SVGSVGElement) {
    this.placer = new Placer(picture);
    this.layer = this.shape("g", "flow");
    picture.querySelector(".graph")?.append(this.layer);
  }

  private shape(tag: string, className: string, attributes: Record<string, unknown> = {}) {
    const element = document.createElementNS(this.picture.namespaceURI, tag);
    for (const [name, value] of Object.entries({ class: className, ...attributes })) {
      element.setAttribute(name, String(value));
    }
    return element as SVGGraphicsElement;
  }

  /** `done` are the runs so far, and none outside backward. Gives the last one's labels. */
  show(done: Run[], route: Route | undefined): Element[] {
    const edges = new Map<string, Load>();
    const leaves = new Map<string, Load>();
    const states = new Map<string, Set<string>>();
    const received = new Set<number | undefined>();
    const inletsOf = (run?: Run) =>
      run?.entries.filter((entry) => entry.role === "in").map((entry) => entry.inlet) ?? [];
    done.forEach((run, at) => {
      const [home, isCurrent] = [route?.homes[at], at === done.length - 1];
      states.set(`n${home}`, (states.get(`n${home}`) ?? new Set<string>()).add(run.state ?? ""));
      for (const inlet of inletsOf(run)) received.add(inlet);
      for (const entry of run.entries) {
        if (entry.role === ".grad") leaves.set(`n${home}`, { entries: [entry], isCurrent });
        if (entry.to === undefined) continue;
        const id = `e${route?.targets[entry.to]}-${home}`;
        // An edge of a folded loop, or one that holds views, serves many nodes. It shows the
        // newest gradient, with those that no node has taken yet.
        const waiting = edges.get(id)?.entries.filter(({ inlet }) => !received.has(inlet)) ?? [];
        const hasArrived = route?.targets[entry.to] === route?.homes[done.length - 1];
        edges.set(id, { entries: [...waiting, entry], isCurrent, hasArrived });
      }
    });

    this.picture.classList.toggle("backward", done.length > 0);
    this.layer.replaceChildren();
    this.placer.clear();
    const captions: [SVGGraphicsElement, string, Load][] = [];
    for (const element of this.picture.querySelectorAll<SVGGraphicsElement>(".node, .edge")) {
      const [state, load] = [states.get(element.id), edges.get(element.id)];
      element.classList.toggle("reached", Boolean(state ?? load));
      for (const name of ["tainted", "wrong", "raised"]) {
        element.classList.toggle(name, Boolean(state?.has(name)));
      }
      const [path, grad] = [element.querySelector("path"), leaves.get(element.id)];
      if (load && path) {
        const arrow = this.arrows.get(path) ?? this.arrow(path);
        this.arrows.set(path, arrow);
        arrow.setAttribute("class", `carried ${classesOf(load)}`);
        this.layer.append(arrow);
        captions.push([path, caption(load.entries), load]);
      }
      if (grad && element.classList.contains("leaf")) {
        captions.push([element, `.grad ${caption(grad.entries)}`, grad]);
      }
    }
    const seed = done[0]?.entries.filter((entry) => entry.role === "in") ?? [];
    const first = this.picture.querySelector<SVGGraphicsElement>(`[id="n${route?.homes[0]}"]`);
    if (first && seed.length === 1) {
      captions.push([first, `starts with ${caption(seed)}`, { entries: seed, isCurrent: false }]);
    }
    // The current ones come first, since a label gives way to those already there.
    captions.sort(([, , a], [, , b]) => Number(b.isCurrent) - Number(a.isCurrent));
    for (const each of captions) this.label(...each);
    return [...this.layer.querySelectorAll(".amount.now, .amount.arrived")];
  }

  /** The edge again, from its own arrow's tip back to its start. */
  private arrow(path: SVGPathElement): SVGGraphicsElement {
    const [length, at] = [path.getTotalLength(), (far: number) => path.getPointAtLength(far)];
    const [tip, neck, nearEnd, end] = [at(0), at(ARROW), at(length - 1), at(length)];
    const tail = `l${(end.x - nearEnd.x) * FORWARD_ARROW},${(end.y - nearEnd.y) * FORWARD_ARROW}`;
    const degrees = (Math.atan2(neck.y - tip.y, neck.x - tip.x) * 180) / Math.PI;
    const group = this.shape("g", "");
    group.append(
      this.shape("path", "", { d: `${path.getAttribute("d")}${tail}` }),
      this.shape("polygon", "", {
        points: `-1,0 ${ARROW},4.5 ${ARROW},-4.5`,
        transform: `translate(${tip.x},${tip.y}) rotate(${degrees})`,
      }),
    );
    return group;
  }

  private label(anchor: SVGGraphicsElement, words: string, load: Load): void {
    const flag = load.entries.some((entry) => entry.figure.flag) ? "flagged" : "";
    const [group, text] = [
      this.shape("g", `amount ${classesOf(load)} ${flag}`),
      this.shape("text", ""),
    ];
    text.textContent = words;
    group.append(text);
    this.layer.append(group);
    const free = this.placer.take(anchor, text);
    if (!free) {
      group.remove();
      return;
    }
    group.setAttribute("transform", `translate(${free.x},${free.y})`);
    text.setAttribute("x", String(PADDING));
    text.setAttribute("y", "10.5");
    group.prepend(this.shape("rect", "", { width: free.width, height: free.height, rx: 4 }));
  }
}
