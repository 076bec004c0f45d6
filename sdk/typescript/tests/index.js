// Runs every test, or with `node tests/index.js files trees` only those files' own.

import { readdirSync } from "node:fs";
import { after, describe, it } from "node:test";
import { frontend } from "./fixtures.js";

const chosen = process.argv.slice(2);
const names = readdirSync(new URL(".", import.meta.url))
  .filter((file) => file.endsWith(".test.js"))
  .map((file) => file.replace(".test.js", ""))
  .filter((name) => !chosen.length || chosen.includes(name));
const files = await Promise.all(names.map((name) => import(`./${name}.test.js`)));

// They mostly wait, and one process starts sooner than one for each file.
describe("towline", { concurrency: 4 }, () => {
  after(() => frontend.stop());
  for (const [index, { default: tests }] of files.entries()) {
    for (const [title, test] of Object.entries(tests)) {
      it(`${names[index]}: ${title}`, { timeout: 180_000 }, test);
    }
  }
});
