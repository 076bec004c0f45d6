import { ApiError, unexpected } from "./errors.js";
import type { Incoming } from "./platform.js";
import { type Chunks, decode, gather } from "./source.js";
import type { Watchdog } from "./watchdog.js";

/** An answer whose body is still to be read. Reading it, in whole or in part, closes it. */
export class Answer {
  readonly #incoming: Incoming;
  readonly #watchdog: Watchdog;
  readonly #silence: number;
  readonly status: number;

  constructor(incoming: Incoming, watchdog: Watchdog, silence: number) {
    this.#incoming = incoming;
    this.#watchdog = watchdog;
    this.#silence = silence;
    this.status = incoming.status;
    watchdog.rest();
  }

  header(name: string): string | undefined {
    return this.#incoming.header(name);
  }

  get sessionId(): string | undefined {
    return decodeURIComponent(this.header("x-session-id") ?? "") || undefined;
  }

  get isEvents(): boolean {
    return this.header("content-type")?.startsWith("text/event-stream") ?? false;
  }

  async *chunks(): AsyncGenerator<Uint8Array, void> {
    try {
      this.#watchdog.expect(this.#silence);
      for await (const chunk of this.#incoming.body) {
        this.#watchdog.rest();
        yield chunk;
        this.#watchdog.signal.throwIfAborted();
        this.#watchdog.expect(this.#silence);
      }
    } catch (error) {
      throw this.#watchdog.explain(error);
    } finally {
      this.close();
    }
  }

  /** Each whole server-sent event's JSON. One that a cut left unfinished is never seen. */
  async *events<T>(): AsyncGenerator<T, void> {
    if (!this.isEvents) throw await this.error();
    let data: string[] = [];
    for await (const line of lines(this.chunks())) {
      this.#watchdog.signal.throwIfAborted();
      if (line.startsWith("data:")) {
        data.push(line.slice("data:".length));
      } else if (!line && data.length) {
        yield this.#parse<T>(data.join("\n"));
        data = [];
      }
    }
  }

  async json<T>(): Promise<T> {
    return this.#parse(decode(await gather(this.chunks())));
  }

  /** The error that it holds. A proxy's has no envelope. */
  async error(): Promise<ApiError> {
    const text = decode(await gather(this.chunks()));
    const location = this.header("location");
    let error = unexpected(
      location ? `a redirect to ${location}, which is never followed` : this.#excerpt(text),
      this.status,
    );
    try {
      const { message, reason } = JSON.parse(text);
      if (typeof reason === "string") error = new ApiError(message, reason, this.status);
    } catch {}
    error.traceId = this.header("x-trace-id");
    error.sessionId = this.sessionId;
    const wait = this.header("retry-after") ?? "";
    error.retryAfter = /^\d+$/.test(wait) ? Number(wait) : undefined;
    return error;
  }

  close(): void {
    this.#watchdog.close();
  }

  #parse<T>(text: string): T {
    try {
      return JSON.parse(text);
    } catch {
      throw unexpected(this.#excerpt(text), this.status);
    }
  }

  #excerpt(text: string): string {
    return text.slice(0, 200) || `status ${this.status}`;
  }
}

async function* lines(chunks: Chunks): AsyncGenerator<string, void> {
  const decoder = new TextDecoder();
  let unfinished = "";
  for await (const chunk of chunks) {
    const [first, ...later] = decoder.decode(chunk, { stream: true }).split("\n");
    unfinished += first;
    for (const next of later) {
      yield unfinished.endsWith("\r") ? unfinished.slice(0, -1) : unfinished;
      unfinished = next;
    }
  }
}
