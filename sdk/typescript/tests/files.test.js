import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { all, failure, MB, namesIn, plant, reasonOf, sandbox } from "./fixtures.js";
import { folder } from "./rig.js";

export default {
  async "are written, read, listed, moved and removed"(t) {
    const { box, workspace } = await sandbox(t, ["--max-list-items=2"]);
    const name = "dir/é +&#%?.txt";
    const written = await box.files.write(name, "\ufeffhéllo\r\n", { mode: "640" });
    assert.deepEqual([written.path, written.size], [`${workspace}/${name}`, 11]);
    assert.equal(await box.files.readText(name), "\ufeffhéllo\r\n");
    await box.files.write("dir/empty", new Uint8Array());
    await box.files.write("dir/view", Uint8Array.of(1, 2, 3, 4).subarray(1, 3));
    assert.deepEqual([...(await box.files.read("dir/view"))], [2, 3]);
    await box.files.write("dir/stream", fs.createReadStream(`${workspace}/${name}`));
    await box.files.write("dir/web", new Blob(["web"]).stream());
    assert.equal((await box.files.list("dir")).items.length, 5);
    assert.equal((await box.files.listPage("dir")).items.length, 2);

    assert.equal(await box.files.mkdir("a/b", { recursive: true }), true);
    await box.files.move("dir/stream", "a/b/c");
    await box.files.chmod("a/b/c", "600");
    const { mode, size } = await box.files.stat("./a/b/c");
    assert.deepEqual([mode, size], ["0600", 11]);
    await assert.rejects(box.files.chmod("a/b/c", 0o644), TypeError);
    assert.equal(await reasonOf(box.files.remove("a")), "not_empty");
    await box.files.remove("a", { recursive: true });
    assert.equal(await reasonOf(box.files.read("a/b/c")), "path_not_found");
    assert.equal(await reasonOf(box.files.remove("")), "invalid_path");
  },

  async "conditions keep an upload from replacing another version"(t) {
    const { box } = await sandbox(t);
    const { etag } = await box.files.write("a", "one");
    assert.equal(await box.files.etag("a"), etag);
    await box.files.write("a", "second", { ifMatch: etag });
    const refusal = (options) => reasonOf(box.files.write("a", randomBytes(4 * MB), options));
    assert.equal(await refusal({ ifMatch: etag }), "precondition_failed");
    assert.equal(await refusal({ overwrite: false }), "precondition_failed");
    assert.equal(await refusal({ sha256: "0".repeat(64) }), "digest_mismatch");
    assert.equal(await box.files.readText("a"), "second");
  },

  async "a large file goes on through cuts, in both directions"(t) {
    const { box, relay } = await sandbox(t);
    const content = randomBytes(33 * MB);
    const local = plant(folder(), { "größe.bin": content });
    const sha256 = createHash("sha256").update(content).digest("hex");
    let last;
    const onProgress = (...state) => {
      last = state;
    };
    relay.cutAfter = [20 * MB, 30 * MB];
    await box.files.upload(`${local}/größe.bin`, "in/", { sha256, onProgress });
    assert.deepEqual([relay.cuts, last], [2, [33 * MB, 33 * MB]]);
    // To start again costs 53 MB after the first cut, and 63 MB after the second.
    assert.ok(relay.bytes < 52 * MB, `it sent ${relay.bytes} bytes`);

    relay.cutAfter = [relay.bytes + MB, relay.bytes + 9 * MB];
    const copy = await box.files.download("in/größe.bin", `${local}/out/`, { onProgress });
    assert.deepEqual([relay.cuts, last], [4, [33 * MB, 33 * MB]]);
    assert.ok(fs.readFileSync(copy).equals(content));
    assert.deepEqual(namesIn(local), ["größe.bin", "out/größe.bin"]);
  },

  async "a transfer that fails or is aborted leaves the old file"(t) {
    const { box, relay, workspace } = await sandbox(t);
    plant(workspace, {
      big: Buffer.concat([Buffer.alloc(MB), Buffer.from("mark"), Buffer.alloc(MB)]),
    });
    const local = plant(folder(), { old: "old", grows: Buffer.alloc(2 * MB) });
    relay.cutAt = "mark";
    relay.onCut = () => fs.appendFileSync(`${workspace}/big`, "more");
    assert.equal(await reasonOf(box.files.download("big", `${local}/old`)), "file_changed");

    for (const move of [
      (options) => box.files.download("big", `${local}/old`, options),
      (options) => box.files.upload(`${local}/grows`, "new", options),
    ]) {
      const controller = new AbortController();
      const onProgress = (done) => done && controller.abort();
      const error = await failure(move({ signal: controller.signal, onProgress }));
      assert.equal(error.name, "AbortError");
    }
    const onProgress = () => fs.appendFileSync(`${local}/grows`, "x");
    await assert.rejects(
      box.files.upload(`${local}/grows`, "new", { onProgress }),
      /changed while/,
    );
    assert.equal(await reasonOf(box.files.download("none", `${local}/a/b`)), "path_not_found");
    assert.equal(fs.readFileSync(`${local}/old`, "utf8"), "old");
    assert.deepEqual(fs.readdirSync(local).sort(), ["grows", "old"]);
    assert.equal(fs.existsSync(`${workspace}/new`), false);
  },

  async "a watch reports a cut, and ends with its directory"(t) {
    const { box, relay, workspace } = await sandbox(t);
    const path = `${workspace}/w`;
    fs.mkdirSync(path);
    const watch = box.files.watch("w/");
    assert.deepEqual((await watch.next()).value, { type: "ready", path });
    fs.mkdirSync(`${path}/a`);
    assert.deepEqual((await watch.next()).value, { type: "created", path: `${path}/a` });
    relay.cut();
    assert.deepEqual((await watch.next()).value, { type: "overflow", path });
    fs.rmSync(path, { recursive: true });
    assert.deepEqual((await all(watch)).at(-1), { type: "removed", path });
  },

  async "are searched and edited"(t) {
    const { box, workspace } = await sandbox(t);
    plant(workspace, { "src/a.ts": "one\nTwo.\ntwo\n", "b.md": "two\n" });
    const { matches } = await box.files.search({
      pattern: "two.",
      literal: true,
      ignoreCase: true,
    });
    assert.deepEqual(matches, [{ path: `${workspace}/src/a.ts`, line: 2, text: "Two." }]);
    const named = await box.files.search({ glob: "*.md" });
    assert.deepEqual(named.matches, [{ path: `${workspace}/b.md` }]);
    assert.equal(await reasonOf(box.files.search({ pattern: "(" })), "invalid_pattern");
    const change = { old: "wo", new: "$&" };
    assert.equal(await reasonOf(box.files.edit("src/a.ts", change)), "several_matches");
    assert.equal(await box.files.edit("src/a.ts", { ...change, all: true }), 2);
    assert.equal(await box.files.readText("src/a.ts"), "one\nT$&.\nt$&\n");
  },

  async "every call passes its user on"(t) {
    const { box } = await sandbox(t);
    const user = { user: "no-such-user" };
    for (const call of [
      () => box.files.write("a", "a", user),
      () => box.files.write("a", new Uint8Array(33 * MB), user),
      () => box.files.read("a", user),
      () => box.files.search({ glob: "*", ...user }),
      () => box.files.uploadTree(folder(), "a", user),
      () => box.files.downloadTree(".", folder(), { update: true, ...user }),
      () => box.exec("true", user),
      () => box.terminal(user),
    ]) {
      assert.equal(await reasonOf(call()), "unknown_user", String(call));
    }
  },
};
