// Nothing on the way to an app holds a stream back or limits its size. Each stream goes on only once
// its first part has arrived, so one that is buffered never ends.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const https = require("node:https");
const path = require("node:path");
const { WebSocketServer } = require("ws");
const { given, serve, visit } = require("./chromium");

const LARGE = 24 << 20;

visit(async (page) => {
  const app = await serve(3001, async (request, response) => {
    if (request.url === "/events") {
      response.writeHead(200, { "content-type": "text/event-stream", "x-accel-buffering": "yes" });
      response.write("data: first\n\n");
    } else if (request.method === "PUT") {
      let size = 0;
      for await (const part of request) {
        size += part.length;
        app.emit("part");
      }
      response.end(`${size}`);
    } else {
      response.writeHead(200, { "content-type": "text/html", "x-long": "x".repeat(12_000) }).end();
    }
  });
  new WebSocketServer({ server: app }).on("connection", (socket) =>
    socket.on("message", (text) => socket.send(`${text} back`)),
  );
  assert.equal((await page.goto(given.link)).status(), 200);

  const firstEvent = () =>
    new Promise((resolve) => (new EventSource("/events").onmessage = (it) => resolve(it.data)));
  assert.equal(await page.evaluate(firstEvent), "first");

  const echo = () =>
    new Promise((resolve) => {
      const socket = new WebSocket(`wss://${location.host}/`);
      socket.onopen = () => socket.send("there and");
      socket.onmessage = (message) => resolve(message.data);
    });
  assert.equal(await page.evaluate(echo), "there and back");

  const upload = async (size) =>
    (await fetch("/", { method: "PUT", body: new Blob([new Uint8Array(size)]) })).json();
  assert.equal(await page.evaluate(upload, LARGE), LARGE);

  // A page cannot pause a request's body over HTTP/1.1.
  const [{ name, value }] = await page.context().cookies();
  const request = https.request({
    host: "127.0.0.1",
    method: "PUT",
    headers: { host: new URL(given.link).host, cookie: `${name}=${value}` },
    ca: fs.readFileSync(path.join(given.certificate, "../ca.pem")),
  });
  request.write("first");
  await once(app, "part");
  const [response] = await once(request.end("second"), "response");
  assert.equal((await response.toArray()).join(""), "11");
});
