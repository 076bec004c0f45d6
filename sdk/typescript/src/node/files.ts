import { stat } from "node:fs/promises";
import { join, posix, sep } from "node:path";
import { Files, type ReadOptions, type WriteOptions, type Written } from "../files.js";
import type { SandboxHttp } from "../http.js";
import { ifPresent, localPath, openFile, save } from "./local.js";
import type { Copied, TreeOptions } from "./trees.js";

/** An instance's files, and copies between them and this machine's. */
export class LocalFiles extends Files {
  readonly #http: SandboxHttp;

  constructor(http: SandboxHttp) {
    super(http);
    this.#http = http;
  }

  /** Sends a local file, as `write` does. If `path` ends in `/`, the file keeps its name. */
  async upload(source: string, path: string, options: WriteOptions = {}): Promise<Written> {
    const file = await openFile(source);
    return this.put(path.endsWith("/") ? path + file.name : path, file, options);
  }

  /** Replaces `to` whole or not at all, and returns it. In a directory, the file keeps its name. */
  async download(path: string, to: string, options: ReadOptions = {}): Promise<string> {
    let target = localPath(to);
    if (to.endsWith("/") || to.endsWith(sep) || (await ifPresent(stat(target)))?.isDirectory()) {
      target = join(target, posix.basename(path));
    }
    // A refusal comes before any local directory is made.
    const opened = await this.open(path, options);
    await save(target, opened).finally(opened.close);
    return target;
  }

  /**
   * Merges what is in the local directory `source` into `path`. If a file cannot be read, the rest
   * is sent and then its error is thrown.
   */
  async uploadTree(source: string, path: string, options: TreeOptions = {}): Promise<Copied> {
    const { uploadTree } = await import("./trees.js");
    const { query } = await this.at(path, options, {});
    return uploadTree(this.#http, localPath(source), query, options);
  }

  /**
   * Merges what is in the directory `path` into `to`, and writes nothing outside it. If the sandbox
   * cannot read a file, the rest is merged and then an `ApiError` names it. `maxSize` is 64 GB.
   */
  async downloadTree(
    path: string,
    to: string,
    options: TreeOptions & { maxSize?: number } = {},
  ): Promise<Copied> {
    const { downloadTree } = await import("./trees.js");
    const { query } = await this.at(path, options, {});
    return downloadTree(this.#http, query, localPath(to), options);
  }
}
