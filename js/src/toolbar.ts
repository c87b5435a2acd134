import { button, count, h } from "./dom";
import type { Moves } from "./moves";
import type { Selection } from "./selection";

export function toolbar(selection: Selection, moves: () => Moves): HTMLElement {
  const { steps, findings } = selection.data;
  const keys = new Map<HTMLButtonElement, string>();
  const control = (label: string, title: string, key: string) => {
    const element = button(label, title, () => {
      const target = moves()[key]?.();
      if (target) selection.select(...target);
    });
    keys.set(element, key);
    return element;
  };

  const slider = h("input") as HTMLInputElement;
  Object.assign(slider, { type: "range", min: "0" });
  slider.setAttribute("aria-label", "Step");
  slider.addEventListener("input", () => {
    if (selection.run) selection.select(selection.index, slider.valueAsNumber);
    else selection.select(slider.valueAsNumber);
  });
  const counter = h("span.counter");
  counter.setAttribute("aria-live", "polite");
  const over = control(
    "",
    "Go on without going into a call or a folded box (↓ and ↑)",
    "ArrowDown",
  );
  over.classList.add("over");
  over.removeAttribute("aria-label");
  const backward = control("", "Follow the gradient node by node, or leave again (G)", "g");
  backward.classList.add("into");
  backward.removeAttribute("aria-label");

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
      over,
      steps.some((step) => step.turns.length > 0) &&
        control(
          "Next iteration",
          "This line, one iteration on (Page Down and Page Up)",
          "PageDown",
        ),
      steps.some((step) => step.writes > 0) && control("Next write", "Next write (W)", "w"),
      findings.length > 0 && control("Next finding", "Next line of a finding (F)", "f"),
      "g" in moves() && backward,
    ),
  );
  const hasFolds = Object.values(selection.data.graph.boxes).some((box) => box.title);
  over.hidden = !steps.some((step) => step.depth > 0) && !(hasFolds && "g" in moves());

  const update = () => {
    const { run, pass, index, runIndex } = selection;
    slider.max = String((run && pass ? pass.runs : steps).length - 1);
    slider.value = String(runIndex ?? index);
    const node = run && pass ? `, node ${count(run.number)} of ${count(pass.length)}` : "";
    counter.textContent = `step ${index + 1} of ${steps.length}${node}`;
    over.textContent = run ? "Skip this box" : "Skip calls";
    backward.textContent = run ? "Leave backward" : "Step through backward";
    bar.classList.toggle("inside", Boolean(run));
    const current = moves();
    for (const [element, key] of keys) {
      const [toStep, toRun = null] = current[key]?.() ?? [];
      // Not `disabled`, which would drop the keyboard focus.
      const leadsNowhere =
        !selection.has(toStep, toRun) || (toStep === index && toRun === runIndex);
      element.setAttribute("aria-disabled", String(leadsNowhere));
    }
  };
  selection.onChange(update);
  update();
  return bar;
}
