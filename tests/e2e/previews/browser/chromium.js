// What the scripts here share. Each gets one argument, in JSON, and prints "passed" at its end.

const { execSync } = require("node:child_process");
const { X509Certificate, createHash } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const { chromium } = require("playwright-core");

const given = JSON.parse(process.argv[2]);

// Playwright's own flags would turn off some of the protections that users have.
const FLAGS = [
  "--headless",
  "--no-sandbox",
  "--no-first-run",
  "--no-proxy-server",
  "--disable-gpu",
  "--disable-dev-shm-usage",
  "--disable-background-networking",
  "--disable-component-update",
  "--password-store=basic",
  "--remote-debugging-pipe",
];

// Merely ignoring a certificate's error would turn the cache off.
function trust(file) {
  const { publicKey } = new X509Certificate(fs.readFileSync(file));
  const hash = createHash("sha256").update(publicKey.export({ type: "spki", format: "der" }));
  return `--ignore-certificate-errors-spki-list=${hash.digest("base64")}`;
}

// Calls `test` with a page in a new profile. Like a browser on another machine, it cannot reach an
// app at localhost or by its address, unless `hosts` lists that.
async function visit(test, { hosts = [], flags = [] } = {}) {
  const profile = fs.mkdtempSync(`${os.tmpdir()}/profile-`);
  const rules = ["*.test", "*.example", "*.localhost", ...hosts].map((it) => `MAP ${it} 127.0.0.1`);
  const context = await chromium.launchPersistentContext(profile, {
    executablePath: execSync("command -v chromium").toString().trim(),
    ignoreDefaultArgs: true,
    args: [
      ...FLAGS,
      ...flags,
      ...(given.certificate ? [trust(given.certificate)] : []),
      `--host-resolver-rules=${rules}, MAP * ~NOTFOUND`,
      `--user-data-dir=${profile}`,
      "about:blank",
    ],
  });
  // For the test's log, should it fail.
  context.on("console", (line) => line.type() === "error" && console.error(line.text()));
  context.on("response", (it) => it.status() >= 400 && console.error(it.status(), it.url()));
  context.setDefaultTimeout(50_000);
  await test(context.pages()[0]);
  await context.close();
  fs.writeSync(1, "passed\n");
  process.exit();
}

// An app on the loopback that the executors have.
async function serve(port, answer) {
  const server = http.createServer(answer).listen(port, "127.0.0.1");
  await once(server, "listening");
  return server;
}

// Opens the link, and waits for the app's first WebSocket message that has `word` in it.
async function openAndHear(page, word) {
  const heard = new Promise((resolve) =>
    page.on("websocket", (socket) =>
      socket.on("framereceived", ({ payload }) => payload.includes(word) && resolve()),
    ),
  );
  await page.goto(given.link);
  await heard;
}

module.exports = { given, openAndHear, serve, visit };
