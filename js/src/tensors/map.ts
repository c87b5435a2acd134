// The map of memory: each storage once, with the names that point into it.
import type { Holder, Pointer, Row, Storage } from "../data";
import { clickable, h, inParts, scopeText, titled } from "../dom";
import { shapeText } from "../numbers";
import type { Selection } from "../selection";
import { colourOf, letter, letterText, strip } from "./storage";
import { WriteList } from "./writes";

function isStorage(row: Storage | Holder): row is Storage {
  return "names" in row;
}

function chip(name: string, scope: string | null | undefined, state = ""): HTMLElement {
  return h(`span.chip.${state}`, ...inParts(name), scope && h("small", scopeText(scope)));
}

/** What the current line did to one storage, as its rows in the table tell. */
class Effect {
  readonly write: Row | undefined;
  /** The names that pointed here before the line, and do so no longer. */
  readonly departed: Row[];
  private arrived: Row[];

  constructor(rows: Row[], key: number) {
    const isHere = (row: Row) => row.kind !== "flagged" && row.after?.[6] === key;
    this.arrived = rows.filter((row) => isHere(row) && row.before?.[6] !== key);
    this.departed = rows.filter((row) => row.before?.[6] === key && !isHere(row));
    this.write = rows.find((row) => row.kind === "written" && isHere(row));
  }

  hasBrought(name: string, scope: string | null): boolean {
    return this.arrived.some((row) => row.name === name && (row.scope ?? null) === scope);
  }
}

function pointerChip(pointer: Pointer, storage: Storage, effect: Effect): HTMLElement {
  const [name, scope, shape, version] = pointer;
  const element = chip(name, scope, effect.hasBrought(name, scope) ? "arrived" : "");
  // A tensor from `.data` shares the storage, and counts its writes by itself.
  if (version !== storage.version) element.append(h("small", ` v${version ?? "?"}`));
  return titled(element, shape ? shapeText(shape) : "");
}

/** A box with a label. `hits` is a strip that marks what the current line wrote. */
function labelled(label: string, hits: string): HTMLElement {
  const parts = [...(hits || ".")].map((part) => h(/[wx]/.test(part) ? "mark" : "span"));
  return h(".cells.plain", ...parts, h("div", label));
}

function contents({ values, size }: Storage, hits: string): HTMLElement {
  if (!values) return labelled(size, hits);
  const isHit = (at: number) => hits === "w" || /[wx]/.test(hits.charAt(at));
  return titled(h(".cells", ...values.map((v, at) => h(isHit(at) ? "mark" : "span", v))), size);
}

function version(storage: Storage, write: Row | undefined): HTMLElement {
  const [before, after] = [write?.before?.[2], write?.after?.[2]];
  const now = storage.version === null ? "" : `v${storage.version}`;
  if (before == null || before === after || after !== storage.version) return h(".version", now);
  return h(".version", h("span.old", `v${before}`), " ", h("b", `→ ${now}`));
}

function storageRow(storage: Storage, effect: Effect, isWritten: boolean): HTMLElement {
  const chips = (pointers: Pointer[]) => pointers.map((p) => pointerChip(p, storage, effect));
  const whole = chips(storage.names.filter((pointer) => pointer[5]));
  const departed = effect.departed.map((row) => chip(row.name, row.scope, "departed"));
  const parts = storage.names.filter((pointer) => !pointer[5]);
  const written = effect.write?.strip ?? "";
  const hits = /[wx]/.test(written) ? written : isWritten || effect.write ? "w" : "";
  return h(
    `.storage.${colourOf(storage.key)}.${storage.names.length > 0 ? "" : "nameless"}`,
    h(`.pointers.${whole.length > 0 ? "pointing" : ""}`, ...departed, ...whole),
    letter(storage.key),
    contents(storage, hits),
    h(".address", storage.address ?? ""),
    version(storage, effect.write),
    ...parts.flatMap((pointer) => [
      h(".pointers.pointing.part", ...chips([pointer])),
      strip(pointer[4], storage.key),
      h("small.shape", pointer[2] && shapeText(pointer[2])),
    ]),
  );
}

function holderRow({ holders, className }: Holder, isWritten: boolean): HTMLElement {
  return h(
    ".storage.holder",
    h(".pointers.pointing", ...holders.map(([name, scope]) => chip(name, scope))),
    labelled(className, isWritten ? "w" : ""),
  );
}

export class MemoryMap {
  private writes: WriteList;

  constructor(
    private selection: Selection,
    redraw: () => void,
  ) {
    this.writes = new WriteList(selection, redraw);
  }

  private rowsAt(index: number): (Storage | Holder)[] {
    const { rows, steps } = this.selection.data.memory;
    return steps[index]?.flatMap((at) => rows[at] ?? []) ?? [];
  }

  /** The step's storages, and those whose last name it has just taken away. */
  private storages(changes: Row[]): Storage[] {
    const now = this.rowsAt(this.selection.index).filter(isStorage);
    const left = this.rowsAt(this.selection.index - 1)
      .filter(isStorage)
      .filter(({ key }) => !now.some((other) => other.key === key))
      .filter(({ key, names }) => new Effect(changes, key).departed.length >= names.length)
      .map((storage) => ({ ...storage, names: [] }));
    return [...left, ...now].sort((a, b) => a.key - b.key);
  }

  private withWrites(element: HTMLElement, key: number | string): HTMLElement[] {
    const title = typeof key === "number" ? letterText(key) : key;
    element.dataset.key = String(key);
    element.setAttribute("role", "button");
    element.ariaExpanded = String(this.writes.isOpen(key));
    clickable(titled(element, `List the writes to ${title}`), () => this.writes.toggle(key));
    return this.writes.isOpen(key) ? [element, this.writes.draw(key)] : [element];
  }

  draw(): HTMLElement {
    const { index, step, data } = this.selection;
    if (!step || !data.memory.steps[index])
      return h("p.empty", "This step was past the limit on steps, so it has no map.");
    const storages = this.storages(step.rows).flatMap((storage) => {
      const { key } = storage;
      const row = storageRow(storage, new Effect(step.rows, key), this.writes.isAtStep(key));
      return this.withWrites(row, key);
    });
    const holders = this.rowsAt(index).flatMap((row) =>
      isStorage(row) ? [] : this.withWrites(holderRow(row, this.writes.isAtStep(row.key)), row.key),
    );
    if (storages.length + holders.length === 0) return h("p.empty", "No tensor has a name here.");
    const isPartial = data.memory.partial.includes(index);
    const remark = isPartial && h("p.gap", "There is room only for what was named last.");
    return h(".map", ...storages, ...holders, remark);
  }
}
