// The viewer takes its own keys. It leaves the others to the notebook around it, while that is in sight.

const CONTROLS = "button, summary, input, .clickable, .node";

/** Enter and Space work a control, and Tab leaves it. To Jupyter, each would be a command. */
function isForControl(target: Element, event: KeyboardEvent): boolean {
  if (event.key === "Tab") return true;
  if (!["Enter", " "].includes(event.key) || !target.matches(CONTROLS)) return false;
  if (!target.matches("button, summary, input")) {
    event.preventDefault();
    target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  }
  return true;
}

/**
 * `handle` gets a key with letters in lower case, and says whether it was ours. While `isAlone`,
 * the notebook is hidden, and hears only of saving: X would cut a cell unseen.
 */
export function onOwnKeys(
  root: HTMLElement,
  handle: (key: string) => boolean,
  isAlone: () => boolean,
): void {
  const isOurs = (event: KeyboardEvent): boolean => {
    const target = event.composedPath()[0] as Element;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const isChord = hasModifier || (event.shiftKey && key.length > 1);
    if (hasModifier && key === "s") return false;
    if (isChord && key === "Enter") {
      if (isAlone()) event.preventDefault(); // it would press the button that has the focus
      return isAlone();
    }
    if (target.matches("input[type=search]") && key !== "Escape") return true;
    if (!isChord && handle(key)) {
      event.preventDefault();
      return true;
    }
    return (!hasModifier && isForControl(target, event)) || isAlone();
  };
  const listener = (event: KeyboardEvent) => {
    if (!isAlone() && !event.composedPath().includes(root))
      window.removeEventListener("keydown", listener, true);
    else if (isOurs(event)) event.stopPropagation();
  };
  // Notebook 7 takes keys on their way down, at the document. Only the window comes before that.
  root.addEventListener("focusin", () => window.addEventListener("keydown", listener, true));
  root.addEventListener("focusout", () => {
    if (!isAlone()) window.removeEventListener("keydown", listener, true);
  });
}

/** A focused row or button that goes away would drop the focus to the page, and the keys too. */
export function keepFocus(root: HTMLElement): void {
  let focused: Element | null = null;
  root.addEventListener("focusin", (event) => {
    focused = event.target as Element;
  });
  new MutationObserver(() => {
    if (!focused || (focused.isConnected && !focused.closest("[hidden]"))) return;
    focused = null;
    const { host } = root.getRootNode() as ShadowRoot;
    const isAdrift = [document.body, host].includes(document.activeElement ?? host);
    if (isAdrift) root.focus({ preventScroll: true });
  }).observe(root, { subtree: true, childList: true, attributeFilter: ["hidden"] });
}
