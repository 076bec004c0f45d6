// The local ends of transfers.

import { type BigIntStats, lstatSync, type Stats } from "node:fs";
import * as fs from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { randomId } from "../address.js";
import type { Chunks, Source } from "../source.js";

export const CHUNK_SIZE = 256 * 1024;
/** As many as Linux follows in one path. */
const MAX_LINKS = 40;

/** With a leading `~` expanded, unless there is such a file as it stands. */
export function localPath(path: string): string {
  if (!path) throw new TypeError("the local path is empty");
  const isAtHome = /^~(\/|$)/.test(path) && !lstatSync(path, { throwIfNoEntry: false });
  return isAtHome ? join(homedir(), path.slice(1)) : path;
}

export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException).code;
}

/** Gives nothing where there is no such file. */
export async function ifPresent<T>(look: Promise<T>): Promise<T | undefined> {
  try {
    return await look;
  } catch (error) {
    if (codeOf(error) === "ENOENT") return undefined;
    throw error;
  }
}

/** Where `path` leads, though the end of it may not exist yet. */
export async function realPath(path: string, links = { left: MAX_LINKS }): Promise<string> {
  const real = await ifPresent(fs.realpath(path));
  if (real) return real;
  const parent = await realPath(dirname(path), links);
  const link = await ifPresent(fs.readlink(join(parent, basename(path))));
  if (!link) return join(parent, basename(path));
  if (links.left-- > 0) return realPath(resolve(parent, link), links);
  throw Object.assign(new Error(`${path} leads through too many links`), { code: "ELOOP" });
}

/** A new name in the same directory, from which a rename to `path` is atomic. */
export function temporaryBeside(path: string): string {
  return join(dirname(path), `.towline-${randomId().slice(16)}.part`);
}

/** Up to `length` bytes, and fewer only at the file's end. */
export async function readAt(file: fs.FileHandle, at: number, length: number): Promise<Buffer> {
  const buffer = Buffer.allocUnsafe(length);
  let count = 0;
  while (count < length) {
    const { bytesRead } = await file.read(buffer, count, length - count, at + count);
    if (!bytesRead) break;
    count += bytesRead;
  }
  return buffer.subarray(0, count);
}

/** Joins small pieces, so that each does not cost a write of its own. */
export async function* gathered(pieces: Chunks): Chunks {
  const held: Uint8Array[] = [];
  let size = 0;
  for await (const piece of pieces) {
    if (piece.length) held.push(piece);
    size += piece.length;
    if (size < CHUNK_SIZE) continue;
    yield Buffer.concat(held.splice(0));
    size = 0;
  }
  if (size) yield Buffer.concat(held);
}

export function versionOf({ size, mtimeNs }: BigIntStats): string {
  return `${size} ${mtimeNs}`;
}

export async function openFile(given: string): Promise<Source & { name: string }> {
  const path = localPath(given);
  const before = await fs.stat(path, { bigint: true });
  if (before.isDirectory()) throw new Error(`${path} is a directory; copy it with uploadTree`);
  await fs.access(path, fs.constants.R_OK);
  // Pipes and the files of /proc claim a size of 0.
  const size = Number(before.size) || undefined;
  const changed = (): Error => new Error(`${path} changed while it was being sent`);

  async function* from(offset: number): Chunks {
    const file = await fs.open(path);
    const isSame = async () => versionOf(await file.stat({ bigint: true })) === versionOf(before);
    try {
      if (size === undefined) return yield* file.createReadStream({ autoClose: false });
      for (let at = offset; at < size; at += CHUNK_SIZE) {
        const length = Math.min(size - at, CHUNK_SIZE);
        const chunk = await readAt(file, at, length);
        // The last byte completes the request, so a change must be found before it is sent.
        if (chunk.length < length || (at + length === size && !(await isSame()))) throw changed();
        yield chunk;
      }
    } finally {
      await file.close();
    }
  }
  return { name: basename(path), size, from };
}

/** Replaces the file whole or not at all. A link is written through. */
export async function save(to: string, content: Chunks): Promise<void> {
  const path = await realPath(to);
  const old: Stats | undefined = await ifPresent(fs.stat(path));
  if (old && !old.isFile()) throw new Error(`cannot download to ${to}: it is not a regular file`);
  await fs.mkdir(dirname(path), { recursive: true });
  await replace(path, old ? 0o600 : 0o666, async (file) => {
    await fs.writeFile(file, gathered(content));
    if (old) await file.chmod(old.mode & 0o777);
    await file.sync();
  });
}

/** Has `fill` write a temporary file, and then renames that to `path`. */
export async function replace(
  path: string,
  mode: number,
  fill: (file: fs.FileHandle) => Promise<void>,
): Promise<void> {
  const temporary = temporaryBeside(path);
  const file = await fs.open(temporary, "wx", mode);
  try {
    await fill(file).finally(() => file.close());
    await fs.rename(temporary, path);
  } catch (error) {
    await fs.rm(temporary, { force: true });
    throw error;
  }
}
