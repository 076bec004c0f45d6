import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { rmSync } from "node:fs";
import { promisify } from "node:util";
import { frontend } from "./fixtures.js";
import { BINARIES, ENVIRONMENT, folder, ROOT, run } from "./rig.js";

const SCRIPT = `import { Client } from "towline";
try {
  const client = new Client({ url: process.argv[1] });
  await client.listPage();
  console.log(client.url);
} catch (error) {
  console.log(error.reason);
}`;

export default {
  async "a login outranks a running dev, and a token goes only to its own URL"(t) {
    const home = { XDG_CONFIG_HOME: folder(), XDG_STATE_HOME: folder() };
    const call = async (program, args, env) => {
      const options = { cwd: `${ROOT}/sdk/typescript`, env: { ...ENVIRONMENT, ...home, ...env } };
      const running = promisify(execFile)(program, args, options);
      running.child.stdin.end(token);
      return (await running).stdout.trim();
    };
    const found = (env, ...url) =>
      call(process.execPath, ["--input-type=module", "-e", SCRIPT, ...url], env);
    const token = frontend.token("--tenant=login");
    const listeners = ["--listen=127.0.0.1:0", "--ssh-listen=127.0.0.1:0"];
    const options = ["dev", "--json", "--log-level=error", `--workspace=${folder()}`, ...listeners];
    const dev = run(`${BINARIES}/towline`, options, home);
    t.after(() => dev.stop());
    const { url } = JSON.parse(await dev.line());
    assert.equal(await found(), url);
    assert.equal(
      await found({ TOWLINE_URL: url, TOWLINE_TOKEN: token }, frontend.url),
      "missing_token",
    );

    await call(`${BINARIES}/towline`, ["login", frontend.url]);
    assert.equal(await found(), frontend.url);
    assert.equal(await found({ TOWLINE_URL: "dev" }), url);
    rmSync(`${home.XDG_CONFIG_HOME}/towline`, { recursive: true });
    await dev.stop("SIGKILL");
    assert.equal(await found(), "no_frontend");
  },
};
