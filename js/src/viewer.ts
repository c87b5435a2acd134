import { advicePane } from "./advice";
import { codePane } from "./code";
import type { Data } from "./data";
import { h } from "./dom";
import { diagnosis } from "./findings";
import { GraphPane } from "./graph";
import { followTheme } from "./notebook";
import { Selection } from "./selection";
import style from "./style.css";
import { tensorPane } from "./tensors";
import { toolbar } from "./toolbar";

export interface Viewer {
  selection: Selection;
  graph: GraphPane;
}

export function mount(host: HTMLElement, data: Data, svg: string | null): Viewer {
  const selection = new Selection(data);
  const graph = new GraphPane(selection, svg);
  const root = h(".viewer", diagnosis(selection, host));
  root.tabIndex = 0;
  if (data.advice) root.append(advicePane(data.advice, selection));
  if (svg !== null || data.steps.some((step) => step.rows.length > 0)) {
    const panes = h(".panes", codePane(selection), graph.element);
    if (data.steps.length > 0) root.append(toolbar(selection, root));
    root.append(panes, tensorPane(selection));
  }
  // JupyterLab would take the arrow keys to move between cells.
  host.dataset.lmSuppressShortcuts = "true";
  host.attachShadow({ mode: "open" }).append(h("style", style), root);
  followTheme(host, root);
  return { selection, graph };
}
