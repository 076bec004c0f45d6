// The ways in which a page can make a request. Each runs in the page, and says what it got: true if
// it read the answer, false if it could not, and null if a page can never tell.

function attempt([way, url, headers]) {
  const credentials = "include";
  const read = async (options) => (await (await fetch(url, options)).text()).includes("private");
  const blindly = (options) => {
    const sent = fetch(url, { mode: "no-cors", credentials, ...options });
    return Promise.allSettled([sent]).then(() => null);
  };
  const opens = (target, event) =>
    new Promise((resolve) => {
      target.addEventListener(event, () => resolve(true));
      target.addEventListener("error", () => resolve(false));
    }).finally(() => target.close?.());
  const add = (tag, fields) =>
    document.body.appendChild(Object.assign(document.createElement(tag), fields));

  const ways = {
    get: () => read({ credentials, headers }),
    post: () => read({ credentials, headers, method: "POST" }),
    put: () => read({ credentials, headers, method: "PUT" }),
    // `Access-Control-Allow-Origin: *` counts only for a request without cookies.
    getFromCache: () => read({ cache: "force-cache" }),
    blindGet: () => blindly({ headers: { accept: "text/html", "upgrade-insecure-requests": "1" } }),
    blindPost: () => blindly({ method: "POST" }),
    socket: () => opens(new WebSocket(url.replace("http", "ws")), "open"),
    script: () => opens(add("script", { src: url }), "load"),
    image: () => opens(add("img", { src: url }), "load"),
    frame: () => opens(add("iframe", { src: url }), "load").then(() => null),
    formInFrame: () => {
      const frame = add("iframe", { name: url });
      add("form", { action: url, method: "post", target: url }).submit();
      return opens(frame, "load").then(() => null);
    },
    form: () => add("form", { action: url, method: "post" }).submit() ?? null,
  };
  return Promise.resolve(ways[way]()).catch(() => false);
}

// Leaves `page` where it was.
async function tryFrom(page, way, url, headers = {}) {
  if (way !== "form") return page.evaluate(attempt, [way, url, headers]);
  const home = page.url();
  await Promise.all([page.waitForURL(url), page.evaluate(attempt, [way, url, headers])]);
  await page.goto(home);
  return null;
}

module.exports = { tryFrom };
