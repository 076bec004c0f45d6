// An edit to a style keeps the page's state, and one to the entry script loads the page again.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { given, openAndHear, visit } = require("./chromium");

visit(async (page) => {
  const mark = `edit-${Date.now()}`;
  await openAndHear(page, "connected");
  await page.getByText("Count is 0").click();

  fs.appendFileSync(`${given.sources}/style.css`, `body { --mark: ${mark} }\n`);
  await page.waitForFunction(
    (mark) => getComputedStyle(document.body).getPropertyValue("--mark") === mark,
    mark,
  );
  assert.equal(await page.textContent("#counter"), "Count is 1");

  fs.appendFileSync(`${given.sources}/main.js`, `document.body.append("${mark}");\n`);
  await page.getByText(mark).waitFor();
});
