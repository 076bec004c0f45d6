// Commands, terminals and git, through E2B's JavaScript SDK. `rig.sh node` runs this.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
  AuthenticationError,
  GitAuthError,
  GitUpstreamError,
  InvalidArgumentError,
  NotFoundError,
  Sandbox,
  TimeoutError,
} from "e2b";

assert.ok(process.env.IN_E2B_RIG, "run this with rig.sh: the SDK would call E2B's own hosts");

const sandbox = await Sandbox.create({ timeoutMs: 600_000 });
const { commands, pty, git } = sandbox;
after(() => sandbox.kill());

const bytes = (text) => new TextEncoder().encode(text);
const output = async (command, options) => (await commands.run(command, options)).stdout;
const isListed = async (pid) => (await commands.list()).some((it) => it.pid === pid);

async function until(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(50)) {
    assert.ok(Date.now() < deadline, "waited in vain");
  }
}

test("a command gives its output and how it ended", async () => {
  const heard = { stdout: "", stderr: "" };
  const listen = (name) => (text) => {
    heard[name] += text;
  };
  const result = await commands.run('echo "$A" $USER $PWD; echo b >&2', {
    envs: { A: "字" },
    user: "root",
    cwd: "/tmp",
    onStdout: listen("stdout"),
    onStderr: listen("stderr"),
  });
  assert.deepEqual(heard, { stdout: "字 root /tmp\n", stderr: "b\n" });
  assert.deepEqual([result.stdout, result.stderr, result.exitCode], [heard.stdout, "b\n", 0]);
  assert.equal(await output("echo a", { retainOutput: false }), undefined);

  await assert.rejects(output("exit 7"), { exitCode: 7, error: "exit status 7" });
  await assert.rejects(output("true", { cwd: "missing" }), InvalidArgumentError);
  await assert.rejects(output("true", { user: "nobody-here" }), AuthenticationError);
});

test("a background command is typed into, left and connected to", async () => {
  const first = await commands.run("cat", { background: true, stdin: true });
  const { pid } = first;
  const listed = (await commands.list()).find((it) => it.pid === pid);
  assert.deepEqual([listed.cmd, listed.args], ["/bin/bash", ["-l", "-c", "cat"]]);
  await first.sendStdin("early\n");
  await until(() => first.stdout === "early\n");
  await first.disconnect();

  const second = await commands.connect(pid);
  await commands.sendStdin(pid, bytes("é"));
  const writer = commands.streamInput(pid);
  await writer.send("1");
  await until(() => second.stdout === "é1");
  await writer.send(bytes("2"));
  await writer.close();
  await commands.closeStdin(pid);
  assert.equal((await second.wait()).stdout, "é12");
  await assert.rejects(commands.sendStdin(pid, "late"), NotFoundError);
  await assert.rejects(second.closeStdin(), NotFoundError);
  await assert.rejects(commands.streamInput(pid).close(), NotFoundError);
  await assert.rejects(commands.connect(4_000_000), NotFoundError);
});

test("a command is killed by its caller or at its timeout", async () => {
  const killed = await commands.run("sleep 60", { background: true });
  assert.deepEqual([await killed.kill(), await commands.kill(killed.pid)], [true, false]);
  await assert.rejects(killed.wait(), { exitCode: -1 });

  const limited = await commands.run("sleep 600", { background: true, timeoutMs: 1000 });
  await assert.rejects(limited.wait(), TimeoutError);
  await until(async () => !(await isListed(limited.pid)));
});

test("a terminal is typed into, resized, joined and killed", async () => {
  const screens = ["", ""];
  const show = (number) => (data) => {
    screens[number] += Buffer.from(data).toString();
  };
  const first = await pty.create({ cols: 80, rows: 24, envs: { A: "b" }, onData: show(0) });
  const { pid } = first;
  await pty.sendInput(pid, bytes("echo $(stty size) $A $USER\n"));
  await until(() => screens[0].includes("24 80 b user"));

  const second = await pty.connect(pid, { onData: show(1) });
  await pty.resize(pid, { cols: 132, rows: 43 });
  const writer = pty.streamInput(pid);
  await writer.send(bytes("stty size\n"));
  await writer.close();
  await until(() => screens.every((screen) => screen.includes("43 132")));
  assert.ok(!screens[1].includes("24 80"));

  assert.deepEqual([await pty.kill(pid), await pty.kill(pid)], [true, false]);
  await assert.rejects(first.wait(), { exitCode: -1 });
  await assert.rejects(second.wait(), { exitCode: -1 });
  await assert.rejects(pty.resize(pid, { cols: 1, rows: 1 }), NotFoundError);
});

test("the git helpers carry a change from one clone to another", async () => {
  await git.configureUser("Test", "test@example.com");
  await git.setConfig("pull.ff", "only");
  assert.equal(await git.getConfig("user.name"), "Test");
  await git.init("origin", { bare: true, initialBranch: "main" });
  await git.init("one", { initialBranch: "main" });
  await git.commit("one", "Begin", { allowEmpty: true });
  await assert.rejects(git.pull("one"), GitUpstreamError);
  await git.remoteAdd("one", "origin", "/home/user/origin");
  assert.equal(await git.remoteGet("one", "origin"), "/home/user/origin");
  await git.push("one", { remote: "origin", branch: "main" });
  await git.clone("/home/user/origin", { path: "two" });

  await output("echo 1 >one/a");
  assert.equal((await git.status("one")).untrackedCount, 1);
  await git.add("one");
  await git.commit("one", "Add a");
  await git.push("one");
  await git.pull("two");
  for (const undo of [
    () => git.restore("two", { paths: ["a"] }),
    () => git.reset("two", { mode: "hard" }),
  ]) {
    await output("echo 2 >two/a");
    await undo();
    assert.equal(await output("cat two/a"), "1\n");
  }

  await git.createBranch("two", "topic");
  assert.equal((await git.branches("two")).currentBranch, "topic");
  await git.checkoutBranch("two", "main");
  await git.deleteBranch("two", "topic");
  await assert.rejects(git.checkoutBranch("two", "topic"), { exitCode: 1 });
  const envs = { GIT_SSH_COMMAND: "echo Authentication failed >&2; false" };
  await assert.rejects(git.clone("git.example:private", { envs }), GitAuthError);
  await git.dangerouslyAuthenticate({ username: "name", password: "word", host: "git.example" });
  assert.match(await output("cat .git-credentials"), /name:word@git\.example/);
});
