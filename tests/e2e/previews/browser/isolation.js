// A visitor has opened every link. The page of one, the intruder, then tries to use the others and
// the API. The apps here allow everything, and note what they receive.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { WebSocketServer } = require("ws");
const { tryFrom } = require("./attempts");
const { given, serve, visit } = require("./chromium");

const { intruder, otherPort, otherSandbox, open } = Object.fromEntries(
  Object.entries(given.links).map(([name, link]) => {
    const { origin, hostname, searchParams } = new URL(link);
    const secret = searchParams.get("towline_preview");
    return [name, { name, link, origin, secret, port: parseInt(hostname, 10), received: [] }];
  }),
);
const apps = [intruder, otherPort, otherSandbox, open];
const domain = new URL(intruder.origin).hostname.replace(/^[^.]+\./, "");
const hasFetchMetadata = domain !== "preview.test";

const IMAGE = '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>';
const CONTENT = {
  script: ["text/javascript", "'private'"],
  image: ["image/svg+xml", IMAGE],
  // It tells its app that it has been shown.
  frame: ["text/html", "<img src=shown>"],
  hidden: ["text/html", "<meta name=referrer content=no-referrer><body>"],
};

async function start(app) {
  const server = await serve(app.port, (request, response) => {
    app.received.push(request);
    const [type, body] = CONTENT[request.url.split("/").at(-1)] ?? ["text/html", "private"];
    const isCached = request.url.startsWith("/cached/");
    response.writeHead(200, {
      "content-type": type,
      "cache-control": isCached ? "public, max-age=3600" : "no-store",
      "access-control-allow-origin": isCached ? "*" : (request.headers.origin ?? "*"),
      "access-control-allow-credentials": "true",
      "access-control-allow-methods": "PUT",
      "cross-origin-resource-policy": "cross-origin",
      "set-cookie": request.url === "/spread" ? `fromHeader=1; Domain=${domain}` : [],
    });
    response.end(body);
  });
  new WebSocketServer({ server }).on("connection", (_, request) => app.received.push(request));
}

let attempts = 0;

// What the page got, and the last parts of the paths that the app was asked for.
async function outcome(page, way, app, folder = `/${attempts++}/`) {
  const before = app.received.length;
  const got = await tryFrom(page, way, app.origin + folder + way);
  const urls = app.received.slice(before).map((request) => request.url);
  const asked = urls.filter((url) => url.startsWith(folder)).map((url) => url.slice(folder.length));
  return { got, asked };
}

const WAYS = "get post put blindGet blindPost socket script image frame formInFrame form".split(
  " ",
);

async function eachWayWorks(page, app) {
  for (const way of WAYS) {
    const { got, asked } = await outcome(page, way, app);
    const works = got !== false && asked.includes(way === "frame" ? "shown" : way);
    assert(works, `${way} from ${page.url()} to ${app.name}: got ${got}, asked for ${asked}`);
  }
}

async function noWayWorks(page, app) {
  for (const way of WAYS) {
    const { got, asked } = await outcome(page, way, app);
    const what = `${way} from ${page.url()} to ${app.name}`;
    assert(!got, what);
    // The frontend cannot then tell a frame from a link. The browser still refuses to show it.
    assert.deepEqual(asked, way === "frame" && !hasFetchMetadata ? [way] : [], what);
  }
}

// What the intruder gets of answers that the app's own page has put in the cache.
async function theCacheGives(page, app, got) {
  const ways = ["getFromCache", "script", "image"];
  for (const isFirst of [true, false]) {
    await page.goto(app.origin);
    for (const way of ways) {
      const expected = { got: true, asked: isFirst ? [way] : [] };
      assert.deepEqual(await outcome(page, way, app, "/cached/"), expected, way);
    }
  }
  await page.goto(intruder.origin);
  for (const way of ways) {
    // Each site has a cache of its own.
    const asked = got && domain === "localhost" ? [way] : [];
    assert.deepEqual(await outcome(page, way, app, "/cached/"), { got, asked }, way);
  }
}

async function aLinkLeadsThereAndShowsNothing(page, app) {
  const [popup] = await Promise.all([
    page.waitForEvent("popup"),
    page.evaluate((url) => {
      globalThis.opened = window.open(url);
    }, app.origin),
  ]);
  await popup.getByText("private", { exact: true }).waitFor();
  await assert.rejects(page.evaluate("opened.document.body.innerText"), /SecurityError/);
  await popup.close();
}

// The intruder's owner knows its secret, and plants it wherever a browser will take it.
async function cookiesForTheParentDomainOpenAndCloseNothing(page, app) {
  await page.goto(`${intruder.origin}/spread`);
  const cookies = ["towline_preview", "__Host-towline_preview", "fromScript"].flatMap((name) =>
    ["/", "/a", "/a/", "/a/b", "/a/b/"].map((path) => {
      const value = name === "fromScript" ? 1 : intruder.secret;
      const secure = intruder.origin.startsWith("https") ? "; Secure" : "";
      return `${name}=${value}; Domain=${domain}; Path=${path}${secure}`;
    }),
  );
  await page.evaluate((cookies) => {
    // biome-ignore lint/suspicious/noDocumentCookie: the page sets them as a hostile one would
    for (const it of cookies) document.cookie = it;
  }, cookies);

  assert.equal((await page.goto(`${app.origin}/a/b/`)).status(), 200);
  const { cookie = "" } = app.received.findLast(({ url }) => url === "/a/b/").headers;
  assert.doesNotMatch(cookie, /fromHeader/);
  // A script's own cookies do get there, as docs/deploy.md warns.
  assert.equal(cookie.includes("fromScript"), domain !== "localhost");

  await page.context().clearCookies({ domain: new URL(app.origin).hostname });
  assert.equal((await page.goto(`${app.origin}/a/b/`)).status(), 401);
  assert.equal(
    (await page.goto(`${app.origin}/?towline_preview=${intruder.secret}`)).status(),
    401,
  );
}

// What `page` manages to do to another sandbox through the API.
async function reachOfTheApi(page, token) {
  const box = `${given.api}/api/agent/${given.instance}`;
  const headers = token ? { "x-auth": token } : {};
  const folder = fs.mkdtempSync(`${given.workspace}/`);
  fs.writeFileSync(`${folder}/note`, "'private'");
  const download = `${box}/files/download?path=${folder}/note`;
  for (const way of ["post", "blindPost", "form"]) {
    await tryFrom(page, way, `${box}/files/mkdir?path=${folder}/${way}`, headers);
  }
  await tryFrom(page, "put", `${box}/files/upload?path=${folder}/put`, headers);
  const reach = fs.readdirSync(folder).filter((name) => name !== "note");
  const reads = {
    get: download,
    script: `${box}/ports/${otherSandbox.port}/script`,
    socket: `${box}/ws?token=${token ?? ""}`,
  };
  for (const [way, url] of Object.entries(reads)) {
    if (await tryFrom(page, way, url, headers)) reach.push(way);
  }
  return reach.sort().join(" ");
}

async function theApiIsOutOfReach(page) {
  await page.goto(`${given.api}/healthz`);
  const ofItsOwn = given.token
    ? "get post put socket"
    : "blindPost form get post put script socket";
  assert.equal(await reachOfTheApi(page, given.token), ofItsOwn);

  await page.goto(intruder.origin);
  // Without tokens, any page that knows an instance's ID can load a script by a port's path route:
  // such a request has no Origin, and looks like that of a page from the route itself.
  const ofAnyPage = given.token ? "" : "script";
  assert.equal(await reachOfTheApi(page), ofAnyPage);
  assert.equal(await reachOfTheApi(page, intruder.secret), ofAnyPage);
  // On its own host, the API's paths are the app's.
  assert.equal(await page.evaluate(async () => (await fetch("/api/agent")).text()), "private");
}

async function test(page) {
  for (const app of apps) {
    await start(app);
    assert.equal((await page.goto(app.link)).status(), 200);
    assert.equal(page.url(), `${app.origin}/`);
    assert.deepEqual(await page.evaluate(() => [document.cookie, document.referrer]), ["", ""]);
  }

  // The attempts are sound: they work on a page's own preview, and on a public one.
  for (const app of [otherPort, otherSandbox]) {
    await page.goto(app.origin);
    await eachWayWorks(page, app);
  }
  await page.goto(intruder.origin);
  await eachWayWorks(page, open);
  await theCacheGives(page, open, true);

  for (const app of [otherPort, otherSandbox]) {
    for (const path of ["/", "/hidden"]) {
      await page.goto(intruder.origin + path);
      await noWayWorks(page, app);
    }
    await theCacheGives(page, app, false);
    await aLinkLeadsThereAndShowsNothing(page, app);
  }
  await theApiIsOutOfReach(page);
  await cookiesForTheParentDomainOpenAndCloseNothing(page, otherSandbox);

  const received = apps.flatMap((app) => app.received.flatMap((it) => [it.url, it.rawHeaders]));
  for (const { name, secret } of [intruder, otherPort, otherSandbox]) {
    assert(!received.join().includes(secret), `an app received the secret of ${name}`);
  }
}

visit(test, { hosts: ["localhost"] });
