// What a copy leaves out. Names are relative to the copied directory, with `/`.

import { lstat, readFile, realpath } from "node:fs/promises";
import { dirname, join, relative, sep } from "node:path";
import ignore, { type Ignore } from "ignore";
import { codeOf, ifPresent } from "./local.js";

/** The lines of one ignore file. */
class Rules {
  readonly #files: Ignore;
  readonly #directories: Ignore;
  readonly #rename: (name: string) => string;

  /** `rename` makes a name relative to the file's own directory. */
  constructor(lines: string[], rename = (name: string) => name) {
    // The library would also judge a name by its parents, which another file may have brought back.
    // So the last rule clears every parent, and a directory is matched as a file is.
    const compile = (rules: string[]): Ignore =>
      ignore({ ignorecase: false, allowRelativePaths: true }).add([...rules, "!*/"]);
    this.#files = compile(lines);
    this.#directories = compile(lines.map((line) => line.replace(/\/ *$/, "")));
    this.#rename = rename;
  }

  /** Whether it is left out, or nothing if no line speaks of it. */
  judge(name: string, isDirectory: boolean): boolean | undefined {
    const rules = isDirectory ? this.#directories : this.#files;
    const { ignored, unignored } = rules.test(this.#rename(name));
    return ignored || unignored ? ignored : undefined;
  }
}

/** The rules in force in one directory. */
export class Filter {
  readonly #exclude: Rules | undefined;
  /** The ignore files, innermost first, if they count here. */
  readonly #files: Rules[] | undefined;

  private constructor(exclude: Rules | undefined, files: Rules[] | undefined) {
    this.#exclude = exclude;
    this.#files = files;
  }

  /** Before any ignore file is read. */
  static of(gitignore = false, exclude: readonly string[] = []): Filter {
    if (!Array.isArray(exclude) || exclude.some((it) => !it.trim() || /[\r\n]/.test(it))) {
      throw new TypeError("exclude must be an array of patterns, each on one line");
    }
    const lines = exclude.map((it) => it.replace(/^#/, "\\#").replace(/^(!?)\.\//, "$1/"));
    return new Filter(lines.length ? new Rules(lines) : undefined, gitignore ? [] : undefined);
  }

  /** With the ignore files between `root` and the top of its repository, if it is in one. */
  async above(root: string): Promise<Filter> {
    if (!this.#files) return this;
    const real = await realpath(root);
    const files: Rules[] = [];
    for (let folder = real; ; folder = dirname(folder)) {
      const prefix = relative(folder, real).split(sep).join("/");
      const rename = (name: string): string => (prefix ? `${prefix}/${name}` : name);
      if (prefix) files.push(...(await read(join(folder, ".gitignore"), rename)));
      if (await ifPresent(lstat(join(folder, ".git")))) {
        files.push(...(await read(join(folder, ".git/info/exclude"), rename)));
        return new Filter(this.#exclude, files);
      }
      if (folder === dirname(folder)) return this;
    }
  }

  /** For what is in the directory at `path`, which is called `name`. */
  async enter(path: string, name: string): Promise<Filter> {
    if (!this.#files) return this;
    if (isGit(name)) return new Filter(this.#exclude, undefined);
    const own = await read(join(path, ".gitignore"), (it) =>
      name === "." ? it : it.slice(name.length + 1),
    );
    return own.length ? new Filter(this.#exclude, [...own, ...this.#files]) : this;
  }

  leavesOut(name: string, isDirectory: boolean): boolean {
    let verdict = this.#exclude?.judge(name, isDirectory);
    if (this.#files && isGit(name)) verdict ??= true;
    for (const rules of this.#files ?? []) verdict ??= rules.judge(name, isDirectory);
    return verdict ?? false;
  }

  /** Whether it or one of its parents is left out, whatever any ignore file says. */
  forbids(name: string, isDirectory: boolean): boolean {
    let filter: Filter = this;
    const steps = name.split("/");
    return steps.some((_, index) => {
      const step = steps.slice(0, index + 1).join("/");
      const isLeftOut = filter.leavesOut(step, isDirectory || step !== name);
      if (isGit(step)) filter = new Filter(this.#exclude, undefined);
      return isLeftOut;
    });
  }
}

/** In any letter case, since a file system may not tell them apart. */
function isGit(name: string): boolean {
  return /(^|\/)\.git$/i.test(name);
}

/** Like git, it follows no link. An ignore file that cannot be read fails, lest secrets be sent. */
async function read(path: string, rename: (name: string) => string): Promise<Rules[]> {
  try {
    if (!(await lstat(path)).isFile()) return [];
    const text = new TextDecoder().decode(await readFile(path));
    return [new Rules(text.split(/\r?\n/), rename)];
  } catch (error) {
    if (codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR") return [];
    throw error;
  }
}
