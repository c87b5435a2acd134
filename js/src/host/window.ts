import { button, h } from "../dom";

/** Lets the viewer fill the browser's window. A modal dialog escapes a notebook's clipping. */
export class FullWindow {
  readonly control = button("Full window", "Fill the window, or go back (Esc)", () =>
    this.toggle(),
  );
  readonly dialog = h("dialog.frame.full") as HTMLDialogElement;
  private unfolded: Element[] = [];

  constructor(
    private frame: HTMLElement,
    private root: HTMLElement,
  ) {
    this.dialog.ariaLabel = "The trace";
    this.dialog.addEventListener("cancel", (event) => {
      event.preventDefault();
      this.toggle();
    });
  }

  get isOpen(): boolean {
    return this.dialog.open && this.dialog.isConnected;
  }

  toggle(): void {
    if (this.root.parentNode === this.dialog) this.close();
    else this.open();
    this.control.textContent = this.isOpen ? "Close full window" : "Full window";
    this.control.focus({ preventScroll: true });
  }

  private open(): void {
    // The output keeps its height, so that the notebook behind stays where it was.
    this.frame.style.height = `${this.frame.offsetHeight}px`;
    this.unfolded = [...this.root.querySelectorAll(".finding[open]")];
    for (const card of this.unfolded) card.removeAttribute("open");
    this.dialog.append(this.root);
    this.dialog.showModal();
  }

  private close(): void {
    this.dialog.close();
    for (const card of this.unfolded) card.setAttribute("open", "");
    this.frame.append(this.root);
    this.frame.style.height = "";
  }
}
