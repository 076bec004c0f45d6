import assert from "node:assert/strict";
import { test } from "node:test";
import { button, dev, frontend, link, open, sees, type } from "./rig.js";

test("a terminal keeps its shell through a reload and a cut tunnel", async () => {
  const server = await frontend();
  const { id } = await server.sandbox({ name: "box" });
  const page = await open(server.link);
  const rows = page.locator(".xterm-rows");
  await link(page, "Terminal").click();
  // The terminal's answer to this question must not be typed again when the output is replayed.
  await type(page, String.raw`kept=7; printf '\033[c'; read -rd c; echo "first $kept"`);
  await sees(rows, "first 7");

  await page.reload();
  await sees(rows, "first 7");
  await type(page, 'echo "reloaded $kept"');
  await sees(rows, "reloaded 7");

  await type(page, 'for n in $(seq 9); do printf "n$n "; sleep 0.1; done; echo');
  await sees(rows, "n1 n2");
  server.relay.cut();
  await type(page, 'echo "cut $kept"');
  await sees(rows, "cut 7");
  assert.doesNotMatch(await rows.innerText(), /not found/);
  assert.equal((await server.call("GET", `/api/agent/${id}/processes`)).processes.length, 1);

  await type(
    page,
    String.raw`clear; printf '\033]0;taken\007\033[38;2;1;2;3m<b>%s</b>\033[32m%s\033[0m\n' deep green`,
  );
  const colourOf = (text) =>
    rows.getByText(text, { exact: true }).evaluate((it) => getComputedStyle(it).color);
  assert.equal(await colourOf("<b>deep</b>"), "rgb(1, 2, 3)");
  assert.equal(await colourOf("green"), "rgb(78, 208, 138)");
  assert.equal(await page.title(), "Terminal · box · Towline");

  await type(page, "exit 3");
  await sees(rows, "Exited with 3");
});

test("a process shows its output, its port opens as a preview, and the plots fill", async () => {
  const page = await open((await dev()).link);
  await link(page, "Processes").click();
  await button(page, "Run a command").click();
  const app = `require("http").createServer((_, to) => to.end("An app")).listen(0, "127.0.0.1", function () {
    console.log("port", this.address().port) })`;
  await page
    .getByRole("dialog")
    .getByRole("textbox")
    .fill(`exec node -e '${app.replace("\n", "")}'`);
  await page.keyboard.press("Enter");
  const port = /\d+/.exec(
    await page
      .locator(".xterm-rows")
      .getByText(/port \d+/)
      .innerText(),
  )[0];

  await link(page, "Ports").click();
  const row = page
    .locator(".listing > .row")
    .filter({ has: page.getByText(port, { exact: true }) });
  const [preview] = await Promise.all([
    page.context().waitForEvent("page"),
    button(row, "Open preview").click(),
  ]);
  await sees(preview, "An app");
  assert.equal(await preview.evaluate(() => window.opener), null);
  await button(page, "End").click();
  await button(page, "End").waitFor({ state: "detached" });
  assert.equal((await preview.reload()).status(), 401);

  await link(page, "Overview").click();
  for (const name of ["CPU over time", "Memory over time"]) {
    await page.getByRole("img", { name }).locator(".line[d*=L]").waitFor({ state: "attached" });
  }
  await link(page, "Processes").click();
  await button(page, "Stop").click();
  await sees(page.getByLabel("Processes"), "Ended by signal 15");
});

test("the chosen process stays chosen when a newer one starts, and an unknown one is gone", async () => {
  const server = await dev();
  const start = (command) => server.call("POST", `/api/agent/${server.id}/processes`, { command });
  await start("sleep 601");
  const page = await open(server.link);
  await link(page, "Processes").click();
  await button(page, "Stop").waitFor();
  await start("sleep 602");
  const row = (text) => page.getByLabel("Processes").getByRole("link").filter({ hasText: text });
  await row("sleep 602").waitFor();
  assert.equal(await page.locator(".pane-head code").innerText(), "sleep 601");
  await button(page, "Stop").click();
  await sees(row("sleep 601"), "Ended by signal 15");

  await button(page, "Remove").click();
  await button(page.getByRole("dialog"), "Remove").click();
  await sees(page.locator(".pane-head"), "sleep 602");
  await sees(row("sleep 602"), "Running");

  await page.goto(page.url().replace(/process=.*/, "process=unknown"));
  await sees(page, "This process is gone");
  assert.equal(await button(page, "Stop").count(), 0);
});
