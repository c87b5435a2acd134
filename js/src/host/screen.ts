// How much of the screen the viewer has, which depends on what shows it.
import { isInNotebook } from "./notebook";

const AROUND_NOTEBOOK = 140; // JupyterLab's menu, tabs and bars, in pixels
const AROUND_PAGE = 40;
const AROUND_IFRAME = 300; // the browser's own bars too

/**
 * Whether the output has an iframe to itself, as in VS Code and Colab. Such a frame is as tall as
 * what it holds, so its size says nothing of the screen. It may also forbid downloads and copying.
 */
export function isWalledIn(host: Element): boolean {
  return window.self !== window.top && !isInNotebook(host);
}

function roomOnScreen(host: Element): number {
  if (isWalledIn(host)) return screen.availHeight - AROUND_IFRAME;
  return innerHeight - (isInNotebook(host) ? AROUND_NOTEBOOK : AROUND_PAGE);
}

/** Keeps `--room` at the height that is left for the panes, if all is to be in view at once. */
export function fitOnScreen(host: Element, root: HTMLElement, panes: HTMLElement): void {
  const update = () => {
    const above = panes.getBoundingClientRect().top - root.getBoundingClientRect().top;
    if (above > 0) root.style.setProperty("--room", `${Math.floor(roomOnScreen(host) - above)}px`);
  };
  // Not in the observer itself, which would then have to run again in the same frame.
  const observer = new ResizeObserver(() => requestAnimationFrame(update));
  for (const element of [document.documentElement, ...root.children]) {
    if (element !== panes) observer.observe(element);
  }
  update();
}
