import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { all, failure, MB, reasonOf, sandbox } from "./fixtures.js";
import { until } from "./rig.js";

const textOf = (pages, channel = "stdout") => pages.map((page) => page[channel]).join("");

// Reads a terminal until its output holds `text`.
function reader(terminal) {
  const events = terminal[Symbol.asyncIterator]();
  let seen = "";
  return async (text) => {
    while (!seen.includes(text)) seen += Buffer.from((await events.next()).value.data);
    return seen;
  };
}

export default {
  async "exec gives the outcome, whatever it is"(t) {
    const { box } = await sandbox(t, [], { settings: { timeout: 2 } });
    const done = await box.exec("sleep 2.2; cat; echo $A >&2; exit 3", {
      stdin: "é",
      env: { A: "b" },
    });
    assert.deepEqual([done.stdout, done.stderr, done.returncode], ["é", "b\n", 3]);
    assert.equal((await box.exec(["sleep", "60"], { timeout: 0.1 })).timed_out, true);
    assert.equal((await box.exec("seq 1000", { maxOutput: 100 })).truncated, true);
    assert.equal(await reasonOf(box.exec(["no-such-program"])), "program_not_found");
    assert.equal(await reasonOf(box.exec("true", { cdw: "/" })), "invalid_json");
  },

  async "execStream yields output as it comes, and leaving kills the command"(t) {
    const { box, relay, workspace } = await sandbox(t);
    const events = box.execStream("printf a; until [ -e go ]; do sleep 0.02; done; printf b >&2");
    assert.deepEqual((await events.next()).value, { type: "stdout", data: "a" });
    await box.files.write("go", "");
    assert.deepEqual(await all(events), [
      { type: "stderr", data: "b" },
      { type: "exit", returncode: 0, timed_out: false },
    ]);
    assert.equal((await all(box.execStream("sleep 60", { timeout: 0.1 })))[0].timed_out, true);

    for await (const { data } of box.execStream("echo $$; exec sleep 60")) {
      t.after(() => assert.equal(existsSync(`/proc/${data.trim()}`), false));
      await box.files.write("pid", data.trim());
      break;
    }
    await until(() => !existsSync(`/proc/${readFileSync(`${workspace}/pid`)}`));
    relay.cutAt = "second";
    const cut = all(box.execStream("echo once >> runs; echo second; sleep 60"));
    assert.equal(await reasonOf(cut), "connection_lost");
    assert.equal(await box.files.readText("runs"), "once\n");
  },

  async "a process takes input, signals and a timeout"(t) {
    const { processes } = (await sandbox(t)).box;
    const sort = await processes.start(["sort"]);
    await processes.write(sort, "b\na\n");
    await processes.closeStdin(sort);
    assert.equal(textOf(await all(processes.output(sort))), "a\nb\n");
    assert.equal((await processes.logs(sort, { after: 2 })).stdout, "b\n");

    const sized = await processes.start("read a; stty size", { pty: { cols: 80, rows: 24 } });
    await processes.resize(sized, 100, 30);
    await processes.write(sized, "\n");
    assert.match(textOf(await all(processes.output(sized))), /30 100/);

    const sleeper = await processes.start(["sleep", "60"], { idempotencyKey: "k" });
    assert.equal(await processes.start(["sleep", "60"], { idempotencyKey: "k" }), sleeper);
    assert.equal(await reasonOf(processes.wait(sleeper, { timeout: 0.05 })), "still_running");
    const signal = AbortSignal.timeout(100);
    assert.equal((await failure(all(processes.output(sleeper, { signal })))).name, "TimeoutError");
    await processes.signal(sleeper, "INT");
    assert.equal(await processes.wait(sleeper), -2);
    await processes.kill(sleeper);
    assert.equal(await reasonOf(all(processes.output(sleeper))), "process_not_found");
    assert.equal((await processes.list()).length, 2);

    const late = await processes.start(["sleep", "60"], { timeout: 0.1 });
    assert.equal((await all(processes.output(late))).at(-1).timed_out, true);
  },

  async "output is whole through cuts, past the buffer's size, and without WebSockets"(t) {
    const { box, relay } = await sandbox(t);
    const lines = (count) => `yes 'aé€😀' | head -n ${count}`;
    const long = await box.processes.start(lines(400_000));
    assert.ok(textOf(await all(box.processes.output(long))) === "aé€😀\n".repeat(400_000));

    const short = await box.processes.start(lines(50_000));
    relay.cutAfter = [0.1, 0.3].map((part) => relay.bytes + part * MB);
    assert.ok(textOf(await all(box.processes.output(short))) === "aé€😀\n".repeat(50_000));
    assert.equal(relay.cuts, 2);

    const gap = await all(box.processes.output(long));
    assert.ok(gap[0].dropped > 0 && !textOf(gap).includes("\ufffd"));
    relay.dropsUpgrades = true;
    assert.ok(textOf(await all(box.processes.output(short))) === "aé€😀\n".repeat(50_000));
  },

  async "a page never ends inside a character"(t) {
    const { processes } = (await sandbox(t)).box;
    const id = await processes.start(String.raw`printf 'a\342\202'; read a; printf '\254\342'`);
    const output = processes.output(id);
    const { stdout, next } = (await output.next()).value;
    assert.deepEqual([stdout, next], ["a", 1]);
    await processes.write(id, "\n");
    assert.equal(textOf(await all(output)), "€\ufffd");
  },

  async "a terminal attaches again after a cut, with its size and what was typed"(t) {
    const { box, relay } = await sandbox(t);
    const states = [];
    const onConnection = (isConnected) => {
      states.push(isConnected);
      if (isConnected) return;
      terminal.resize(120, 40);
      terminal.write("echo $KEPT-$(stty size)\n");
    };
    const terminal = await box.terminal({ command: ["sh"], onConnection });
    const see = reader(terminal);
    terminal.write("KEPT=yes; echo $((6 * 7))\n");
    await see("42");
    relay.cut();
    assert.equal((await see("yes-40 120")).split("42").length, 2);
    assert.deepEqual(states, [true, false, true]);
    const reading = all(terminal);
    terminal.write("exit 7\n");
    terminal.close();
    await reading;
    assert.throws(() => terminal.write("a"), { reason: "terminal_closed" });

    const again = await box.processes.attach(terminal.processId, { after: terminal.position });
    assert.deepEqual((await all(again)).at(-1), { type: "exit", returncode: 7 });
  },
};
