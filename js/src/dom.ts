// The user's text only ever becomes a text node or an attribute value here, never markup.

type Child = Node | string | false | null | undefined;

export function h(tagAndClasses: string, ...children: Child[]): HTMLElement {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}

export function titled<T extends HTMLElement>(element: T, title: string): T {
  element.title = title;
  return element;
}

export function button(
  label: string,
  title: string,
  action: (event: MouseEvent) => void,
): HTMLButtonElement {
  const element = titled(h("button", label) as HTMLButtonElement, title);
  element.type = "button";
  if (label.length < 3) element.setAttribute("aria-label", title);
  element.addEventListener("click", action);
  return element;
}

/** host/keyboard.ts lets Enter and Space click it. */
export function clickable(element: HTMLElement, action: () => void): HTMLElement {
  element.classList.add("clickable");
  element.tabIndex = 0;
  element.addEventListener("click", action);
  return element;
}

/** Messages mark code with backticks. */
export function prose(text: string): Child[] {
  return text
    .split("`")
    .map((part, index) => (index % 2 ? h("code", part) : part.replaceAll("->", "→")));
}

const LONG_WORD = /(\S{20,})/;
const BETWEEN_PARTS = /(?<=[\w)\]])(?=[.[])|(?<=[(,/]|[^\W_]{3}_)(?=\w)/;

/** A name that may wrap between its parts, and not in mid-word. */
export function inParts(name: string): (Node | string)[] {
  return name.split(BETWEEN_PARTS).flatMap((part, at) => (at ? [h("wbr"), part] : [part]));
}

/** A text whose long names and expressions may wrap between their parts. */
export function wrappable(text: string): (Node | string)[] {
  return text.split(LONG_WORD).flatMap((piece, index) => (index % 2 ? inParts(piece) : [piece]));
}

/** Where a name lives that the running line cannot see. */
export function scopeText(scope: string): string {
  return scope === "global" ? " (global)" : ` in ${scope}`;
}

export function count(number: number): string {
  return number.toLocaleString("en");
}

export function table(className: string, headings: string[], body: HTMLElement): HTMLElement {
  const head = h("thead", h("tr", ...headings.map((heading) => h("th", heading))));
  return h(`table.${className}`, head, body);
}

export function download(name: string, type: string, content: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}
