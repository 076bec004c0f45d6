// `sandbox.files`, through E2B's JavaScript SDK. `rig.sh node` runs this.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  AuthenticationError,
  FileNotFoundError,
  InvalidArgumentError,
  Sandbox,
  TimeoutError,
} from "e2b";

assert.ok(process.env.IN_E2B_RIG, "run this with rig.sh: the SDK would call E2B's own hosts");

const sandbox = await Sandbox.create();
const { files } = sandbox;
after(() => sandbox.kill());

test("each kind of data is written in each way, and read in each format", async () => {
  const text = "報告\r\n".repeat(50_000);
  const blob = new Blob([text]);
  for (const how of [{}, { useOctetStream: true }, { gzip: true }]) {
    for (const data of [text, blob, await blob.arrayBuffer(), blob.stream()]) {
      const info = await files.write("data/a b+é.txt", data, how);
      assert.deepEqual([info.path, info.type], ["/home/user/data/a b+é.txt", "file"]);
      assert.equal(await files.read(info.path, { gzip: true }), text);
    }
  }
  for (const format of ["bytes", "blob", "stream"]) {
    const read = await files.read("data/a b+é.txt", { format });
    assert.equal(await new Response(read).text(), text);
  }
  await files.write("data/empty", "");
  assert.equal(await files.read("data/empty"), "");
});

test("several files are written with metadata, listed, moved and removed", async () => {
  const paths = ["/home/user/tree/a/報告", "/home/user/tree/b\\c"];
  const several = paths.map((path) => ({ path, data: "12345" }));
  const written = await files.writeFiles(several, { metadata: { Kind: "note" } });
  assert.deepEqual(
    written.map((it) => [it.path, it.metadata]),
    paths.map((path) => [path, { kind: "note" }]),
  );
  assert.deepEqual([await files.makeDir("tree/z"), await files.makeDir("tree/z")], [true, false]);
  const listed = await files.list("tree", { depth: 2 });
  assert.deepEqual(
    listed.map((it) => `${it.type} ${it.name}`),
    ["dir a", "file 報告", "file b\\c", "dir z"],
  );

  const moved = await files.rename(paths[0], "tree/new/name");
  assert.deepEqual(await files.getInfo("~/tree/new/name"), moved);
  assert.deepEqual(
    [moved.size, moved.mode, moved.permissions, moved.owner, moved.group, moved.metadata],
    [5, 0o644, "-rw-r--r--", "user", "user", { kind: "note" }],
  );
  assert.ok(Math.abs(moved.modifiedTime - Date.now()) < 600_000);
  assert.equal(await files.exists("tree"), true);
  await files.remove("tree");
  assert.equal(await files.exists("tree"), false);
});

test("mistakes and users have their errors", async () => {
  for (const method of ["read", "getInfo", "list"]) {
    await assert.rejects(files[method]("missing"), FileNotFoundError);
    await assert.rejects(files[method]("/tmp", { user: "nobody-at-all" }), AuthenticationError);
    await assert.rejects(files[method]("/root/a"), /Permission denied/);
  }
  await assert.rejects(files.rename("missing", "b"), FileNotFoundError);
  await assert.rejects(files.watchDir("missing", assert.fail), FileNotFoundError);
  await assert.rejects(files.read("/tmp"), InvalidArgumentError);
  await assert.rejects(files.makeDir("/etc/passwd"), InvalidArgumentError);
  await assert.rejects(files.write("/etc/a", "x"), /Permission denied/);
  await files.write("a", "root's", { user: "root" });
  assert.equal((await files.getInfo("/root/a", { user: "root" })).owner, "root");
  const signed = await sandbox.downloadUrl("a", { user: "root" });
  assert.equal(await (await fetch(signed)).text(), "root's");
});

test("a watch streams changes until it is stopped or its time is up", async () => {
  await files.makeDir("watched");
  const seen = new Set();
  const written = Promise.withResolvers();
  const note = (event) => {
    seen.add(`${event.type} ${event.name}`);
    if (event.type === "write") written.resolve(event.entry);
  };
  const handle = await files.watchDir("watched", note, { recursive: true, includeEntry: true });
  await files.write("watched/a/b", "123");
  assert.equal((await written.promise).size, 3);
  assert.deepEqual([...seen], ["create a", "create a/b", "write a/b"]);
  await handle.stop();

  const ended = Promise.withResolvers();
  await files.watchDir("watched", assert.fail, { timeoutMs: 1000, onExit: ended.resolve });
  assert.ok((await ended.promise) instanceof TimeoutError);
});
