import { h } from "./dom";

export function shapeText(shape: number[]): string {
  return shape.length === 0 ? "scalar" : `shape [${shape.join(", ")}]`;
}

/** A small tensor's values as Python writes them, such as `[[0.5, -1], [2, 0]]`. */
export function numbers(values: string, shape: number[], marked: number[] = []): HTMLElement {
  const items = values.split(" ").map((item, at) => h(marked.includes(at) ? "mark" : "span", item));
  const nested = (part: HTMLElement[], [length, ...inner]: number[]): (Node | string)[] => {
    if (length === undefined) return part;
    const size = part.length / length;
    const pieces = Array.from({ length }, (_, at) => part.slice(at * size, (at + 1) * size));
    return ["[", ...pieces.flatMap((p, at) => [...(at ? [", "] : []), ...nested(p, inner)]), "]"];
  };
  // Under `vmap`, the values are those of the whole batch.
  const fits = shape.reduce((a, b) => a * b, 1) === items.length;
  return h(".numbers", ...nested(items, fits ? shape : [items.length]));
}
