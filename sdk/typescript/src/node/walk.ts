// Listing a local directory, which may be in use.

import type { BigIntStats } from "node:fs";
import { lstat, readdir, readlink, stat } from "node:fs/promises";
import { join } from "node:path";
import type { Filter } from "./filter.js";
import { codeOf } from "./local.js";

/** What the directory listed is gone, or something of another kind has taken its name. */
const VANISHED = ["ENOENT", "ENOTDIR", "EISDIR", "ELOOP", "ESTALE"];
/** How many names are looked at together. */
const BATCH = 256;

export interface Entry {
  /** Relative, with `/`. The root is `.`. */
  name: string;
  type: "f" | "d" | "l";
  mode: number;
  size: number;
  /** Whole milliseconds since 1970. */
  time: number;
  link?: string | undefined;
}

/** The files that vanished or changed, and those that cannot be read. */
export class Report {
  readonly warnings: string[] = [];
  readonly errors: Error[] = [];

  leaveOut(path: string, error: unknown): void {
    if (!VANISHED.includes(codeOf(error) ?? "")) this.errors.push(error as Error);
    else if (path.includes("\ufffd")) this.errors.push(new Error(`${path}: its name is not UTF-8`));
    else this.warnings.push(`${path} vanished before it was read`);
  }

  /** Throws the first error, and names the others in its message. */
  check(): void {
    const [first] = this.errors;
    if (!first) return;
    const named = this.errors.slice(0, 20).map((it) => it.message);
    first.message = `the copy is incomplete: ${named.join("; ")}`;
    throw first;
  }
}

/** Parents come first. Devices, FIFOs and sockets are left out. */
export async function* walk(root: string, filter: Filter, report: Report): AsyncGenerator<Entry> {
  const top = describe(".", await stat(root, { bigint: true }));
  if (top?.type !== "d") throw new Error(`${root} is not a directory`);
  const waiting: [Entry, Filter][] = [[top, filter]];
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const [directory, outer] = next;
    const path = join(root, directory.name);
    let names: string[];
    let rules: Filter;
    try {
      [names, rules] = await Promise.all([readdir(path), outer.enter(root, directory.name)]);
    } catch (error) {
      if (directory === top) throw error;
      report.leaveOut(path, error);
      continue;
    }
    yield directory;
    const prefix = directory === top ? "" : `${directory.name}/`;
    const look = (name: string) =>
      entryAt(root, prefix + name).catch((error) => report.leaveOut(join(path, name), error));
    for (let at = 0; at < names.length; at += BATCH) {
      for (const entry of await Promise.all(names.slice(at, at + BATCH).map(look))) {
        if (!entry || rules.leavesOut(entry.name, entry.type === "d")) continue;
        if (entry.type === "d") waiting.push([entry, rules]);
        else yield entry;
      }
    }
  }
}

export async function entryAt(root: string, name: string): Promise<Entry | undefined> {
  const entry = describe(name, await lstat(join(root, name), { bigint: true }));
  if (entry?.type === "l") entry.link = await readlink(join(root, name));
  return entry;
}

export function describe(name: string, stats: BigIntStats): Entry | undefined {
  const type = stats.isFile() ? "f" : stats.isDirectory() ? "d" : stats.isSymbolicLink() && "l";
  if (!type) return undefined;
  const size = type === "f" ? Number(stats.size) : 0;
  return { name, type, mode: Number(stats.mode) & 0o7777, size, time: Number(stats.mtimeMs) };
}
