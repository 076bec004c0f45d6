// What git ignores. Its index is not read, so a file that is tracked in spite of a rule is ignored.

import { readFile, realpath, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import ignore, { type Ignore } from "ignore";
import { ifPresent } from "./local.js";

/** The lines of one file of rules. They judge a name itself, and not the directories above it. */
export class Patterns {
  readonly #files: Ignore;
  readonly #directories: Ignore;

  constructor(lines: string[]) {
    // The library would also judge a name by its parents, which another file may have brought back.
    // So the last rule clears every parent, and a directory is matched as a file is.
    const compile = (rules: string[]): Ignore =>
      ignore({ ignorecase: false, allowRelativePaths: true }).add([...rules, "!*/"]);
    this.#files = compile(lines);
    this.#directories = compile(lines.map((line) => line.replace(/\/ *$/, "")));
  }

  /** Whether the last line that matches ignores `name`, if any does. */
  verdict(name: string, isDirectory: boolean): boolean | undefined {
    const { ignored, unignored } = (isDirectory ? this.#directories : this.#files).test(name);
    return ignored || unignored ? ignored : undefined;
  }
}

/** One file's patterns, and the way from its directory to the one that is judged. */
type Level = [patterns: Patterns, way: string];

/** The rules for the entries of one directory. */
export class Rules {
  readonly #directory: string;
  /** Nearest first. */
  readonly #levels: Level[];

  private constructor(directory: string, levels: Level[]) {
    this.#directory = directory;
    this.#levels = levels;
  }

  /** Those from above `root` count, unless they ignore it: whoever names it wants it. */
  static async at(root: string): Promise<Rules> {
    const path = await realpath(root);
    if (path === dirname(path) || (await isRepository(path))) return Rules.#read(path, []);
    const [above, name] = [await Rules.at(dirname(path)), basename(path)];
    return above.ignores(name, true) ? Rules.#read(path, []) : above.enter(name);
  }

  enter(name: string): Promise<Rules> {
    const levels = this.#levels.map(([patterns, way]): Level => [patterns, `${way}${name}/`]);
    return Rules.#read(join(this.#directory, name), levels);
  }

  ignores(name: string, isDirectory: boolean): boolean {
    for (const [patterns, way] of this.#levels) {
      const verdict = patterns.verdict(way + name, isDirectory);
      if (verdict !== undefined) return verdict;
    }
    return false;
  }

  static async #read(directory: string, above: Level[]): Promise<Rules> {
    // One that cannot be read fails, lest what it names be sent.
    const texts = [await textOf(join(directory, ".gitignore"))];
    const isTop = await isRepository(directory);
    // These two may well be another user's.
    for (const file of isTop ? [excludeFile(directory), globalFile()] : []) {
      texts.push(await file.then(textOf).catch(() => ""));
    }
    const own = texts.filter(Boolean).map((it): Level => [new Patterns(it.split(/\r?\n/)), ""]);
    return new Rules(directory, isTop ? own : [...own, ...above]);
  }
}

function isRepository(directory: string): Promise<boolean> {
  return stat(join(directory, ".git")).then(
    () => true,
    () => false,
  );
}

/** In a worktree or a submodule, `.git` is a file that leads to the repository's own folder. */
async function excludeFile(top: string): Promise<string> {
  const named = (await textOf(join(top, ".git"))).replace("gitdir:", "").trim();
  const git = resolve(top, named || ".git");
  return resolve(git, (await textOf(join(git, "commondir"))).trim(), "info/exclude");
}

async function globalFile(): Promise<string> {
  const folder = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "git");
  for (const settings of [join(homedir(), ".gitconfig"), join(folder, "config")]) {
    const [, named] = /^\s*excludesfile\s*=\s*"?(.+?)"?\s*$/im.exec(await textOf(settings)) ?? [];
    if (named) return named.replace(/^~(?=\/)/, homedir);
  }
  return join(folder, "ignore");
}

/** Empty unless it is a regular file, since a FIFO would never end. */
async function textOf(path: string): Promise<string> {
  const isFile = (await ifPresent(stat(path)))?.isFile();
  return isFile ? new TextDecoder().decode(await readFile(path)) : "";
}
