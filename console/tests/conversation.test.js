import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { ask, button, dev, drop, folder, link, open, ROOT, sees, type, until } from "./rig.js";

const example = (name, protocol) =>
  dev(`--agent=${ROOT}/examples/agents/${name}`, `--agent-protocol=${protocol}`);
const actor = () => dev(`--agent=node ${ROOT}/console/tests/agent.js`, "--agent-protocol=jsonl");
const act = (page, ...steps) => ask(page, JSON.stringify(steps));
const answers = (page) => page.locator(".markdown");

test("a new user drops a file, watches the answer, opens what the agent wrote and types in a terminal", async () => {
  const server = await example("report.py", "jsonl");
  const page = await open(server.link);
  await sees(page, "Talk to the agent in dev");
  assert.ok(!page.url().includes(server.token));
  assert.deepEqual(await page.context().cookies(), []);

  const file = `${folder()}/résumé 1.txt`;
  writeFileSync(file, "one two\nthree\n");
  await drop(page, file);
  await sees(page, "résumé 1.txt");
  await page.keyboard.press("Enter");
  await page.getByRole("cell", { name: "14" }).waitFor();
  await sees(page.locator(".diff .added"), "+# Report");
  await page.getByRole("button", { name: /^Count/ }).click();
  await sees(page.locator(".output"), /2 +3 14/);

  await page
    .getByLabel("Changed files")
    .getByRole("link", { name: /report\.md/ })
    .click();
  await sees(page.locator(".source"), "| 2 | 3 | 14 |");

  await link(page, "Terminal").click();
  await type(page, "echo $((6 * 7)); ls");
  await sees(page.locator(".xterm-rows"), /^42\s*$/);
  await sees(page.locator(".xterm-rows"), "report.md");
});

test("an answer shows while it streams, a question outlasts a reload, and earlier turns stay", async () => {
  const server = await actor();
  const page = await open(server.link);
  await act(page, { type: "result", result: "First answer" });
  await sees(answers(page), "First answer");
  await sees(page, "Finished in");
  const words = ["So **f", "ar**"].map((content) => ({ type: "assistant", delta: true, content }));
  const question = { type: "ask_user", question: "Which?", options: ["Left", "Right"] };
  await act(page, ...words, question, "wait", { type: "result", result: "Second answer" });
  await sees(answers(page).locator("strong"), "far");

  await page.reload();
  // Another browser has only the sandbox to go by.
  const other = await open(server.link);
  await other.getByLabel("Sessions").getByRole("link").click();
  for (const each of [page, other]) await sees(answers(each), "First answer");
  await button(page, "Right").click();
  for (const each of [page, other]) {
    await sees(answers(each), "Second answer");
    const said = ["First answer", "So far", "You said Right", "Second answer"];
    assert.deepEqual(await answers(each).allInnerTexts(), said);
  }
});

test("a turn can be cancelled, and a failure gives its cause", async () => {
  const page = await open((await actor()).link);
  await act(page, { type: "ask_user", question: "Name?" }, "wait");
  await page.getByLabel("Your answer").waitFor();
  await button(page, "Cancel").click();
  await sees(page, /^Cancelled$/);
  await act(page, { type: "error", message: "out of ideas" });
  await sees(page.getByRole("alert"), "out of ideas");
});

test("an ACP agent's request for permission is a question, and a pasted file is attached", async () => {
  const server = await example("notes.py", "acp");
  const page = await open(server.link);
  await page.getByLabel("Prompt").evaluate((area) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File(["pasted"], "clip.txt"));
    area.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
  });
  await ask(page, "Buy rope");
  await button(page, "Write it").click();
  await sees(answers(page), "Noted.");
  assert.match(readFileSync(`${server.workspace}/notes.md`, "utf8"), /Buy rope.*clip\.txt/);
});

test("without an agent it says how to get one, and keeps the prompt", async () => {
  const page = await open((await dev()).link);
  await ask(page, "Hello");
  await sees(page, "--agent COMMAND");
  assert.equal(await page.getByLabel("Prompt").inputValue(), "Hello");
});

test("whatever an agent sends stays text, and loads nothing", async () => {
  const page = await open((await actor()).link);
  const tag = "<img src=http://elsewhere.test/a onerror=alert(1)>";
  const markdown = `${tag}\n\n<script>alert(1)</script>\n\n![a chart](http://elsewhere.test/b.png) ![own](/healthz)
    [run](javascript:alert(1)) [data](data:text/html,x) [far](//elsewhere.test) &lt;b&gt;\n\n\`\`\`constructor\n${tag}\n\`\`\``;
  await act(
    page,
    { type: "assistant", content: markdown },
    { type: "assistant", content: { type: "img", props: { src: "http://elsewhere.test/c" } } },
    { type: "assistant", content: `${">".repeat(5000)} deep ${"[".repeat(5000)}` },
    { type: "tool_call", tool_id: 1, name: tag, command: "cat \u202etxt.exe", diff: `+${tag}` },
    { type: "tool_result", tool_id: 1, result: `\x1b[31mred\x1b]0;title\x07${tag}` },
    { type: "plan", entries: [null, { content: [tag] }] },
    { type: tag, anything: 1 },
    { type: "ask_user", question: tag, options: [{ type: "img" }] },
    "wait",
  );
  await page.getByLabel("Question").waitFor();
  await sees(answers(page), tag);
  await sees(answers(page), "<b>");
  await sees(page.locator(".command"), "\\u{202e}txt.exe");
  await sees(page.locator(".output"), "red\\u{1b}]0;title");
  assert.equal(await page.locator("main :is(img, script, iframe, b)").count(), 0);
  const targets = await answers(page)
    .locator("a")
    .evaluateAll((all) => all.map((it) => it.getAttribute("href")));
  assert.deepEqual(
    targets.filter((it) => !/^(#\/instances\/|http:\/\/elsewhere\.test\/)/.test(it)),
    [],
  );
});

test("a turn is sent and shown once despite a change of view and refusals, and cannot link to the console", async () => {
  const server = await actor();
  const page = await open(server.link);
  const held = [];
  await page.route(/\/input/, (route) => held.push(route));
  const result = `[log in](${server.url.toUpperCase()}/console/#token=theirs)`;
  await act(page, { type: "result", result });
  await until(() => held.length);
  await link(page, "Overview").click();
  await page.locator(".plot").first().waitFor();
  await link(page, "Agent").click();
  assert.equal(await page.getByLabel("Prompt").isEditable(), false);
  await held[0].continue();

  const json = { code: 429, reason: "stream_quota", message: "Too many streams" };
  await page.route(/sessions\/\w+$/, (route) => route.abort(), { times: 1 });
  await page.route(/\/events/, (route) => route.fulfill({ status: 429, json }), { times: 1 });
  await page.getByLabel("Sessions").getByRole("link").click();
  await sees(page, "Finished in");
  assert.deepEqual(await answers(page).allInnerTexts(), ["log in"]);
  assert.equal(await answers(page).locator("a").count(), 0);
  assert.equal(await page.getByText("Too many streams").count(), 0);
});
