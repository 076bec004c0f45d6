import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { failure, MB, namesIn, plant, reasonOf, sandbox } from "./fixtures.js";
import { folder } from "./rig.js";

function describe(root) {
  const format = String.raw`( -type l -printf %P>%l\0 ) -o -printf %P:%y:%m:%Ts\0`.split(" ");
  return execFileSync("find", [root, "-mindepth", "1", ...format])
    .toString()
    .split("\0")
    .sort();
}

export default {
  async "keep content, modes, times and links, in both directions"(t) {
    const { box, workspace } = await sandbox(t);
    const big = randomBytes(MB + 1);
    const long = `${"d".repeat(120)}/${"é".repeat(90)}`;
    const source = plant(folder(), {
      big,
      empty: "",
      [long]: "long",
      "a\nb": "x",
      "...": "",
      "ro/f": "",
    });
    fs.mkdirSync(`${source}/hollow`);
    fs.symlinkSync(long, `${source}/link`);
    fs.symlinkSync("/no/where", `${source}/broken`);
    fs.chmodSync(`${source}/big`, 0o751);
    fs.utimesSync(`${source}/empty`, 1e9, 1e9);
    fs.chmodSync(`${source}/ro`, 0o555);
    for (const compress of [false, true]) {
      const sent = await box.files.uploadTree(source, `t/${compress}`, { compress });
      const path = `${workspace}/t/${compress}`;
      assert.deepEqual(sent, { path, files: 6, size: MB + 6, warnings: [] });
      assert.deepEqual(describe(path), describe(source));
      const copy = `${folder()}/new/copy`;
      assert.deepEqual(await box.files.downloadTree(path, copy, { compress }), {
        ...sent,
        path: copy,
      });
      assert.deepEqual(describe(copy), describe(source));
      assert.ok(fs.readFileSync(`${copy}/big`).equals(big));
    }
    await assert.rejects(box.files.uploadTree(source, "x", { gitIgnore: true }), /no option/);
    await assert.rejects(box.files.uploadTree(`${source}/big`, "x"), /not a directory/);
    await assert.rejects(box.files.uploadTree(`${source}/none`, "x"), { code: "ENOENT" });
  },

  async "leave out what git itself ignores"(t) {
    const { box, workspace } = await sandbox(t);
    const names =
      `.env a.log A.LOG keep.log top sub/top build/x sub/build/x sub/build/y.log docs/build
      gen/a/b gen/keep sub/private sub/deep/z.tmp #hash excluded above`.split(/\s+/);
    const top = plant(folder(), {
      ".gitignore": "/project/above\n",
      "project/.gitignore":
        "\ufeff.env\r\n*.log\r\n!keep.log\r\n/top\r\nbuild/\r\ngen/*\r\n!gen/keep\r\n#hash",
      "project/sub/.gitignore": "!build/\nprivate\n**/*.tmp\n",
      ...Object.fromEntries(names.map((name) => [`project/${name}`, name])),
    });
    const git = (...args) => execFileSync("git", args, { stdio: "pipe" });
    git("init", top);
    plant(top, { ".git/info/exclude": "excluded\n" });
    const listed = git("-C", `${top}/project`, "ls-files", "-zo", "--exclude-standard");
    const kept = listed.toString().split("\0").filter(Boolean).sort();
    assert.ok(kept.includes("sub/build/x") && !kept.includes(".env"));

    const expected = [...kept.filter((it) => !/^docs|^#/.test(it)), ".env"].sort();
    const options = { gitignore: true, exclude: ["./docs", "#hash", "!.env"] };
    await box.files.uploadTree(`${top}/project`, "plain", { gitignore: true });
    assert.deepEqual(namesIn(`${workspace}/plain`), kept);
    await box.files.uploadTree(`${top}/project/gen/a`, "named", { gitignore: true });
    assert.deepEqual(namesIn(`${workspace}/named`), ["b"]);
    await box.files.uploadTree(top, "whole", options);
    assert.equal(fs.existsSync(`${workspace}/whole/.git`), false);
    for (const update of [false, true]) {
      await box.files.uploadTree(`${top}/project`, `${update}`, { ...options, update });
      assert.deepEqual(namesIn(`${workspace}/${update}`), expected);
      const { path } = await box.files.downloadTree(`${top}/project`, folder(), {
        ...options,
        update,
      });
      assert.deepEqual(namesIn(path), expected);
    }
  },

  async "an update writes nothing through a link"(t) {
    const { box, workspace } = await sandbox(t);
    plant(workspace, { "tree/src/a": "src", "tree/lib/a": "lib" });
    const here = folder();
    await box.files.downloadTree("tree", here, { exclude: ["lib"] });
    fs.symlinkSync("src", `${here}/lib`);
    const update = box.files.downloadTree("tree", here, { update: true });
    await assert.rejects(update, /is a link, and a directory in the source/);
    assert.equal(fs.readFileSync(`${here}/src/a`, "utf8"), "src");
  },

  async "with update, only what differs travels"(t) {
    const { box, relay, workspace } = await sandbox(t);
    const source = plant(folder(), { big: randomBytes(MB), "a/b/c": "one", "a/d": "two" });
    fs.utimesSync(`${source}/big`, 1e9 + 0.5, 1e9 + 0.5);
    fs.symlinkSync("big", `${source}/link`);
    const copy = `${folder()}/copy`;
    const there = async (compress) => [
      (await box.files.uploadTree(source, "t", { update: true, compress })).files,
      (await box.files.downloadTree("t", copy, { update: true, compress })).files,
    ];
    assert.deepEqual(await there(), [3, 3]);
    const before = relay.bytes;
    assert.deepEqual(await there(), [0, 0]);
    assert.deepEqual(await there(true), [0, 0]);
    plant(source, { "a/b/c": "uno" });
    assert.deepEqual(await there(true), [1, 1]);
    fs.chmodSync(`${source}/a/d`, 0o700);
    assert.deepEqual(await there(), [1, 1]);
    assert.ok(relay.bytes - before < MB / 10);
    assert.equal(fs.readFileSync(`${copy}/a/b/c`, "utf8"), "uno");
    assert.deepEqual(namesIn(copy), namesIn(`${workspace}/t`));
  },

  async "a file that shrinks, vanishes or has no UTF-8 name is reported"(t) {
    const { box, workspace } = await sandbox(t);
    const source = plant(folder(), { a: Buffer.alloc(2 * MB, 1), "z/b": "b" });
    const onProgress = (done) => {
      if (!done) return;
      fs.truncateSync(`${source}/a`, 5);
      fs.rmSync(`${source}/z`, { recursive: true, force: true });
    };
    const { warnings } = await box.files.uploadTree(source, "t", { onProgress });
    assert.match(warnings.join(), /a shrank.*z vanished/);
    assert.equal(fs.statSync(`${workspace}/t/a`).size, 5);

    fs.writeFileSync(Buffer.from(`${source}/caf\xe9`, "latin1"), "");
    await assert.rejects(box.files.uploadTree(source, "u"), /not UTF-8/);
    const copy = folder();
    await assert.rejects(box.files.downloadTree(source, copy), /not UTF-8/);
    assert.deepEqual([namesIn(`${workspace}/u`), namesIn(copy)], [["a"], ["a"]]);
  },

  async "a download that is cut or too large changes nothing"(t) {
    const { box, relay, workspace } = await sandbox(t);
    plant(workspace, { "t/a": "new", "t/b": Buffer.alloc(2 * MB) });
    const copy = plant(folder(), { a: "old" });
    relay.cutAfter = [relay.bytes + MB];
    assert.equal((await failure(box.files.downloadTree("t", copy))).name, "ConnectionLost");
    const small = { maxSize: MB, compress: true };
    assert.equal(await reasonOf(box.files.downloadTree("t", copy, small)), "too_large");
    assert.deepEqual([namesIn(copy), fs.readFileSync(`${copy}/a`, "utf8")], [["a"], "old"]);
  },
};
