// The anywidget model, and how a page that is no widget view finds it.
import type { Graph } from "./data";
import type { Viewer } from "./viewer";

export interface Model {
  get(name: string): unknown;
  set(name: string, value: unknown): void;
  save_changes(): void;
  send(message: unknown): void;
  on(event: string, listener: (message: Drawn) => void): void;
}

interface Drawn {
  asker: number;
  graph: Graph;
  svg: string | null;
}

const EVENT = "inplace-magic-link";
const shared = window as { inplaceMagicLinks?: Map<string, Model> };

export function publish(model: Model): void {
  shared.inplaceMagicLinks ??= new Map();
  shared.inplaceMagicLinks.set(model.get("_link") as string, model);
  window.dispatchEvent(new Event(EVENT));
}

/** The model may come before the page, after it, or never. */
export function whenPublished(link: string, action: (model: Model) => void): void {
  const model = shared.inplaceMagicLinks?.get(link);
  if (model) action(model);
  else window.addEventListener(EVENT, () => whenPublished(link, action), { once: true });
}

export function connect({ selection, graph }: Viewer, model: Model): void {
  const follow = () => selection.select(model.get("step") as number);
  follow();
  model.on("change:step", follow);
  selection.onChange(() => {
    if (model.get("step") === selection.index) return;
    model.set("step", selection.index);
    try {
      model.save_changes();
    } catch {
      // The kernel is gone, and stepping needs none.
    }
  });
  const asker = Math.random();
  graph.request = (opened) => model.send({ opened, asker });
  model.on("msg:custom", (message) => {
    if (message.asker === asker) graph.load(message.graph, message.svg);
  });
}
