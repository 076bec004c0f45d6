// Each redirect of a login stays on the preview, and the app's session lasts.

const assert = require("node:assert/strict");
const { given, visit } = require("./chromium");

visit(async (page) => {
  const { origin } = new URL(given.link);
  await page.goto(given.link);
  assert.equal(page.url(), `${origin}/login?next=%2Faccount%2F`);

  await page.fill("input", "visitor");
  await page.getByText("Log in").click();
  await page.waitForURL(`${origin}/account/`);
  assert.deepEqual(await (await page.goto(origin)).json(), { user: "visitor" });
});
