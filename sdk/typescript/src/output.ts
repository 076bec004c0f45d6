// A process's output, from the frames of a WebSocket to text.

import type { Frame } from "./attachment.js";
import type { AnswerOf } from "./http.js";
import { concat, decode } from "./source.js";

/** The most that waits behind an unfinished character, which may never be finished. */
const MAX_HELD = 64 * 1024;

/** New output. `dropped` bytes before it are lost, and `next` resumes after it. */
export type Output = Omit<AnswerOf<"GET …/processes/{pid}/output">, "code">;

class Channel {
  #text = "";
  #followsGap: boolean;
  /** The start of a character. */
  unfinished: Uint8Array = new Uint8Array();

  constructor(followsGap: boolean) {
    this.#followsGap = followsGap;
  }

  feed(data: Uint8Array): void {
    // After a gap may come the end of a character whose start was dropped.
    let start = 0;
    while (this.#followsGap && start < 3 && isContinuation(data[start])) start++;
    this.#followsGap = false;
    const bytes = concat([this.unfinished, data.subarray(start)]);
    const end = bytes.length - unfinishedLength(bytes);
    this.#text += decode(bytes.subarray(0, end));
    this.unfinished = bytes.slice(end);
  }

  take(isFinal: boolean): string {
    const text = this.#text + (isFinal ? decode(this.unfinished) : "");
    this.#text = "";
    return text;
  }
}

/** Makes pages whose `next` is never inside a character, as the output route's are. */
export async function* pages(
  frames: AsyncIterable<Frame>,
  after: number,
): AsyncGenerator<Output, void> {
  let channels = { stdout: new Channel(false), stderr: new Channel(false) };
  let [position, given, dropped] = [after, after, 0];
  // The channel of the newest bytes, and how many of them it has had in a row.
  let [last, run] = [channels.stdout, 0];
  const page = (next: number, isFinal: boolean): Output => {
    const [stdout, stderr] = [channels.stdout.take(isFinal), channels.stderr.take(isFinal)];
    const output = { stdout, stderr, next, dropped, returncode: null };
    [given, dropped] = [next, 0];
    return output;
  };
  for await (const frame of frames) {
    if (frame.type === "exit") {
      const { type: _, ...exit } = frame;
      yield { ...page(position, true), ...exit };
    } else if (frame.type === "dropped") {
      if (position > given) yield page(position, true);
      channels = { stdout: new Channel(true), stderr: new Channel(true) };
      position += frame.bytes;
      dropped = frame.bytes;
    } else {
      const channel = channels[frame.type];
      channel.feed(frame.data);
      [last, run] = [channel, frame.data.length + (channel === last ? run : 0)];
      position += frame.data.length;
      const unfinished = channels.stdout.unfinished.length + channels.stderr.unfinished.length;
      const atTheEnd = Math.min(channel.unfinished.length, run);
      const mustWait = unfinished > atTheEnd && position - given <= MAX_HELD;
      if (!mustWait && position - atTheEnd > given) yield page(position - atTheEnd, false);
    }
  }
}

function isContinuation(byte = 0): boolean {
  return byte >> 6 === 0b10;
}

function unfinishedLength(bytes: Uint8Array): number {
  let length = 1;
  while (length < 3 && isContinuation(bytes.at(-length))) length++;
  // The first byte of a character has as many leading ones as the character has bytes.
  const needed = Math.clz32(~((bytes.at(-length) ?? 0) << 24));
  return needed > length && needed <= 4 ? length : 0;
}
