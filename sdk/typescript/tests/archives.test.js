// Archives that no honest executor sends, from a server that stands in for one.

import assert from "node:assert/strict";
import { once } from "node:events";
import * as fs from "node:fs";
import http from "node:http";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { Header } from "tar/header";
import { Client } from "towline";
import { failure, namesIn, plant, reasonOf } from "./fixtures.js";
import { folder } from "./rig.js";

const END = Buffer.alloc(1024);

function entry(path, type, content = "", more = {}) {
  const body = Buffer.from(content);
  const block = Buffer.alloc(512 + Math.ceil(body.length / 512) * 512);
  new Header({ path, type, size: body.length, mode: 0o755, mtime: new Date(0), ...more }).encode(
    block,
  );
  body.copy(block, 512);
  return block;
}
const file = (path, more) => entry(path, "File", "content", more);
const link = (path, linkpath) => entry(path, "SymbolicLink", "", { linkpath });

function report(fields) {
  const line = ([key, value]) =>
    `${`TOWLINE.${key}=${value}`.length + 4} TOWLINE.${key}=${value}\n`;
  return entry("report", "GlobalExtendedHeader", Object.entries(fields).map(line).join(""));
}

// The files of an instance whose file routes `handle` answers.
async function filesAt(t, handle) {
  const server = http.createServer((request, answer) =>
    request.url.includes("/files/") ? handle(request, answer) : answer.end('{"instance": {}}'),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const client = new Client({ url: `http://127.0.0.1:${server.address().port}`, token: "t" });
  return client.byId("00000000-0000-0000-0000-000000000000").files;
}

// Downloads those pieces into `base/target`, beside which is the file `base/outside/kept`.
async function download(t, pieces, options = {}, headers = { "x-filtered": "true" }) {
  const files = await filesAt(t, (_, answer) =>
    answer.writeHead(200, headers).end(Buffer.concat(pieces)),
  );
  const base = plant(folder(), { "outside/kept": "kept" });
  t.target = `${base}/target`;
  try {
    return await files.downloadTree("/t", t.target, options);
  } finally {
    assert.deepEqual(
      namesIn(base).filter((it) => !it.startsWith("target/")),
      ["outside/kept"],
    );
    assert.deepEqual(fs.readdirSync(`${base}/outside`), ["kept"]);
    assert.equal(fs.readFileSync(`${base}/outside/kept`, "utf8"), "kept");
  }
}

export default {
  async "nothing lands outside the target"(t) {
    for (const [index, pieces] of [
      [file("../outside/new")],
      [file("a/../../outside/new")],
      [file(`${folder()}/absolute`)],
      [link("out", "../outside"), file("out/new")],
      [link("out", "../outside"), entry("out/sub/", "Directory")],
      [link("out", "../outside/new"), entry("out/", "Directory")],
      [entry("d/", "Directory"), link("l", "d"), file("l/a"), link("l", "../outside"), file("l/a")],
      [link("a", "b"), link("b", "a"), file("a/new")],
      [link("a", "none/../a"), file("a/new")],
      [link(".", "outside")],
      [entry("hard", "Link", "", { linkpath: "../outside/kept" })],
      [entry("pipe", "FIFO")],
      [entry("x", "NextFileHasLongPath", "../outside/new\0"), file("harmless")],
      [entry("x", "ExtendedHeader", "23 path=../outside/new\n"), file("harmless")],
    ].entries()) {
      assert.equal(await reasonOf(download(t, [...pieces, END])), "unsafe_entry", `case ${index}`);
    }
    await download(t, [link("a", "../outside/kept"), file("a", { mode: 0o6755 }), END]);
    assert.equal(fs.lstatSync(`${t.target}/a`).mode, 0o100755);
    const manifest = [Buffer.from("f 644 4 0 ../outside/kept\0")];
    assert.equal(await reasonOf(download(t, manifest, { update: true })), "unsafe_entry");
  },

  async "nothing lands where the copy was to leave out"(t) {
    const options = { gitignore: true, exclude: ["secrets/"] };
    for (const pieces of [
      [file(".git/hooks/pre-commit")],
      [link("a", ".git"), file("a/config")],
      [file("sub/secrets/key")],
    ]) {
      assert.equal(await reasonOf(download(t, [...pieces, END], options)), "unsafe_entry");
      assert.equal(fs.existsSync(`${t.target}/.git`), false);
    }
    assert.equal(await reasonOf(download(t, [END], options, {})), "frontend_too_old");
  },

  async "an update confirms no guess about what is left out"(t) {
    const names = [".env", ".git/config", "secrets/key", "kept"];
    const target = plant(folder(), Object.fromEntries(names.map((name) => [name, "key"])));
    for (const name of names) {
      fs.chmodSync(`${target}/${name}`, 0o644);
      fs.utimesSync(`${target}/${name}`, 1, 1);
    }
    const guess = (name) => `f 644 3 1000 ${name}\0`;
    const guesses = [
      guess(".env") + guess("./.env"),
      `d 755 0 0 .git\0${guess(".git/config")}`,
      `d 755 0 0 secrets\0${guess("secrets/key")}`,
      // As a file, the directory does not match its pattern.
      guess("secrets") + guess("secrets/key"),
    ].join("");
    let wanted;
    const files = await filesAt(t, async (request, answer) => {
      if (request.method === "GET") return answer.end(`d 755 0 0 .\0${guesses}${guess("kept")}`);
      wanted = await text(request);
      answer.end(END);
    });
    const options = { gitignore: true, exclude: [".env", "secrets/"], update: true };
    await files.downloadTree("/t", target, options);
    assert.equal(wanted, guesses);
  },

  async "one that is not whole is refused"(t) {
    const huge = entry("x", "NextFileHasLongPath", Buffer.alloc(2 << 20, "a"));
    for (const pieces of [
      [],
      [file("a")],
      [file("a", { size: 2 ** 40 }), END],
      [file("a", { size: -512 }), END],
      [Buffer.alloc(512, "x"), END],
      [huge, file("a"), END],
      [entry("x", "ExtendedHeader", "0 path=a\n"), file("a"), END],
      [report({ changed: "{" }), END],
    ]) {
      assert.equal(await reasonOf(download(t, pieces)), "invalid_archive");
    }
    const cut = gzipSync(Buffer.concat([file("a"), END])).subarray(0, -4);
    assert.equal(await reasonOf(download(t, [cut], { compress: true })), "invalid_archive");
  },

  async "the packer's report is passed on, and a damaged file is discarded"(t) {
    const changed = [file("a"), report({ changed: '["a grew"]' }), entry("./", "Directory"), END];
    assert.deepEqual((await download(t, changed)).warnings, ["a grew"]);
    const damaged = report({ failure: "cannot read b", reason: "io_error", damaged: "1" });
    const error = await failure(download(t, [file("a"), file("b"), damaged]));
    assert.deepEqual(
      [error.name, error.reason, namesIn(t.target)],
      ["ApiError", "io_error", ["a"]],
    );
  },
};
