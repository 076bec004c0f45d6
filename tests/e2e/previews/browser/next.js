// A server action sets a cookie and redirects, and an edit shows without a reload.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { given, openAndHear, visit } = require("./chromium");

visit(async (page) => {
  await openAndHear(page, "sync");
  await page.getByText("Hello, nobody").waitFor();
  // Until React has taken the form over, it would be posted as a plain one.
  await page.waitForFunction(() =>
    Object.keys(document.forms[0]).some((it) => /^__react/.test(it)),
  );
  await page.evaluate(() => (window.isFirstLoad = true));

  await page.fill("input[name=name]", "visitor");
  await page.getByText("Save").click();
  await page.getByText("Hello, visitor").waitFor();
  await page.waitForURL(`${new URL(given.link).origin}/?saved*`);

  const edition = `Edition ${Date.now()}`;
  fs.writeFileSync(given.page, fs.readFileSync(given.page, "utf8").replace(/Edition \d+/, edition));
  await page.getByRole("heading", { name: edition }).waitFor();
  assert(await page.evaluate(() => window.isFirstLoad));
});
