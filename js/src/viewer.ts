import { advicePane } from "./advice";
import { backwardPane } from "./backward/pane";
import { codePane } from "./code";
import type { Data } from "./data";
import { h } from "./dom";
import { diagnosis } from "./findings";
import type { Applier } from "./fixes";
import { GraphPane } from "./graph/pane";
import { kernelOf, type Model, shareStep } from "./host/kernel";
import { keepFocus, onOwnKeys } from "./host/keyboard";
import { followTheme, isInNotebook } from "./host/notebook";
import { fitOnScreen, isWalledIn } from "./host/screen";
import { FullWindow } from "./host/window";
import { currentMoves } from "./moves";
import { Selection } from "./selection";
import style from "./style/index.css";
import { TensorPane } from "./tensors/pane";
import { toolbar } from "./toolbar";

/** The styles show only the controls that can work: see style/hosts.css. */
function followHost(host: HTMLElement, root: HTMLElement): void {
  const update = () => {
    root.toggleAttribute("data-editable", isInNotebook(host));
    root.toggleAttribute("data-walled", isWalledIn(host));
  };
  // JupyterLab may attach an output only after its script has run.
  new ResizeObserver(update).observe(host);
  update();
}

/** Gives the function that ties this viewer to a kernel. */
export function mount(host: HTMLElement, data: Data, svg: string | null): (model: Model) => void {
  const selection = new Selection(data);
  const applier: Applier = { apply: null, isNotebook: data.isNotebook };
  const root = h(".viewer", diagnosis(selection, host, applier));
  const frame = h(".frame", root);
  const fullWindow = new FullWindow(frame, root);
  const graph = new GraphPane(selection, svg, fullWindow.control);
  const moves = () => currentMoves(selection, (run) => graph.route?.homes[run]);
  root.tabIndex = 0;
  host.attachShadow({ mode: "open" }).append(h("style", style), frame, fullWindow.dialog);
  followTheme(host, root);
  followHost(host, root);
  if (data.advice) root.append(advicePane(data.advice, selection));
  let handle = (_: string) => false;
  if (svg !== null || data.steps.some((step) => step.rows.length > 0)) {
    if (data.steps.length > 0) root.append(toolbar(selection, moves));
    const tensors = new TensorPane(selection);
    const column = h(
      ".stack",
      codePane(selection),
      tensors.element,
      backwardPane(selection, graph),
    );
    const panes = h(".panes", column, graph.element);
    panes.style.setProperty("--graph", `${graph.wantedHeight}px`);
    panes.style.setProperty("--lines", String(column.querySelectorAll(".line, .file").length));
    root.append(panes);
    fitOnScreen(host, root, panes);
    keepFocus(root);
    handle = (key) => {
      const move = moves()[key];
      if (key === "Escape" && graph.search.clear()) root.focus({ preventScroll: true });
      else if (move) selection.select(...move());
      else if (key === "m" && !selection.run) tensors.switchTab();
      else if (key === "Escape" && fullWindow.isOpen) fullWindow.toggle();
      else return false;
      return true;
    };
  }
  onOwnKeys(root, handle, () => fullWindow.isOpen);
  return (model) => {
    shareStep(selection, model);
    const kernel = kernelOf(model);
    graph.link(kernel);
    applier.apply = kernel.apply;
    root.toggleAttribute("data-linked", true);
  };
}
