// Uses Towline's MCP tools with the official clients, and prints a report for each way to connect.
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const { BOX, SLEEPER, TOWLINE_TOKEN, TOWLINE_URL, WORKSPACE } = process.env;
const PID = `${WORKSPACE}/pid`;

const latest = {
  ...require("@modelcontextprotocol/client"),
  ...require("@modelcontextprotocol/client/stdio"),
  options: { versionNegotiation: { mode: "auto" } },
  call: (client, params, options) => client.callTool(params, options),
  revision: (client) => client.getNegotiatedProtocolVersion(),
};

const earlier = {
  ...require("@modelcontextprotocol/sdk/client/index.js"),
  ...require("@modelcontextprotocol/sdk/client/stdio.js"),
  ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
  options: {},
  call: (client, params, options) => client.callTool(params, undefined, options),
  revision: (client) => client.transport.agreed,
};

function connect(sdk, transport) {
  if (transport === "stdio") {
    return new sdk.StdioClientTransport({
      command: "towline",
      args: ["mcp", BOX],
      env: process.env,
    });
  }
  const requestInit = { headers: { Authorization: `Bearer ${TOWLINE_TOKEN}` } };
  const url = new URL(`${TOWLINE_URL}/api/agent/${BOX}/mcp`);
  return new sdk.StreamableHTTPClientTransport(url, { requestInit });
}

async function comesTrue(condition) {
  for (let tries = 0; tries < 2000 && !condition(); tries++) await sleep(10);
  return condition();
}

async function cancellingKills(call) {
  const abort = new AbortController();
  const ended = call("exec", { command: SLEEPER, wait: 50 }, { signal: abort.signal }).catch(
    () => {},
  );
  await comesTrue(() => fs.existsSync(PID));
  const running = `/proc/${fs.readFileSync(PID, "utf8").trim()}`;
  fs.unlinkSync(PID);
  abort.abort();
  await ended;
  return comesTrue(() => !fs.existsSync(running));
}

async function report(sdk, transport) {
  const client = new sdk.Client({ name: "test", version: "1" }, sdk.options);
  const link = connect(sdk, transport);
  // The earlier client tells only its transport which revision was agreed.
  const setRevision = link.setProtocolVersion?.bind(link);
  link.setProtocolVersion = (revision) => {
    link.agreed = revision;
    setRevision?.(revision);
  };
  await client.connect(link);
  const call = (name, args, options) => sdk.call(client, { name, arguments: args }, options);
  const content = async (name, args) => (await call(name, args)).content[0];
  await call("write", { path: "a", content: "grüß\u2028dich" });
  const found = {
    revision: sdk.revision(client),
    transport,
    tools: (await client.listTools()).tools.length,
    read: (await content("read", { path: "a" })).text,
    image: (await content("read", { path: "image" })).mimeType,
    missing: (await call("read", { path: "missing" })).isError,
    killed: await cancellingKills(call),
    exec: (await content("exec", { command: "echo hi" })).text,
  };
  await client.close();
  return found;
}

(async () => {
  for (const sdk of [latest, earlier]) {
    for (const transport of ["http", "stdio"]) {
      console.log(JSON.stringify(await report(sdk, transport)));
    }
  }
})();
