import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { button, choose, dev, frontend, link, open, sees, type, until } from "./rig.js";

test("the first load is under 300 KB, and markup can bring no script or style", async () => {
  const page = await open((await dev()).link);
  await sees(page, "Talk to the agent");
  const size = await page.evaluate(async () => {
    await Promise.all([...document.fonts].map((font) => font.load()));
    const loads = [
      ...performance.getEntriesByType("navigation"),
      ...performance.getEntriesByType("resource"),
    ];
    return loads.reduce((sum, load) => sum + load.transferSize, 0);
  });
  assert.ok(size > 100_000 && size < 300_000, `${size} bytes`);

  const tab = await page.context().newPage();
  await tab.goto(page.url());
  await assert.rejects(
    tab.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
    /TrustedHTML/,
  );
  await assert.rejects(tab.addStyleTag({ content: "b {}" }), /Content Security Policy/);
});

test("a token sees only what its scopes allow", async () => {
  const server = await dev();
  writeFileSync(`${server.workspace}/a.txt`, "text");
  const page = await open(await server.linkFor({ scope: "files:read", instance: server.id }));
  const refused = [];
  page.on("response", (response) => response.status() === 403 && refused.push(response.url()));
  await link(page, "a.txt").waitFor();
  for (const name of ["New", "Upload"]) assert.equal(await button(page, name).count(), 0, name);
  await link(page, "a.txt").click();
  await sees(page.locator(".source"), "text");
  assert.deepEqual(await page.getByLabel("Views").getByRole("link").allInnerTexts(), [
    "Files",
    "Overview",
  ]);
  for (const name of ["Edit", "Actions"]) assert.equal(await button(page, name).count(), 0, name);
  assert.equal(await link(page, "Instances").count(), 0);
  await page.goto(`${server.url}/console/#/instances/${server.id}/terminal`);
  await sees(page, "It lacks the scope exec");
  assert.deepEqual(refused, []);

  await page.goto(await server.linkFor({ scope: "exec" }));
  await button(page, "Switch").click();
  await sees(page, "It lacks the scope instances");
});

test("a missing, wrong, expired or revoked token says what to do", async () => {
  const server = await frontend();
  const page = await open(`${server.url}/console/#/snapshots`);
  const logIn = async (token) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  };
  await logIn("nonsense");
  await sees(page, "That token is not valid here");
  const { token, jti } = await server.call("POST", "/api/tokens", { ttl: "1h" });
  await logIn(` ${token} `);
  await sees(page, "No snapshots yet");

  await server.call("POST", "/api/tokens/revoke", { jti });
  await link(page, "Instances").click();
  await sees(page, "Your token was revoked");
  await page.goto(await server.linkFor({ ttl: 3 }));
  await sees(page, "Your token has expired");

  await logIn(server.link);
  await choose(page, "Account", "Log out");
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await page.evaluate(() => ({ ...sessionStorage, ...localStorage })), {});
});

test("a link replaces a working login only if the user agrees", async () => {
  const server = await frontend();
  const page = await open(`${server.url}/console/#/snapshots`);
  await page.getByLabel("Token").fill(server.token);
  await page.keyboard.press("Enter");
  await sees(page, "No snapshots yet");
  const theirs = `${server.url}/console/#token=${server.tokenOf("other")}`;
  const tenant = () => button(page, "Account").innerText();

  await page.goto(`${server.url}/console/#token=nonsense`);
  await page.locator(".toast.bad").waitFor();
  await page.goto(theirs);
  await sees(page.getByRole("dialog"), "of the tenant other");
  await button(page, "Keep my login").click();
  await sees(page, "No snapshots yet");
  assert.equal(await tenant(), "acme");

  await page.goto(`${server.url}/healthz`);
  await page.goto(theirs);
  await button(page, "Switch").waitFor();
  assert.doesNotMatch(page.url(), /token/);
  await button(page, "Switch").click();
  await sees(button(page, "Account"), "other");
});

test("it works under a path prefix, and without a login where the frontend needs none", async () => {
  const { url } = await dev("--no-auth");
  const page = await open(`${url}/console`);
  await link(page, "dev").waitFor();
  await page.route("**", (route) => {
    const [, path] = route.request().url().split(`${url}/prefix`);
    return path ? route.continue({ url: url + path }) : route.abort();
  });
  await page.goto(`${url}/prefix/console/`);
  await link(page, "dev").click();
  await sees(page, "Talk to the agent");
});

test("it says when the frontend or the sandbox is away, and goes on when it is back", async () => {
  const server = await frontend();
  const sandbox = await server.sandbox({ name: "box" });
  const page = await open(server.link);
  await page.getByLabel("Prompt").fill("Not sent yet");
  await page.context().setOffline(true);
  await sees(page, "Cannot reach Towline");
  await page.context().setOffline(false);
  await page.getByText("Cannot reach Towline").waitFor({ state: "detached" });

  await sandbox.stop();
  await sees(page, "The sandbox has lost its connection");
  assert.equal(await page.getByLabel("Prompt").inputValue(), "Not sent yet");
  await server.call("DELETE", `/api/agent/${sandbox.id}`);
  await sees(page, "There is no such instance");
});

test("no view is wider than a phone, and the theme follows the system until it is switched", async () => {
  const server = await dev();
  writeFileSync(`${server.workspace}/${"long".repeat(50)}`, "");
  const page = await open(server.link, {
    viewport: { width: 360, height: 700 },
    colorScheme: "dark",
  });
  const views = {
    Files: "table",
    Terminal: ".xterm",
    Processes: ".xterm",
    Ports: ".listing",
    Overview: ".plot",
    Agent: "textarea",
  };
  const overflow = () =>
    Math.max(
      ...[...document.querySelectorAll("html, .page, .tabs")].map(
        (it) => it.scrollWidth - it.clientWidth,
      ),
    );
  for (const [name, mark] of Object.entries(views)) {
    await link(page, name).click();
    await page.locator(mark).first().waitFor();
    assert.equal(await page.evaluate(overflow), 0, name);
  }
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await background(), "rgb(12, 13, 16)");
  await button(page, "Switch to the light theme").click();
  await page.reload();
  assert.equal(await background(), "rgb(250, 250, 251)");
});

test("it works where site storage is blocked", async () => {
  const server = await dev();
  const page = await open(`${server.url}/healthz`, { colorScheme: "dark" });
  await page.addInitScript(() => {
    const get = () => {
      throw new DOMException("Access is denied for this document.", "SecurityError");
    };
    Object.defineProperties(window, { localStorage: { get }, sessionStorage: { get } });
  });
  await page.goto(server.link);
  await button(page, "Switch to the light theme").click();
  await page.locator("html[data-theme=light]").waitFor();
  await choose(page, "Account", "Log out");
  await page.getByLabel("Token").waitFor();
});

test("a sandbox's 401 logs nobody out, and a bad answer spoils only its own view", async () => {
  const page = await open((await dev()).link);
  const json = { code: 401, reason: "token_expired", message: "So says the sandbox" };
  await page.route(/files\/stat/, (route) => route.fulfill({ status: 401, json }));
  await Promise.all([page.waitForResponse(/api\/tokens/), link(page, "Files").click()]);
  await sees(page, "So says the sandbox");

  await page.route(/\/sessions\?/, (route) => route.fulfill({ json: { sessions: 1 } }));
  await link(page, "Agent").click();
  await sees(page, "is not a function");
  await link(page, "Overview").click();
  await page.locator(".plot").first().waitFor();
});

test("a terminal's address has a narrow token, and the terminal outlasts it", async () => {
  const server = await dev();
  const page = await open(server.link);
  await sees(page, "Talk to the agent");
  const tokens = [];
  page.on("websocket", (socket) => tokens.push(new URL(socket.url()).searchParams.get("token")));
  let mints = 0;
  await page.route(/api\/tokens/, (route) => {
    if (++mints === 1) return route.abort();
    const fields = { ...route.request().postDataJSON(), ...(mints === 2 && { ttl: 3 }) };
    return route.continue({ postData: JSON.stringify(fields) });
  });
  await link(page, "Terminal").click();
  await until(() => tokens.length === 2);
  await type(page, "echo $((6 * 7))");
  await sees(page.locator(".xterm-rows"), /^42\s*$/);
  const claims = JSON.parse(Buffer.from(tokens[1].split(".")[1], "base64url"));
  assert.deepEqual([claims.scope, claims.instance], ["exec", server.id]);
  assert.ok(claims.exp - claims.iat <= 301);
});

test("under a path prefix, no other page of the origin is told the token", async () => {
  const { url, token } = await dev();
  const page = await open(`${url}/healthz`);
  await page.route("**/prefix/**", (route) =>
    route.continue({ url: route.request().url().replace("/prefix", "") }),
  );
  await page.goto(`${url}/prefix/console/#token=${token}`);
  await sees(page, "Talk to the agent");
  const other = await page.context().newPage();
  await other.goto(`${url}/healthz`);
  await other.evaluate((name) => {
    window.heard = [];
    window.channel = new BroadcastChannel(name);
    channel.onmessage = ({ data }) => heard.push(data);
    channel.postMessage({ type: "ask" });
  }, `towline ${url}/prefix`);
  await choose(page, "Account", "Log out");
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await other.evaluate(() => heard), []);
});
