// Copying a directory, as one archive.

import { posix } from "node:path";
import { pipeline, type Transform } from "node:stream";
import { createGunzip, createGzip } from "node:zlib";
import type { Answer } from "../answer.js";
import { TowlineError, tooOld } from "../errors.js";
import type { FileOptions } from "../files.js";
import type { Http, QueryOf } from "../http.js";
import { refuseUnknown } from "../options.js";
import type { Chunks, Progress, Source } from "../source.js";
import { COMMIT_TIMEOUT } from "../transfers.js";
import { Archive, notWhole } from "./archive.js";
import { Filter } from "./filter.js";
import { CHUNK_SIZE, codeOf, gathered, realPath } from "./local.js";
import { differing, parse, record } from "./manifest.js";
import { Packer } from "./pack.js";
import type { Spool } from "./spool.js";
import { Unpacker } from "./unpack.js";
import { type Entry, Report, walk } from "./walk.js";

const MAX_SIZE = 64 * 1024 ** 3;
/** The limit that an executor sets on one that it is sent. */
const MAX_MANIFEST = 128 * 1024 ** 2;

export interface TreeOptions extends FileOptions {
  /** Leave out what git ignores, and `.git`. */
  gitignore?: boolean;
  /** Patterns as in a `.gitignore`, which outrank those files. */
  exclude?: readonly string[];
  /** Copy only what differs in size, time or mode. */
  update?: boolean;
  /** Gzip the archive, for a slow link. */
  compress?: boolean;
  /** It counts the archive's bytes, as they travel. */
  onProgress?: Progress;
}

const OPTIONS = [
  "gitignore",
  "exclude",
  "update",
  "compress",
  "onProgress",
  "user",
  "signal",
] as const;

/** The count and size of the regular files that were copied. */
export interface Copied {
  path: string;
  files: number;
  size: number;
  /** Of files that changed or vanished meanwhile. */
  warnings: string[];
}

type Place = QueryOf<"GET …/files/stat">;

export async function uploadTree(
  http: Http,
  root: string,
  query: Place,
  options: TreeOptions,
): Promise<Copied> {
  refuseUnknown(options, OPTIONS);
  const { gitignore, exclude, update, compress, onProgress, signal } = options;
  const report = new Report();
  const all = walk(root, Filter.of(gitignore, exclude), report);
  const entries = update ? await outdated(http, all, query, options) : all;
  let copied = { path: query.path, files: 0, size: 0 };
  if (!Array.isArray(entries) || entries.length) {
    const body = [streamOf(new Packer(root, report).pack(entries), compress)];
    const request = { query, body, onProgress, minTimeout: COMMIT_TIMEOUT, signal };
    copied = await http.json("PUT …/files/archive", request);
  }
  report.check();
  return { path: copied.path, files: copied.files, size: copied.size, warnings: report.warnings };
}

/** The entries that the sandbox lacks or has otherwise, with their parents. */
async function outdated(
  http: Http,
  all: AsyncIterable<Entry>,
  query: Place,
  { compress, signal }: TreeOptions,
): Promise<Entry[]> {
  const entries = new Map<string, Entry>();
  for await (const entry of all) {
    signal?.throwIfAborted();
    entries.set(entry.name, entry);
  }
  async function* manifest(): Chunks {
    for (const entry of entries.values()) yield record(entry);
  }
  const body = [streamOf(manifest(), compress)];
  const request = { query, body, minTimeout: COMMIT_TIMEOUT, signal };
  const answer = await http.open("POST …/files/manifest/compare", request);
  // Only what is in this side's own list is sent, whatever the answer names.
  const wanted = new Set<string>();
  for await (let { name } of parse(answer.chunks())) {
    for (; entries.has(name) && !wanted.has(name); name = posix.dirname(name)) wanted.add(name);
  }
  return [...entries.values()].filter((entry) => wanted.has(entry.name));
}

export async function downloadTree(
  http: Http,
  place: Place,
  to: string,
  options: TreeOptions & { maxSize?: number },
): Promise<Copied> {
  refuseUnknown(options, [...OPTIONS, "maxSize"]);
  const { gitignore, exclude, update, compress, onProgress, signal, maxSize = MAX_SIZE } = options;
  const path = await realPath(to);
  const filter = Filter.of(gitignore, exclude);
  const unpacker = new Unpacker(path, filter);
  const query = { ...place, gzip: compress || undefined };
  const rules = { gitignore: gitignore || undefined, exclude: exclude?.join("\n") || undefined };
  const request = { query: { ...query, ...rules }, minTimeout: COMMIT_TIMEOUT, signal };
  const spools: Spool[] = [];
  async function* content(answer: Answer, limit: number, progress?: Progress): Chunks {
    const chunks = counted(answer.chunks(), (count) => progress?.(count, undefined));
    yield* counted(compress ? inflated(chunks) : chunks, (count) => {
      if (count <= limit) return;
      throw new TowlineError(`the sandbox sent more than the limit, ${limit} bytes`, "too_large");
    });
  }
  // A cut transfer changes nothing in the target.
  const keep = async (answer: Answer, chunks: Chunks): Promise<Spool> => {
    try {
      const spool = await unpacker.spool();
      spools.push(spool);
      for await (const chunk of gathered(chunks)) await spool.append(chunk);
      return spool;
    } finally {
      answer.close();
    }
  };
  try {
    let answer: Answer;
    if (update) {
      const manifest = await http.open("GET …/files/manifest", request);
      const wanted = await keep(manifest, differing(path, filter, content(manifest, MAX_MANIFEST)));
      if (!wanted.size) return { path, files: 0, size: 0, warnings: [] };
      answer = await http.open("POST …/files/manifest/pack", { ...request, query, body: [wanted] });
    } else {
      // With `partial` the archive names what cannot be read, and the connection stays whole.
      answer = await http.open("GET …/files/archive", { ...request, optional: { partial: true } });
      if ((rules.gitignore || rules.exclude) && answer.header("x-filtered") !== "true") {
        answer.close();
        throw tooOld(["gitignore", "exclude"]);
      }
    }
    const archive = new Archive(await keep(answer, content(answer, maxSize, onProgress)));
    await unpacker.unpack(archive, signal);
    return { path, files: unpacker.files, size: unpacker.size, warnings: archive.warnings };
  } finally {
    await Promise.all(spools.map((spool) => spool.close()));
  }
}

function streamOf(pieces: Chunks, compress: boolean | undefined): Source {
  const chunks = gathered(pieces);
  return { size: undefined, from: () => (compress ? through(chunks, createGzip()) : chunks) };
}

async function* counted(chunks: Chunks, onCount: (count: number) => void): Chunks {
  let count = 0;
  for await (const chunk of chunks) {
    count += chunk.length;
    onCount(count);
    yield chunk;
  }
}

async function* inflated(chunks: Chunks): Chunks {
  try {
    yield* through(chunks, createGunzip({ chunkSize: CHUNK_SIZE }));
  } catch (error) {
    throw String(codeOf(error)).startsWith("Z_") ? notWhole((error as Error).message) : error;
  }
}

/** A failure of either comes out of the result. */
function through(chunks: Chunks, transform: Transform): Chunks {
  return pipeline(chunks, transform, () => {});
}
