// Real daemons on loopback, and a relay that cuts connections.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import net from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const BINARIES = path.resolve(process.env.TOWLINE_BIN_DIR || `${ROOT}/target/debug`);
export const RELEASED = `${ROOT}/target/released/debug`;
export const ENVIRONMENT = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^TOWLINE_|^NODE_TEST|_PROXY$/i.test(name)),
);

const folders = [];
const children = new Set();
process.on("exit", () => {
  for (const child of children) child.kill();
  for (const it of folders) rmSync(it, { recursive: true, force: true, maxRetries: 3 });
});

export function folder() {
  folders.push(realpathSync(mkdtempSync(path.join(tmpdir(), "towline-"))));
  return folders.at(-1);
}

export function run(program, args, env = {}, cwd = undefined) {
  const stdio = ["pipe", "pipe", "inherit"];
  const child = spawn(program, args, { env: { ...ENVIRONMENT, ...env }, stdio, cwd });
  children.add(child);
  const exited = once(child, "exit").finally(() => children.delete(child));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const line = async () => {
    const { done, value } = await lines.next();
    if (done) throw new Error(`${program} exited with ${await exited}`);
    return value;
  };
  const stop = (signal) => {
    child.kill(signal);
    return exited;
  };
  return { stdin: child.stdin, line, exited, stop };
}

function daemon(program, args, env) {
  return run(program, [...args, "--log-level=error", "--shutdown-grace=1s"], env);
}

export class Frontend {
  static start(...options) {
    return Frontend.startFrom(BINARIES, ...options);
  }

  static async startFrom(binaries, ...options) {
    const program = `${binaries}/towline-frontend`;
    const state = `--state-dir=${folder()}`;
    const listeners = ["--listen=127.0.0.1:0", "--tunnel-listen=127.0.0.1:0"];
    const env = { TOWLINE_SSH_LISTEN: "127.0.0.1:0" };
    const child = daemon(program, [state, ...listeners, "--json", ...options], env);
    const { url } = JSON.parse(await child.line());
    return Object.assign(new Frontend(), { program, url, state, stop: child.stop });
  }

  token(...options) {
    const args = ["token", this.state, ...options];
    return execFileSync(this.program, args, { env: ENVIRONMENT }).toString().trim();
  }
}

export function executor(join, workspace, options = [], binaries = BINARIES) {
  return daemon(`${binaries}/towline-executor`, [`--workspace=${workspace}`, ...options], {
    TOWLINE_JOIN: join,
  });
}

export async function until(condition) {
  const deadline = Date.now() + 60_000;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`it never held: ${condition}`);
    await sleep(20);
  }
}

// Passes TCP on to `target`. With `cutAt` set, it drops the next answer that holds that text, in
// the middle of it, and holds new connections until `onCut` is done. With `cutAfter` set, it drops
// the connection that takes the count of bytes, in either direction, past each of those marks.
export class Relay {
  cutAt;
  onCut = () => {};
  cutAfter = [];
  cuts = 0;
  bytes = 0;
  dropsUpgrades = false;
  isSilent = false;
  #sockets = new Set();
  #held;

  static async start(target) {
    const relay = new Relay();
    relay.server = net.createServer((caller) => relay.#accept(caller, new URL(target).port));
    await once(relay.server.listen(0, "127.0.0.1"), "listening");
    relay.url = `http://127.0.0.1:${relay.server.address().port}`;
    return relay;
  }

  cut() {
    this.cuts += 1;
    for (const socket of this.#sockets) socket.destroy();
  }

  stop() {
    this.server.close();
    this.cut();
  }

  async #accept(caller, port) {
    caller.on("error", () => {});
    await this.#held;
    const server = net.connect({ port, host: "127.0.0.1", noDelay: true });
    this.#copy(caller.setNoDelay(), server, false);
    this.#copy(server, caller, true);
  }

  #copy(source, sink, isAnswer) {
    this.#sockets.add(source);
    source.on("error", () => {});
    source.on("close", () => {
      this.#sockets.delete(source);
      sink.destroySoon();
    });
    sink.on("drain", () => source.resume());
    source.on("data", (chunk) => {
      if (this.isSilent) return;
      let data = chunk;
      this.bytes += data.length;
      if (this.bytes > this.cutAfter[0]) {
        this.cutAfter.shift();
        return this.cut();
      }
      const found = isAnswer && this.cutAt ? data.indexOf(this.cutAt) : -1;
      if (found >= 0) {
        sink.write(data.subarray(0, found + (this.cutAt.length >> 1)));
        this.cutAt = undefined;
        this.#held = this.onCut();
        return this.cut();
      }
      if (this.dropsUpgrades && !isAnswer) {
        data = Buffer.from(data.toString("latin1").replace("Upgrade: websocket\r\n", ""), "latin1");
      }
      if (!sink.write(data)) source.pause();
    });
  }
}
