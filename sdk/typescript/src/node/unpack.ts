// Merging a sandbox's archive into a local directory, with nothing written outside it.

import * as fs from "node:fs/promises";
import { dirname, isAbsolute, join, relative, sep } from "node:path";
import { TowlineError } from "../errors.js";
import type { Archive, Member } from "./archive.js";
import type { Filter } from "./filter.js";
import { codeOf, ifPresent, realPath, replace, temporaryBeside } from "./local.js";
import { Spool } from "./spool.js";
import { Report } from "./walk.js";

const OUTSIDE = "it would land outside the target";

export class Unpacker {
  readonly #root: string;
  readonly #filter: Filter;
  /** Where each directory's name leads. Only a new link can change that. */
  readonly #places = new Map<string, string>();
  readonly #directories = new Map<string, Member>();
  files = 0;
  size = 0;

  /** `root` has no link on the way to it. */
  constructor(root: string, filter: Filter) {
    this.#root = root;
    this.#filter = filter;
  }

  /** On the disk of the target, and without making that. */
  async spool(): Promise<Spool> {
    let nearest = this.#root;
    while (!(await ifPresent(fs.stat(nearest)))) nearest = dirname(nearest);
    return this.#withWritableRoot(() => Spool.in(nearest));
  }

  async unpack(archive: Archive, signal: AbortSignal | undefined): Promise<void> {
    const isNew = !(await ifPresent(fs.stat(this.#root)));
    const report = new Report();
    await this.#withWritableRoot(async () => {
      await fs.mkdir(this.#root, { recursive: true });
      try {
        for await (const member of archive.members()) {
          signal?.throwIfAborted();
          if (member.hasUtf8Name) await this.#put(member, isNew);
          else
            report.errors.push(new Error(`${JSON.stringify(member.name)}: its name is not UTF-8`));
        }
      } finally {
        // Children first, since a parent's mode may shut them off.
        const deepest = [...this.#directories].sort(([a], [b]) => b.length - a.length);
        for (const [path, { time, mode }] of deepest) {
          await fs.utimes(path, stamp(time), stamp(time));
          await fs.chmod(path, mode & 0o777);
        }
      }
    });
    report.check();
  }

  async #put(member: Member, isNew: boolean): Promise<void> {
    const path = await this.#place(member);
    if (member.type === "d") {
      if (path === this.#root && !isNew) return;
      await makeWritable(path);
      this.#directories.set(path, member);
    } else if (member.type === "l") {
      const temporary = temporaryBeside(path);
      await fs.symlink(member.link ?? "", temporary);
      await fs.rename(temporary, path).finally(() => fs.rm(temporary, { force: true }));
      this.#places.clear();
    } else {
      await replace(path, 0o600, async (file) => {
        await fs.writeFile(file, member.content);
        const [old] = await Promise.all([
          ifPresent(fs.lstat(path)),
          file.utimes(stamp(member.time), stamp(member.time)),
          file.chmod(member.mode & 0o777),
        ]);
        // Only a file that replaces another has something to lose in a power cut.
        if (old) await file.sync();
      });
      this.files += 1;
      this.size += member.size;
    }
  }

  /** Where `member` goes, with no link on the way there. It makes the directories on that way. */
  async #place({ name, type }: Member): Promise<string> {
    if (!type) throw refused(name, "it is not a file, a directory or a symbolic link");
    const steps = stepsOf(name);
    // A file or link replaces a link of its own name, whereas a directory is entered.
    const last = type === "d" ? "" : steps.pop();
    if (last === undefined) throw refused(name, "it would replace the target");
    const way = steps.join("/");
    const known = this.#places.get(way);
    const directory =
      known ??
      (await realPath(join(this.#root, way)).catch((error) => {
        throw codeOf(error) === "ELOOP" ? refused(name, "it leads through a loop of links") : error;
      }));
    const inside = relative(this.#root, directory);
    if (isAbsolute(inside) || inside.split(sep)[0] === "..") throw refused(name, OUTSIDE);
    const real = join(inside, last).split(sep).join("/");
    if (real !== "." && this.#filter.forbids(real, type === "d")) {
      throw refused(name, "the copy was to leave its place alone");
    }
    if (!known) await fs.mkdir(directory, { recursive: true });
    this.#places.set(way, directory);
    return join(directory, last);
  }

  /** A target that exists keeps its mode, which an earlier download may have set. */
  async #withWritableRoot<T>(action: () => Promise<T>): Promise<T> {
    const mode = await ifPresent(makeWritable(this.#root));
    try {
      return await action();
    } finally {
      if (mode !== undefined) await fs.chmod(this.#root, mode);
    }
  }
}

/** The components of a name from the sandbox, which must not lead upwards. */
export function stepsOf(name: string): string[] {
  const steps = name.split("/").filter((step) => step && step !== ".");
  const isSpecialHere = name.includes("\0") || (sep === "\\" && /[\\:]/.test(name));
  if (name.startsWith("/") || steps.includes("..") || isSpecialHere) throw refused(name, OUTSIDE);
  return steps;
}

/** Node rounds a time down on its way to the kernel, so this aims at a millisecond's middle. */
function stamp(time: number): Date | number {
  return time % 1000 > 0 ? (time + 0.5) / 1000 : new Date(time);
}

/** Returns the mode that it had, if that had to change. */
async function makeWritable(directory: string): Promise<number | undefined> {
  const stats = await fs.stat(directory);
  if (!stats.isDirectory()) throw new Error(`${directory} is not a directory`);
  if ((stats.mode & 0o700) === 0o700) return undefined;
  await fs.chmod(directory, (stats.mode & 0o7777) | 0o700);
  return stats.mode & 0o7777;
}

function refused(name: string, why: string): TowlineError {
  return new TowlineError(`the entry ${JSON.stringify(name)} is refused: ${why}`, "unsafe_entry");
}
