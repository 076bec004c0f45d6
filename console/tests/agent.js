// A `jsonl` agent that acts out its prompt: a list of events to send. "wait" reads an answer and says it.

import { createInterface } from "node:readline";

const lines = createInterface(process.stdin)[Symbol.asyncIterator]();
const read = async () => JSON.parse((await lines.next()).value);
const send = (event) => console.log(JSON.stringify(event));

for (const step of JSON.parse((await read()).prompt)) {
  send(
    step === "wait" ? { type: "assistant", content: `You said ${(await read()).answer}` } : step,
  );
}
process.stdin.destroy();
