// What a copy leaves out. Names are relative to the copied directory, with `/`.

import { posix } from "node:path";
import { Patterns, Rules } from "./gitignore.js";

/** It judges the entries of one directory. */
export class Filter {
  readonly #exclude: Patterns | undefined;
  readonly #gitignore: boolean;
  readonly #rules: Rules | undefined;

  private constructor(exclude: Patterns | undefined, gitignore: boolean, rules?: Rules) {
    this.#exclude = exclude;
    this.#gitignore = gitignore;
    this.#rules = rules;
  }

  /** Before any ignore file is read. */
  static of(gitignore = false, exclude: readonly string[] = []): Filter {
    if (!Array.isArray(exclude) || exclude.some((it) => !it.trim() || /[\r\n]/.test(it))) {
      throw new TypeError("exclude must be an array of patterns, each on one line");
    }
    // In a file, `#a` would be a comment and `./a` would match nothing.
    const lines = exclude.map((it) => it.replace(/^#/, "\\#").replace(/^(!?)\.\//, "$1/"));
    return new Filter(lines.length ? new Patterns(lines) : undefined, gitignore);
  }

  /** For what is in the directory `name` below `root`. This is the filter of its parent. */
  async enter(root: string, name: string): Promise<Filter> {
    if (!this.#gitignore || isGit(name)) return new Filter(this.#exclude, false);
    const rules = await (this.#rules?.enter(posix.basename(name)) ?? Rules.at(root));
    return new Filter(this.#exclude, true, rules);
  }

  /** As in git, the caller's patterns outrank the files'. */
  leavesOut(name: string, isDirectory: boolean): boolean {
    const verdict = this.#exclude?.verdict(name, isDirectory);
    if (verdict !== undefined || !this.#gitignore) return verdict ?? false;
    return isGit(name) || (this.#rules?.ignores(posix.basename(name), isDirectory) ?? false);
  }

  /** Whether it or one of its parents is left out, whatever any ignore file says. */
  forbids(name: string, isDirectory: boolean): boolean {
    let filter: Filter = this;
    const steps = name.split("/");
    return steps.some((_, index) => {
      const step = steps.slice(0, index + 1).join("/");
      const isLeftOut = filter.leavesOut(step, isDirectory || step !== name);
      if (isGit(step)) filter = new Filter(this.#exclude, false);
      return isLeftOut;
    });
  }
}

/** In any letter case, since a file system may not tell them apart. */
function isGit(name: string): boolean {
  return /(^|\/)\.git$/i.test(name);
}
