import type { Graph } from "../data";
import { button, h } from "../dom";

export type KernelState = "free" | "busy" | "gone";

export interface Drawing {
  graph: Graph;
  svg: string | null;
}

export interface Kernel {
  state(): Promise<KernelState>;
  draw(opened: string[]): Promise<Drawing>;
}

const POLL_MS = 400;
const MESSAGES = {
  free: "Drawing…",
  busy: "The kernel is busy. The graph is redrawn as soon as it is free.",
  gone: "The kernel no longer holds this trace. Run the cell again to open or fold boxes.",
};

/** Which boxes are open. Only the kernel can draw the graph anew. */
export class Folds {
  /** One button for each open box, which folds it alone. */
  readonly element = h(".group.opened");
  private kernel: Kernel | null = null;
  /** Labels, by the token that the kernel knows the box by. */
  private opened = new Map<string, string>();
  private wanted: Map<string, string> | null = null;

  constructor(
    /** What to do in its place, where no kernel has answered. */
    private unlinked: string,
    private say: (status: string) => void,
    private show: (drawing: Drawing, token: string | undefined) => void,
  ) {
    this.element.hidden = true;
  }

  /** A kernel that is busy when the page loads is linked late, maybe after a click. */
  link(kernel: Kernel): void {
    this.kernel = kernel;
    if (this.wanted) this.ask(this.wanted);
  }

  get isLinked(): boolean {
    return this.kernel !== null;
  }

  open(token: string, label: string): void {
    this.ask(new Map(this.opened).set(token, label));
  }

  close(token: string): void {
    this.ask(new Map([...this.opened].filter(([other]) => other !== token)));
  }

  private async ask(wanted: Map<string, string>): Promise<void> {
    const { kernel } = this;
    this.wanted = wanted;
    if (!kernel) return this.say(this.unlinked);
    let state = await kernel.state();
    if (state !== "gone")
      kernel.draw([...wanted.keys()]).then((drawing) => this.take(drawing, wanted));
    // Our own request makes the kernel busy too, so only what it was doing before counts.
    const waiting = MESSAGES[state];
    while (this.wanted === wanted) {
      this.say(state === "gone" ? MESSAGES.gone : waiting);
      if (state === "gone") return;
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      state = await kernel.state();
    }
  }

  private take(drawing: Drawing, wanted: Map<string, string>): void {
    if (this.wanted !== wanted) return;
    this.wanted = null;
    this.say(drawing.graph.problem ?? "");
    if (drawing.svg === null) return;
    const added = [...wanted.keys()].find((token) => !this.opened.has(token));
    // A box that is folded takes those inside it along.
    const inUse = new Set(Object.values(drawing.graph.boxes).flatMap((box) => box.inside));
    this.opened = new Map([...wanted].filter(([token]) => inUse.has(token)));
    this.element.hidden = this.opened.size === 0;
    this.element.replaceChildren(
      button("Fold all", "Fold all opened boxes again", () => this.ask(new Map())),
      ...[...this.opened].map(([token, label]) =>
        button(`${label} ✕`, `Fold ${label} again`, () => this.close(token)),
      ),
    );
    this.show(drawing, added);
  }
}
