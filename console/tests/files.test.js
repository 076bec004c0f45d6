import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { button, choose, dev, drop, folder, link, open, sees, until } from "./rig.js";

const DOT = Buffer.from("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7", "base64");

function fill(root, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(`${root}/${name}`), { recursive: true });
    writeFileSync(`${root}/${name}`, content);
  }
}

async function browse(files) {
  const server = await dev();
  fill(server.workspace, files);
  const page = await open(server.link);
  await link(page, "Files").click();
  await page.getByRole("table").waitFor();
  const read = (name) => readFileSync(`${server.workspace}/${name}`, "utf8");
  return { page, read, workspace: server.workspace, token: server.token };
}

test("files are found by name and by content, and each has its own address", async () => {
  const { page } = await browse({
    "src/Needle [1].py": "pass\n",
    "src/hay.py": "a = 1\nb = 'needle [1]'\n",
  });
  await page.keyboard.press("/");
  await page.keyboard.type("needle [1");
  await sees(page, "src/Needle [1].py");
  await page.getByRole("link", { name: /b = 'needle/ }).click();
  await page.locator(".marked").waitFor();
  // A new tab gets the token from this one.
  const tab = await page.context().newPage();
  await tab.goto(page.url());
  await sees(tab.locator("[data-token=string]"), "'needle [1]'");
});

test("an image is shown, while SVG, HTML and odd names stay text", async () => {
  const script = "<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>";
  const name = "<img src=x onerror=alert(1)> #?&%20+.html";
  const { page } = await browse({
    "dot.gif": DOT,
    "a.svg": script,
    "b.png": script,
    [name]: "<b>bold</b>",
    "c.bin": "\0",
  });
  const look = async (file, check) => {
    await link(page, file).click();
    await check();
    await page.goBack();
  };
  await look("dot.gif", () =>
    page.waitForFunction(() => document.querySelector("main img")?.naturalWidth === 1),
  );
  await look("a.svg", () => sees(page.locator(".source"), script));
  await look("b.png", () => sees(page, "not an image"));
  await look(name, () => sees(page.locator(".source"), "<b>bold</b>"));
  await look("c.bin", () => sees(page, "not text"));
});

test("an edit keeps the file's form, and does not overwrite another's change unasked", async () => {
  const { page, read, workspace } = await browse({
    "a.txt": "\ufeffone\r\n",
    "latin.txt": Buffer.of(0xe9),
  });
  const editor = page.getByLabel("The file's content");
  await link(page, "latin.txt").click();
  await sees(page, "editing it here would damage it");
  await page.goBack();

  await link(page, "a.txt").click();
  await button(page, "Edit").click();
  await editor.fill("one\ntwo\n");
  await page.keyboard.press("Control+s");
  await sees(page.locator(".source"), "two");
  assert.equal(read("a.txt"), "\ufeffone\r\ntwo\r\n");

  await button(page, "Edit").click();
  await editor.fill("mine\n");
  await link(page, "Overview").click();
  await link(page, "Files").click();
  assert.equal(await editor.inputValue(), "mine\n");
  writeFileSync(`${workspace}/a.txt`, "theirs\n");
  const [refusal] = await Promise.all([
    page.waitForResponse(/files\/upload/),
    button(page, "Save").click(),
  ]);
  assert.equal(refusal.status(), 412);
  await sees(page, "Someone else has changed this file");
  assert.equal(read("a.txt"), "theirs\n");
  await button(page, "Overwrite with mine").click();
  await sees(page.locator(".source"), "mine");
});

test("a dropped folder is uploaded with progress, and files are downloaded and deleted", async () => {
  const { page, read, workspace, token } = await browse({ "old.txt": "old" });
  const local = folder();
  fill(local, { "site/css/a.css": "a {}", "site/big": "x".repeat(3 << 20), "old.txt": "new" });
  mkdirSync(`${local}/site/empty`);
  await drop(page, `${local}/site`, `${local}/old.txt`);
  await sees(page, "Replace old.txt?");
  const held = [];
  await page.route(/upload.*old\.txt/, (route) => held.push(route));
  await button(page, "Replace").click();
  await sees(page.getByRole("progressbar"), "3 MB of 3 MB");
  await until(() => held.length);
  await held[0].continue();
  await sees(page, "Uploaded 3 files.");
  assert.deepEqual(
    [read("site/css/a.css"), read("site/big").length, read("old.txt")],
    ["a {}", 3 << 20, "new"],
  );
  assert.ok(existsSync(`${workspace}/site/empty`));

  const save = async (name, item) => {
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      choose(page, `Actions for ${name}`, item),
    ]);
    assert.ok(!download.url().includes(token));
    return [download.suggestedFilename(), readFileSync(await download.path())];
  };
  assert.deepEqual(await save("old.txt", "Download"), ["old.txt", Buffer.from("new")]);
  const [name, archive] = await save("site", "Download as .tar.gz");
  assert.equal(name, "site.tar.gz");
  assert.ok(gunzipSync(archive).includes("css/a.css"));

  await choose(page, "Actions for site", "Delete");
  assert.ok(existsSync(`${workspace}/site`));
  await button(page, "Delete").click();
  await link(page, "site").waitFor({ state: "detached" });
  assert.ok(!existsSync(`${workspace}/site`));
});

test("an unsaved edit outlasts its file turning binary, and being removed", async () => {
  const { page, read, workspace } = await browse({ "a.txt": "one" });
  const editor = page.getByLabel("The file's content");
  await link(page, "a.txt").click();
  await button(page, "Edit").click();
  await editor.fill("mine");
  writeFileSync(`${workspace}/a.txt`, "\0");
  await sees(page, "no longer text");
  assert.equal(await editor.inputValue(), "mine");

  rmSync(`${workspace}/a.txt`);
  await link(page, "Files").click();
  await link(page, `${workspace}/a.txt`).click();
  await button(page, "Overwrite with mine").click();
  await sees(page.locator(".source"), "mine");
  assert.equal(read("a.txt"), "mine");
});

test("an upload outlasts a lost connection", async () => {
  const { page, read, workspace } = await browse({ "old.txt": "" });
  const local = folder();
  fill(local, { "site/a.txt": "a" });
  mkdirSync(`${local}/site/empty`);
  for (const path of [/files\/upload/, /files\/mkdir/])
    await page.route(path, (route) => route.abort(), { times: 1 });
  await drop(page, `${local}/site`);
  await sees(page, "Uploaded 1 file.");
  assert.equal(read("site/a.txt"), "a");
  assert.ok(existsSync(`${workspace}/site/empty`));
});
