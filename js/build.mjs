// Writes the two bundles that are committed under inplace_magic/static.
import { readFile } from "node:fs/promises";
import { build, transform } from "esbuild";

// The styles go into a shadow root, so they are bundled as a string.
const cssAsText = {
  name: "css-as-text",
  setup(builder) {
    builder.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { code } = await transform(await readFile(path), { loader: "css", minify: true });
      return { contents: code, loader: "text" };
    });
  },
};

const shared = {
  bundle: true,
  minify: true,
  target: "es2022",
  outdir: "../inplace_magic/static",
  plugins: [cssAsText],
};
await build({ ...shared, entryPoints: ["src/page.ts"], globalName: "inplaceMagic" });
await build({ ...shared, entryPoints: ["src/widget.ts"], format: "esm" });
