// Logs in with JupyterLab's own token, and runs a cell in a new notebook.

const { given, visit } = require("./chromium");

visit(async (page) => {
  await page.goto(given.link);
  await page.fill("#password_input", given.token);
  await page.click("#login_submit");
  await page.waitForURL(/\/lab/);
  // Without the notebooks of an earlier visit.
  await page.goto(`${new URL(given.link).origin}/lab?reset`);

  await page.locator(".jp-LauncherCard[data-category=Notebook]").first().click();
  await page.getByText("| Idle").waitFor();
  await page.locator(".jp-Notebook .cm-content").first().fill("print(6 * 7 * 1001)");
  await page.keyboard.press("Shift+Enter");
  await page.locator(".jp-OutputArea-output", { hasText: "42042" }).waitFor();
});
