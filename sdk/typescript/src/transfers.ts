// Transfers that go on from where a cut left them.

import type { Answer } from "./answer.js";
import { TowlineError } from "./errors.js";
import type { Http, QueryOf } from "./http.js";
import { isTransient } from "./retry.js";
import { encode, type Progress, type Source } from "./source.js";
import type { Abortable } from "./time.js";

/** In seconds. An upload is answered only when all of it has reached the sandbox's disk. */
export const COMMIT_TIMEOUT = 600;
/** Tries in a row that may reach the sandbox and yet add nothing to an upload. */
const MOST_STALLS = 10;
const TUS = { "tus-resumable": "1.0.0" };

type Options = Abortable & { onProgress?: Progress | undefined };
type Sized = Source & { size: number };

/** Uploads by tus. */
export async function send(
  http: Http,
  source: Sized,
  { user, ...metadata }: QueryOf<"PUT …/files/upload">,
  options: Options,
): Promise<void> {
  const pairs = Object.entries(metadata)
    .filter(([, value]) => value)
    .map(([key, value]) => `${key} ${btoa(String.fromCharCode(...encode(String(value))))}`);
  const headers = { ...TUS, "upload-length": String(source.size), "upload-metadata": pairs.join() };
  const request = { headers, query: { user }, signal: options.signal };
  const { upload_id: id } = await http.json("POST …/files/uploads", request);
  try {
    await fill(http, id, source, options);
  } catch (error) {
    // Nobody can go on with it, so it need not take up the sandbox's disk until it expires.
    if (!isTransient(error)) {
      const removal = http.open("DELETE …/files/uploads/{upload}", { id, headers: TUS }).then(
        (answer) => answer.close(),
        () => {},
      );
      if (!options.signal?.aborted) await removal;
    }
    throw error;
  }
}

async function fill(http: Http, id: string, source: Sized, options: Options): Promise<void> {
  const { signal, onProgress } = options;
  const retry = http.retries(signal);
  const request = { id, headers: TUS, minTimeout: COMMIT_TIMEOUT, signal };
  for (let offset = 0, stalls = 0, wasCut = false; ; wasCut = true) {
    try {
      if (wasCut) {
        const reached = (await http.json("GET …/files/uploads/{upload}", request)).offset;
        stalls = reached > offset ? 0 : stalls + 1;
        offset = reached;
        if (offset === source.size) return onProgress?.(offset, source.size);
        retry.reset();
      }
      const type = "application/offset+octet-stream";
      const answer = await http.open("PATCH …/files/uploads/{upload}", {
        ...request,
        headers: { ...TUS, "upload-offset": String(offset), "content-type": type },
        body: [{ size: source.size - offset, from: () => source.from(offset) }],
        onProgress: (sent) => onProgress?.(offset + sent, source.size),
      });
      return answer.close();
    } catch (error) {
      if (stalls >= MOST_STALLS) throw error;
      await retry.waitOrThrow(error);
    }
  }
}

/** The content of one version of a file, whose download `first` began. */
export async function* receive(
  http: Http,
  first: Answer,
  query: QueryOf<"GET …/files/download">,
  { signal, onProgress }: Options,
): AsyncGenerator<Uint8Array, void> {
  const retry = http.retries(signal);
  const [etag, total] = [first.header("etag"), lengthOf(first)];
  let received = 0;
  for (let answer: Answer | undefined = first; ; answer = undefined) {
    try {
      if (answer) {
        onProgress?.(0, total);
      } else {
        const headers = { range: `bytes=${received}-`, "if-range": etag ?? "" };
        answer = await http.open("GET …/files/download", { query, headers, signal });
        if (answer.status !== 206) {
          throw new TowlineError(`${query.path} changed while it was being read`, "file_changed");
        }
      }
      for await (const chunk of answer.chunks()) {
        received += chunk.length;
        retry.reset();
        yield chunk;
        onProgress?.(received, total);
      }
      return;
    } catch (error) {
      if (etag === undefined) throw error;
      if (received === total && isTransient(error)) return;
      await retry.waitOrThrow(error);
    } finally {
      answer?.close();
    }
  }
}

export function lengthOf(answer: Answer): number | undefined {
  const length = answer.header("content-length");
  return length === undefined ? undefined : Number(length);
}
