// The lists by which a copy with `update` finds what differs. docs/files.md has their format.

import { posix } from "node:path";
import { TowlineError, unexpected } from "../errors.js";
import type { Chunks } from "../source.js";
import type { Filter } from "./filter.js";
import { stepsOf } from "./unpack.js";
import { type Entry, entryAt } from "./walk.js";

const MAX_FIELD = 64 * 1024;
const RECORD = /^([fdl?]) ([0-7]+) (\d+) (-?\d+) (.+)$/s;
/** How many entries are compared together. */
const BATCH = 256;

/** One that the sandbox could not read has the type `?`. */
export interface Listed extends Omit<Entry, "type"> {
  type: string;
  /** The record as it came. */
  raw: Buffer;
}

export function record({ type, mode, size, time, name, link }: Entry): Buffer {
  const fields = `${type} ${mode.toString(8)} ${size} ${type === "f" ? time : 0} ${name}\0`;
  return Buffer.from(type === "l" ? `${fields}${link}\0` : fields);
}

export async function* parse(manifest: Chunks): AsyncGenerator<Listed> {
  let link: Listed | undefined;
  for await (const raw of fields(manifest)) {
    const text = raw.toString("utf8", 0, raw.length - 1);
    if (link) {
      yield { ...link, link: text, raw: Buffer.concat([link.raw, raw]) };
      link = undefined;
      continue;
    }
    const [, type, mode = "", size, time, name = ""] = RECORD.exec(text) ?? [];
    if (!type) throw unexpected("a malformed manifest");
    const listed = {
      type,
      mode: parseInt(mode, 8),
      size: Number(size),
      time: Number(time),
      name,
      raw,
    };
    if (type === "l") link = listed;
    else yield listed;
  }
  if (link) throw unexpected("a manifest that is cut short");
}

/** Each with the NUL that ends it. */
async function* fields(manifest: Chunks): AsyncGenerator<Buffer> {
  let rest = Buffer.alloc(0);
  for await (const chunk of manifest) {
    rest = Buffer.concat([rest, chunk]);
    for (let end = rest.indexOf(0); end >= 0; end = rest.indexOf(0)) {
      yield rest.subarray(0, end + 1);
      rest = rest.subarray(end + 1);
    }
    if (rest.length > MAX_FIELD) throw unexpected("a manifest with a name of over 64 KB");
  }
  if (rest.length) throw unexpected("a manifest that is cut short");
}

/** The records of the sandbox's manifest that `root` does not match. */
export async function* differing(root: string, filter: Filter, manifest: Chunks): Chunks {
  // Nothing is looked at through a link, or the sandbox would learn what lies outside.
  const directories = new Map<string, Promise<Entry | undefined>>();
  const look = async (name: string): Promise<Entry | undefined> => {
    if (name !== "." && (await directories.get(posix.dirname(name)))?.type !== "d")
      return undefined;
    return entryAt(root, name).catch(() => undefined);
  };
  const compare = async (listed: Listed): Promise<Buffer[]> => {
    const name = stepsOf(listed.name).join("/") || ".";
    if (name !== "." && filter.forbids(name, listed.type === "d")) return [listed.raw];
    const found = look(name);
    if (listed.type === "d") directories.set(name, found);
    if (isSame(listed, await found)) return [];
    // Its files would be written through the link, over others that were found unchanged.
    if (name !== "." && listed.type === "d" && (await found)?.type === "l") {
      const message = `${JSON.stringify(name)} is a link, and a directory in the source; remove it`;
      throw new TowlineError(message, "already_exists");
    }
    if ((await found)?.type !== "d") directories.delete(name);
    return [listed.raw];
  };
  const batch: Listed[] = [];
  const flush = async () => Buffer.concat((await Promise.all(batch.splice(0).map(compare))).flat());
  for await (const listed of parse(manifest)) if (batch.push(listed) === BATCH) yield flush();
  yield flush();
}

function isSame(source: Listed, target: Entry | undefined): boolean {
  if (source.type !== target?.type) return false;
  if (source.type === "l") return source.link === target.link;
  const isSameMode = (source.mode & 0o777) === (target.mode & 0o777);
  if (source.type === "d") return isSameMode || target.name === ".";
  const [earlier, later] = [Math.min(source.time, target.time), Math.max(source.time, target.time)];
  const isSameTime = later - earlier <= 1 || earlier === Math.floor(later / 1000) * 1000;
  return isSameMode && isSameTime && source.size === target.size;
}
