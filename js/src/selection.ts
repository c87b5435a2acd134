import type { Data, Line, Step } from "./data";

/** The one current step, which code, graph and table all follow. */
export class Selection {
  index: number;
  private listeners: (() => void)[] = [];

  constructor(readonly data: Data) {
    this.index = data.start;
  }

  get step(): Step | undefined {
    return this.data.steps[this.index];
  }

  onChange(listener: () => void): void {
    this.listeners.push(listener);
  }

  select(index: number | null | undefined): void {
    if (index == null || index === this.index || !this.data.steps[index]) return;
    this.index = index;
    for (const listener of this.listeners) listener();
  }

  /** The nearest step in one direction that passes the test. */
  find(direction: 1 | -1, test: (step: Step, index: number) => boolean): number | undefined {
    for (let index = this.index + direction; ; index += direction) {
      const step = this.data.steps[index];
      if (!step) return undefined;
      if (test(step, index)) return index;
    }
  }

  /** The next step that passes the test, going round to the start. */
  cycle(test: (step: Step, index: number) => boolean): void {
    this.select(this.find(1, test) ?? this.data.steps.findIndex(test));
  }

  selectLine({ file, line }: Line): void {
    this.cycle((step) => step.file === file && step.line <= line && line <= step.end);
  }
}
