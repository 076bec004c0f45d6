import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import {
  atEnd,
  button,
  choose,
  executor,
  folder,
  frontend,
  link,
  open,
  ROOT,
  run,
  sees,
} from "./rig.js";

const field = (page, name) => page.getByRole("textbox", { name, exact: true });

test("a first instance is joined by the command that it shows, found by keyboard, and deleted", async () => {
  const server = await frontend();
  const page = await open(server.link);
  await button(page, "Create your first instance").click();
  await field(page, "Name").fill("<i>box</i>");
  await field(page, "Labels").fill("team");
  await page.keyboard.press("Enter");
  await sees(page, "needs the form key=value");
  await field(page, "Labels").fill("team=search, env=dev");
  await page.keyboard.press("Enter");
  executor(/TOWLINE_JOIN=(\S+)/.exec(await page.locator("dialog pre").innerText())[1]);
  await page.keyboard.press("Escape");

  const row = page.getByRole("row", { name: "<i>box</i>" });
  for (const text of ["Running", "team=search", /\d+%/, / of \d/]) await sees(row, text);
  await page.keyboard.press("/");
  await page.keyboard.type("TEAM=x");
  await sees(page, "No instance matches");
  await page.keyboard.press("Backspace");
  await link(row, "<i>box</i>").focus();
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await page.locator("[role=menuitem]:focus").waitFor();
  assert.deepEqual(await page.getByRole("menuitem").allInnerTexts(), ["Delete"]);
  await page.keyboard.press("Enter");
  await sees(page, "This cannot be undone");
  assert.equal((await server.call("GET", "/api/agent")).instances.length, 1);
  await button(page, "Delete").click();
  await sees(page, "No instances yet");
});

test("a fleet of more than a page is all there, with only the rows in view drawn", async () => {
  const server = await frontend();
  await server.call("POST", "/api/agent", { name: "oldest" });
  const create = async (worker) => {
    for (let n = 0; n < 105; n++)
      await server.call("POST", "/api/agent", { name: `box-${worker}-${n}` });
  };
  await Promise.all(Array.from({ length: 10 }, (_, worker) => create(worker)));
  const page = await open(server.link);
  await sees(page.getByLabel("Status"), "1,051");
  await page.locator(".long-table").evaluate((list) => list.scrollTo(0, list.scrollHeight));
  await link(page, "oldest").waitFor();
  assert.ok((await page.getByRole("row").count()) < 40);
  await page.getByRole("searchbox").fill("box-7-104");
  await sees(page.getByLabel("Status"), /^All 1$/);
});

test("a sandbox is launched from a template or an image, stopped, started and forked", async () => {
  const image = "localhost/towline-test-busybox";
  const engine = folder();
  const docker = run(`${ROOT}/tests/docker.sh`, ["serve", engine]);
  atEnd(() => docker.stop());
  await docker.line();
  writeFileSync(
    `${engine}/templates.toml`,
    `[base]\nimage = "${image}"\ncmds = [["touch", "from-template"]]`,
  );
  const server = await frontend(
    `--launcher=unix://${engine}/engine.sock`,
    `--launcher-executor=${ROOT}/target/static/towline-executor`,
    `--launcher-templates=${engine}/templates.toml`,
    `--launcher-images=${image}`,
    "--launcher-network=host",
  );
  const page = await open(server.link);
  const launch = async (name) => {
    await field(page, "Name").fill(name);
    await button(page, "Launch").click();
    await page.getByRole("heading", { name, exact: true }).waitFor();
    await link(page, "Files").click();
  };

  await button(page, "New instance").click();
  await page.getByRole("radio", { name: /^base/ }).waitFor();
  await launch("first");
  await link(page, "from-template").waitFor();
  await choose(page, "Actions", "Take a snapshot");
  await field(page, "Name").fill("ready");
  await button(page, "Take snapshot").click();
  await sees(page, "The snapshot of first is ready");
  await choose(page, "Actions", "Stop");
  await sees(page, "This sandbox is stopped");
  await button(page, "Start").click();
  await link(page, "from-template").waitFor();

  await link(page, "Snapshots").click();
  await button(page, "Fork").click();
  await page.getByRole("combobox").waitFor();
  await launch("second");
  await link(page, "from-template").waitFor();
  await choose(page, "Actions", "Delete");
  await button(page, "Delete").click();

  await button(page, "New instance").click();
  await page.getByRole("radio", { name: "Image" }).check();
  await field(page, "Image").fill("localhost/other");
  await button(page, "Launch").click();
  await sees(page.getByRole("dialog").getByRole("alert"), "localhost/other");
  await field(page, "Image").fill(image);
  await launch("third");
  await page.getByRole("navigation", { name: "Path" }).getByText("workspace").waitFor();
  const { instances } = await server.call("GET", "/api/agent");
  assert.deepEqual(
    instances.map((it) => it.name),
    ["first", "third"],
  );
});
