// The pane under the code, with a tab for what the line changed and one for all of memory.
import { button, count, h } from "../dom";
import type { Selection } from "../selection";
import { changesOfStep } from "./changes";
import { MemoryMap } from "./map";

export class TensorPane {
  readonly element: HTMLElement;
  private scroller = h(".scroller");
  private where = h("span.where");
  private map: MemoryMap;
  private showsMap = false;
  private changesTab = button("Changes", "What this line changed (M)", () => this.show(false));
  private mapTab = button("Memory", "Each storage and its names (M)", () => this.show(true));

  constructor(private selection: Selection) {
    this.map = new MemoryMap(selection, () => this.update());
    const tabs = h(".tabs", this.changesTab, this.mapTab);
    tabs.setAttribute("role", "tablist");
    for (const tab of tabs.children) tab.setAttribute("role", "tab");
    this.element = h("section.pane.changes", h("header", tabs, this.where), this.scroller);
    selection.onChange(() => this.update());
    this.update();
  }

  switchTab(): void {
    this.show(!this.showsMap);
  }

  private show(showsMap: boolean): void {
    this.showsMap = showsMap;
    this.scroller.scrollTop = 0;
    this.update();
  }

  private update(): void {
    const { step, run } = this.selection;
    this.element.hidden = Boolean(run);
    this.changesTab.ariaSelected = String(!this.showsMap);
    this.mapTab.ariaSelected = String(this.showsMap);
    if (!step) return;
    this.where.textContent = [
      `${this.showsMap ? "" : "before → "}after line ${step.line}`,
      step.function && `in ${step.function}`,
      step.turns.length > 0 && `iteration ${step.turns.map(count).join(".")}`,
    ]
      .filter(Boolean)
      .join(", ");
    const focused = this.scroller.querySelector<HTMLElement>(":focus")?.dataset.key;
    this.scroller.replaceChildren(this.showsMap ? this.map.draw() : changesOfStep(this.selection));
    for (const row of this.scroller.querySelectorAll<HTMLElement>("[data-key]")) {
      if (row.dataset.key === focused) row.focus({ preventScroll: true });
    }
    this.scrollToNews();
  }

  /** `scrollIntoView` would scroll the notebook too. */
  private scrollToNews(): void {
    const { scroller } = this;
    const news =
      scroller.querySelector(".write.current") ??
      scroller.querySelector(".writes > :first-child") ??
      scroller.querySelector(".storage:has(mark, .arrived)");
    if (!news) return;
    const [box, frame] = [news.getBoundingClientRect(), scroller.getBoundingClientRect()];
    if (box.top < frame.top) scroller.scrollTop += box.top - frame.top;
    else if (box.bottom > frame.bottom) scroller.scrollTop += box.bottom - frame.bottom;
  }
}
