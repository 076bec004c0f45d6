import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { ApiError, Client, ConnectionLost, isTransient } from "towline";
import { all, failure, frontend, reasonOf, sandbox, tenant } from "./fixtures.js";
import { Relay, until } from "./rig.js";

async function serve(t, answer) {
  const server = http.createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

export default {
  async "are created, found, listed by pages and deleted"() {
    const client = tenant();
    const first = await client.create({ name: "名前 &+", labels: { team: "a b" }, ttl: "1h" });
    await client.create({ name: "twin", namespace: "x" });
    const last = await client.create({ name: "twin", namespace: "y" });
    assert.equal((await client.instance("名前 &+")).id, first.id);
    assert.equal((await client.instance("twin", { namespace: "y" })).id, last.id);
    assert.equal(await reasonOf(client.instance("twin")), "ambiguous_name");
    assert.equal(await reasonOf(client.instance("none")), "instance_not_found");
    assert.equal((await all(client.list({ pageSize: 2 }))).length, 3);
    assert.equal((await client.listPage({ labels: { team: "a b" } })).items.length, 1);

    assert.notEqual(first.join, await first.rotate());
    await assert.rejects(first.renew(), TypeError);
    assert.ok((await first.record()).expires_at);
    await first.renew(null);
    assert.equal((await first.record()).expires_at, null);
    assert.equal(await reasonOf(first.waitUntilRunning({ timeout: 0.05 })), "not_running");
    await first[Symbol.asyncDispose]();
    await first[Symbol.asyncDispose]();
    const error = await failure(first.record());
    assert.ok(error instanceof ApiError && error.traceId);
    assert.deepEqual([error.status, error.reason], [404, "instance_not_found"]);
  },

  async "a create whose answer is lost makes one instance"(t) {
    const relay = await Relay.start(frontend.url);
    t.after(() => relay.stop());
    const client = new Client({ url: relay.url, token: frontend.token("--tenant=lost-answer") });
    relay.cutAt = "towline1_";
    const { id } = await client.create();
    assert.equal(relay.cuts, 1);
    const ids = (await all(client.list())).map((it) => it.instance_id);
    assert.deepEqual(ids, [id]);
  },

  async "options that cannot be honoured are refused"() {
    const client = tenant();
    await assert.rejects(client.create({ image: "a", netwrok: "none" }), /no option netwrok/);
    await assert.rejects(client.create({ memory: 128 }), /need an image/);
    await assert.rejects(client.create({ template: " " }), /template is empty/);
    assert.equal(await reasonOf(client.create({ image: "busybox" })), "no_launcher");
    const gateway = { hosts: ["example.com"] };
    assert.equal(await reasonOf(client.create({ gateway })), "gateway_forbidden");
    assert.deepEqual(await all(client.list()), []);
    assert.deepEqual(await (await client.create()).setGateway({}), { services: [], hosts: [] });
    assert.throws(() => new Client({ url: "localhost:8888" }), /http:\/\//);
    assert.throws(() => new Client({ url: frontend.url, token: "sec\nret" }), /printable ASCII$/);
  },

  async "tokens are minted and revoked, and join keys managed"() {
    const client = tenant();
    const { id } = await client.create();
    const minted = await client.mintToken({ ttl: 60, instance: id, scopes: ["files:read"] });
    const narrow = new Client({ url: frontend.url, token: `\ufeff${minted.token}\r\n` }).byId(id);
    assert.equal(await reasonOf(narrow.exec("true")), "insufficient_scope");
    await client.revokeToken(minted.jti);
    assert.equal(await reasonOf(narrow.record()), "token_revoked");

    const key = await client.createJoinKey({ maxInstances: 2, labels: { pool: "ci" } });
    assert.equal((await client.joinKeys())[0].max_instances, 2);
    await client.deleteJoinKey(key.key_id);
    assert.deepEqual(await client.joinKeys(), []);
    await client.revokeTokens({ before: new Date(Date.now() + 5000) });
    assert.equal(await reasonOf(client.joinKeys()), "token_revoked");
  },

  async "a preview opens the port of a running command"(t) {
    const { box } = await sandbox(t);
    const app = `require("http").createServer((_, r) => r.end("app")).listen(0, "127.0.0.1")`;
    await box.processes.start([process.execPath, "-e", app]);
    await until(async () => (await box.ports.list()).some((it) => it.from_executor));
    const preview = await box.previews.create(undefined, { public: true, ttl: 60 });
    const [page] = await once(
      http.get(frontend.url, { headers: { host: new URL(preview.url).host } }),
      "response",
    );
    assert.equal((await all(page)).join(""), "app");
    assert.equal((await box.previews.list()).length, 1);
    await box.previews.delete(preview.preview_id);
    assert.deepEqual(await box.previews.list(), []);
    assert.ok((await box.stats()).memory_used > 0);
  },

  async "what is retried is what the API marks transient"() {
    const document = await (await fetch(`${frontend.url}/openapi.json`)).json();
    assert.ok(document["x-reasons"].length > 50);
    for (const { reason, code, transient } of document["x-reasons"]) {
      assert.equal(isTransient(new ApiError("", reason, code)), transient, reason);
    }
  },

  async "a redirect, a proxy's page, silence and a closed port each have their reason"(t) {
    const client = (url) => new Client({ url, token: "t", timeout: 0.2 });
    const moved = await serve(t, (_, it) => it.writeHead(302, { location: frontend.url }).end());
    assert.match((await failure(client(moved).templates())).message, /never followed/);
    const proxy = await serve(t, (_, it) => it.writeHead(502).end("<h1>Bad Gateway</h1>"));
    const bad = await failure(client(proxy).templates());
    assert.deepEqual([bad.reason, isTransient(bad)], ["unexpected_response", true]);

    const silent = await serve(t, () => {});
    assert.equal(await reasonOf(client(silent).templates()), "timeout");
    const controller = new AbortController();
    const waiting = client(silent).templates({ signal: controller.signal });
    controller.abort("enough");
    assert.equal(await failure(waiting), "enough");

    const closed = await Relay.start(frontend.url);
    closed.stop();
    const error = await failure(client(closed.url).create());
    assert.ok(error instanceof ConnectionLost);
    assert.equal(error.reason, "unreachable");
  },
};
