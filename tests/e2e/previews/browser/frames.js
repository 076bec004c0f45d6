// Two other sites put a private preview in a frame, in a browser that blocks third-party cookies.

const assert = require("node:assert/strict");
const { WebSocketServer } = require("ws");
const { given, serve, visit } = require("./chromium");

const { origin } = new URL(given.link);

async function frameOn(page, site, url) {
  await page.goto(`http://${site}.localhost:3000/?${new URLSearchParams({ url })}`);
  return page.frames()[1];
}

// From within the frame.
async function useTheApp() {
  const socket = new WebSocket(location.origin.replace("http", "ws"));
  const opened = new Promise((resolve) => (socket.onopen = socket.onerror = resolve));
  const { status } = await fetch("/", { method: "POST" });
  // biome-ignore lint/performance/useDomNodeTextContent: only what is shown counts
  return [document.body.innerText, status, (await opened).type];
}

async function test(page) {
  await serve(3000, (request, response) => {
    const url = new URL(request.url, origin).searchParams.get("url");
    response.writeHead(200, { "content-type": "text/html" }).end(`<iframe src="${url}"></iframe>`);
  });
  let requests = 0;
  const app = await serve(3001, (request, response) => {
    requests += request.url !== "/favicon.ico";
    // Many apps forbid frames by default.
    response.writeHead(200, { "content-type": "text/html", "x-frame-options": "SAMEORIGIN" });
    response.end("the app");
  });
  new WebSocketServer({ server: app });

  const isRefused = async (url) => {
    const before = requests;
    const frame = await frameOn(page, "unlisted", url);
    assert.doesNotMatch(await frame.content(), /the app</);
    assert.equal(requests, before);
  };

  await isRefused(given.link);
  const frame = await frameOn(page, "listed", given.link);
  assert.equal(frame.url(), `${origin}/`);
  assert.deepEqual(await frame.evaluate(useTheApp), ["the app", 200, "open"]);

  // The listed page has the link, but its own requests are still another origin's.
  const before = requests;
  const post = (url) => fetch(url, { method: "POST", mode: "no-cors", credentials: "include" });
  await page.evaluate(`(${post})("${origin}").catch(() => {})`);
  assert.equal(requests, before);

  // The cookies of that frame and of a window are of no use to the other site.
  assert.equal((await page.goto(given.link)).status(), 200);
  await isRefused(origin);

  // A page that hides its address gets as far as the browser's own check.
  await page.goto("http://unlisted.localhost:3000/?url=about:blank");
  await page.setContent(`<iframe referrerpolicy="no-referrer" src="${given.link}"></iframe>`);
  assert.doesNotMatch(await page.frames()[1].content(), /the app</);
}

visit(test, { flags: ["--test-third-party-cookie-phaseout"] });
