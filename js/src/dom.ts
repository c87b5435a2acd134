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

export function button(label: string, title: string, action: () => void): HTMLButtonElement {
  const element = titled(h("button", label) as HTMLButtonElement, title);
  element.type = "button";
  if (label.length < 3) element.setAttribute("aria-label", title);
  element.addEventListener("click", action);
  return element;
}

export function clickable(element: HTMLElement, action: () => void): HTMLElement {
  element.classList.add("clickable");
  element.tabIndex = 0;
  element.addEventListener("click", action);
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter") action();
  });
  return element;
}

/** Messages mark code with backticks. */
export function prose(text: string): Child[] {
  return text
    .split("`")
    .map((part, index) => (index % 2 ? h("code", part) : part.replaceAll("->", "→")));
}

/** A long name may wrap, but only between its parts. */
export function dotted(name: string): Child[] {
  return name.split(/(?=[.[])/).flatMap((part) => [part, h("wbr")]);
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
