// A widget's value goes by WebSocket, and a file by a request that Streamlit checks for forgery.

const { given, visit } = require("./chromium");

visit(async (page) => {
  await page.goto(given.link);
  await page.getByText("Hello, nobody").waitFor();
  await page.getByLabel("Name").fill("visitor");
  await page.keyboard.press("Enter");
  await page.getByText("Hello, visitor").waitFor();

  const file = { name: "a.bin", mimeType: "application/octet-stream", buffer: Buffer.alloc(3e6) };
  await page.setInputFiles("input[type=file]", file);
  await page.getByText("Received 3000000 bytes").waitFor();
});
