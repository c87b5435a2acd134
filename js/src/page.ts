// The host for saved HTML: it swaps the static text and picture for the viewer.
import type { Data } from "./data";
import { connect, whenPublished } from "./kernel";
import { mount } from "./viewer";

function pictureIn(host: HTMLElement): string | null {
  const inline = host.querySelector("svg");
  if (inline) return new XMLSerializer().serializeToString(inline);
  const encoded = host.querySelector("img")?.src.split(",")[1];
  if (!encoded) return null;
  return new TextDecoder().decode(Uint8Array.from(atob(encoded), (char) => char.charCodeAt(0)));
}

export function mountAll(name: string, data: Data, link: string | null): void {
  // JupyterLab may run the script before it attaches the output, where no search would find it.
  const own = document.currentScript?.previousElementSibling;
  const mountEach = () => {
    for (const host of new Set([own, ...document.getElementsByClassName(name)])) {
      if (!(host instanceof HTMLElement) || !host.classList.contains(name) || host.shadowRoot)
        continue;
      const viewer = mount(host, data, pictureIn(host));
      host.replaceChildren();
      if (link) whenPublished(link, (model) => connect(viewer, model));
    }
  };
  mountEach();
  setTimeout(mountEach, 200);
}
