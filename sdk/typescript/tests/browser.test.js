// The browser's entry in Chromium, on a page of another origin that came over plain HTTP.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { chromium } from "playwright-core";
import { MB, PUPPET, sandbox } from "./fixtures.js";
import { Frontend, ROOT } from "./rig.js";

async function bundle() {
  const stdin = { contents: 'export * from "towline"', resolveDir: `${ROOT}/sdk/typescript` };
  const options = { bundle: true, minify: true, format: "iife", globalName: "towline" };
  return (await build({ stdin, ...options, platform: "browser", write: false })).outputFiles[0]
    .text;
}

async function open(t) {
  const script = await bundle();
  assert.ok(gzipSync(script).length < 20_000, "the bundle is small");
  const site = http.createServer((_, answer) =>
    answer.setHeader("content-type", "text/html; charset=utf-8").end(`<script>${script}</script>`),
  );
  await once(site.listen(0, "127.0.0.1"), "listening");
  const origin = `http://app.test:${site.address().port}`;
  const on = await Frontend.start(`--cors-origins=${origin}`);
  const { direct, relay, token } = await sandbox(t, PUPPET, { on });
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium").toString().trim(),
    args: ["--no-proxy-server", "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND"],
  });
  t.after(() => Promise.all([browser.close(), on.stop(), site.close()]));
  const page = await browser.newPage();
  await page.exposeFunction("cut", () => relay.cut());
  await page.goto(origin);
  const start = ({ id, ...settings }) => {
    window.box = new towline.Client(settings).byId(id);
    window.all = async (iterable, items = []) => {
      for await (const item of iterable) items.push(item);
      return items;
    };
  };
  await page.evaluate(start, {
    url: relay.url.replace("127.0.0.1", "api.test"),
    token,
    id: direct.id,
  });
  return { page, relay, direct };
}

async function files({ page, relay }) {
  relay.cutAfter = [20 * MB, 50 * MB];
  const seen = await page.evaluate(async (MB) => {
    const piece = Uint8Array.from({ length: MB + 1 }, (_, at) => at % 251);
    const steps = [];
    const onProgress = (done, total) => steps.push(done / total);
    await box.files.write("big", new Blob(Array(32).fill(piece)), { onProgress });
    const back = await box.files.read("big");
    const { etag } = await box.files.write("é +.txt", "one");
    await box.files.write("é +.txt", "second", { ifMatch: etag });
    const stale = await box.files.write("é +.txt", "3", { ifMatch: etag }).catch((it) => it);
    return {
      isSame:
        back.length === 32 * piece.length && back.every((it, at) => it === piece[at % (MB + 1)]),
      progress: [steps[0], steps.some((it) => it > 0 && it < 1), steps.at(-1)],
      stale: [stale instanceof towline.ApiError, stale.reason],
      text: await box.files.readText("é +.txt"),
    };
  }, MB);
  assert.deepEqual(seen, {
    isSame: true,
    progress: [0, true, 1],
    stale: [true, "precondition_failed"],
    text: "second",
  });
  assert.equal(relay.cuts, 2);
}

async function turns({ page, relay, direct }) {
  relay.cutAt = "second";
  const seen = await page.evaluate(async () => {
    const seen = [];
    const files = [new File(["a"], "a.txt")];
    for await (const event of box.stream("say first\nsay second\nask Which?", { files })) {
      seen.push(event.content ?? event.question ?? [event.result, event.files[0].name]);
      if (event.type === "ask_user") await box.answer(event, "red");
    }
    return seen;
  });
  assert.deepEqual(seen, ["first", "second", "Which?", ['"red"', "a.txt"]]);

  // Chromium itself sends a request again if a connection that it reused breaks before the answer.
  relay.cutAt = "H";
  const outcome = await page.evaluate(() => box.input("say").catch((it) => it.reason));
  assert.equal(relay.cutAt, undefined);
  assert.equal((await direct.sessions.listPage()).items.length, 2, JSON.stringify(outcome));
}

async function commands({ page, relay }) {
  const seen = await page.evaluate(async () => {
    const onConnection = (isConnected) => isConnected || terminal.write("exit $KEPT\n");
    const terminal = await box.terminal({ command: ["sh"], onConnection });
    terminal.write("KEPT=7; echo $((6 * 7))\n");
    let [text, exit] = [""];
    for await (const event of terminal) {
      if (event.type === "exit") exit = event.returncode;
      const before = text;
      text += new TextDecoder().decode(event.data);
      if (text.includes("42") && !before.includes("42")) await cut();
    }
    const signal = AbortSignal.timeout(100);
    return {
      exit,
      streamed: (await all(box.execStream("echo é")))[0].data,
      missing: await box.processes.attach("none").catch((it) => it.reason),
      aborted: await box.exec("sleep 60", { signal }).catch((it) => it.name),
    };
  });
  const expected = {
    exit: 7,
    streamed: "é\n",
    missing: "process_not_found",
    aborted: "TimeoutError",
  };
  assert.deepEqual(seen, expected);

  relay.dropsUpgrades = true;
  const polled = async () => all(box.processes.output(await box.processes.start("echo polled")));
  assert.equal((await page.evaluate(polled))[0].stdout, "polled\n");
}

export default {
  async "files, turns and terminals ride out cuts in Chromium"(t) {
    const rig = await open(t);
    await files(rig);
    await turns(rig);
    await commands(rig);
  },
};
