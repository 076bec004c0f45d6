import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { all, failure, PUPPET, plant, reasonOf, sandbox } from "./fixtures.js";
import { folder, until } from "./rig.js";

const PNG = Buffer.from("\x89PNG\r\n\x1a\n0123456789", "latin1");

export default {
  async "carry attachments, and a session keeps its history"(t) {
    const { box } = await sandbox(t, PUPPET);
    const local = plant(folder(), { "résumé.txt": "from disk" });
    const files = [
      `${local}/résumé.txt`,
      new File(["a,b"], "t.csv"),
      { name: 'a/"b"\r\n.txt', data: "text" },
      "data:application/pdf;base64,JVBERi0=",
    ];
    const images = [new Blob([PNG], { type: "image/png" })];
    const sessionId = "sé/ss ?ion";
    const first = await box.input("say a\nshow prompt", { files, images, sessionId });
    assert.equal(JSON.parse(first.result), "say a\nshow prompt");
    assert.deepEqual(
      first.files.slice(0, 4).map((it) => [it.name, readFileSync(it.path, "utf8")]),
      [
        ["résumé.txt", "from disk"],
        ["t.csv", "a,b"],
        ['"b"__.txt', "text"],
        ["file.pdf", "%PDF-"],
      ],
    );
    assert.equal((await box.input("b", { sessionId })).session.messages.length, 4);
    assert.equal((await box.input("c", { sessionId, history: false })).session.messages, undefined);
    assert.equal((await box.sessions.wait(sessionId)).session.messages.length, 6);
    await assert.rejects(box.input("d", { files: [`${local}/none`] }), { code: "ENOENT" });
    await box.input("e");
    const prompts = (await all(box.sessions.list({ pageSize: 1 }))).map((it) => it.prompt);
    assert.deepEqual(prompts, ["e", "c"]);
  },

  async "yield each event once through cuts, and a question waits"(t) {
    const { box, relay } = await sandbox(t, PUPPET);
    const seen = [];
    relay.cutAt = '"first';
    for await (const event of box.stream("say first\u2028\nsay second\nask Which?")) {
      seen.push(event.content ?? event.question ?? event.result);
      if (event.type !== "ask_user") continue;
      relay.cut();
      await until(() => box.info().catch(() => false));
      await box.answer(event, { colour: "red" });
    }
    assert.deepEqual(seen, ["first\u2028", "second", "Which?", '{"colour": "red"}']);
    assert.equal(relay.cuts, 2);
    assert.equal((await all(box.sessions.list())).length, 1);
  },

  async "a later turn is not taken for the one that was cut"(t) {
    const { box, direct, relay, workspace } = await sandbox(t, PUPPET);
    const events = box.stream("say one\nawait go\nsay marker", { sessionId: "s" });
    await events.next();
    relay.cutAt = "marker";
    relay.onCut = async () => {
      await direct.sessions.wait("s");
      await direct.input("say other", { sessionId: "s" });
    };
    writeFileSync(`${workspace}/go`, "");
    assert.equal(await reasonOf(all(events)), "turn_superseded");
  },

  async "fail, are cancelled, and outlive an abort"(t) {
    const { box } = await sandbox(t, PUPPET);
    const error = await failure(all(box.stream("fail broken", { sessionId: "f" })));
    assert.deepEqual([error.reason, error.status, error.sessionId], ["agent_failed", 502, "f"]);

    const id = await box.startTurn("say a\nawait never");
    const controller = new AbortController();
    const events = box.sessions.events(id, { signal: controller.signal });
    const { id: after } = (await events.next()).value;
    const waiting = events.next();
    controller.abort();
    assert.equal((await failure(waiting)).name, "AbortError");
    assert.equal((await box.sessions.get(id)).status, "running");
    await box.sessions.cancel(id);
    assert.equal(await reasonOf(all(box.sessions.events(id, { after }))), "turn_cancelled");
    assert.deepEqual(await box.sessions.messages(id), []);
  },

  async "list what they changed"(t) {
    const { box, workspace } = await sandbox(t, ["--agent=touch made"]);
    const { changes } = await box.input("Go", { changes: true });
    assert.deepEqual(changes, [{ path: `${workspace}/made`, type: "created" }]);
  },
};
