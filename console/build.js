// Bundles src/ into dist/, with a gzipped twin of each file that is not compressed already.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const { outputFiles, metafile } = await build({
  entryPoints: ["src/main.tsx", "src/logo.svg"],
  outdir: "dist",
  entryNames: "[name]-[hash]",
  loader: { ".woff2": "file", ".svg": "copy" },
  // The SDK is bundled from its source, and finds its own dependencies here.
  nodePaths: ["node_modules"],
  tsconfig: "tsconfig.json",
  target: ["chrome123", "firefox128", "safari17.5"],
  format: "esm",
  bundle: true,
  splitting: true,
  minify: true,
  legalComments: "none",
  metafile: true,
  write: false,
});

const files = new Map(outputFiles.map(({ path, contents }) => [basename(path), contents]));

/** Gives the page the hashed name of each file that it names. */
function page() {
  const names = [...files.keys()];
  return readFileSync("src/index.html", "utf8").replace(/"(main|logo)(\.\w+)"/g, (_, stem, end) =>
    JSON.stringify(names.find((name) => name.startsWith(`${stem}-`) && name.endsWith(end))),
  );
}

/** The licence of each package that has code or a font in the bundle. */
function licences() {
  const inputs = Object.keys(metafile.inputs);
  const folders = inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
  const texts = [...new Set(folders)].sort().flatMap((folder) =>
    readdirSync(folder)
      .filter((name) => /^licen[cs]e/i.test(name))
      .map(
        (name) => `${folder.split("node_modules/").pop()}\n\n${readFileSync(`${folder}/${name}`)}`,
      ),
  );
  return texts.join(`\n${"-".repeat(80)}\n`);
}

files.set("index.html", Buffer.from(page()));
files.set("licences.txt", Buffer.from(licences()));

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist");
for (const [name, contents] of files) {
  writeFileSync(`dist/${name}`, contents);
  if (!name.endsWith(".woff2")) writeFileSync(`dist/${name}.gz`, gzipSync(contents, { level: 9 }));
}
