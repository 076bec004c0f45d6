import { ConnectionLost } from "./errors.js";
import { after, onAbort } from "./time.js";

/** Aborts one connection when its caller does, or when it stays silent for too long. */
export class Watchdog {
  readonly #controller = new AbortController();
  readonly #host: string;
  readonly #forgetCaller: () => void;
  #cancel: (() => void) | undefined;
  readonly signal: AbortSignal = this.#controller.signal;

  constructor(url: URL, caller: AbortSignal | undefined) {
    this.#host = url.host;
    this.#forgetCaller = onAbort(caller, () => this.#controller.abort(caller?.reason));
  }

  /** The other end has that many seconds from now. */
  expect(seconds: number): void {
    this.rest();
    if (this.signal.aborted) return;
    this.#cancel = after(seconds, () => {
      const message = `the connection to ${this.#host} was silent for ${seconds} s`;
      this.#controller.abort(new ConnectionLost(message, "timeout"));
    });
  }

  /** While this end is the one that is busy. */
  rest(): void {
    this.#cancel?.();
  }

  /** An abort is the true cause of whatever failure follows it. */
  explain(error: unknown): unknown {
    return this.signal.aborted ? this.signal.reason : error;
  }

  /** Ends the connection, unless its answer was read to the end. */
  close(): void {
    this.rest();
    this.#forgetCaller();
    this.#controller.abort();
  }
}
