// How a storage is drawn, in the table and in the map.
import { h } from "../dom";

const COLOURS = 8;
const CELL_CLASSES: Record<string, string> = { o: "covered", w: "hit", x: "elsewhere" };

/** The class that gives a storage its colour. */
export function colourOf(memory: number): string {
  return `m${memory % COLOURS}`;
}

export function letterText(memory: number): string {
  const round = Math.floor(memory / 26);
  return String.fromCharCode(65 + (memory % 26)) + (round ? round + 1 : "");
}

export function letter(memory: number): HTMLElement {
  return h(`span.letter.${colourOf(memory)}`, letterText(memory));
}

/** `cells` has a character for each part of the storage: see `strip` in view/rows.py. */
export function strip(cells: string, memory: number): HTMLElement {
  // A few elements are drawn one by one, and many as runs.
  const runs = cells.match(cells.length > 16 ? /(.)\1*/g : /./g) ?? [];
  const parts = runs.map((run) => {
    const part = h(`i.${CELL_CLASSES[run.charAt(0)] ?? ""}`);
    part.style.flexGrow = String(run.length);
    return part;
  });
  return h(`span.strip.${colourOf(memory)}`, ...parts);
}
