import type { Graph } from "../data";
import { h } from "../dom";

/** The ids of the boxes that have this name, else of those whose names contain it. */
function matches(boxes: Graph["boxes"], query: string): string[] {
  const having = (test: (name: string) => boolean) =>
    Object.keys(boxes).filter((id) => boxes[id]?.names.some((name) => test(name.toLowerCase())));
  const exact = having((name) => name === query);
  return exact.length > 0 ? exact : having((name) => name.includes(query));
}

/** Finds boxes by the name of a variable, module or op, also inside folded ones. */
export class Search {
  readonly element: HTMLElement;
  private input = h("input") as HTMLInputElement;
  private tally = h("span.tally");
  private boxes: Graph["boxes"] = {};
  private position = 0;

  constructor(private show: (found: string[], current: string | undefined) => void) {
    Object.assign(this.input, {
      type: "search",
      placeholder: "Find name or op",
      spellcheck: false,
    });
    this.input.setAttribute("aria-label", "Find a variable, module or op");
    this.tally.setAttribute("aria-live", "polite");
    this.input.addEventListener("input", () => this.go(0));
    // Not `keydown`, which host/keyboard.ts stops before it gets here.
    this.input.addEventListener("keyup", (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.ctrlKey) this.go(this.position + 1);
    });
    this.element = h(".search", this.input, this.tally);
  }

  load(boxes: Graph["boxes"]): void {
    this.boxes = boxes;
    this.go(0);
  }

  /** Says whether there was anything to clear. */
  clear(): boolean {
    const hadText = this.input.value !== "";
    this.input.value = "";
    this.go(0);
    return hadText;
  }

  private go(position: number): void {
    const query = this.input.value.trim().toLowerCase();
    const found = query ? matches(this.boxes, query) : [];
    this.position = position % Math.max(found.length, 1);
    const tally = found.length > 0 ? `${this.position + 1} of ${found.length}` : "no match";
    this.tally.textContent = query && tally;
    this.show(found, found[this.position]);
  }
}
