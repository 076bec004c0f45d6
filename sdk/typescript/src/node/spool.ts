import { type FileHandle, open, unlink } from "node:fs/promises";
import { join } from "node:path";
import type { Chunks, Source } from "../source.js";
import { CHUNK_SIZE, readAt, temporaryBeside } from "./local.js";

/** Bytes in a file without a name. */
export class Spool implements Source {
  readonly #file: FileHandle;
  /** What was last read, since neighbouring reads are often small. */
  #window: { at: number; bytes: Buffer } = { at: 0, bytes: Buffer.alloc(0) };
  size = 0;

  private constructor(file: FileHandle) {
    this.#file = file;
  }

  static async in(directory: string): Promise<Spool> {
    const path = temporaryBeside(join(directory, "spool"));
    const file = await open(path, "wx+", 0o600);
    await unlink(path);
    return new Spool(file);
  }

  async append(chunk: Uint8Array): Promise<void> {
    await this.#file.writeFile(chunk);
    this.size += chunk.length;
  }

  /** Up to `length` bytes, and fewer only at the end. */
  async read(at: number, length: number): Promise<Buffer> {
    if (at < this.#window.at || at + length > this.#window.at + this.#window.bytes.length) {
      this.#window = { at, bytes: await readAt(this.#file, at, Math.max(length, CHUNK_SIZE)) };
    }
    return this.#window.bytes.subarray(at - this.#window.at, at - this.#window.at + length);
  }

  async *from(offset: number, end = this.size): Chunks {
    for (let at = offset; at < end; at += CHUNK_SIZE) {
      yield await this.read(at, Math.min(end - at, CHUNK_SIZE));
    }
  }

  close(): Promise<void> {
    return this.#file.close();
  }
}
