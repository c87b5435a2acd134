import type { Step } from "./data";
import { button, h } from "./dom";
import type { Selection } from "./selection";

type Move = () => number | undefined;

function sameLine(a: Step, b: Step | undefined): boolean {
  return a.file === b?.file && a.line === b.line && a.depth === b.depth;
}

export function toolbar(selection: Selection, keyboardTarget: HTMLElement): HTMLElement {
  const { steps, findings } = selection.data;
  const marked = new Set(findings.flatMap((finding) => finding.marks.map((mark) => mark.step)));
  const over = (direction: 1 | -1) =>
    selection.find(direction, (step) => step.depth <= (selection.step?.depth ?? 0));
  const iteration = (direction: 1 | -1) =>
    selection.find(
      direction,
      (step) => sameLine(step, selection.step) && `${step.turns}` !== `${selection.step?.turns}`,
    );
  const next = (test: (step: Step, index: number) => boolean) =>
    selection.find(1, test) ?? steps.findIndex(test);

  const keys: Record<string, Move> = {
    Home: () => 0,
    End: () => steps.length - 1,
    ArrowLeft: () => selection.index - 1,
    ArrowRight: () => selection.index + 1,
    ArrowUp: () => over(-1),
    ArrowDown: () => over(1),
    PageUp: () => iteration(-1),
    PageDown: () => iteration(1),
    w: () => next((step) => step.writes > 0),
    f: () => next((_, index) => marked.has(index)),
  };
  keyboardTarget.addEventListener("keydown", (event) => {
    const move = keys[event.key];
    if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    selection.select(move());
  });

  const moves = new Map<HTMLButtonElement, Move>();
  const control = (label: string, title: string, key: string) => {
    const move = keys[key] as Move;
    const element = button(label, title, () => selection.select(move()));
    moves.set(element, move);
    return element;
  };

  const slider = h("input") as HTMLInputElement;
  Object.assign(slider, { type: "range", min: "0", max: String(steps.length - 1) });
  slider.setAttribute("aria-label", "Step");
  slider.addEventListener("input", () => selection.select(slider.valueAsNumber));
  const counter = h("span.counter");
  counter.setAttribute("aria-live", "polite");

  const bar = h(
    ".toolbar",
    h(
      ".group",
      control("«", "First step (Home)", "Home"),
      control("‹", "Previous step (←)", "ArrowLeft"),
      control("›", "Next step (→)", "ArrowRight"),
      control("»", "Last step (End)", "End"),
    ),
    slider,
    counter,
    h(
      ".group",
      steps.some((step) => step.depth > 0) &&
        control("Over", "Step over calls (↓ and ↑)", "ArrowDown"),
      steps.some((step) => step.turns.length > 0) &&
        control(
          "Next iteration",
          "This line, one iteration on (Page Down and Page Up)",
          "PageDown",
        ),
      steps.some((step) => step.writes > 0) && control("Next write", "Next write (W)", "w"),
      findings.length > 0 && control("Next finding", "Next line of a finding (F)", "f"),
    ),
  );

  const update = () => {
    slider.value = String(selection.index);
    counter.textContent = `step ${selection.index + 1} of ${steps.length}`;
    for (const [element, move] of moves) {
      const target = move();
      // Not `disabled`, which would drop the keyboard focus.
      const leadsNowhere = target === undefined || target === selection.index || !steps[target];
      element.setAttribute("aria-disabled", String(leadsNowhere));
    }
  };
  selection.onChange(update);
  update();
  return bar;
}
