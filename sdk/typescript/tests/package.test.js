// The packed tarball, installed outside the checkout, against a real container engine. Needs root,
// Podman and tests/static-executor.sh.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { cpSync, writeFileSync } from "node:fs";
import http from "node:http";
import { promisify } from "node:util";
import { Client } from "towline";
import { all, failure, frontend, plant, reasonOf } from "./fixtures.js";
import { Frontend, folder, ROOT, run, until } from "./rig.js";

const IMAGE = "localhost/towline-test-busybox";
const TEMPLATES = `[plain]\nimage = "${IMAGE}"\nworkspace = "/w"\nenv = { A = "a", B = "b" }\n`;

async function call(cwd, program, args, env) {
  const options = { cwd, env: { ...process.env, NODE_TEST_CONTEXT: undefined, ...env } };
  const { stdout } = await promisify(execFile)(program, args, options).catch((error) =>
    assert.fail(error.message + error.stdout),
  );
  return stdout.trim();
}

// A copy of the example, with the package installed and its source compiled.
async function install() {
  const project = folder();
  cpSync(`${ROOT}/examples/typescript`, project, { recursive: true });
  const packing = ["pack", "--ignore-scripts", "--silent", `--pack-destination=${project}`];
  const tarball = await call(`${ROOT}/sdk/typescript`, "npm", packing);
  const quiet = ["--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"];
  await call(project, "npm", ["install", ...quiet, `./${tarball}`]);
  writeFileSync(
    `${project}/typed.ts`,
    `import { Client, type Instance } from "towline";
    export const open = (): Promise<Instance> => new Client().instance("dev");
    // @ts-expect-error: there is no such field
    export const wrong = async (box: Instance) => (await box.exec("true")).exitCode;`,
  );
  await call(project, "node_modules/.bin/tsc", []);
  return project;
}

async function launcher(t) {
  const data = folder();
  const engine = run(`${ROOT}/tests/docker.sh`, ["serve", data, "podman"]);
  let on;
  t.after(async () => {
    await on?.stop();
    await engine.stop();
  });
  assert.equal(await engine.line(), "ready");
  on = await Frontend.start(
    `--launcher=unix://${data}/engine.sock`,
    `--launcher-executor=${ROOT}/target/static/towline-executor`,
    "--launcher-network=host",
    "--launcher-interval=500ms",
    `--launcher-templates=${plant(folder(), { "t.toml": TEMPLATES })}/t.toml`,
    "--preview-url=http://localhost:0",
  );
  return on;
}

async function visit(link, on) {
  const { host, pathname, search } = new URL(link);
  const get = async (path, more) =>
    (await once(http.get(on.url + path, { headers: { host, ...more } }), "response"))[0];
  const cookie = (await get(pathname + search)).resume().headers["set-cookie"][0].split(";")[0];
  return (await all(await get("/", { cookie }))).join("");
}

async function example(t, project, on) {
  const token = on.token("--tenant=example");
  const env = { TOWLINE_URL: on.url, TOWLINE_TOKEN: token };
  const program = run(process.execPath, ["build/preview.js", IMAGE], env, project);
  t.after(() => program.stop());
  assert.equal(await program.line(), "ok: the page has its title");
  assert.equal(await program.line(), "ok: the page has its h1");
  const [link] = (await program.line()).match(/http\S+/);
  await until(async () => (await visit(link, on)).includes("Hello from a sandbox"));
  program.stdin.write("\n");
  assert.deepEqual(await program.exited, [0, null]);
  assert.deepEqual(await all(new Client({ url: on.url, token }).list()), []);
}

async function life(on) {
  const client = new Client({ url: on.url, token: on.token("--tenant=life") });
  assert.equal((await client.templates())[0].name, "plain");
  const parent = await client.create({ template: "plain", env: { B: "c" }, idleStop: "1h" });
  await parent.files.write("notes", "kept");
  assert.equal((await parent.stop()).status, "stopped");
  assert.equal(await reasonOf(parent.exec("true")), "instance_stopped");
  assert.equal((await parent.start()).status, "running");
  const { snapshot_id } = await parent.snapshot({ name: "ready" });
  const fork = await client.create({ snapshot: "ready" });
  assert.equal((await fork.exec("echo $A $B $PWD $(cat notes)")).stdout, "a c /w kept\n");
  await Promise.all([parent.delete(), fork.delete()]);
  await client.snapshots.delete(snapshot_id);
  assert.deepEqual(await client.snapshots.list(), []);

  const error = await failure(client.create({ image: IMAGE, user: "no-such-user" }));
  assert.equal(error.reason, "instance_failed");
  assert.deepEqual(await all(client.list()), []);
}

let installed;

export default {
  async "plain JavaScript imports it"() {
    installed ??= install();
    const script = `import { Client } from "towline";
      console.log((await new Client().listPage()).items);`;
    const env = { TOWLINE_URL: frontend.url, TOWLINE_TOKEN: frontend.token("--tenant=plain") };
    const args = ["--input-type=module", "-e", script];
    assert.equal(await call(await installed, process.execPath, args, env), "[]");
  },

  async "the example runs, and a sandbox is stopped, started and forked"(t) {
    installed ??= install();
    const on = await launcher(t);
    await Promise.all([installed.then((project) => example(t, project, on)), life(on)]);
  },
};
