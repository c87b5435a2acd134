const READABLE = 0.8;
const SMALLEST = 0.65; // to show all of a picture, or all of its width
const LARGEST_FIT = 1.1;
const MARGIN = 12;
const BORDER = 18; // kept free around the picture, where labels of the gradient may lie

/** Pans and zooms a picture inside a frame. */
export class Viewport {
  private x = 0;
  private y = 0;
  private scale = 1;
  private content: SVGSVGElement | null = null;
  /** Set while a drag ends, so that the click that follows it is ignored. */
  dragged = false;

  constructor(readonly frame: HTMLElement) {
    frame.addEventListener("pointerdown", (down) => {
      const [startX, startY] = [this.x, this.y];
      this.dragged = false;
      const move = (event: PointerEvent) => {
        const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
        this.dragged ||= Math.hypot(dx, dy) > 4;
        if (this.dragged) this.place(startX + dx, startY + dy, this.scale);
      };
      const listening = new AbortController();
      const options = { signal: listening.signal };
      window.addEventListener("pointermove", move, options);
      window.addEventListener("pointerup", () => listening.abort(), options);
      window.addEventListener("pointercancel", () => listening.abort(), options);
    });
    // A plain wheel keeps scrolling the notebook, if one is in sight. A pinch is Ctrl and wheel.
    frame.addEventListener("wheel", (event) => {
      const zooms = event.ctrlKey || event.metaKey;
      if (!zooms && !frame.closest("dialog")) return;
      event.preventDefault();
      const { left, top } = frame.getBoundingClientRect();
      if (zooms)
        this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
      else this.place(this.x - event.deltaX, this.y - event.deltaY, this.scale);
    });
  }

  /** A legend that gains a line does not count, so that it does not undo the user's zoom. */
  onResize(listener: () => void): void {
    let [width, height] = [0, 0];
    new ResizeObserver(() => {
      const { clientWidth, clientHeight } = this.frame;
      if (clientWidth === width && Math.abs(clientHeight - height) <= BORDER) return;
      [width, height] = [clientWidth, clientHeight];
      listener();
    }).observe(this.frame);
  }

  show(content: SVGSVGElement): void {
    this.content = content;
    this.frame.replaceChildren(content);
    this.place(this.x, this.y, this.scale);
  }

  private get size(): [number, number] {
    return [this.content?.width.baseVal.value ?? 1, this.content?.height.baseVal.value ?? 1];
  }

  private place(x: number, y: number, scale: number): void {
    Object.assign(this, { x, y, scale });
    if (this.content) this.content.style.transform = `translate(${x}px,${y}px) scale(${scale})`;
  }

  zoom(factor: number, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2): void {
    const scale = Math.min(Math.max(this.scale * factor, 0.02), 4);
    const ratio = scale / this.scale;
    this.place(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  private fittingScale(): number {
    const [width, height] = this.size;
    return Math.min(
      this.frame.clientWidth / width,
      (this.frame.clientHeight - BORDER) / height,
      LARGEST_FIT,
    );
  }

  fit(scale = this.fittingScale()): void {
    const [width, height] = this.size;
    const { clientWidth, clientHeight } = this.frame;
    this.place((clientWidth - width * scale) / 2, (clientHeight - height * scale) / 2, scale);
  }

  /** The whole picture if its text stays readable, else the part that matters, first things first. */
  open(important: Element[]): void {
    if (this.fittingScale() >= SMALLEST) {
      this.fit();
      return;
    }
    const room = this.frame.clientWidth - MARGIN;
    const scale =
      room / this.size[0] >= SMALLEST ? Math.min(room / this.size[0], READABLE) : READABLE;
    this.fit(scale);
    const width = important[0]?.getBoundingClientRect().width ?? 0;
    if (width > room) this.fit((scale * room) / width);
    this.reveal(important, true);
  }

  /** Centres on as many of the elements as fit together, if they are not in sight already. */
  reveal(elements: Element[], always = false): void {
    const frame = this.frame.getBoundingClientRect();
    let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
    for (const box of elements.map((element) => element.getBoundingClientRect())) {
      const fits =
        Math.max(right, box.right) - Math.min(left, box.left) < frame.width - MARGIN &&
        Math.max(bottom, box.bottom) - Math.min(top, box.top) < frame.height - MARGIN;
      if (!fits && left !== Infinity) continue;
      [left, top] = [Math.min(left, box.left), Math.min(top, box.top)];
      [right, bottom] = [Math.max(right, box.right), Math.max(bottom, box.bottom)];
    }
    const inSight =
      left >= frame.left && right <= frame.right && top >= frame.top && bottom <= frame.bottom;
    if (left === Infinity || (inSight && !always)) return;
    const [width, height] = this.size;
    const within = (offset: number, room: number) =>
      room >= 0 ? room / 2 : Math.min(BORDER, Math.max(room - BORDER, offset));
    const x = within(
      this.x + (frame.left + frame.right - left - right) / 2,
      frame.width - width * this.scale,
    );
    // A gradient's label may stick out beside the picture.
    const [least, most] = [this.x + frame.left - left, this.x + frame.right - right];
    this.place(
      most - least > MARGIN ? Math.min(Math.max(x, least + MARGIN / 2), most - MARGIN / 2) : x,
      within(
        this.y + (frame.top + frame.bottom - top - bottom) / 2,
        frame.height - height * this.scale,
      ),
      this.scale,
    );
  }
}
