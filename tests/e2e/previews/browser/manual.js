// Opens Vite's template, says so by making a file, and waits for the manual's edit to show.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { given, openAndHear, visit } = require("./chromium");

visit(async (page) => {
  await openAndHear(page, "connected");
  await page.getByText("Count is 0").click();
  fs.writeFileSync(given.whenOpen, "");
  await page.waitForFunction(
    () => getComputedStyle(document.body).backgroundColor === "rgb(255, 215, 0)",
  );
  // The page was not loaded again.
  assert.equal(await page.textContent("#counter"), "Count is 1");
});
