// The control plane and signed URLs, through E2B's JavaScript SDK. `rig.sh node` runs this.

import assert from "node:assert/strict";
import { test } from "node:test";
import { AuthenticationError, Sandbox, SandboxNotFoundError } from "e2b";

assert.ok(process.env.IN_E2B_RIG, "run this with rig.sh: the SDK would call E2B's own hosts");

test("a sandbox is created, used, paused, forked by a snapshot and killed", async () => {
  const metadata = { "a b&c=%41": "é/+ %2F" };
  const sandbox = await Sandbox.create({ metadata, envs: { A: "b" }, timeoutMs: 600_000 });
  assert.equal(await sandbox.isRunning(), true);
  assert.equal((await sandbox.commands.run("echo $A $USER")).stdout, "b user\n");

  const path = "/home/user/a b+é.txt";
  const form = new FormData();
  form.append("file", new Blob(["sent"]), "ignored");
  const upload = await sandbox.uploadUrl(path, { useSignatureExpiration: 600 });
  assert.equal((await fetch(upload, { method: "POST", body: form })).status, 200);
  assert.equal(await (await fetch(await sandbox.downloadUrl(path))).text(), "sent");
  assert.equal(sandbox.getHost(80), `80-${sandbox.sandboxId}.preview.localhost:8888`);

  await sandbox.setTimeout(2_000_000);
  const info = await sandbox.getInfo();
  assert.deepEqual([info.templateId, info.state, info.metadata], ["base", "running", metadata]);
  assert.ok(info.endAt - Date.now() > 1_900_000);
  const listed = await Sandbox.list({ query: { metadata, state: ["running"] } }).nextItems();
  assert.deepEqual(
    listed.map((it) => it.sandboxId),
    [sandbox.sandboxId],
  );
  const [sample] = await sandbox.getMetrics();
  assert.ok(sample.memUsed > 0 && sample.timestamp instanceof Date);

  assert.equal(await sandbox.pause(), true);
  assert.equal(await sandbox.isRunning(), false);
  const again = await Sandbox.connect(sandbox.sandboxId);
  const { snapshotId } = await again.createSnapshot();
  const fork = await Sandbox.create(snapshotId);
  assert.equal(await fork.files.read(path), "sent");
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  await fork.kill();

  assert.equal(await Sandbox.kill(sandbox.sandboxId), true);
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
  assert.equal(await sandbox.isRunning(), false);
  await assert.rejects(sandbox.getInfo(), SandboxNotFoundError);
  await assert.rejects(sandbox.commands.run("true"), /was not found|killed/);
  await assert.rejects(sandbox.files.read(path), /was not found/);
});

test("a refusal names its cause", async () => {
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"ab".repeat(20)}` }), AuthenticationError);
  await assert.rejects(Sandbox.create("no-such"), /no-such/);
  await assert.rejects(Sandbox.create({ network: { allowOut: ["a.example"] } }), /allowOut/);
});
