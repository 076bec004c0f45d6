// Against the last release's daemons, which tests/released.sh builds.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { all, frontend, namesIn, plant, reasonOf, sandbox } from "./fixtures.js";
import { Frontend, folder, RELEASED } from "./rig.js";

async function worksOrRefuses(t, on, reason) {
  const { box, workspace } = await sandbox(t, ["--agent=cat"], { on, binaries: RELEASED });
  await box.files.uploadTree(plant(folder(), { a: "one", b: "" }), "t", { exclude: ["b"] });
  assert.equal(await box.files.readText("t/a"), "one");
  assert.deepEqual(namesIn((await box.files.downloadTree("t", folder())).path), ["a"]);
  assert.equal((await box.exec("cat t/a")).stdout, "one");
  assert.equal(
    (await all(box.processes.output(await box.processes.start("true")))).at(-1).returncode,
    0,
  );
  const reply = (await all(box.stream("Hello", { history: false }))).at(-1);
  assert.deepEqual([reply.result, reply.session.messages], ["Hello", undefined]);
  assert.equal((await all(box.sessions.list())).length, 1);

  for (const call of [
    () => box.files.write("new", "", { user: "nobody" }),
    () => box.files.write("new", "", { inPlace: true }),
    () => box.files.downloadTree("t", folder(), { gitignore: true }),
    () => all(box.execStream("touch new")),
    () => box.input("Hello", { changes: true }),
  ]) {
    assert.equal(await reasonOf(call()), reason, `${call}`);
  }
  assert.equal(existsSync(`${workspace}/new`), false);
}

export default {
  async "an option that the frontend would pass over is refused, and the rest works"(t) {
    const released = await Frontend.startFrom(RELEASED);
    t.after(() => released.stop());
    await worksOrRefuses(t, released, "frontend_too_old");
  },

  async "so is one that only the executor lacks"(t) {
    await worksOrRefuses(t, frontend, "executor_too_old");
  },
};
