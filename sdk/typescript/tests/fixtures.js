// One frontend for all of the tests, which run side by side.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import path from "node:path";
import { Client, TowlineError } from "towline";
import { executor, Frontend, folder, Relay, ROOT } from "./rig.js";

export const MB = 1024 * 1024;
export const PUPPET = [
  "--agent-protocol=jsonl",
  `--agent=python3 '${ROOT}/sdk/python/tests/agents/puppet.py'`,
];
export const frontend = await Frontend.start("--preview-url=http://localhost:0");
const token = frontend.token(`--tenant=${randomUUID()}`);

export function tenant() {
  return new Client({ url: frontend.url, token: frontend.token(`--tenant=${randomUUID()}`) });
}

// An instance with its executor. `box` reaches it through `relay`, and `direct` does not.
export async function sandbox(t, options = [], { on = frontend, settings, binaries } = {}) {
  const access = { token: on === frontend ? token : on.token("--tenant=acme") };
  const client = new Client({ url: on.url, ...access });
  const direct = await client.create();
  const workspace = folder();
  const { stop } = executor(direct.join, workspace, options, binaries);
  const relay = await Relay.start(on.url);
  t.after(() => Promise.all([relay.stop(), stop()]));
  await direct.waitUntilRunning();
  const box = new Client({ url: relay.url, ...access, ...settings }).byId(direct.id);
  return { box, direct, client, relay, workspace, ...access };
}

export async function all(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

export async function failure(promise) {
  const error = await promise.then(
    (value) => assert.fail(`it gave ${JSON.stringify(value)}`),
    (error) => error,
  );
  return error;
}

export async function reasonOf(promise) {
  const error = await failure(promise);
  if (!(error instanceof TowlineError)) throw error;
  return error.reason;
}

export function plant(root, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(path.dirname(path.join(root, name)), { recursive: true });
    writeFileSync(path.join(root, name), content);
  }
  return root;
}

// The names of what is not a directory, through no link.
export function namesIn(root, prefix = "") {
  const entries = readdirSync(path.join(root, prefix), { withFileTypes: true });
  const below = (it) =>
    it.isDirectory() ? namesIn(root, `${prefix}${it.name}/`) : prefix + it.name;
  return entries.flatMap(below).sort();
}
