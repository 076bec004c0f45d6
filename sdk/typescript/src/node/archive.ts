// Reading a sandbox's tar, which is not to be trusted.

import { isUtf8 } from "node:buffer";
import { Header } from "tar/header";
import { ApiError, TowlineError } from "../errors.js";
import type { Chunks } from "../source.js";
import { BLOCK, padding } from "./pack.js";
import type { Spool } from "./spool.js";
import type { Entry } from "./walk.js";

const MAX_HEADER = 1024 * 1024;
const TYPES: Record<string, Entry["type"]> = {
  File: "f",
  OldFile: "f",
  Directory: "d",
  SymbolicLink: "l",
};
/** Each of GNU's entries for a long name, with the pax key that does the same. */
const LONG: Record<string, string> = {
  NextFileHasLongPath: "path",
  NextFileHasLongLinkpath: "linkpath",
};

/** One of another kind has no `type`. */
export interface Member extends Omit<Entry, "type"> {
  type: Entry["type"] | undefined;
  hasUtf8Name: boolean;
  content: Chunks;
}

export class Archive {
  readonly #spool: Spool;
  /** The global pax header, in which the sandbox's packer reports. */
  readonly #report = new Map<string, Buffer>();
  #position = 0;

  constructor(spool: Spool) {
    this.#spool = spool;
  }

  /** Of files that changed or vanished. They are known after the last member. */
  get warnings(): string[] {
    try {
      return JSON.parse(this.#reported("changed") ?? "[]").map(String);
    } catch {
      throw notWhole("its report is malformed");
    }
  }

  /** Reads one header ahead, since the report after a file may say that it is damaged. */
  async *members(): AsyncGenerator<Member> {
    let held: Member | undefined;
    for (;;) {
      let next: Member | undefined;
      try {
        next = await this.#next();
      } catch (error) {
        if (held) yield held;
        throw error;
      }
      if (held && (next || this.#reported("damaged") === undefined)) yield held;
      if (!next) break;
      held = next;
    }
    const failure = this.#reported("failure");
    if (failure !== undefined) {
      const reason =
        this.#reported("reason") === "permission_denied" ? "permission_denied" : "io_error";
      throw new ApiError(`the copy is incomplete: ${failure}`, reason, 500);
    }
  }

  #reported(key: string): string | undefined {
    return this.#report.get(`TOWLINE.${key}`)?.toString();
  }

  async #next(): Promise<Member | undefined> {
    const extended = new Map<string, Buffer>();
    while (this.#reported("failure") === undefined) {
      const block = await this.#spool.read(this.#position, BLOCK);
      const header = parseHeader(block);
      if (header.nullBlock) break;
      const long = LONG[header.type];
      const isGlobal = header.type === "GlobalExtendedHeader";
      if (!long && !isGlobal && header.type !== "ExtendedHeader") {
        return this.#member(header, block, extended);
      }
      const size = header.size ?? 0;
      if (size > MAX_HEADER) throw notWhole("it has a header of over 1 MB");
      const body = await this.#spool.read(this.#skip(size), size);
      if (long) extended.set(long, untilNul(body));
      else keepRecords(body, isGlobal ? this.#report : extended);
    }
    return undefined;
  }

  #member(header: Header, block: Buffer, extended: Map<string, Buffer>): Member {
    const text = (key: string): string | undefined => extended.get(key)?.toString();
    const type = extended.has("sparse") ? undefined : TYPES[header.type];
    const size = type === "f" ? Number(text("size") ?? header.size ?? 0) : 0;
    const seconds = text("mtime");
    // The microsecond makes up for a fraction that binary cannot hold.
    const time = seconds
      ? Math.floor(Number(seconds) * 1000 + 0.001)
      : (header.mtime?.getTime() ?? 0);
    if (!Number.isSafeInteger(time)) throw notWhole("it has a time that is no number");
    const start = this.#skip(size);
    return {
      name: text("path") ?? header.path ?? "",
      hasUtf8Name: isUtf8(extended.get("path") ?? untilNul(block.subarray(0, 100))),
      link: text("linkpath") ?? header.linkpath,
      mode: header.mode ?? 0o644,
      type,
      size,
      time,
      content: this.#spool.from(start, start + size),
    };
  }

  /** Moves past a header and its content, and returns where that content starts. */
  #skip(size: number): number {
    if (!Number.isSafeInteger(size) || size < 0) throw notWhole("it has a size that is no count");
    const start = this.#position + BLOCK;
    this.#position = start + size + padding(size);
    if (this.#position > this.#spool.size) throw notWhole("it is cut short");
    return start;
  }
}

function parseHeader(block: Buffer): Header {
  if (block.length < BLOCK) throw notWhole("it is cut short");
  try {
    const header = new Header(block);
    if (header.nullBlock || header.cksumValid) return header;
  } catch {}
  throw notWhole("it has a damaged header");
}

/** Each is `LENGTH KEY=VALUE\n`. The library's parser drops the report's keys and any line break. */
function keepRecords(body: Buffer, records: Map<string, Buffer>): void {
  for (let at = 0; at < body.length; ) {
    const [space, equals] = [body.indexOf(" ", at), body.indexOf("=", at)];
    const end = at + Number(body.toString("latin1", at, space));
    if (!(Number.isInteger(end) && at < space && space < equals && equals < end)) {
      throw notWhole("it has a malformed pax header");
    }
    const key = body.toString("latin1", space + 1, equals).replace(/^GNU\.(sparse).*/, "$1");
    if (/^(path|linkpath|size|mtime|sparse|TOWLINE\.(changed|failure|reason|damaged))$/.test(key)) {
      records.set(key, body.subarray(equals + 1, end - 1));
    }
    at = end;
  }
}

function untilNul(bytes: Buffer): Buffer {
  return bytes.includes(0) ? bytes.subarray(0, bytes.indexOf(0)) : bytes;
}

export function notWhole(why: string): TowlineError {
  return new TowlineError(`the archive is not a whole tar: ${why}`, "invalid_archive");
}
