import { Attachment } from "./attachment.js";
import type { Command, CommandOptions } from "./commands.js";
import { hasReason, TowlineError } from "./errors.js";
import type { Http } from "./http.js";
import type { Process } from "./openapi.js";
import { type Output, pages } from "./output.js";
import { isTransient } from "./retry.js";
import { type Content, sourceOf } from "./source.js";
import { type AttachOptions, Terminal } from "./terminal.js";
import { type Abortable, now } from "./time.js";

/** In seconds, and shorter than the silence at which load balancers cut a request. */
const POLL = 20;
/** What an answer gets on top of that, which covers the frontend's wait for a tunnel. */
const SLACK = 15;

export interface StartOptions extends CommandOptions {
  /** Gives it a terminal of this size. */
  pty?: { cols: number; rows: number };
  /** A repeat gives the same process. */
  idempotencyKey?: string;
}

type From = Abortable & { after?: number };

/** An instance's processes, which outlive their callers. */
export class Processes {
  readonly #http: Http;

  constructor(http: Http) {
    this.#http = http;
  }

  /** Returns the process's ID. Without a command it is a login shell. */
  async start(command?: Command, options: StartOptions = {}): Promise<string> {
    const { idempotencyKey, signal, ...rest } = options;
    const request = {
      json: { ...rest, command },
      headers: this.#http.once(idempotencyKey),
      signal,
    };
    return (await this.#http.json("POST …/processes", request)).process_id;
  }

  async list({ signal }: Abortable = {}): Promise<Process[]> {
    return (await this.#http.json("GET …/processes", { signal })).processes;
  }

  async get(id: string, { signal }: Abortable = {}): Promise<Process> {
    return (await this.#http.json("GET …/processes/{pid}", { id, signal })).process;
  }

  /** Its output as bytes, and its input, on one connection that comes back after a cut. */
  attach(id: string, options: AttachOptions = {}): Promise<Terminal> {
    return Terminal.attach(this.#http, id, options);
  }

  /**
   * Yields text as it comes, across lost connections. The last has the `returncode`. The process
   * waits for a caller who keeps reading, and what is lost anyway is counted in `dropped`.
   */
  async *output(id: string, { after = 0, signal }: From = {}): AsyncGenerator<Output, void> {
    let next = after;
    try {
      for await (const page of pages(new Attachment(this.#http, id, next, signal).frames(), next)) {
        next = page.next;
        yield page;
      }
      return;
    } catch (error) {
      const isBlocked = hasReason(error, "websocket_required", "unexpected_response");
      if (!isBlocked || isTransient(error)) throw error;
    }
    // Only an attached reader holds a process back, so polling is the last resort.
    for (;;) {
      const page = await this.#poll(id, next, POLL, signal);
      if (page.next > next || page.returncode !== null) yield page;
      if (page.returncode !== null) return;
      next = page.next;
    }
  }

  /** The output that is kept so far, without waiting for more. */
  logs(id: string, { after = 0, signal }: From = {}): Promise<Output> {
    return this.#poll(id, after, 0, signal);
  }

  /** Returns once its input has taken `data`. */
  async write(id: string, data: Content, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("POST …/processes/{pid}/input", { id, body: [sourceOf(data)], signal });
  }

  /** Ends its input. A terminal gets Ctrl-D. */
  async closeStdin(id: string, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("POST …/processes/{pid}/eof", { id, signal });
  }

  async resize(id: string, cols: number, rows: number, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("POST …/processes/{pid}/resize", { id, query: { cols, rows }, signal });
  }

  /** Its return code. After `timeout` seconds this throws `still_running`, and it runs on. */
  async wait(id: string, options: Abortable & { timeout?: number } = {}): Promise<number> {
    const { timeout = Infinity, signal } = options;
    const deadline = now() + timeout;
    for (let after = 0; ; ) {
      const left = Math.max(deadline - now(), 0);
      const page = await this.#poll(id, after, Math.min(left, POLL), signal);
      if (page.returncode !== null) return page.returncode;
      if (now() >= deadline) {
        throw new TowlineError(
          `process ${id} is still running after ${timeout} s`,
          "still_running",
        );
      }
      after = page.next;
    }
  }

  /** Signals its group. `name` may also be a number, as Linux has it. */
  async signal(id: string, name: string | number = "TERM", options: Abortable = {}): Promise<void> {
    const request = { id, query: { signal: String(name) }, signal: options.signal };
    await this.#http.json("POST …/processes/{pid}/signal", request);
  }

  /** Kills it and its children, and forgets it and its output. */
  async kill(id: string, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("DELETE …/processes/{pid}", { id, signal });
  }

  #poll(id: string, after: number, wait: number, signal: AbortSignal | undefined): Promise<Output> {
    const query = { after, wait: Number(wait.toFixed(3)) };
    const request = { id, query, minTimeout: wait + SLACK, signal };
    return this.#http
      .retries(signal)
      .run(() => this.#http.json("GET …/processes/{pid}/output", request));
  }
}
