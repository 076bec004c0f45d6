// Chromium in front of the real daemons. The console under test is the one that they have embedded.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { after, afterEach } from "node:test";
import { chromium } from "playwright-core";
import {
  BINARIES,
  ENVIRONMENT,
  folder,
  Relay,
  run,
  until,
} from "../../sdk/typescript/tests/rig.js";

export { folder, Relay, ROOT, run, until } from "../../sdk/typescript/tests/rig.js";

const QUIET = ["--log-level=error", "--shutdown-grace=1s"];
const LISTENERS = ["--listen=127.0.0.1:0", "--ssh-listen=127.0.0.1:0"];

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium").toString().trim(),
  args: [
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
after(() => browser.close());

const cleanups = [];
const faults = [];

/** Runs when the test ends, the latest first. */
export const atEnd = (cleanup) => cleanups.push(cleanup);

afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
  assert.deepEqual(faults.splice(0), []);
});

/** In a new profile. An exception, a breach of the policy or a request to another origin fails the test. */
export async function open(link, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  atEnd(() => context.close());
  context.setDefaultTimeout(30_000);
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (line) => /Content Security|Trusted/i.test(line.text()) && faults.push(line.text()),
  );
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(link).origin) faults.push(request.url());
  });
  await page.goto(link);
  return page;
}

function daemon(program, args, env) {
  const child = run(`${BINARIES}/${program}`, [...args, ...QUIET], env);
  atEnd(() => child.stop());
  return child;
}

/** `towline dev`, with a home of its own. */
export async function dev(...options) {
  const [home, workspace] = [folder(), folder()];
  const args = ["dev", "--json", ...LISTENERS, `--workspace=${workspace}`, ...options];
  const ready = JSON.parse(
    await daemon("towline", args, { HOME: home, XDG_STATE_HOME: home }).line(),
  );
  return Object.assign(new Server(ready.url, ready.token), {
    link: ready.console,
    id: ready.instance_id,
    workspace,
  });
}

/** A frontend whose tunnels pass through `relay`. */
export async function frontend(...options) {
  const state = `--state-dir=${folder()}`;
  const tunnels = new URL("http://127.0.0.1");
  const relay = await Relay.start(tunnels);
  atEnd(() => relay.stop());
  const advertise = `--advertise=${new URL(relay.url).host}`;
  const args = [
    state,
    "--json",
    ...LISTENERS,
    "--tunnel-listen=127.0.0.1:0",
    advertise,
    ...options,
  ];
  const ready = JSON.parse(await daemon("towline-frontend", args).line());
  tunnels.host = ready.tunnel;
  const tokenOf = (tenant) =>
    execFileSync(`${BINARIES}/towline-frontend`, ["token", state, `--tenant=${tenant}`], {
      env: ENVIRONMENT,
      encoding: "utf8",
    }).trim();
  return Object.assign(new Server(ready.url, tokenOf("acme")), { relay, tokenOf });
}

export function executor(join, ...options) {
  const workspace = folder();
  const env = { TOWLINE_JOIN: join, HOME: workspace };
  return {
    workspace,
    ...daemon("towline-executor", [`--workspace=${workspace}`, ...options], env),
  };
}

class Server {
  constructor(url, token) {
    Object.assign(this, { url, token, link: `${url}/console/#token=${token}` });
  }

  async call(method, path, body) {
    const request = { method, headers: { "x-auth": this.token }, body: JSON.stringify(body) };
    const answer = await (await fetch(this.url + path, request)).json();
    assert.equal(answer.code ?? 200, 200, answer.message);
    return answer;
  }

  /** An instance whose executor has connected. */
  async sandbox(fields, ...options) {
    const { instance_id: id, join } = await this.call("POST", "/api/agent", fields);
    const started = executor(join, ...options);
    await until(
      async () => (await this.call("GET", `/api/agent/${id}`)).instance.status === "running",
    );
    return { id, join, ...started };
  }

  /** The link of a narrower token. */
  async linkFor(fields) {
    const { token } = await this.call("POST", "/api/tokens", { ttl: "1h", ...fields });
    return `${this.url}/console/#token=${token}`;
  }
}

export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const link = (within, name) => within.getByRole("link", { name, exact: true });
export const sees = (within, text) => within.getByText(text).first().waitFor();

/** Opens a menu, and chooses from it. */
export async function choose(page, menu, item) {
  await button(page, menu).click();
  await page.getByRole("menuitem", { name: item, exact: true }).click();
}

export async function ask(page, prompt) {
  await page.getByLabel("Prompt").fill(prompt);
  await button(page, "Send").click();
}

/** Drags files or folders from the disk, as a user does from a file manager. */
export async function drop(page, ...files) {
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files, dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"]) {
    await session.send("Input.dispatchDragEvent", { type, x: 700, y: 400, data });
  }
}

/** Types a line in the terminal, once it is connected. */
export async function type(page, line) {
  await page.locator(".xterm.focus").waitFor();
  await page.keyboard.type(`${line}\n`);
}
