import { headerValue, isInAHome } from "./address.js";
import { TowlineError } from "./errors.js";
import type { AnswerOf, SandboxHttp } from "./http.js";
import type { Item } from "./openapi.js";
import { refuseUnknown } from "./options.js";
import type { Page } from "./page.js";
import { type Content, decode, gather, type Progress, type Source, sourceOf } from "./source.js";
import type { Abortable } from "./time.js";
import { COMMIT_TIMEOUT, lengthOf, receive, send } from "./transfers.js";
import { type Change, changes } from "./watch.js";

/** A smaller file is soon sent again, and spares the requests and syncs of a resumable upload. */
const RESUMABLE_FROM = 32 * 1024 * 1024;

export interface FileOptions extends Abortable {
  /** Whom to act as, where the executor can switch users. */
  user?: string;
}

export interface ReadOptions extends FileOptions {
  onProgress?: Progress;
}

export interface WriteOptions extends FileOptions {
  /** Octal digits, such as `"644"`. */
  mode?: string;
  /** The hex digest that the content must have. */
  sha256?: string;
  /** Replace only the version with this ETag. */
  ifMatch?: string;
  /** With `false`, it refuses to replace a file. */
  overwrite?: boolean;
  /** Copy the content over the file once all of it has arrived, as a bind-mounted one needs. */
  inPlace?: boolean;
  /** With `false`, even content of over 32 MB goes in one request. */
  resume?: boolean;
  onProgress?: Progress;
}

const WRITE_OPTIONS = ["mode", "sha256", "ifMatch", "overwrite", "inPlace", "resume"] as const;

/** A resumable upload gives no `etag`. */
export interface Written {
  path: string;
  size: number;
  etag?: string | undefined;
}

/** A download that has begun. Iterate over it, once, or close it. */
export interface Opened extends AsyncIterable<Uint8Array> {
  /** The version that is being read, for `ifMatch`. Files as in /proc have neither it nor a size. */
  etag: string | undefined;
  size: number | undefined;
  close(): void;
}

export interface ListFilesOptions extends FileOptions {
  recursive?: boolean;
  maxDepth?: number;
}

export interface Listing {
  items: Item[];
  /** The directories that were left out. */
  unreadable: string[];
}

export type FilePage = Listing & Page<Item>;

export interface SearchOptions extends FileOptions {
  /** A regular expression. Without it, each match is only a `path`. */
  pattern?: string;
  glob?: string;
  /** The workspace by default. */
  path?: string;
  literal?: boolean;
  ignoreCase?: boolean;
  /** With `false`, it also searches what git ignores. */
  gitignore?: boolean;
  limit?: number;
}

/** An instance's files. A relative path is under its workspace, and `~` is home. */
export class Files {
  readonly #http: SandboxHttp;
  #workspace: string | undefined;

  constructor(http: SandboxHttp) {
    this.#http = http;
  }

  /** Replaces `path` whole or not at all. */
  async write(path: string, content: Content, options: WriteOptions = {}): Promise<Written> {
    return this.put(path, sourceOf(content), options);
  }

  /** The whole file, in memory. */
  async read(path: string, options: ReadOptions = {}): Promise<Uint8Array<ArrayBuffer>> {
    return gather(await this.open(path, options));
  }

  /** The whole file, as UTF-8. */
  async readText(path: string, options: ReadOptions = {}): Promise<string> {
    return decode(await this.read(path, options));
  }

  /** The content as it arrives, with its version. A broken transfer goes on, or throws. */
  async open(path: string, options: ReadOptions = {}): Promise<Opened> {
    const { query, signal } = await this.at(path, options, {});
    const answer = await this.#http.open("GET …/files/download", { query, signal });
    const chunks = receive(this.#http, answer, query, options);
    return {
      etag: answer.header("etag"),
      size: lengthOf(answer),
      close: () => answer.close(),
      [Symbol.asyncIterator]: () => chunks,
    };
  }

  /** The file's version, for `ifMatch`. Ask for it before reading the file. */
  async etag(path: string, options: FileOptions = {}): Promise<string | undefined> {
    // Not HEAD, whose errors have no reason.
    const opened = await this.open(path, options);
    opened.close();
    return opened.etag;
  }

  /** Every item of every page. */
  async list(path = ".", options: ListFilesOptions = {}): Promise<Listing> {
    const all: FilePage[] = [];
    do {
      all.push(await this.listPage(path, { ...options, after: all.at(-1)?.next }));
    } while (all.at(-1)?.next);
    return { items: all.flatMap((it) => it.items), unreadable: all.flatMap((it) => it.unreadable) };
  }

  async listPage(
    path = ".",
    options: ListFilesOptions & { after?: string } = {},
  ): Promise<FilePage> {
    const { recursive, maxDepth: max_depth, after } = options;
    const request = await this.at(path, options, { recursive, max_depth, after });
    const { items, unreadable = [], next } = await this.#http.json("GET …/files/list", request);
    return { items, unreadable, next };
  }

  async stat(path: string, options: FileOptions = {}): Promise<Item> {
    return (await this.#http.json("GET …/files/stat", await this.at(path, options, {}))).item;
  }

  /** Returns whether the directory is new. */
  async mkdir(
    path: string,
    options: FileOptions & { mode?: string; recursive?: boolean } = {},
  ): Promise<boolean> {
    const query = { mode: octal(options.mode), recursive: options.recursive };
    return (await this.#http.json("POST …/files/mkdir", await this.at(path, options, query)))
      .created;
  }

  async remove(path: string, options: FileOptions & { recursive?: boolean } = {}): Promise<void> {
    const request = await this.at(path, options, { recursive: options.recursive });
    await this.#http.json("POST …/files/remove", request);
  }

  async move(
    path: string,
    to: string,
    options: FileOptions & { overwrite?: boolean } = {},
  ): Promise<void> {
    const query = { to: await this.#absolute(to, options), overwrite: options.overwrite };
    await this.#http.json("POST …/files/move", await this.at(path, options, query));
  }

  /** `mode` is octal digits, such as `"644"`. */
  async chmod(path: string, mode: string, options: FileOptions = {}): Promise<void> {
    await this.#http.json(
      "POST …/files/chmod",
      await this.at(path, options, { mode: octal(mode) }),
    );
  }

  /** Finds lines by `pattern`, or files by `glob`. */
  async search(options: SearchOptions): Promise<AnswerOf<"GET …/files/search">> {
    const { path = ".", pattern, glob, literal, ignoreCase, gitignore, limit } = options;
    const query = { pattern, glob, literal, ignore_case: ignoreCase, gitignore, limit };
    return this.#http.json("GET …/files/search", await this.at(path, options, query));
  }

  /** Replaces exact text, which must occur once unless `all` is set. Returns how often it did. */
  async edit(
    path: string,
    change: { old: string; new: string; all?: boolean },
    options: FileOptions = {},
  ): Promise<number> {
    const request = { ...(await this.at(path, options, {})), json: change };
    return (await this.#http.json("POST …/files/edit", request)).replacements;
  }

  /** Yields `ready`, and then each change after it. A cut shows as `overflow`. */
  async *watch(
    path = ".",
    options: FileOptions & { recursive?: boolean } = {},
  ): AsyncGenerator<Change, void> {
    const { query, signal } = await this.at(path, options, { recursive: options.recursive });
    yield* changes(
      this.#http,
      { ...query, path: await this.#expanded(query.path, options) },
      signal,
    );
  }

  protected async put(path: string, source: Source, options: WriteOptions): Promise<Written> {
    refuseUnknown(options, ["user", "signal", "onProgress", ...WRITE_OPTIONS]);
    const { sha256, ifMatch, overwrite, inPlace, resume, onProgress } = options;
    const headers: Record<string, string> = {};
    if (overwrite === false) headers["if-none-match"] = "*";
    if (ifMatch !== undefined) headers["if-match"] = headerValue("ifMatch", ifMatch);
    const fields = { mode: octal(options.mode), sha256, in_place: inPlace || undefined };
    if (inPlace) await this.#http.requireChecks("inPlace", options);
    const request = await this.at(path, options, fields);
    const { size = 0 } = source;
    if (resume !== false && size > RESUMABLE_FROM && !Object.keys(headers).length) {
      await send(this.#http, { ...source, size }, request.query, options);
      return { path: await this.#expanded(request.query.path, options), size };
    }
    const content = { headers, body: [source], onProgress, minTimeout: COMMIT_TIMEOUT };
    const answer = await this.#http.open("PUT …/files/upload", { ...request, ...content });
    const written = await answer.json<AnswerOf<"PUT …/files/upload">>();
    return { path: written.path, size: written.size, etag: answer.header("etag") };
  }

  /** A request about `path`, with more of its query. */
  protected async at<Q extends object>(
    path: string,
    options: FileOptions,
    more: Q,
  ): Promise<Abortable & { query: Q & { path: string; user?: string | undefined } }> {
    const { user, signal } = options;
    if (user !== undefined) await this.#http.requireChecks("user", options);
    return { query: { path: await this.#absolute(path, options), user, ...more }, signal };
  }

  async #absolute(path: string, { signal }: Abortable): Promise<string> {
    // An empty path is more likely a slip than the workspace, so the server gets to refuse it.
    if (!path || path.startsWith("/") || isInAHome(path)) return path;
    this.#workspace ??= (await this.#http.json("GET …/info", { signal })).workspace;
    if (path === ".") return this.#workspace;
    return `${this.#workspace.replace(/\/$/, "")}/${path.replace(/^\.\/+/, "")}`;
  }

  /** As the sandbox spells it, if the token may ask. */
  async #expanded(path: string, options: FileOptions): Promise<string> {
    try {
      return isInAHome(path) ? (await this.stat(path, options)).path : path;
    } catch (error) {
      if (error instanceof TowlineError) return path;
      throw error;
    }
  }
}

/** `0o644` would be sent as 420, which is a valid mode and the wrong one. */
function octal<T extends string | undefined>(mode: T): T {
  if (mode === undefined || typeof mode === "string") return mode;
  throw new TypeError('mode must be a string of octal digits, such as "644"');
}
