// Local files, which may be in use, as a tar that is made as it is read.

import { constants, type FileHandle, open } from "node:fs/promises";
import { join } from "node:path";
import { Header } from "tar/header";
import { Pax } from "tar/pax";
import type { Chunks } from "../source.js";
import { CHUNK_SIZE, readAt, versionOf } from "./local.js";
import { describe, type Entry, type Report } from "./walk.js";

export const BLOCK = 512;
const TYPES = { f: "File", d: "Directory", l: "SymbolicLink" } as const;
/** How often a large file is packed if it shrinks each time. The last entry of a name wins. */
const MAX_TRIES = 3;
/** A link or a FIFO may have taken a file's name. */
const OPEN_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

export class Packer {
  readonly #root: string;
  readonly #report: Report;
  /** A file changed since then could change again in the same second, so its time is exact. */
  readonly #recent = (Math.floor(Date.now() / 1000) - 1) * 1000;

  constructor(root: string, report: Report) {
    this.#root = root;
    this.#report = report;
  }

  async *pack(entries: AsyncIterable<Entry> | Iterable<Entry>): Chunks {
    for await (const entry of entries) {
      if (entry.type === "f") yield* this.#file(entry.name);
      else yield this.#header(entry);
    }
    yield Buffer.alloc(2 * BLOCK);
  }

  async *#file(name: string): Chunks {
    const path = join(this.#root, name);
    // An entry that fell short is filled up only once another can follow, or it would be stored.
    let owed = 0;
    for (let tries = 0; tries < MAX_TRIES; tries++) {
      let file: FileHandle | undefined;
      try {
        let start: Start;
        try {
          file = await open(path, OPEN_FLAGS);
          start = await begin(file, name);
        } catch (error) {
          if (owed) break;
          return this.#report.leaveOut(path, error);
        }
        for (; owed > 0; owed -= CHUNK_SIZE) yield Buffer.alloc(Math.min(owed, CHUNK_SIZE));
        owed = yield* this.#content(file, path, start);
      } finally {
        await file?.close();
      }
      if (!owed) return;
      this.#report.warnings.push(`${path} shrank while it was read`);
    }
    throw new Error(`${path} shrank, and could not be read whole`);
  }

  /** Returns the bytes that the entry lacks, if the file ended before its header's size. */
  async *#content(file: FileHandle, path: string, start: Start): AsyncGenerator<Buffer, number> {
    const { size } = start.entry;
    yield this.#header(start.entry);
    let done = 0;
    for (let piece = start.piece; piece.length; ) {
      yield piece;
      done += piece.length;
      piece = await readAt(file, done, Math.min(size - done, CHUNK_SIZE));
    }
    if (done < size) return size - done + padding(size);
    yield Buffer.alloc(padding(size));
    if (versionOf(await file.stat({ bigint: true })) !== start.version) {
      this.#report.warnings.push(`${path} changed while it was read`);
    }
    return 0;
  }

  #header({ name: path, type, mode, size, time, link: linkpath }: Entry): Buffer {
    const block = Buffer.alloc(BLOCK);
    const mtime = new Date(Math.max(time, 0));
    const fields = { path, type: TYPES[type], mode, size, mtime, linkpath, uid: 0, gid: 0 };
    const extended = new Header(fields).encode(block) ? { path, linkpath } : {};
    const exact = type === "f" && time >= this.#recent ? { mtime } : {};
    return Buffer.concat([new Pax({ ...extended, ...exact }).encode(), block]);
  }
}

interface Start {
  entry: Entry;
  version: string;
  piece: Buffer;
}

/** Reads before the header is made, so that a small file's has its true size. */
async function begin(file: FileHandle, name: string): Promise<Start> {
  const stats = await file.stat({ bigint: true });
  const entry = describe(name, stats);
  if (entry?.type !== "f") throw Object.assign(new Error("it is no file now"), { code: "ESTALE" });
  const piece = await readAt(file, 0, Math.min(entry.size, CHUNK_SIZE));
  if (piece.length < CHUNK_SIZE) entry.size = piece.length;
  return { entry, version: versionOf(stats), piece };
}

export function padding(size: number): number {
  return (BLOCK - (size % BLOCK)) % BLOCK;
}
