import type { Write } from "../data";
import { clickable, count, h, wrappable } from "../dom";
import type { Selection } from "../selection";

type Key = number | string;

/** The writes that one row of the map got. It stays open while the user steps. */
export class WriteList {
  private byKey: Map<Key, Write[]>;
  private opened: Key | null = null;

  constructor(
    private selection: Selection,
    private redraw: () => void,
  ) {
    this.byKey = new Map(selection.data.memory.writes);
  }

  isOpen(key: Key): boolean {
    return key === this.opened;
  }

  /** Whether the current step wrote it. */
  isAtStep(key: Key): boolean {
    return this.byKey.get(key)?.some(([step]) => step === this.selection.index) ?? false;
  }

  toggle(key: Key): void {
    this.opened = this.isOpen(key) ? null : key;
    this.redraw();
  }

  draw(key: Key): HTMLElement {
    const items = (this.byKey.get(key) ?? []).map((write, at) => this.item(write, at));
    const { hasAllSteps } = this.selection.data.memory;
    let remark = items.length > 0 ? "" : "No write to it was seen in this run.";
    if (!hasAllSteps)
      remark = "Only the steps that were kept are listed. Others may have written it.";
    return h(".writes", ...items, remark && h("p.gap", remark));
  }

  private item([index, label]: Write, position: number): HTMLElement {
    const { steps, sources } = this.selection.data;
    const { file = 0, line, turns = [] } = steps[index] ?? {};
    const element = h(
      `.write.${index === this.selection.index ? "current" : ""}`,
      h("span.gutter", `${file ? `${sources[file]?.label} ` : ""}line ${line}`),
      h("span.source", ...wrappable(label)),
      turns.length > 0 && h("span.remark", `iteration ${turns.map(count).join(".")}`),
    );
    element.dataset.key = `write ${position}`;
    return clickable(element, () => this.selection.select(index));
  }
}
